# SPDX-License-Identifier: LGPL-2.1-or-later
"""results.json, from what is in a folder. docs/cpsim.md describes it."""

import itertools
import statistics
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from typing import Any

from cpsim import plugins
from cpsim.attempt import Attempt, Outcome
from cpsim.folder import Folder, History
from cpsim.model import Model
from cpsim.units import SECOND_NS

Json = dict[str, Any]
Done = Sequence[tuple[Attempt, Outcome]]

_VERSION = 1


def _ns(seconds: float) -> int:
    return round(seconds * SECOND_NS)


def _attempt(out: Folder, attempt: Attempt, outcome: Outcome) -> Json:
    return {
        "status": outcome.status,
        "error": outcome.error,
        "run": attempt.order.run,
        "host": outcome.host,
        "submitted_unix_ns": _ns(attempt.order.submitted_s),
        "started_unix_ns": outcome.started_s and _ns(outcome.started_s),
        "ended_unix_ns": outcome.ended_s and _ns(outcome.ended_s),
        "log": str(attempt.log.relative_to(out.path)),
    }


def _interval(out: Folder, history: History) -> Json:
    attempt, outcome = history.best or (None, Outcome("cancelled"))
    interval = attempt.order.interval if attempt else history.interval
    return {
        "id": interval.id,
        "next": interval.next.id,
        "start": interval.start.id,
        "status": history.status,
        "error": outcome.error,
        **({"matches_next": outcome.matches_next} if interval.exact else {}),
        "differences": outcome.differences,
        "instructions": outcome.instructions,
        "guest_time_ns": interval.next.guest_time_ns - interval.first.guest_time_ns,
        "restore_ns": outcome.restore_ns,
        "warmup_ns": outcome.warmup_ns,
        "simulate_ns": outcome.simulate_ns,
        "metrics": outcome.metrics,
        "folder": attempt and str(attempt.folder.relative_to(out.path)),
        "log": attempt and str(attempt.log.relative_to(out.path)),
        "attempts": [_attempt(out, *each) for each in history.attempts],
    }


def median_pause_s(stats: Sequence[Mapping[str, Any]]) -> float:
    pauses_ns = [row["pause_ns"] for row in stats if row["kind"] == "checkpoint"]
    return float(statistics.median(pauses_ns or [0]) / SECOND_NS)


def fit(done: Done, workload_s: float, pause_s: float, warmup: int) -> Model | None:
    """The model whose costs are those of these jobs, all of which succeeded."""
    recorded_s = sum(attempt.order.interval.recorded_s * end.fraction for attempt, end in done)
    simulate_s = sum(end.simulate_ns or 0 for _, end in done) / SECOND_NS
    if not (workload_s and recorded_s and simulate_s):
        return None
    busy_s = sum((end.ended_s or 0) - (end.started_s or 0) for _, end in done)
    warmup_s = sum(end.warmup_ns or 0 for _, end in done) / SECOND_NS
    startup_s = max(0.0, busy_s - warmup_s - simulate_s) / len(done)
    return Model(workload_s, pause_s, startup_s, simulate_s / recorded_s, warmup)


def _wall_s(attempts: Done) -> float:
    """The time between runs does not count."""
    spans: dict[int, list[float]] = {}
    for attempt, end in attempts:
        times = spans.setdefault(attempt.order.run, [])
        times += [attempt.order.submitted_s, end.ended_s or attempt.order.submitted_s]
    return sum(max(times) - min(times) for times in spans.values())


def _most_at_once(attempts: Done) -> int:
    timed = [(end.started_s, end.ended_s) for _, end in attempts if end.started_s and end.ended_s]
    steps = sorted(step for start, end in timed for step in ((start, 1), (end, -1)))
    return max(itertools.accumulate(change for _, change in steps), default=1)


def _speedup(out: Folder, done: Done, pause_s: float) -> Json | None:
    workload_s = sum(attempt.order.interval.recorded_s for attempt, _ in done)
    warmed = any(end.warmup_ns for _, end in done)
    model = fit(done, workload_s, pause_s, out.recipe.warmup if warmed else 0)
    if not model:
        return None
    attempts = [each for history in out.histories.values() for each in history.attempts]
    interval_s, workers, wall_s = workload_s / len(done), _most_at_once(attempts), _wall_s(attempts)
    # Jobs cannot end before the last interval, which they may have had to wait for, is recorded.
    first_s = min(attempt.order.submitted_s for attempt, _ in done)
    waited_s = max(attempt.order.interval.next.time_s for attempt, _ in done) - first_s
    expected_s = max(model.batch_s(interval_s, workers), waited_s + model.job_s(interval_s))
    return {
        "serial_ns": _ns(model.serial_s),
        "wall_ns": _ns(wall_s),
        "workers": workers,
        "measured": model.serial_s / wall_s,
        "model": model.serial_s / expected_s,
        "model_unlimited": model.speedup(interval_s),
        "workers_needed": model.workers_needed(interval_s),
        "slowdown": model.slowdown,
        "startup_ns": _ns(model.startup_s),
        "pause_ns": _ns(pause_s),
    }


def gather(out: Folder, stats: Sequence[Mapping[str, Any]]) -> Json:
    histories = [history for _, history in sorted(out.histories.items())]
    done = [history.best for history in histories if history.best and history.status == "ok"]
    exact = all(history.interval.exact for history in histories)
    ends = {each.id for h in histories for each in (h.interval.first, h.interval.next)}
    counted = [end.instructions for _, end in done if end.instructions is not None]
    return {
        "version": _VERSION,
        **asdict(out.recipe),
        "exact": exact,
        "joins": "exact" if exact else "approximate",
        "totals": {
            "intervals": len(histories),
            "ok": len(done),
            "instructions": sum(counted) if counted else None,
            "metrics": plugins.reader(out.recipe.plugin).total([end.metrics for _, end in done]),
        },
        "speedup": _speedup(out, done, median_pause_s(stats)),
        "intervals": [_interval(out, history) for history in histories],
        "checkpoints": [row for row in stats if row["id"] in ends],
    }
