# SPDX-License-Identifier: LGPL-2.1-or-later
"""cpsim plan: tries a few intervals, and asks the model what length and how many workers to use.

Without a replay log, each interval first runs to its end with no plugin. That tells whether it
joins, and what a search costs even if the join is stored. The trial itself is then cut short.
"""

import json
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from cpsim import costs, files, folder, intervals, jobs, plugins, results, selection, units
from cpsim.attempt import Recipe
from cpsim.executor import Local
from cpsim.intervals import Interval
from cpsim.model import Model
from cpsim.progress import say
from cpsim.scheduler import Limits, Scheduler
from sbckpt import cpstore
from sbckpt.errors import Error

_TRIALS = 3


@dataclass(frozen=True)
class Request:
    recipe: Recipe
    numbers: selection.Numbers
    workers: int | None
    limits: Limits
    json: bool


def _spread(listed: Sequence[Interval]) -> list[Interval]:
    """One from the middle of each third. A run to power-off has no length to cut a trial by."""
    listed = [each for each in listed if each.exact or not each.next.final] or listed
    places = {len(listed) * (2 * part + 1) // (2 * _TRIALS) for part in range(_TRIALS)}
    return [listed[place] for place in sorted(places)]


def _choice(model: Model, interval_s: float, workers: int | None) -> results.Json:
    needed = model.workers_needed(interval_s)
    return {
        "interval_ns": units.to_ns(interval_s),
        "workers": min(needed, workers or needed),
        "wall_ns": units.to_ns(model.following_s(interval_s, workers)),
        "speedup": model.speedup(interval_s, workers),
    }


def _plan(model: Model, exact: bool, workers: int | None) -> results.Json:
    return {
        **_choice(model, model.best_interval_s(workers), workers),
        "exact": exact,
        "workload_ns": units.to_ns(model.workload_s),
        "serial_ns": units.to_ns(model.serial_s),
        "pause_ns": units.to_ns(model.pause_s),
        "startup_ns": units.to_ns(model.startup_s),
        "slowdown": model.slowdown,
        "search_slowdown": model.search_slowdown,
        "choices": [_choice(model, each, workers) for each in model.round_intervals_s()],
    }


def _print(plan: results.Json) -> None:
    def time(ns: int) -> str:
        return units.duration(ns / units.SECOND_NS)

    def option(ns: int) -> str:
        return f"{ns // 10**6}ms" if ns < units.SECOND_NS else f"{ns // units.SECOND_NS}s"

    print(f"Workload      {time(plan['workload_ns'])}, with pauses of {time(plan['pause_ns'])}")
    print(f"Simulation    {units.number(plan['slowdown'])} times that: {time(plan['serial_ns'])}")
    if not plan["exact"]:
        print(f"Search        {units.number(plan['search_slowdown'])} times the workload, once")
    print(f"Start-up      {time(plan['startup_ns'])} for each job\n")
    print(f"{'INTERVAL':>8} {'WORKERS':>8} {'TIME':>14} {'SPEEDUP':>8}")
    for each in plan["choices"]:
        cells = option(each["interval_ns"]), each["workers"], time(each["wall_ns"])
        print("{:>8} {:>8} {:>14} {:>8}".format(*cells, units.number(each["speedup"])))
    workers = units.counted(plan["workers"], "worker")
    print(f"\nRecord with --interval {option(plan['interval_ns'])}, and --follow it on {workers}.")


async def _try(recipe: Recipe, limits: Limits, chosen: Sequence[Interval]) -> costs.Done:
    """Runs the jobs one after another, and returns those that succeeded."""
    with (
        tempfile.TemporaryDirectory(prefix="cpsim-") as scratch,
        folder.opened(Path(scratch), recipe) as out,
    ):
        executor = Local(1)
        scheduler = Scheduler(out, executor, limits)
        if interrupted := await jobs.run(scheduler, executor, selection.each(chosen)):
            raise Error("there is no plan, since its trials were cancelled", interrupted)
        ended = [history.best for history in out.histories.values() if history.best]
        if any(end.status == "unjoined" for _, end in ended):
            remedy = "leave that interval out with --intervals, or record with --exact"
            raise Error(f"there is no plan, since a run would give no totals; {remedy}")
        if done := [each for each in ended if each[1].status == "ok"]:
            return done
        raise Error(f"every trial failed; the first said:\n{files.tail(ended[0][0].log)}")


async def _search_slowdown(request: Request, chosen: Sequence[Interval]) -> float:
    """Where the join was stored, the run without a plugin stands in for the search."""
    searched = [each for each in chosen if not each.exact and not each.next.final]
    if not any(each.recorded_s for each in searched):
        return 0.0
    recipe, limits = replace(request.recipe, plugin=None), replace(request.limits, trial_ns=None)
    done = await _try(recipe, limits, searched)
    search_ns = sum(
        end.search_ns or (end.restore_ns or 0) + (end.simulate_ns or 0) for _, end in done
    )
    return search_ns / units.SECOND_NS / sum(each.order.interval.recorded_s for each, _ in done)


async def plan(request: Request) -> int:
    recipe = request.recipe
    recording = intervals.cut(await cpstore.snapshots(recipe.series))
    listed = request.numbers.pick(recipe.series, recording.intervals)
    pause_s = costs.median_pause_s(await cpstore.query("stats", recipe.series))
    search_slowdown = await _search_slowdown(request, _spread(listed))
    done = await _try(recipe, request.limits, _spread(listed))

    warmup = recipe.warmup if plugins.reader(recipe.plugin).warms_up else 0
    model = costs.fit(done, sum(each.recorded_s for each in listed), pause_s, warmup)
    if not model:
        raise Error(f"the intervals of {recipe.series} are too short to be timed")
    model = replace(model, search_slowdown=search_slowdown)
    exact = all(interval.exact for interval in listed)
    part = f"only {len(listed):,} of " if len(listed) < len(recording.intervals) else ""
    whole = f"the recording's {units.counted(len(recording.intervals), 'interval')}"
    say(f"tried {units.counted(len(done), 'interval')}; the plan is for {part}{whole}")
    found = _plan(model, exact, request.workers)
    if request.json:
        print(json.dumps(found, indent=2))
    else:
        _print(found)
    return 0
