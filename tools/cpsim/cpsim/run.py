# SPDX-License-Identifier: LGPL-2.1-or-later
"""cpsim run: one job for each interval, then the results.

With --sample there are two passes. The first is an ordinary run of the blocks plugin, in a folder
of its own. The second does only the representatives that are chosen from that one's results.
"""

from collections.abc import AsyncGenerator
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from cpsim import (
    files,
    folder,
    intervals,
    jobs,
    plugins,
    report,
    results,
    sampling,
    totals,
    units,
)
from cpsim.attempt import Recipe
from cpsim.executor import Local
from cpsim.folder import Folder
from cpsim.intervals import Interval, Recording
from cpsim.progress import say
from cpsim.scheduler import Limits, Scheduler
from cpsim.selection import Numbers, Selection, each
from cpsim.slurm import Slurm
from cpsim.totals import Scope
from sbckpt import cpstore
from sbckpt.errors import FAILED, Error


@dataclass(frozen=True)
class Request:
    recipe: Recipe
    out: Path
    jobs: int
    sbatch_arguments: list[str] | None
    """None to run the jobs here."""
    follow: bool
    numbers: Numbers
    limits: Limits
    sample: int | None
    vectors: Path | None
    """The folder of the first pass, if that is not inside `out`."""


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


async def _run_jobs(
    request: Request, out: Folder, source: AsyncGenerator[Interval, None], is_growing: bool
) -> int:
    sbatch = request.sbatch_arguments
    executor = Local(request.jobs) if sbatch is None else Slurm(out.token, sbatch)
    scheduler = Scheduler(out, executor, request.limits)
    scheduler.progress.more_may_come = is_growing
    return await jobs.run(scheduler, executor, source)


async def _recording(series: str, selection: Selection) -> Recording:
    """As it is now, since its producer may have gone on."""
    snapshots = list(selection.snapshots)
    with suppress(Error):
        last = snapshots[-1].number
        snapshots += [each for each in await cpstore.snapshots(series) if each.number > last]
    return intervals.cut(snapshots)


async def _scope(out: Folder, selection: Selection, warmup: int) -> Scope:
    """What was asked for, and what earlier runs have done of the rest."""
    recording = await _recording(out.recipe.series, selection)
    numbers = {out.history(interval).interval.number for interval in selection.asked(warmup)}
    numbers |= {number for number, history in out.histories.items() if history.status == "ok"}
    covered = [out.histories[each.number] for each in recording.intervals if each.number in numbers]
    return Scope(recording, covered, simulated=covered)


async def _write_results(out: Folder, scope: Scope) -> None:
    try:
        stats = await cpstore.query("stats", out.recipe.series)
    except Error as error:
        say(f"the report lacks pauses and sizes: {error}")
        stats = []
    found = results.gather(out, scope, stats)
    files.write_json(out.path / "results.json", found)
    files.write_text(out.path / "report.html", report.render(found, out.path))


async def _run_all(request: Request, out: Folder, selection: Selection) -> tuple[Scope | None, int]:
    """Does each interval that was asked for. There is no scope if none of them came."""
    warmup, scope = _effective_warmup(out.recipe), None
    out.check_recording(intervals.cut(selection.snapshots).intervals)
    try:
        interrupted = await _run_jobs(request, out, selection.intervals(warmup), selection.follow)
    finally:
        if selection.asked():
            scope = await _scope(out, selection, warmup)
            await _write_results(out, scope)
    return scope, interrupted


async def _run_representatives(
    request: Request, out: Folder, selection: Selection, first: Scope
) -> tuple[Scope, int]:
    assert request.sample
    sample = sampling.draw(first.covered, request.sample, out.path)
    asked = selection.asked(_effective_warmup(out.recipe))
    chosen = [asked[cluster.representative] for cluster in sample.clusters]
    say(f"simulating {len(chosen):,} of {units.counted(len(asked), 'interval')}")
    scope = replace(first, simulated=list(map(out.history, chosen)), sample=sample)
    try:
        return scope, await _run_jobs(request, out, each(chosen), is_growing=False)
    finally:
        await _write_results(out, scope)


async def _run_sample(
    request: Request, out: Folder, selection: Selection, recipe: Recipe
) -> tuple[Scope | None, int]:
    """`recipe` is that of the first pass."""
    out.check_recording(intervals.cut(selection.snapshots).intervals)
    with folder.opened(request.vectors or out.path / "vectors", recipe, "--vectors") as vectors:
        say("first pass: counting the basic blocks of each interval")
        whole, interrupted = await _run_all(request, vectors, selection)
    if not whole:
        return None, interrupted
    asked = list(map(vectors.history, selection.asked()))
    first = Scope(whole.recording, asked, simulated=[], first_pass=vectors.path)
    if not first.failed and not interrupted:
        return await _run_representatives(request, out, selection, first)
    if not first.failed:
        return None, interrupted
    await _write_results(out, first)
    return first, interrupted


def _sum_up(out: Folder, scope: Scope) -> None:
    ok = [one.best[0] for one in scope.simulated if one.best and one.status == "ok"]
    parts = [f"{len(ok)} of {units.counted(len(scope.simulated), 'interval')} ok"]
    if earlier := sum(attempt.order.run < out.run for attempt in ok):
        parts += [f"{earlier} from before"]
    if likeness := totals.likeness(scope):
        parts += [f"with a median likeness of {likeness['median']:.2f}"]
    if scope.simulated:
        say(", ".join(parts))
    say(totals.note(scope))
    print(out.path / "report.html")


async def run(request: Request) -> int:
    selection = Selection(request.recipe.series, request.numbers, request.follow)
    await selection.open()
    first_recipe = sampling.first_recipe(request.recipe) if request.sample else None
    with folder.opened(request.out, request.recipe) as out:
        if first_recipe:
            scope, interrupted = await _run_sample(request, out, selection, first_recipe)
        else:
            scope, interrupted = await _run_all(request, out, selection)
    if scope:
        _sum_up(out, scope)
    if selection.failure:
        raise selection.failure
    if interrupted:
        return interrupted
    selection.check()
    return 0 if scope and not scope.failed else FAILED
