# SPDX-License-Identifier: LGPL-2.1-or-later
"""How much longer a compile takes with a checkpoint every two seconds."""

import math
from statistics import mean, stdev

from devkit.bench import host
from devkit.bench.context import Bench
from devkit.bench.guest import Guest
from devkit.bench.plot import plot
from devkit.bench.table import Table
from devkit.harness.store import Store

WINDOW_S = 4
FILES = 2
METHOD = f"""\
One guest compiles the same {FILES} files over and over. Windows of equal work, each about
{WINDOW_S} s long, have the interval at 2 s or at 0, in the order on, off, off, on. The dirty log
stays on throughout, which costs nothing under TCG until it is read. The error is twice the standard
error of the pairs."""


def measure(bench: Bench, store: Store) -> list[Table]:
    if not bench.wants("slowdown"):
        return []
    seconds: dict[str, list[float]] = {"2s": [], "0": []}
    with bench.node(store) as node:
        guest = Guest(node)
        host.pin_vcpu(guest.vm)
        guest.work(f"compile {FILES}")
        guest.produce("slowdown", "0")
        guest.vm.checkpoint()

        units = guest.units() + 1
        start = guest.await_units(units)
        units += FILES
        end = guest.await_units(units)
        window_units = FILES * max(1, round(WINDOW_S / (end - start)))
        previous = "0"
        for interval in ("2s", "0", "0", "2s") * (1 if bench.quick else 5):
            if interval != previous:
                guest.set_interval(interval)
                if interval != "0":  # or the windows would hold less than their share
                    guest.vm.qmp("sbckpt-save")
            previous = interval
            units += window_units
            start, end = end, guest.await_units(units)
            seconds[interval].append(end - start)
        checkpoints = guest.vm.qmp("query-sbckpt")["producer"]["captured"] - 1
        guest.stop_producing()

    percents = [100 * (on / off - 1) for on, off in zip(*seconds.values(), strict=True)]
    table = Table("Slowdown", METHOD, samples={"on": seconds["2s"], "off": seconds["0"]})
    table.rows.append(
        {
            "Pairs": len(percents),
            "Seconds per checkpoint": sum(seconds["2s"]) / checkpoints,
            "Slowdown, %": mean(percents),
            "Error, %": 2 * stdev(percents) / math.sqrt(len(percents)),
        }
    )
    plot(bench.output / "slowdown.svg", "Seconds for a window of work", table.samples)
    return [table]
