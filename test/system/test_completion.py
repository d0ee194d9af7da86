# SPDX-License-Identifier: LGPL-2.1-or-later
"""Completion, by typing into bash."""

import re
import subprocess

from guests import create_base

# What is typed, and the line that it leaves. `|` marks the end of that.
CASES = {
    "cpstore imp\t": "cpstore import |",
    "cpstore help ver\t": "cpstore help verify |",
    "cpstore --timeout 5s pru\t": "cpstore --timeout 5s prune |",
    "cpstore prune base --keep-w\t": "cpstore prune base --keep-within |",
    "cpstore ls --js\t": "cpstore ls --json |",
    "cpstore ls b\t": "cpstore ls base |",
    "cpstore ls base \t": "cpstore ls base |",
    "cpstore info b\t": "cpstore info base@|",
    "cpstore info b\tl\t": "cpstore info base@latest |",
    "cpstore diff web@1 base@g\t": "cpstore diff web@1 base@golden |",
    "cpstore rm web@1\t": "cpstore rm web@1 |",
    "cpstore commit base w\t": "cpstore commit base web |",
    "cpstore restore --load b\t": "cpstore restore --load background |",
    "cpstore restore --load=e\t": "cpstore restore --load=eager |",
    "cpstore restore --series w\t": "cpstore restore --series web |",
    "cpstore restore web@1 -- -bios ba\t": "cpstore restore web@1 -- -bios backup.img |",
    "cpstore import ba\tba\t": "cpstore import backup.img base |",
    "cpstore import 'ba\t": "cpstore import 'backup.img' |",
    "cpstore --store dir:other ls \t": "cpstore --store dir:other ls elsewhere |",
    "cpstore --store dir:missing ls b\t": "cpstore --store dir:missing ls b|",
    "true; cpstore stats w\t": "true; cpstore stats web |",
    "cpsim rec\t": "cpsim record |",
    "cpsim run w\t--war\t": "cpsim run web --warmup |",
}
SHOW_LINE = r"""bind -x '"\C-t": echo "line: $READLINE_LINE|"; READLINE_LINE='"""


def test_tab_completes_commands_options_series_ids_and_files(installed, node, dir_store):
    create_base(node)
    node.cpstore("tag", "base@1", "golden")
    node.cpstore("clone", "base@1", "web")
    (node.folder / "backup.img").write_text("disk")
    node.cpstore("--store", "dir:other", "init")
    node.cpstore("--store", "dir:other", "import", "backup.img", "elsewhere")

    keys = "".join(f". {script}\n" for script in installed.glob("share/bash-completion/*/*"))
    keys += f"{SHOW_LINE}\n"
    keys += "".join(f"{typed}\x14" for typed in CASES)
    bash = subprocess.run(
        ["bash", "--norc", "-i"],
        input=keys,
        env=node.env | {"TERM": "dumb", "INPUTRC": "/dev/null"},
        cwd=node.folder,
        capture_output=True,
        text=True,
        start_new_session=True,
    )
    lines = re.findall(r"^line: (.*)", bash.stdout, re.MULTILINE)
    assert dict(zip(CASES, lines, strict=True)) == CASES
    assert "cpstore:" not in bash.stderr
