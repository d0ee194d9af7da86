# SPDX-License-Identifier: LGPL-2.1-or-later
"""docs/tutorial.md, typed as it stands."""

import re

import pytest

from devkit import paths
from devkit.harness.manual import Terminal, commands
from simulations import column, results


@pytest.mark.long
def test_the_tutorial_leads_to_a_curve_that_falls(node):
    (node.folder / "tools").symlink_to(paths.ROOT / "tools")
    (node.folder / "build").mkdir()
    (node.folder / "build/guest").symlink_to(paths.GUEST)
    node.env["PATH"] = "/usr/bin:/bin"

    terminal = Terminal(node)
    page = commands(paths.ROOT / "docs/tutorial.md")
    output = [terminal.run(command.text, timeout_s=900) for command in page]
    print(*output)
    assert "job: checksum" in "".join(output)
    assert all(column(results(node, "build/tutorial/joins"), "matches_next"))
    rates = [float(rate) for rate in re.findall(r"KiB +([\d.]+)%", output[-1])]
    assert len(rates) == 4
    assert rates == sorted(set(rates), reverse=True)
