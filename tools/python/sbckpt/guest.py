# SPDX-License-Identifier: LGPL-2.1-or-later
"""Running guests. Any thread may use one."""

import atexit
import os
import subprocess
import threading
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from types import TracebackType
from typing import Any, Protocol, Self

from sbckpt import background, command
from sbckpt.errors import Error
from sbckpt.process import Process


class _Store(Protocol):
    env: dict[str, str]

    def resolve(self, snapshot: str) -> str: ...

    def restore(
        self, checkpoint: str, *, series: str | None, qemu_args: Sequence[str]
    ) -> "Guest": ...


class _Closing:
    def close(self) -> None:
        raise NotImplementedError

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self,
        kind: type[BaseException] | None,
        _error: BaseException | None,
        _trace: TracebackType | None,
    ) -> None:
        """A failure to close does not hide the one that is on its way."""
        with suppress(*([Error] if kind else [])):
            self.close()


class Guest(_Closing):
    """Made by a Store. It runs until it is closed, or until this process ends in any way."""

    def __init__(self, store: _Store, process: Process) -> None:
        self._store = store
        self._process = process
        self._agent_lock = threading.Lock()
        self._owner = os.getpid()
        atexit.register(self.close)

    @property
    def is_alive(self) -> bool:
        return self._process.is_alive

    def qmp(self, name: str, /, **arguments: object) -> Any:
        """Runs a monitor command, and returns its answer. a_b= stands for "a-b"."""
        return background.run(self._process.call(name, **arguments))

    def checkpoint(self, tag: str | None = None) -> str:
        """Returns its id once it is stable. The guest needs a series."""
        return background.run(self._process.checkpoint(tag))

    def rewind(self, checkpoint: str) -> None:
        """Puts the guest at a checkpoint, and drops what it did since its last one."""
        try:
            self.qmp("sbckpt-load", id=checkpoint)
        except Error:
            if "@" in checkpoint:
                self._store.resolve(checkpoint)  # the monitor does not tell the kinds apart
            raise

    def run(
        self, args: command.Command, *, timeout: float | None = None, **options: Any
    ) -> subprocess.CompletedProcess[Any]:
        """As subprocess.run, but the standard input is empty unless one is given.

        It waits for the guest's agent to start. Commands in one guest take turns.
        """
        with self._agent_lock:
            background.run(self._process.await_agent(timeout))
            fd = self._process.agent.fileno()
            target = [f"--agent=/dev/fd/{fd}"]
            return command.run(target, self._store.env, [fd], args, timeout=timeout, **options)

    def fork(
        self, count: int, *, series: str | None = None, qemu_args: Sequence[str] = ()
    ) -> "Guests":
        """Takes a checkpoint, and restores copies of it. Their series are SERIES-1 and so on."""
        origin = self.checkpoint()
        with ThreadPoolExecutor() as starter:
            starts = [
                starter.submit(
                    self._store.restore,
                    origin,
                    series=series and f"{series}-{number}",
                    qemu_args=qemu_args,
                )
                for number in range(1, count + 1)
            ]
        copies = Guests(start.result() for start in starts if not start.exception())
        if failure := next(filter(None, (start.exception() for start in starts)), None):
            with copies:
                raise failure
        return copies

    def wait(self, timeout: float | None = None) -> None:
        """Waits until the guest has powered off. Raises if it ends in another way."""
        background.run(self._process.wait(timeout))

    def close(self) -> None:
        """Ends the guest. One that has a series takes a last checkpoint."""
        atexit.unregister(self.close)
        if os.getpid() == self._owner:
            background.run(self._process.close())


class Guests(_Closing, list[Guest]):
    """A list of guests that are closed together."""

    def close(self) -> None:
        with ExitStack() as stack:
            for guest in self:
                stack.callback(guest.close)
