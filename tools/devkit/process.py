# SPDX-License-Identifier: LGPL-2.1-or-later
"""Running other programs, and reporting progress and failure."""

import os
import shlex
import signal
import subprocess
import sys
import textwrap
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import NoReturn

Arg = str | Path


class DevkitError(Exception):
    """A failure whose message is all that the user needs."""


def say(message: str) -> None:
    """Reports progress. Standard output is left to results."""
    print(f"==> {message}", file=sys.stderr, flush=True)


def run(
    *argv: Arg,
    cwd: Path | None = None,
    env: Mapping[str, str] | None = None,
    show: bool = False,
) -> str:
    """Runs a program to its end, with `env` added to the environment.

    Returns its standard output. With `show`, its output goes to standard error as it comes;
    otherwise it is seen only if the program fails.
    """
    try:
        child = subprocess.Popen(
            argv,
            cwd=cwd,
            env={**os.environ, **(env or {})},
            stdin=subprocess.DEVNULL,
            stdout=sys.stderr if show else subprocess.PIPE,
            stderr=None if show else subprocess.PIPE,
            text=True,
            errors="replace",
        )
    except FileNotFoundError as error:
        raise DevkitError(f"cannot run {argv[0]}: {error}") from error
    try:
        stdout, stderr = child.communicate()
    except BaseException:
        # Asked rather than killed, the program can stop what it has started itself.
        child.terminate()
        child.communicate()
        raise
    if child.returncode != 0:
        command = textwrap.shorten(shlex.join(map(str, argv)), 160, placeholder=" ...")
        output = "" if show else f":\n{stdout}{stderr}".rstrip()
        raise DevkitError(f"`{command}` exited with {child.returncode}{output}")
    return stdout or ""


class Signalled(BaseException):
    """Unwinds the stack after a signal, so that every clean-up runs."""

    def __init__(self, number: int) -> None:
        super().__init__(number)
        self.number = number


_ENDING_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


def ignore_ending_signals() -> None:
    """Lets a clean-up finish, however often the user presses Ctrl-C."""
    for number in _ENDING_SIGNALS:
        signal.signal(number, signal.SIG_IGN)


def _unwind(number: int, _frame: object) -> NoReturn:
    ignore_ending_signals()
    raise Signalled(number)


def on_ending_signals(handler: Callable[[int, object], None]) -> None:
    for number in _ENDING_SIGNALS:
        signal.signal(number, handler)


def run_main(name: str, main: Callable[[], None]) -> None:
    """Runs a tool's `main`. A DevkitError becomes status 1, and a signal 128 + its number."""
    on_ending_signals(_unwind)
    try:
        main()
    except DevkitError as error:
        sys.exit(f"{name}: {error}")
    except Signalled as signalled:
        sys.exit(128 + signalled.number)
