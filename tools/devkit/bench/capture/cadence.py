# SPDX-License-Identifier: LGPL-2.1-or-later
"""Ten checkpoints a second of a compile, for long enough to show anything that grows."""

from statistics import median

from devkit.bench import host
from devkit.bench.capture.pause import percentile_95
from devkit.bench.context import Bench
from devkit.bench.guest import Guest, Window
from devkit.bench.plot import plot
from devkit.bench.table import Table
from devkit.harness.store import Store

PARTS = 5
BACKLOG_SAMPLES = 10
METHOD = """\
A checkpoint of a compile is asked for every 100 ms, once the first is stable. Memory is what QEMU
has grown by, without guest RAM and translated code. Backlog is the most checkpoints that were seen
waiting for the store."""


def measure(bench: Bench, store: Store) -> list[Table]:
    if not bench.wants("cadence"):
        return []
    count = 10 if bench.quick else 2000 // PARTS
    table = Table("Cadence", METHOD)
    with bench.node(store) as node:
        guest = Guest(node)
        host.pin_vcpu(guest.vm)
        guest.work("compile")
        before_mib = host.resident(guest.vm.pid).other
        guest.produce("cadence", "0")
        guest.vm.checkpoint()
        guest.set_interval("100ms")
        for part in range(PARTS):
            window, backlog = Window(guest), 0
            for _ in range(BACKLOG_SAMPLES):
                guest.await_stable(count // BACKLOG_SAMPLES)
                backlog = max(backlog, guest.vm.qmp("query-sbckpt")["producer"]["backlog"])
            table.rows.append(
                {
                    "Checkpoints": f"{part * count + 1}-{(part + 1) * count}",
                    "Pause, ms": median(window.pauses_ms()),
                    "95th, ms": percentile_95(window.pauses_ms()),
                    "Backlog": backlog,
                    "Memory, MiB": host.resident(guest.vm.pid).other - before_mib,
                }
            )
        guest.stop_producing()
        stats = node.cpstore_json("stats", "cadence")[1:]

    stable_s = [event.time_s for event in guest.vm.events("SBCKPT_STABLE")]
    for part, row in enumerate(table.rows):
        first, end = part * count, (part + 1) * count
        stable_ms = [each["stable_ns"] / 1e6 for each in stats[first:end]]
        table.samples[f"checkpoints {row['Checkpoints']}"] = stable_ms
        row["To stable, ms"] = median(stable_ms)
        row["Per second"] = count / (stable_s[end] - stable_s[first])
    plot(bench.output / "cadence.svg", "From the pause until stable, ms", table.samples)
    return [table]
