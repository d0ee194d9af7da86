# SPDX-License-Identifier: LGPL-2.1-or-later
"""The commands that a page of the manual shows, and a terminal to type them into."""

import re
import shlex
import subprocess
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from devkit.harness import DEFAULT_TIMEOUT_S
from devkit.harness.child import Child
from devkit.harness.node import Node
from devkit.process import DevkitError

_HEADING_OR_BLOCK = re.compile(r"^#+ ([^\n]+)$|^```(\w*)\n(.*?)^```$", re.MULTILINE | re.DOTALL)


@dataclass(frozen=True)
class Command:
    heading: str
    """The nearest one above it."""
    text: str
    """As the page has it, with its further lines and its trailing comment."""


def _is_whole(text: str) -> bool:
    if text.endswith("\\\n"):
        return False
    # An open here-document is only warned of.
    return not subprocess.run(["bash", "-nc", text], capture_output=True).stderr


def _split(block: str) -> Iterator[str]:
    text = ""
    for line in block.splitlines(keepends=True):
        if text or line.strip()[:1] not in ("", "#"):
            text += line
            if _is_whole(text):
                yield text.rstrip()
                text = ""
    if text:
        raise DevkitError(f"this is not a whole command:\n{text}")


def commands(page: Path) -> list[Command]:
    """Every command in the `sh` blocks of a Markdown page, in order."""
    found, heading = [], ""
    for title, language, block in _HEADING_OR_BLOCK.findall(page.read_text()):
        heading = title or heading
        if language == "sh":
            found += [Command(heading, text) for text in _split(block)]
    return found


class Terminal:
    """Runs commands in bash on a node. Variables and the folder carry over from one to the next."""

    def __init__(self, node: Node) -> None:
        self._node = node
        self._state = shlex.quote(str(node.folder / f".terminal-{id(self)}"))
        self.run(":")

    def _spawn(self, script: str) -> Child:
        resume = f'if [ -e {self._state} ]; then . {self._state}; cd "$PWD"; fi'
        return self._node.spawn("bash", "-eo", "pipefail", "-c", f"{resume}; set -a\n{script}")

    def start(self, text: str) -> Child:
        """Returns at once, as if typed into a second window. A simple command gets the signals."""
        return self._spawn(text)

    def run(self, text: str, timeout_s: float = DEFAULT_TIMEOUT_S) -> str:
        """Runs a command that must succeed, and returns its output."""
        # -e alone passes over the failure of `a` in `a && b`.
        child = self._spawn(f'{text}\n(exit "$?")\nexport -p >{self._state}')
        if child.wait(timeout_s) != 0:
            raise DevkitError(f"a command of the manual failed: {child.report()}")
        return child.stdout.text
