# SPDX-License-Identifier: LGPL-2.1-or-later
"""A blocking QMP client that records every event, also while nobody is waiting."""

import asyncio
import socket
import threading
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from qemu.qmp import ExecuteError, QMPClient, QMPError, Runstate

from devkit.harness import DEFAULT_TIMEOUT_S
from devkit.process import DevkitError


class CommandError(DevkitError):
    """QEMU refused a command. The message is QEMU's own."""


@dataclass(frozen=True)
class Event:
    name: str
    data: dict[str, Any]
    time_s: float
    """QEMU's timestamp, on the clock of time.time()."""


class Monitor:
    def __init__(self) -> None:
        self.events: list[Event] = []
        self._awaited: set[int] = set()
        self._session: tuple[QMPClient, asyncio.AbstractEventLoop] | None = None
        self._ended = False
        self._changed = threading.Condition()

    def serve(self, connection: socket.socket) -> None:
        """Speaks QMP until QEMU hangs up, on the calling thread."""
        try:
            with suppress(QMPError, EOFError, OSError):
                asyncio.run(self._serve(connection))
        finally:
            self.end()

    def end(self) -> None:
        with self._changed:
            self._ended = True
            self._changed.notify_all()

    async def _serve(self, connection: socket.socket) -> None:
        client = QMPClient(readbuflen=1 << 24)
        await client.connect(connection)
        with self._changed:
            self._session = client, asyncio.get_running_loop()
            self._changed.notify_all()

        recorder = asyncio.create_task(self._record_events(client))
        while client.runstate is Runstate.RUNNING:
            await client.runstate_changed()
        recorder.cancel()
        for message in client.events.clear():
            self._record(message)
        await client.disconnect()

    async def _record_events(self, client: QMPClient) -> None:
        async for message in client.events:
            self._record(message)

    def _record(self, message: Mapping[str, Any]) -> None:
        time_s = message["timestamp"]["seconds"] + message["timestamp"]["microseconds"] / 1e6
        with self._changed:
            self.events.append(Event(message["event"], message.get("data", {}), time_s))
            self._changed.notify_all()

    def execute(
        self, command: str, arguments: Mapping[str, object], timeout_s: float = DEFAULT_TIMEOUT_S
    ) -> Any:
        with self._changed:
            self._changed.wait_for(lambda: self._ended or self._session, timeout_s)
        if self._ended or not self._session:
            raise DevkitError(f"{command}: QEMU's monitor is not connected")
        client, loop = self._session

        async def call() -> object:
            return await client.execute(command, arguments)

        try:
            return asyncio.run_coroutine_threadsafe(call(), loop).result(timeout_s)
        except ExecuteError as error:
            raise CommandError(str(error)) from None
        except Exception as error:
            raise DevkitError(f"{command} got no answer: {error!r}") from None

    def wait_event(self, names: str, data: Mapping[str, object], timeout_s: float) -> Event:
        """Returns the oldest fitting event, past or future, that no earlier call returned."""

        wanted, index = names.split("|"), 0

        def find() -> bool:
            """Looks at each event once, or a long run's waits would slow its guest."""
            nonlocal index
            while index < len(self.events):
                event = self.events[index]
                if (
                    index not in self._awaited
                    and event.name in wanted
                    and data.items() <= event.data.items()
                ):
                    return True
                index += 1
            return False

        with self._changed:
            self._changed.wait_for(lambda: self._ended or find(), timeout_s)
            if find():
                self._awaited.add(index)
                return self.events[index]
        why = "before QEMU hung up" if self._ended else f"within {timeout_s:g} s"
        raise DevkitError(f"no event {names} {data or ''} {why}; the last: {self.events[-3:]}")

    def wait_end(self, timeout_s: float) -> None:
        with self._changed:
            self._changed.wait_for(lambda: self._ended, timeout_s)
