# SPDX-License-Identifier: LGPL-2.1-or-later
"""A job that simulates its interval in QEMU, through `cpstore restore`.

That ends the guest where the interval's work is done, by the replay log or else by a join. It may
first have to search for the join, and starts our QEMU only then.

A plugin reports only as QEMU exits. To leave a warm-up out, the guest is stopped where that ends,
and QEMU has the plugin report as if it were exiting. Both reports are then of one run, so their
difference is exactly the last interval's.
"""

import asyncio
import time
from contextlib import ExitStack, suppress
from subprocess import DEVNULL
from typing import Any

from cpsim import files, plugins, qemu_arguments, usage
from cpsim.attempt import Attempt, Beat, Outcome, Status
from cpsim.units import SECOND_NS
from sbckpt import programs
from sbckpt.monitor import Event, GoneError, Monitor, monitored

_BEAT_S = 1.0
_REPORT = "report.json"
_VERDICTS: dict[str, Status] = {
    "unjoined": "unjoined",
    "mismatch": "mismatch",
    "diverged": "diverged",
    "stalled": "hung",
}


def _lets_guest_go_on(event: Event) -> bool:
    """Whether it tells of an interval's end, after which another can follow."""
    if event.name == "SBCKPT_JOINED":
        return not event.data["powered-off"]
    return event.name == "SBCKPT_REPLAYED" and event.data["matches-next"]


class _Simulation:
    def __init__(self, attempt: Attempt, stack: ExitStack) -> None:
        self._attempt = attempt
        self._recipe = attempt.order.recipe
        self._interval = attempt.order.interval
        self._warming = self._interval.warms_up
        self._began_s = self._counting_s = self._stopped_s = 0.0
        self._first_icount = self._length = 0
        self.cut_short_at: tuple[int, int] | None = None
        """The instructions that a trial executed, and those of its whole interval."""
        self.has_no_work = False
        """A power-off that was recorded just after the warm-up's end has come just before it."""

        # QEMU takes a % in a log's name for a pattern, so it is given descriptors.
        names = [plugins.WARMUP_LOG, plugins.LOG] if self._warming else [plugins.LOG]
        self.logs = [
            stack.enter_context((attempt.folder / name).open("wb")).fileno()
            for name in (names if self._recipe.plugin else [])
        ]

    def command(self, wiring: list[str]) -> list[str]:
        order, folder = self._attempt.order, self._attempt.folder
        given = self._recipe.qemu_arguments
        argv = [order.cpstore, "restore", self._interval.start.id]
        argv += ["--exact"] if self._interval.exact else []
        argv += ["--until", self._interval.next.id, "--hold", "--report", str(folder / _REPORT)]
        argv += ["--", *wiring, "-S"]
        if plugin := self._recipe.plugin:
            argv += ["-plugin", plugin.option(folder), "-d", "plugin"]
            argv += ["-D", f"/dev/fd/{self.logs[0]}"]
        if order.has_serial_port and not qemu_arguments.has(given, "-serial", "-nographic"):
            argv += ["-serial", f"file:{self._attempt.console}"]
        # In "file:PATH" a comma is plain. Elsewhere it would end the member.
        return argv + [
            word.replace("{dir}", qemu_arguments.escaped(folder) if "=" in word else str(folder))
            for word in given
        ]

    async def _end_warmup(self, monitor: Monitor) -> None:
        self._warming = False
        if self.logs:
            await monitor.call("sbckpt-plugin-report")
            switch = f"logfile /dev/fd/{self.logs[-1]}"
            await monitor.call("human-monitor-command", command_line=switch)

    async def _handle(self, monitor: Monitor, event: Event) -> None:
        if event.name == "RESUME":
            self._began_s = self._began_s or event.time_s
            self._counting_s = self._counting_s or (0.0 if self._warming else event.time_s)
            self._stopped_s = 0.0
        elif event.name == "STOP":
            self._stopped_s = event.time_s
        elif self._warming and _lets_guest_go_on(event):
            if event.data["next"] == self._interval.id:
                await self._end_warmup(monitor)
            await monitor.call("cont")
        elif (
            event.name == "SBCKPT_JOINED"
            and event.data["next"] == self._interval.id
            and self._interval.next.final
        ):
            self.has_no_work = True
            self._counting_s = self._stopped_s = event.time_s

    async def _measure(self, monitor: Monitor) -> None:
        """Finds how far the guest has to go. One that runs to its power-off has no known length."""
        start, end = self._interval.start, self._interval.next
        if start.instructions is not None and end.instructions is not None:
            self._first_icount = start.instructions
            self._length = end.instructions - start.instructions
            return
        self._first_icount = (await monitor.call("query-replay"))["icount"]
        if not end.final:
            join = await monitor.call("qom-get", path="/objects/sbckpt-join", property="join")
            self._length = sum(each["instructions"] for each in join["ends"])

    async def _beat(self, monitor: Monitor) -> None:
        done = max(0, (await monitor.call("query-replay"))["icount"] - self._first_icount)
        self._attempt.write_beat(Beat(min(1.0, done / self._length) if self._length else 0, done))
        trial_ns = self._attempt.order.trial_ns
        is_due = trial_ns and time.time() > self._began_s + trial_ns / SECOND_NS
        if is_due and 0 < done < self._length:
            self._stopped_s, self.cut_short_at = time.time(), (done, self._length)
            await monitor.call("quit")

    async def _connect(self, process: programs.Process, monitor: Monitor) -> None:
        """A search is getting on while its QEMU computes. cpstore's own threads tick regardless."""
        connecting = asyncio.create_task(monitor.connect())
        try:
            while not (await asyncio.wait([connecting], timeout=_BEAT_S))[0]:
                self._attempt.write_beat(Beat(0, usage.cpu_ticks_below(process.pid)))
        finally:
            connecting.cancel()
        connecting.result()

    async def attend(self, process: programs.Process, monitor: Monitor) -> None:
        """Until QEMU hangs up."""
        await self._connect(process, monitor)
        await monitor.await_restore()
        await self._measure(monitor)
        await monitor.call("cont")
        while True:
            event = await monitor.next_event(_BEAT_S)
            with suppress(GoneError):  # there may be more events to take
                await (self._handle(monitor, event) if event else self._beat(monitor))

    def note_times(self, outcome: Outcome) -> None:
        assert outcome.started_s
        if self._began_s:
            before_ns = round((self._began_s - outcome.started_s) * SECOND_NS)
            outcome.restore_ns = max(0, before_ns - (outcome.search_ns or 0))
        if self._counting_s:
            end_s = self._stopped_s or time.time()
            outcome.warmup_ns = round((self._counting_s - self._began_s) * SECOND_NS)
            outcome.simulate_ns = round((end_s - self._counting_s) * SECOND_NS)
        elif outcome.status == "ok" and self._warming and self._began_s:
            outcome.status, outcome.error = "diverged", "the guest ended during the warm-up"


def _note_report(attempt: Attempt, report: Any, outcome: Outcome) -> None:
    interval, rows = attempt.order.interval, report["intervals"]
    for row in rows:
        if row["id"] == interval.id:
            outcome.instructions, outcome.likeness = row["instructions"], row.get("likeness")
            outcome.matches_next = row.get("matches_next")
            outcome.differences = row.get("differences", [])
    if rows and not interval.exact:
        outcome.search_ns = sum(row["search_ns"] for row in rows)
    if report["status"] != "ok":
        outcome.status, outcome.error = _VERDICTS.get(report["status"], "failed"), report["message"]
    if outcome.status == "mismatch" and outcome.matches_next is None:
        outcome.status, outcome.error = "diverged", f"in the warm-up, {outcome.error}"
    if any(row["id"] != interval.id and not row.get("joined", True) for row in rows):
        outcome.error = f"in the warm-up, {outcome.error}"


async def run(attempt: Attempt, outcome: Outcome) -> int:
    with ExitStack() as stack:
        simulation = _Simulation(attempt, stack)
        qemu = monitored(simulation.command, simulation.logs, stdin=DEVNULL)
        async with qemu as (process, monitor):
            with suppress(GoneError):
                await simulation.attend(process, monitor)
            status = await programs.exit_status(process)

    if simulation.cut_short_at:
        outcome.instructions, length = simulation.cut_short_at
        outcome.fraction, status = outcome.instructions / length, 0
    elif report := files.read_json(attempt.folder / _REPORT):
        _note_report(attempt, report, outcome)
    if status == 0 or outcome.status == "unjoined":
        simulation.note_times(outcome)
    if status == 0 and outcome.status == "ok":
        reader = plugins.reader(attempt.order.recipe.plugin)
        if simulation.has_no_work:
            outcome.instructions, outcome.metrics = 0, reader.nothing(attempt.folder)
        else:
            outcome.metrics = reader.read(attempt.folder)
    return status
