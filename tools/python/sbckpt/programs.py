# SPDX-License-Identifier: LGPL-2.1-or-later
"""Finding, starting and ending other programs."""

import asyncio
import ctypes
import os
import shutil
import signal
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from subprocess import DEVNULL, PIPE
from typing import Any

from sbckpt.errors import FAILED, SIGNALLED, Error

Process = asyncio.subprocess.Process

_PR_SET_PDEATHSIG = 1
_prctl = ctypes.CDLL(None).prctl


def _find(name: str) -> str:
    """Looks in the prefix that this package came with, then beside the cpstore on PATH."""
    own = Path(__file__).resolve().parent / "../../../bin/cpstore"
    beside = (
        Path(each).resolve().parent for each in (shutil.which(own), shutil.which("cpstore")) if each
    )
    # An installed sbckpt keeps its QEMU apart: the one beside /usr/bin/cpstore is the system's.
    near = (str(each) for folder in beside for each in (folder.parent / "lib/sbckpt/bin", folder))
    found = shutil.which(name, path=os.pathsep.join([*near, *os.get_exec_path()]))
    if not found:
        raise Error(f"{name} is not on PATH; install sbckpt, or put its bin folder there")
    return os.path.abspath(found)


def cpstore() -> str:
    return _find("cpstore")


def qemu() -> str:
    """The one that `cpstore restore` runs."""
    if chosen := os.environ.get("SBCKPT_QEMU"):
        return shutil.which(chosen) or chosen
    return _find("qemu-system-x86_64")


def tether(orphaned: signal.Signals = signal.SIGTERM) -> Callable[[], None]:
    """A preexec_fn, after which the child gets that signal when the thread that started it ends."""
    parent = os.getpid()

    def tie() -> None:
        _prctl(_PR_SET_PDEATHSIG, int(orphaned), 0, 0, 0)
        if os.getppid() != parent:
            os._exit(FAILED)

    return tie


async def start(*argv: str, orphaned: signal.Signals = signal.SIGTERM, **options: Any) -> Process:
    """Starts a program that gets the signal `orphaned` if we are killed. Takes Popen's options."""
    try:
        return await asyncio.create_subprocess_exec(*argv, preexec_fn=tether(orphaned), **options)
    except OSError as error:
        raise Error(f"cannot run {argv[0]}: {error.strerror}") from None


async def start_piped(*argv: str, env: Mapping[str, str] | None = None) -> Process:
    """In a session of its own, so that a Ctrl-C reaches only us."""
    return await start(
        *argv, stdin=DEVNULL, stdout=PIPE, stderr=PIPE, start_new_session=True, env=env
    )


async def end(process: Process) -> None:
    if process.returncode is None:
        process.terminate()
    await process.wait()


async def ends_within(process: Process, seconds: float) -> bool:
    try:
        await asyncio.wait_for(process.wait(), seconds)
    except TimeoutError:
        return False
    return True


@dataclass(frozen=True)
class Answer:
    status: int
    output: str
    complaint: str


async def ask(*argv: str, env: Mapping[str, str] | None = None) -> Answer:
    process = await start_piped(*argv, env=env)
    try:
        output, complaint = await process.communicate()
    finally:
        await end(process)
    return Answer(
        await exit_status(process),
        output.decode(errors="replace"),
        complaint.decode(errors="replace").strip(),
    )


async def exit_status(process: Process) -> int:
    """As a shell gives it."""
    status = await process.wait()
    return status if status >= 0 else SIGNALLED - status
