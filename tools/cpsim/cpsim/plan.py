# SPDX-License-Identifier: LGPL-2.1-or-later
"""cpsim plan: tries a few intervals, and asks the model what length and how many workers to use."""

import json
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from cpsim import files, folder, intervals, plugins, results, run, store, units
from cpsim.attempt import Recipe
from cpsim.errors import NOT_FOUND, CpsimError
from cpsim.executor import Local
from cpsim.intervals import Interval
from cpsim.model import Model
from cpsim.progress import say
from cpsim.scheduler import Limits, Scheduler

_TRIALS = 3


@dataclass(frozen=True)
class Request:
    recipe: Recipe
    workers: int | None
    limits: Limits
    json: bool


def _spread(listed: Sequence[Interval]) -> list[Interval]:
    """One from the middle of each third."""
    places = {len(listed) * (2 * part + 1) // (2 * _TRIALS) for part in range(_TRIALS)}
    return [listed[place] for place in sorted(places)]


def _choice(model: Model, interval_s: float, workers: int | None) -> results.Json:
    needed = model.workers_needed(interval_s)
    return {
        "interval_ns": round(interval_s * units.SECOND_NS),
        "workers": min(needed, workers or needed),
        "wall_ns": round(model.following_s(interval_s, workers) * units.SECOND_NS),
        "speedup": model.speedup(interval_s, workers),
    }


def _plan(model: Model, exact: bool, workers: int | None) -> results.Json:
    return {
        **_choice(model, model.best_interval_s(workers), workers),
        "exact": exact,
        "workload_ns": round(model.workload_s * units.SECOND_NS),
        "serial_ns": round(model.serial_s * units.SECOND_NS),
        "pause_ns": round(model.pause_s * units.SECOND_NS),
        "startup_ns": round(model.startup_s * units.SECOND_NS),
        "slowdown": model.slowdown,
        "choices": [_choice(model, each, workers) for each in model.round_intervals_s()],
    }


def _print(plan: results.Json) -> None:
    def time(ns: int) -> str:
        return units.duration(ns / units.SECOND_NS)

    def option(ns: int) -> str:
        return f"{ns // 10**6}ms" if ns < units.SECOND_NS else f"{ns // units.SECOND_NS}s"

    print(f"Workload      {time(plan['workload_ns'])}, with pauses of {time(plan['pause_ns'])}")
    print(f"Simulation    {units.number(plan['slowdown'])} times that: {time(plan['serial_ns'])}")
    print(f"Start-up      {time(plan['startup_ns'])} for each job\n")
    print(f"{'INTERVAL':>8} {'WORKERS':>8} {'TIME':>14} {'SPEEDUP':>8}")
    for each in plan["choices"]:
        cells = option(each["interval_ns"]), each["workers"], time(each["wall_ns"])
        print("{:>8} {:>8} {:>14} {:>8}".format(*cells, units.number(each["speedup"])))
    workers = units.counted(plan["workers"], "worker")
    print(f"\nRecord with --interval {option(plan['interval_ns'])}, and --follow it on {workers}.")


def _successes(out: folder.Folder) -> results.Done:
    ended = [history.best for history in out.histories.values() if history.best]
    if done := [each for each in ended if each[1].status == "ok"]:
        return done
    raise CpsimError(f"every trial failed; the first said:\n{files.tail(ended[0][0].log)}")


async def plan(request: Request) -> int:
    recipe = request.recipe
    listed = intervals.cut(await store.snapshots(recipe.series))
    if not listed:
        raise CpsimError(f"{recipe.series} has no intervals to try", NOT_FOUND)
    pause_s = results.median_pause_s(await store.stats(recipe.series))

    with (
        tempfile.TemporaryDirectory(prefix="cpsim-") as scratch,
        folder.opened(Path(scratch), recipe) as out,
    ):
        executor = Local(1)
        scheduler = Scheduler(out, executor, request.limits)
        if interrupted := await run.simulate(scheduler, executor, run.each(_spread(listed))):
            return interrupted
        done = _successes(out)

    warmup = recipe.warmup if plugins.reader(recipe.plugin).warms_up else 0
    model = results.fit(done, sum(each.recorded_s for each in listed), pause_s, warmup)
    if not model:
        raise CpsimError(f"the intervals of {recipe.series} are too short to be timed")
    exact = all(interval.exact for interval in listed)
    say(f"tried {units.counted(len(done), 'interval')}")
    if not exact:
        say("without --exact, a slower simulation does less of an interval and takes no longer")
    found = _plan(model, exact, request.workers)
    if request.json:
        print(json.dumps(found, indent=2))
    else:
        _print(found)
    return 0
