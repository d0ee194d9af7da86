# SPDX-License-Identifier: LGPL-2.1-or-later
"""Keeps the C code free of cycles.

Each folder includes only the headers of those below it. The files that are compiled into QEMU share
headers within a folder, so they are also checked one by one, by the globals that they use.
cpstore is a program like any other, and sees only the libraries' public headers.
"""

import re
from collections.abc import Iterable, Iterator, Sequence
from graphlib import CycleError, TopologicalSorter
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

_INCLUDE = re.compile(r'^#include "([^"]+)"', re.MULTILINE)
_COMMENT_OR_LITERAL = re.compile(r"""/\*.*?\*/|"(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])'""", re.DOTALL)
_GLOBAL = re.compile(r"\b(?:sbqemu|qmp)_\w+")
# In QEMU's style only a definition starts at the margin, and its name may be on the next line.
_DEFINITION = re.compile(rf"^(\w[\w\s*]*?)({_GLOBAL.pattern})", re.MULTILINE)
_ANY_INCLUDE = re.compile(r'^#include ["<]([^">]+)', re.MULTILINE)
_CPSTORE = Path("tools/cpstore")
_DRIVER = Path("qemu-blockdriver")


class Stack(NamedTuple):
    root: Path
    prefix: str
    """What a header's name starts with, where one of these files includes it."""
    folders: list[str]
    """From the bottom up. "" is the files in `root` itself."""


_LIBRARY = """
    include util backend pack tree catalog reader hints writer prefetch gc copy verify history free
    disk ram doctor group capture rewind join port process image machine
"""
_QEMU = ["plugins", "", "block", "machine", "replay", "capture", "debug", "restore"]
_STACKS = (
    Stack(Path("src"), "", _LIBRARY.split()),
    Stack(_DRIVER, "sbckpt/", _QEMU),
)


def _folder_of(name: Path) -> str:
    return name.parts[0] if len(name.parts) > 1 else ""


def _file_faults(stack: Stack, file: Path) -> Iterator[str]:
    own = _folder_of(file.relative_to(stack.root))
    if own not in stack.folders:
        yield f"{file}: give its folder a place in tools/devkit/check/layers.py"
        return
    for text in _INCLUDE.findall(file.read_text()):
        header = Path(text.removeprefix(stack.prefix))
        if not text.startswith(stack.prefix) or not (stack.root / header).exists():
            continue
        folder = _folder_of(header)
        if folder not in stack.folders[: stack.folders.index(own) + 1]:
            yield f"{file}: {text} is in a layer above it"
        elif folder != own and len(header.parts) > 2:
            yield f"{file}: {text} is private to {folder}/"


def _program_faults(file: Path) -> Iterator[str]:
    for text in _ANY_INCLUDE.findall(file.read_text()):
        if Path("src", text).exists() or "src" in Path(text).parts:
            yield f"{file}: {text} is private to src/"


def _dependencies(files: Iterable[Path]) -> dict[Path, dict[Path, str]]:
    """For each file, the others whose globals it uses, each with one of those."""
    code = {file: _COMMENT_OR_LITERAL.sub("", file.read_text()) for file in files}
    defined = {file: _DEFINITION.findall(text) for file, text in code.items()}
    homes = {name: file for file in code for kind, name in defined[file] if "static" not in kind}
    graph = {}
    for file, text in code.items():
        foreign = set(_GLOBAL.findall(text)) - {name for _, name in defined[file]}
        graph[file] = {homes[name]: name for name in sorted(foreign) if name in homes}
    return graph


def _cycle_faults() -> Iterator[str]:
    graph = _dependencies(sorted(_DRIVER.rglob("*.c")))
    try:
        TopologicalSorter(graph).prepare()
    except CycleError as error:
        steps = (f"{user} uses {graph[user][home]}" for home, user in pairwise(error.args[1]))
        yield f"these files form a cycle: {', '.join(steps)}"


def faults(files: Sequence[Path]) -> list[str]:
    """Of C files, named from the checkout's root."""
    found = [
        fault
        for file in files
        for stack in _STACKS
        if stack.root in file.parents
        for fault in _file_faults(stack, file)
    ]
    for file in files:
        if _CPSTORE in file.parents:
            found += _program_faults(file)
    if any(_DRIVER in file.parents for file in files):
        found += _cycle_faults()
    return found
