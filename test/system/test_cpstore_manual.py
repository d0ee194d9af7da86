# SPDX-License-Identifier: LGPL-2.1-or-later
"""--help and docs/cpstore.md say the same."""

import re

from devkit import paths

OPTION_IN_HELP = r"^  (--\S+(?: [A-Za-z|]*[A-Z]\S*)?) +(.+)$"
OPTION_IN_MANUAL = r"^\| `(--[^`]+)` \| (.+) \|$"


def manual_sections():
    text = (paths.ROOT / "docs/cpstore.md").read_text()
    return dict(re.findall(r"^##+ (.+)\n((?:(?!##+ ).*\n)*)", text, re.M))


def plain(options):
    return [tuple(re.sub(r"[`\\]", "", part) for part in option) for option in options]


def test_the_manual_has_every_command_option_and_example(node):
    overview = node.cpstore("--help")
    commands = re.findall(r"^  ([a-z]+) ", overview, re.M)
    sections = manual_sections()
    assert [title for title in sections if title.islower()] == commands
    common = re.findall(OPTION_IN_MANUAL, sections["Options of every command"], re.M)
    assert plain(common) == re.findall(OPTION_IN_HELP, overview, re.M)

    for command in commands:
        text, section = node.cpstore(command, "--help"), sections[command]
        assert node.cpstore("help", command) == text
        own = re.findall(OPTION_IN_HELP, text.split("Options of every command")[0], re.M)
        assert plain(re.findall(OPTION_IN_MANUAL, section, re.M)) == own
        assert f"`{text.splitlines()[0].removeprefix('Usage: ')}`" in section
        example = text.split("Example:\n")[1].splitlines()
        assert f"cpstore {command}" in "".join(example)
        assert all(f"\n{line.strip()}\n" in section for line in example)
