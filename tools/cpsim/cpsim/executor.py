# SPDX-License-Identifier: LGPL-2.1-or-later
"""What runs job scripts, and the kind that runs them on this machine."""

import os
import signal
from abc import ABC, abstractmethod
from contextlib import suppress
from subprocess import DEVNULL, STDOUT

from cpsim import programs
from cpsim.attempt import Attempt

_GRACE_S = 5


class Job(ABC):
    @property
    @abstractmethod
    def running(self) -> bool:
        """False while it waits in a queue, when its silence means nothing."""

    @abstractmethod
    async def ends_within(self, seconds: float) -> bool: ...

    @abstractmethod
    async def cancel(self) -> None: ...


class Executor(ABC):
    slots: int
    """How many jobs it takes at once."""

    @abstractmethod
    async def start(self, attempt: Attempt) -> Job: ...

    async def adopt(self, attempt: Attempt) -> Job | None:
        """The attempt's job, if it has outlived the run that started it."""
        return None

    async def close(self) -> None:
        """Leaves no job behind."""
        return


class _LocalJob(Job):
    def __init__(self, process: programs.Process) -> None:
        self._process = process

    @property
    def running(self) -> bool:
        return True

    def _signal_all(self, number: signal.Signals) -> None:
        with suppress(ProcessLookupError):
            os.killpg(self._process.pid, number)

    async def ends_within(self, seconds: float) -> bool:
        if ended := await programs.ends_within(self._process, seconds):
            self._signal_all(signal.SIGKILL)
        return ended

    async def cancel(self) -> None:
        self._signal_all(signal.SIGTERM)
        self._signal_all(signal.SIGCONT)
        try:
            await programs.ends_within(self._process, _GRACE_S)
        finally:
            self._signal_all(signal.SIGKILL)
        await self._process.wait()


class Local(Executor):
    def __init__(self, jobs: int) -> None:
        self.slots = jobs

    async def start(self, attempt: Attempt) -> Job:
        with attempt.log.open("ab") as log:
            streams = {"stdin": DEVNULL, "stdout": log, "stderr": STDOUT}
            script = ("/bin/sh", str(attempt.script))
            process = await programs.start(
                *script, orphaned=signal.SIGTERM, start_new_session=True, **streams
            )
        return _LocalJob(process)
