# SPDX-License-Identifier: LGPL-2.1-or-later
"""The guides to looking back, typed as they stand, in stock Debian."""

import os
import re
import signal
from contextlib import suppress

import pytest

from devkit import paths
from devkit.harness.manual import Terminal, commands

TIMEOUT_S = 900


def follow(terminal, page):
    """Returns what the commands under each heading printed."""
    printed = {}
    for command in commands(paths.ROOT / "docs" / page):
        if command.text.endswith("&"):
            terminal.start(command.text.removesuffix("&"))
        else:
            output = terminal.run(command.text, TIMEOUT_S)
            printed[command.heading] = printed.get(command.heading, "") + output
    return printed


@pytest.fixture
def terminal(node):
    (node.folder / "tools").symlink_to(paths.ROOT / "tools")
    (node.folder / "build").mkdir()
    (node.folder / "bin").mkdir()
    (node.folder / "bin/pytest").symlink_to(paths.VENV_BIN / "pytest")
    node.env |= {
        "PATH": f"/usr/bin:/bin:{node.folder}/bin",
        "PYTHONPATH": "",
        "SBCKPT_BUILD_CACHE": str(paths.CACHE),
    }
    yield Terminal(node)
    with suppress(FileNotFoundError):
        os.kill(int((node.folder / "build/guide/pid").read_text()), signal.SIGKILL)


@pytest.mark.long
@pytest.mark.timeout(2 * TIMEOUT_S)
def test_the_guides_do_what_they_say(terminal):
    printed = follow(terminal, "going-back.md")
    print(printed)
    assert printed["Get a file back"] == 2 * "the only copy\n"
    assert printed["Find when it broke"].endswith("\nthe only copy\n")
    assert "\nthe only copy\n" in printed["Undo a mistake"]
    assert re.search(r"^\|\\\n\| \* work@", printed["Undo a mistake"], re.MULTILINE)

    [debugged] = follow(terminal, "debugging.md").values()
    print(debugged)
    assert re.search(r"Old value = -1\nNew value = 100\n.*remember \(count=4\)", debugged)
    assert "$1 = 4\n" in debugged

    scripted, tested = follow(terminal, "python.md").values()
    assert scripted.split() == 4 * ["debian"]
    assert "2 passed" in tested
