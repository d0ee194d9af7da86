# SPDX-License-Identifier: LGPL-2.1-or-later
"""A QMP monitor of our own, over a socket that QEMU inherits. It needs no name in any folder."""

import asyncio
import socket
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from typing import Any

from qemu.qmp import ExecuteError, QMPClient, QMPError, Runstate

from sbckpt import programs
from sbckpt.errors import Error

_POLL_S = 0.01


class GoneError(Exception):
    """QEMU has hung up. Its exit status tells why."""


@dataclass(frozen=True)
class Event:
    name: str
    data: dict[str, Any]
    time_s: float


class Monitor:
    def __init__(self, connection: socket.socket) -> None:
        self._connection = connection
        self._client = QMPClient()

    async def connect(self) -> None:
        try:
            await self._client.connect(self._connection)
        except QMPError:
            raise GoneError from None

    async def close(self) -> None:
        with suppress(QMPError, EOFError, OSError):
            await self._client.disconnect()

    async def call(self, command: str, /, **arguments: object) -> Any:
        """a_b= stands for "a-b"."""
        dashed = {name.replace("_", "-"): value for name, value in arguments.items()}
        try:
            return await self._client.execute(command, dashed)
        except ExecuteError as error:
            raise Error(f"{command}: {error}") from None
        except QMPError:
            raise GoneError from None

    async def await_restore(self) -> None:
        while (await self.call("query-status"))["status"] == "inmigrate":
            await asyncio.sleep(_POLL_S)

    async def next_event(self, timeout_s: float) -> Event | None:
        """Raises GoneError only once every event has been taken."""
        if self._client.events.empty() and self._client.runstate is Runstate.RUNNING:
            arrival = asyncio.create_task(self._client.events.get())
            hangup = asyncio.create_task(self._client.runstate_changed())
            await asyncio.wait(
                (arrival, hangup), timeout=timeout_s, return_when=asyncio.FIRST_COMPLETED
            )
            hangup.cancel()
            return None if arrival.cancel() else _event(arrival.result())
        if self._client.events.empty():
            raise GoneError
        return _event(await self._client.events.get())


def _event(message: Any) -> Event:
    time_s = message["timestamp"]["seconds"] + message["timestamp"]["microseconds"] / 1e6
    return Event(message["event"], message.get("data", {}), time_s)


@asynccontextmanager
async def monitored(
    command: Callable[[list[str]], Sequence[str]], inherit: Sequence[int] = (), **options: Any
) -> AsyncIterator[tuple[programs.Process, Monitor]]:
    """Starts what `command` makes of the monitor's arguments, and ends it if it is left running."""
    ours, theirs = socket.socketpair()
    with ours:
        with theirs:
            wiring = ["-chardev", f"socket,id=sbckpt-monitor,fd={theirs.fileno()}"]
            argv = command([*wiring, "-mon", "chardev=sbckpt-monitor,mode=control"])
            process = await programs.start(*argv, pass_fds=(theirs.fileno(), *inherit), **options)
        monitor = Monitor(ours)
        try:
            yield process, monitor
        finally:
            await programs.end(process)
            await monitor.close()
