# SPDX-License-Identifier: LGPL-2.1-or-later
"""A job that keeps its QEMU for the next interval, and rewinds it there.

That is done only where nothing carries over: the replay proves that the guest did the same, and
the plugin's counts can be subtracted. If anything goes wrong, the interval is done again in a QEMU
of its own, and that decides.
"""

import asyncio
import os
import sys
import time
from contextlib import AsyncExitStack, suppress
from io import FileIO
from pathlib import Path
from subprocess import DEVNULL

from cpsim import plugins, simulation
from cpsim.attempt import Attempt, Beat, Order, Outcome
from cpsim.units import SECOND_NS
from sbckpt import programs
from sbckpt.errors import SIGNALLED, Error
from sbckpt.monitor import Event, GoneError, Monitor, monitored

_BEAT_S = 1.0


def can_keep(order: Order) -> bool:
    recipe, interval = order.recipe, order.interval
    return (
        recipe.command is None
        and not recipe.qemu_arguments
        and (recipe.plugin is None or plugins.reader(recipe.plugin).can_subtract)
        and interval.exact
        and not interval.warms_up
        and order.trial_ns is None
    )


class _Relay:
    """A pipe that QEMU writes to, and that leads to another file for each interval."""

    def __init__(self, stack: AsyncExitStack) -> None:
        self.path: Path | None = None
        reading, writing = os.pipe()
        os.set_blocking(reading, False)
        self._reading = stack.enter_context(FileIO(reading))
        self.fd = stack.enter_context(FileIO(writing, "w")).fileno()
        asyncio.get_running_loop().add_reader(reading, self.drain)
        stack.callback(self.drain)
        stack.callback(asyncio.get_running_loop().remove_reader, reading)

    def lead_to(self, path: Path) -> None:
        self.drain()
        self.path = path
        path.touch()

    def drain(self) -> None:
        if (data := self._reading.readall()) and self.path:
            with self.path.open("ab") as file:
                file.write(data)


class _Qemu:
    def __init__(self, stack: AsyncExitStack, order: Order) -> None:
        assert order.last
        self._last = order.last
        self._console, self._errors, self._plugin_log = (_Relay(stack) for _ in range(3))
        self._counted = ""  # the plugin's last report
        self._at: str | None = None  # the checkpoint at which the guest is held
        self.process: programs.Process
        self._monitor: Monitor

    def _command(self, order: Order, wiring: list[str]) -> list[str]:
        argv = [order.cpstore, "restore", order.interval.id, "--exact", "--until"]
        argv += [self._last.id, "--hold", "--", *wiring, "-S"]
        if plugin := order.recipe.plugin:
            argv += ["-plugin", plugin.option(Path()), "-d", "plugin"]
            argv += ["-D", f"/dev/fd/{self._plugin_log.fd}"]
        if order.has_serial_port:
            argv += ["-serial", f"file:/dev/fd/{self._console.fd}"]
        return argv

    def attend(self, attempt: Attempt) -> None:
        self._errors.lead_to(attempt.log)
        if attempt.order.has_serial_port:
            self._console.lead_to(attempt.console)
        if attempt.order.recipe.plugin:
            self._plugin_log.lead_to(attempt.folder / plugins.LOG)

    def detach(self) -> None:
        """What QEMU says as it is ended belongs to no interval."""
        for relay in (self._console, self._errors, self._plugin_log):
            relay.drain()
            relay.path = None

    def reaches(self, order: Order) -> bool:
        return order.interval.next.number <= self._last.number

    async def start(self, stack: AsyncExitStack, order: Order) -> None:
        self.process, self._monitor = await stack.enter_async_context(
            monitored(
                lambda wiring: self._command(order, wiring),
                (self._console.fd, self._plugin_log.fd),
                stdin=DEVNULL,
                stderr=self._errors.fd,
            )
        )
        await self._monitor.connect()
        await self._monitor.await_restore()
        self._at = order.interval.id

    async def _await_end(self, attempt: Attempt) -> Event:
        first, end = attempt.order.interval.first, attempt.order.interval.next
        assert first.instructions is not None
        assert end.instructions is not None
        while True:
            event = await self._monitor.next_event(_BEAT_S)
            if event and event.name == "SBCKPT_REPLAYED":
                return event
            with suppress(GoneError):  # there may be more events to take
                if not event:
                    done = (await self._monitor.call("query-replay"))["icount"] - first.instructions
                    length = max(1, end.instructions - first.instructions)
                    attempt.write_beat(Beat(min(1.0, done / length), done))

    async def _count(self, attempt: Attempt, is_exiting: bool) -> plugins.Metrics:
        reader, log = plugins.reader(attempt.order.recipe.plugin), attempt.folder / plugins.LOG
        if not attempt.order.recipe.plugin:
            return {}
        if not is_exiting:
            await self._monitor.call("sbckpt-plugin-report")
        self._plugin_log.drain()
        before, self._counted = self._counted, log.read_text()
        log.write_text(reader.subtract(self._counted, before))
        return reader.read(attempt.folder)

    async def replay(self, attempt: Attempt, outcome: Outcome) -> bool:
        """Returns whether the interval is done, and ok."""
        interval = attempt.order.interval
        if self._at != interval.id:
            await self._monitor.call("sbckpt-load", id=interval.id)
        began_s = time.time()
        await self._monitor.call("cont")
        end = await self._await_end(attempt)
        if not end.data["matches-next"] or end.data["next"] != interval.next.id:
            return False
        self._at = interval.next.id
        is_exiting = self._at == self._last.id
        if is_exiting and await programs.exit_status(self.process) != 0:
            return False
        outcome.metrics = await self._count(attempt, is_exiting)
        self._console.drain()
        outcome.instructions, outcome.matches_next = end.data["instructions"], True
        outcome.restore_ns = round((began_s - (outcome.started_s or began_s)) * SECOND_NS)
        outcome.warmup_ns, outcome.simulate_ns = 0, round((end.time_s - began_s) * SECOND_NS)
        return True


class Worker:
    def __init__(self) -> None:
        self._stack = AsyncExitStack()
        self._qemu: _Qemu | None = None

    @property
    def has_qemu(self) -> bool:
        return self._qemu is not None and self._qemu.process.returncode is None

    async def aclose(self) -> None:
        if self._qemu:
            self._qemu.detach()
        self._qemu = None
        await self._stack.aclose()

    async def _try(self, attempt: Attempt, outcome: Outcome) -> int | None:
        """Returns None if the interval has to be done again."""
        if self._qemu and not (self.has_qemu and self._qemu.reaches(attempt.order)):
            await self.aclose()
        qemu, is_new = self._qemu or _Qemu(self._stack, attempt.order), self._qemu is None
        qemu.attend(attempt)
        try:
            if is_new:
                await qemu.start(self._stack, attempt.order)
            self._qemu = qemu
            return 0 if await qemu.replay(attempt, outcome) else None
        except GoneError:
            status = await programs.exit_status(qemu.process)
            return status if status > SIGNALLED else None
        except Error as error:
            print(f"cpsim: {error}", file=sys.stderr)
            return None

    async def run(self, attempt: Attempt, outcome: Outcome) -> int:
        status = await self._try(attempt, outcome)
        if status != 0:
            await self.aclose()
        return await simulation.run(attempt, outcome) if status is None else status
