# SPDX-License-Identifier: LGPL-2.1-or-later
"""cpsim run: one job for each interval, then the results."""

import asyncio
from collections.abc import AsyncGenerator, Sequence
from contextlib import aclosing
from dataclasses import dataclass
from pathlib import Path

from cpsim import files, folder, intervals, plugins, programs, report, results, store, units
from cpsim.attempt import Recipe
from cpsim.errors import FAILED, NOT_FOUND, SIGNALLED, CpsimError
from cpsim.executor import Executor, Local
from cpsim.intervals import Interval
from cpsim.progress import Progress, say
from cpsim.scheduler import Limits, Scheduler
from cpsim.slurm import Slurm

_SHOW_S = 0.5


@dataclass(frozen=True)
class Request:
    recipe: Recipe
    out: Path
    jobs: int
    sbatch_arguments: list[str] | None
    """None to run the jobs here."""
    follow: bool
    numbers: range
    limits: Limits


def _effective_warmup(recipe: Recipe) -> int:
    plugin = recipe.plugin
    if not recipe.warmup or not plugin:
        return recipe.warmup
    if not plugins.reader(plugin).warms_up:
        say(f"{plugin.name} counts the same with or without a warm-up, so none is simulated")
        return 0
    if not plugins.is_known(plugin):
        say(f"subtract each job's {plugins.WARMUP_LOG} from the totals in its {plugins.LOG}")
    return recipe.warmup


async def _show(progress: Progress) -> None:
    while True:
        progress.show()
        await asyncio.sleep(_SHOW_S)


async def simulate(
    scheduler: Scheduler, executor: Executor, source: AsyncGenerator[Interval, None]
) -> int:
    """Returns 0 once every job has ended, or 128 + the signal that cancelled them."""

    async def feed() -> None:
        try:
            async with asyncio.TaskGroup() as tasks, aclosing(source):
                async for interval in source:
                    await scheduler.add(interval, tasks)
                scheduler.progress.more_may_come = False
        except ExceptionGroup as group:
            raise group.exceptions[0] from None

    def signalled(number: int) -> None:
        if not received:
            say("cancelling the jobs")
            work.cancel()
        received.append(number)

    received: list[int] = []
    work, showing = asyncio.create_task(feed()), asyncio.create_task(_show(scheduler.progress))
    programs.on_ending_signals(signalled)
    try:
        await work
    except asyncio.CancelledError:
        return SIGNALLED + received[0]
    finally:
        showing.cancel()
        await executor.close()
    return 0


class _Source:
    """The intervals that were asked for."""

    def __init__(self, request: Request, warmup: int, listed: Sequence[Interval]) -> None:
        self._request = request
        self._warmup = warmup
        self._listed = listed
        self.given: list[Interval] = []
        self.failure: CpsimError | None = None

    async def _follow(self) -> AsyncGenerator[Interval, None]:
        cutter = intervals.Cutter(self._warmup)
        try:
            async with aclosing(store.watch(self._request.recipe.series)) as snapshots:
                async for snapshot in snapshots:
                    if interval := cutter.add(snapshot):
                        yield interval
                    if snapshot.number >= self._request.numbers.stop:
                        return
        except CpsimError as error:
            self.failure = error  # the intervals that there are can still be done

    async def intervals(self) -> AsyncGenerator[Interval, None]:
        source = self._follow() if self._request.follow else each(self._listed)
        async with aclosing(source):
            async for interval in source:
                if interval.number in self._request.numbers:
                    self.given.append(interval)
                    yield interval


async def each(listed: Sequence[Interval]) -> AsyncGenerator[Interval, None]:
    for interval in listed:
        yield interval


def _no_intervals(series: str, listed: Sequence[Interval]) -> CpsimError:
    if listed:
        span = f"{listed[0].number}-{listed[-1].number}"
        return CpsimError(f"{series} has none of those intervals, but {span}", NOT_FOUND)
    return CpsimError(f"{series} has no intervals: each takes two checkpoints", NOT_FOUND)


async def _write_results(out: folder.Folder) -> None:
    try:
        stats = await store.stats(out.recipe.series)
    except CpsimError as error:
        say(f"the report lacks pauses and sizes: {error}")
        stats = []
    found = results.gather(out, stats)
    files.write_json(out.path / "results.json", found)
    files.write_text(out.path / "report.html", report.render(found, out.path))


def _sum_up(out: folder.Folder, given: Sequence[Interval], new: int) -> int:
    ok = sum(out.history(interval).status == "ok" for interval in given)
    joins = "" if all(interval.exact for interval in given) else "; joins are approximate"
    earlier = f", {len(given) - new} from before" if new < len(given) else ""
    say(f"{ok} of {units.counted(len(given), 'interval')} ok{earlier}{joins}")
    print(out.path / "report.html")
    return 0 if ok == len(given) else FAILED


async def run(request: Request) -> int:
    series, warmup = request.recipe.series, _effective_warmup(request.recipe)
    listed = intervals.cut(await store.snapshots(series, must_exist=not request.follow), warmup)
    if not request.follow and not any(interval.number in request.numbers for interval in listed):
        raise _no_intervals(series, listed)

    with folder.opened(request.out, request.recipe) as out:
        out.check_recording(listed)
        sbatch = request.sbatch_arguments
        executor = Local(request.jobs) if sbatch is None else Slurm(out.token, sbatch)
        scheduler = Scheduler(out, executor, request.limits)
        scheduler.progress.more_may_come = request.follow
        source = _Source(request, warmup, listed)
        try:
            interrupted = await simulate(scheduler, executor, source.intervals())
        finally:
            if out.histories:
                await _write_results(out)

    if not source.given and not interrupted:
        raise source.failure or _no_intervals(series, listed)
    status = _sum_up(out, source.given, scheduler.progress.total) if source.given else 0
    if source.failure:
        raise source.failure
    return interrupted or status
