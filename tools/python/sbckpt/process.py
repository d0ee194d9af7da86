# SPDX-License-Identifier: LGPL-2.1-or-later
"""One QEMU, or the `cpstore restore` around it. All of this runs on the background thread."""

import asyncio
import signal
import socket
import tempfile
from collections import deque
from collections.abc import Callable, Mapping
from contextlib import AsyncExitStack, suppress
from subprocess import DEVNULL
from typing import Any, Self

from sbckpt import errors, programs
from sbckpt.monitor import Event, GoneError, Monitor, monitored

AGENT_CHARDEV = "sbckpt-agent"
"""`cpstore restore` connects the guest agent's port to a chardev of this name."""

Wiring = Callable[[list[str]], list[str]]
"""Makes a command line from the arguments for our monitor and our end of the agent's channel."""

_LOG_BYTES_MAX = 4096
_EVENTS_MAX = 10_000
_POLL_S = 0.02
_AGENT_START_S = 600
_IDLE_S = 3600


class Process:
    _child: programs.Process
    _monitor: Monitor

    def __init__(self) -> None:
        self._stack = AsyncExitStack()
        self._log = self._stack.enter_context(tempfile.TemporaryFile("a+b"))  # noqa: SIM115
        self.agent, self._theirs = map(self._stack.enter_context, socket.socketpair())
        self._settled: deque[Event] = deque(maxlen=_EVENTS_MAX)
        self._news = asyncio.Condition()
        self._has_hung_up = self._is_closed = False

    @classmethod
    async def start(cls, command: Wiring, env: Mapping[str, str]) -> Self:
        """Returns once the machine is there."""
        self = cls()
        try:
            await self._start(command, env)
        except BaseException:
            await self._stack.aclose()
            raise
        return self

    async def _start(self, command: Wiring, env: Mapping[str, str]) -> None:
        agent = ["-chardev", f"socket,id={AGENT_CHARDEV},fd={self._theirs.fileno()}"]
        with self._theirs:
            self._child, self._monitor = await self._stack.enter_async_context(
                monitored(
                    lambda wiring: command([*wiring, *agent]),
                    (self._theirs.fileno(),),
                    env=env,
                    stdin=DEVNULL,
                    stderr=self._log,
                    start_new_session=True,
                )
            )
        try:
            await self._monitor.connect()
            await self._monitor.await_restore()
        except GoneError:
            raise await self._explain_end() from None
        self._stack.callback(asyncio.create_task(self._follow()).cancel)

    async def _follow(self) -> None:
        """Events that nobody took would pile up."""
        while not self._has_hung_up:
            try:
                event = await self._monitor.next_event(_IDLE_S)
                if not event or event.name not in ("SBCKPT_STABLE", "SBCKPT_FAILED"):
                    continue
                self._settled.append(event)
            except GoneError:
                self._has_hung_up = True
            async with self._news:
                self._news.notify_all()

    @property
    def is_alive(self) -> bool:
        return not (self._has_hung_up or self._is_closed)

    async def _explain_end(self) -> errors.Error:
        status = await programs.exit_status(self._child)
        self._log.seek(max(0, self._log.seek(0, 2) - _LOG_BYTES_MAX))
        said = self._log.read().decode(errors="replace").strip().removeprefix("cpstore: ")
        return errors.from_status(status, said or f"the guest has ended, with status {status}")

    async def call(self, command: str, /, **arguments: object) -> Any:
        if self._is_closed:
            raise errors.Error("the guest has been closed")
        try:
            return await self._monitor.call(command, **arguments)
        except GoneError:
            raise await self._explain_end() from None

    async def checkpoint(self, tag: str | None) -> str:
        taken = str((await self.call("sbckpt-save", **({} if tag is None else {"tag": tag})))["id"])
        async with self._news:
            while not (found := [each for each in self._settled if each.data["id"] == taken]):
                if self._has_hung_up:
                    raise await self._explain_end()
                await self._news.wait()
        if found[0].name == "SBCKPT_FAILED":
            raise errors.Error(f"{taken} has failed: {found[0].data['reason']}")
        return taken

    async def _has_agent_port(self) -> bool:
        for folder in ("/machine/peripheral", "/machine/peripheral-anon"):
            for child in await self.call("qom-list", path=folder):
                if child["type"] == "child<virtserialport>":
                    path = f"{folder}/{child['name']}"
                    if await self.call("qom-get", path=path, property="chardev") == AGENT_CHARDEV:
                        return True
        return False

    async def _agent_is_there(self) -> bool:
        chardevs = await self.call("query-chardev")
        return any(each["label"] == AGENT_CHARDEV and each["frontend-open"] for each in chardevs)

    async def await_agent(self, timeout_s: float | None) -> None:
        if await self._agent_is_there():
            return
        if not await self._has_agent_port():
            raise errors.Error(
                'the machine has no free channel for a guest agent; boot it with "-device '
                'virtio-serial -device virtserialport,name=org.qemu.guest_agent.0"'
            )
        with suppress(TimeoutError):
            async with asyncio.timeout(_AGENT_START_S if timeout_s is None else timeout_s):
                while not await self._agent_is_there():
                    await asyncio.sleep(_POLL_S)
                return
        raise errors.Error("the guest's agent has not started; install qemu-guest-agent in it")

    async def wait(self, timeout_s: float | None) -> None:
        if self._is_closed:
            return
        if await asyncio.wait_for(programs.exit_status(self._child), timeout_s) != 0:
            raise await self._explain_end()

    async def close(self) -> None:
        """Raises if the last checkpoint is lost."""
        was_alive, self._is_closed = self.is_alive, True
        async with self._stack:
            await programs.end(self._child)
            status = await programs.exit_status(self._child)
            if was_alive and status not in (0, errors.SIGNALLED + signal.SIGTERM):
                raise await self._explain_end()
