# SPDX-License-Identifier: LGPL-2.1-or-later
"""Sees each interval through: starts its job, watches it, and tries again if it fails."""

import asyncio
import math
import os
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace

from cpsim import units, worker
from cpsim.attempt import FINAL, Attempt, Beat, Order, Outcome
from cpsim.executor import Executor, Job
from cpsim.folder import Folder, History
from cpsim.intervals import Interval
from cpsim.progress import Progress, say
from sbckpt import cpstore, programs
from sbckpt.errors import Error, UsageError
from sbckpt.snapshot import Snapshot

_WATCH_S = 0.5
_CANCEL_WAIT_S = 60


@dataclass(frozen=True)
class Limits:
    retries: int
    stall_ns: int
    time_limit_ns: int | None = None
    trial_ns: int | None = None


class _Watchdog:
    """Counts only the time in which a job was running, and we were awake to see it."""

    def __init__(self, limits: Limits) -> None:
        self._stall_s = limits.stall_ns / units.SECOND_NS
        self._limit_s = (limits.time_limit_ns or math.inf) / units.SECOND_NS
        self._beat: Beat | None = None
        self._silent_s = self._total_s = 0.0

    def complaint(self, beat: Beat | None, passed_s: float) -> str | None:
        self._total_s += passed_s
        self._silent_s = self._silent_s + passed_s if beat == self._beat else 0.0
        self._beat = beat
        if self._silent_s > self._stall_s:
            return f"no progress for {units.duration(self._stall_s)}"
        if self._total_s > self._limit_s:
            return f"still running after {units.duration(self._limit_s)}"
        return None


async def _has_serial_port(checkpoint: Snapshot, qemu_arguments: Sequence[str]) -> bool:
    """Raises if `cpstore restore` refuses the arguments. Any other fault is left to the job."""
    try:
        command = await cpstore.query("restore", checkpoint.id, "--dry-run", "--", *qemu_arguments)
    except UsageError:
        raise
    except Error:
        return False
    return any("isa-serial" in word for word in command)


class Scheduler:
    def __init__(self, folder: Folder, executor: Executor, limits: Limits) -> None:
        self.progress = Progress()
        self._folder = folder
        self._executor = executor
        self._limits = limits
        self._slots = asyncio.Semaphore(executor.slots)
        self._has_serial_port: bool | None = None
        self._chain: list[Interval] = []  # the latest that follow each other without a gap

    async def add(self, interval: Interval, tasks: asyncio.TaskGroup) -> None:
        history = self._folder.history(interval)
        if history.status == "ok":
            return
        recipe = self._folder.recipe
        if self._has_serial_port is None and recipe.command is None:
            self._has_serial_port = await _has_serial_port(interval.first, recipe.qemu_arguments)
        self.progress.total += 1
        if not (self._chain and self._chain[-1].next == interval.first and interval.exact):
            self._chain = []
        self._chain.append(interval)
        tasks.create_task(self._see_through(history, interval, self._chain))

    def _order(self, interval: Interval, chain: list[Interval]) -> Order:
        order = Order(
            recipe=self._folder.recipe,
            interval=interval,
            cpstore=programs.cpstore(),
            store=os.environ.get("SBCKPT_STORE"),
            working_folder=os.getcwd(),
            has_serial_port=bool(self._has_serial_port),
            run=self._folder.run,
            trial_ns=self._limits.trial_ns,
        )
        keeps = self._executor.keeps_workers and len(chain) > 1 and worker.can_keep(order)
        return replace(order, last=chain[-1].next) if keeps else order

    async def _await_end(self, attempt: Attempt, job: Job, ruling: Outcome) -> str | None:
        """Returns why not, if the job is not going to end."""
        watchdog, number = _Watchdog(self._limits), attempt.order.interval.number
        while True:
            if job.running:
                beat = attempt.read_beat()
                ruling.started_s = ruling.started_s or time.time()
                self.progress.running[number] = beat.fraction if beat else 0.0
                if complaint := watchdog.complaint(beat, _WATCH_S):
                    return complaint
            if await job.ends_within(_WATCH_S):
                return None

    async def _watch(self, history: History, attempt: Attempt, job: Job) -> None:
        ruling = Outcome("cancelled", "the run was interrupted")
        try:
            if complaint := await self._await_end(attempt, job, ruling):
                ruling.status, ruling.error = "hung", complaint
                await job.cancel()
                await job.ends_within(_CANCEL_WAIT_S)
            else:
                own = attempt.read_outcome()
                ruling.status, ruling.error = own.status, own.error
        except asyncio.CancelledError:
            await job.cancel()
            raise
        finally:
            self.progress.running.pop(attempt.order.interval.number, None)
            if ruling.status not in FINAL:
                ruling.ended_s = time.time()
                attempt.write_ruling(ruling)
            history.attempts.append((attempt, attempt.read_outcome()))

    async def _take_over(self, history: History) -> None:
        """Waits for the job of a run that was killed, in place of doing its work again."""
        if history.attempts:
            attempt, _ = history.attempts[-1]
            job = await self._executor.adopt(attempt)
            history.attempts.pop()
            if job:
                say(f"{history.interval.id}: taking over the job that an earlier run left")
                await self._watch(history, attempt, job)
            else:
                history.attempts.append((attempt, attempt.read_outcome()))

    async def _see_through(
        self, history: History, interval: Interval, chain: list[Interval]
    ) -> None:
        await self._take_over(history)
        tries_left = 0 if history.status == "ok" else self._limits.retries + 1
        while tries_left:
            async with self._slots:
                attempt = self._folder.new_attempt(self._order(interval, chain))
                await self._watch(history, attempt, await self._executor.start(attempt))
            outcome = history.attempts[-1][1]
            tries_left = 0 if outcome.status in FINAL else tries_left - 1
            if outcome.status != "ok":
                again = "; trying again" if tries_left else ""
                say(f"{interval.id}: {outcome.status}: {outcome.error}; see {attempt.log}{again}")
        self.progress.ok += history.status == "ok"
        self.progress.failed += history.status != "ok"
