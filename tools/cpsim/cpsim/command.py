# SPDX-License-Identifier: LGPL-2.1-or-later
"""A job that runs the user's own command."""

import math
import os
import time
from pathlib import Path
from subprocess import DEVNULL

from cpsim import files, usage
from cpsim.attempt import Attempt, Beat, Outcome
from cpsim.plugins import Metrics
from sbckpt import programs
from sbckpt.errors import Error

_BEAT_S = 1.0


def _read_metrics(path: Path) -> Metrics:
    if not path.exists():
        return {}
    metrics = files.read_json(path)
    if not isinstance(metrics, dict) or not all(
        type(value) in (int, float) and math.fabs(value) < math.inf for value in metrics.values()
    ):
        raise Error(f"{path} is not a JSON object of numbers")
    return metrics


async def run(attempt: Attempt, outcome: Outcome) -> int:
    recipe, interval = attempt.order.recipe, attempt.order.interval
    assert recipe.command is not None
    environment = os.environ | {
        "CPSIM_ID": interval.id,
        "CPSIM_NEXT": interval.next.id,
        "CPSIM_START": interval.start.id,
        "CPSIM_DIR": str(attempt.folder),
    }
    arguments = [word.replace("{dir}", str(attempt.folder)) for word in recipe.qemu_arguments]
    began_ns = time.monotonic_ns()
    process = await programs.start(
        "/bin/sh", "-c", recipe.command, "cpsim", *arguments, env=environment, stdin=DEVNULL
    )
    try:
        while not await programs.ends_within(process, _BEAT_S):
            ticks = usage.cpu_ticks(process.pid)
            attempt.write_beat(Beat(0, ticks + attempt.log.stat().st_size))
    finally:
        await programs.end(process)
    outcome.simulate_ns = time.monotonic_ns() - began_ns
    status = await programs.exit_status(process)
    if status == 0:
        outcome.metrics = _read_metrics(attempt.folder / "metrics.json")
    return status
