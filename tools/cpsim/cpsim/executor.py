# SPDX-License-Identifier: LGPL-2.1-or-later
"""What runs job scripts, and the kind that runs them on this machine."""

import asyncio
import os
import signal
import socket
from abc import ABC, abstractmethod
from contextlib import suppress
from subprocess import DEVNULL, STDOUT

from cpsim.attempt import WORKER_FD, Attempt
from sbckpt import programs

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
    keeps_workers = False
    """Whether a job's process may stay for another."""

    @abstractmethod
    async def start(self, attempt: Attempt) -> Job: ...

    async def adopt(self, attempt: Attempt) -> Job | None:
        """The attempt's job, if it has outlived the run that started it."""
        return None

    async def close(self) -> None:
        """Leaves no job behind."""
        return


class _LocalJob(Job):
    """If its process stays for another job, it adds itself to `idle`."""

    def __init__(
        self, process: programs.Process, link: socket.socket, idle: list["_LocalJob"]
    ) -> None:
        self.process, self.link, self._idle = process, link, idle
        self._ending: asyncio.Task[bool] | None = None

    @property
    def running(self) -> bool:
        return True

    def _signal_all(self, number: signal.Signals) -> None:
        with suppress(ProcessLookupError):
            os.killpg(self.process.pid, number)

    async def _stays(self) -> bool:
        """Waits for the job's end. What the job has started may hold the link open for longer."""
        said = asyncio.create_task(asyncio.get_running_loop().sock_recv(self.link, 1))
        ended = asyncio.create_task(self.process.wait())
        try:
            await asyncio.wait((said, ended), return_when=asyncio.FIRST_COMPLETED)
            if said.done() and not said.exception() and said.result():
                return True
            await ended
            return False
        finally:
            said.cancel()
            ended.cancel()

    async def ends_within(self, seconds: float) -> bool:
        self._ending = self._ending or asyncio.create_task(self._stays())
        if not (await asyncio.wait([self._ending], timeout=seconds))[0]:
            return False
        if self._ending.result() and self.process.returncode is None:
            self._ending = None
            self._idle.append(self)
        else:
            self._signal_all(signal.SIGKILL)
            self.link.close()
        return True

    async def cancel(self) -> None:
        self._signal_all(signal.SIGTERM)
        self._signal_all(signal.SIGCONT)
        try:
            await programs.ends_within(self.process, _GRACE_S)
        finally:
            self._signal_all(signal.SIGKILL)
        await self.process.wait()


class Local(Executor):
    keeps_workers = True

    def __init__(self, jobs: int) -> None:
        self.slots = jobs
        self._idle: list[_LocalJob] = []

    async def _launch(self, attempt: Attempt) -> Job:
        ours, theirs = socket.socketpair()
        ours.setblocking(False)
        with attempt.log.open("ab") as log, theirs:
            process = await programs.start(
                *("/bin/sh", str(attempt.script)),
                orphaned=signal.SIGTERM,
                start_new_session=True,
                stdin=DEVNULL,
                stdout=log,
                stderr=STDOUT,
                pass_fds=[theirs.fileno()],
                env=os.environ | {WORKER_FD: str(theirs.fileno())},
            )
        return _LocalJob(process, ours, self._idle)

    async def start(self, attempt: Attempt) -> Job:
        if self._idle:
            job = self._idle.pop()
            with suppress(OSError):
                job.link.sendall(os.fsencode(attempt.folder) + b"\0")
                return job
            await job.cancel()
        return await self._launch(attempt)

    async def close(self) -> None:
        await asyncio.gather(*(job.cancel() for job in self._idle))
