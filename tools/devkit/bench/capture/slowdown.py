# SPDX-License-Identifier: LGPL-2.1-or-later
"""How much longer a compile takes with a checkpoint every two seconds.

A shared host's speed drifts by far more than that from one second to the next. So two guests take
short turns on one CPU, and meet the same drift.
"""

import math
import os
import signal
import time
from statistics import mean, stdev

from devkit.bench import host
from devkit.bench.context import Bench
from devkit.bench.guest import Guest
from devkit.bench.plot import plot
from devkit.bench.table import Table
from devkit.harness.store import Store

TURN_S = 0.05
FILES = 2
UNITS = 10
METHOD = f"""\
Two guests compile the same {FILES} files over and over. Their QEMUs take turns of
{1000 * TURN_S:.0f} ms, and each is timed over its own turns for {UNITS} files. One has a producer
with an interval of 4 s, which is 2 s of its own time, and the other has none. They swap roles for
each pair. The error is twice the standard error of the pairs."""


def _race(guests: list[Guest], units: int) -> list[float]:
    """The seconds of its own that each takes for that many units, from the end of its next one."""
    pids = [guest.vm.pid for guest in guests]
    marks = [[first, first + units] for first in (guest.units() + 1 for guest in guests)]
    own_s = [0.0 for _ in guests]
    reached_s: list[list[float]] = [[] for _ in guests]
    try:
        for pid in pids:
            os.kill(pid, signal.SIGSTOP)
        while any(marks):
            for n, guest in enumerate(guests):
                start = time.monotonic()
                os.kill(pids[n], signal.SIGCONT)
                time.sleep(TURN_S)
                os.kill(pids[n], signal.SIGSTOP)
                own_s[n] += time.monotonic() - start
                if marks[n] and guest.reported_units() >= marks[n][0]:
                    marks[n].pop(0)
                    reached_s[n].append(own_s[n])
    finally:
        for pid in pids:
            os.kill(pid, signal.SIGCONT)
    return [end - begin for begin, end in reached_s]


def measure(bench: Bench, store: Store) -> list[Table]:
    if not bench.wants("slowdown"):
        return []
    seconds: dict[str, list[float]] = {"with": [], "without": []}
    with bench.node(store) as node:
        guests = [Guest(node), Guest(node)]
        for guest in guests:
            host.pin_vcpu(guest.vm)
        for guest in guests:
            guest.work(f"compile {FILES}")
        for pair in range(2 if bench.quick else 6):
            guests.reverse()
            guests[0].produce(f"slowdown{pair}", "0")
            guests[0].vm.checkpoint()
            guests[0].set_interval("4s")
            for name, taken_s in zip(
                seconds, _race(guests, FILES if bench.quick else UNITS), strict=True
            ):
                seconds[name].append(taken_s)
            guests[0].stop_producing()

    percents = [100 * (on / off - 1) for on, off in zip(*seconds.values(), strict=True)]
    table = Table("Slowdown", METHOD, samples=seconds)
    table.rows.append(
        {
            "Pairs": len(percents),
            "Slowdown, %": mean(percents),
            "Error, %": 2 * stdev(percents) / math.sqrt(len(percents)),
        }
    )
    plot(bench.output / "slowdown.svg", "Seconds for the same work", table.samples)
    return [table]
