# SPDX-License-Identifier: LGPL-2.1-or-later
"""Restoring a checkpoint and doing the work of its interval, in each way that there is."""

import math
import os
import time
from collections.abc import Callable
from dataclasses import dataclass

from devkit.bench import host
from devkit.bench.context import Bench
from devkit.bench.guest import Guest
from devkit.bench.plot import plot
from devkit.bench.restore.copies import Copies
from devkit.bench.restore.trial import Figures, forget_hints, medians, restore
from devkit.bench.table import Table
from devkit.harness.node import Node
from devkit.harness.store import RadosStore

BALLAST_MIB = 1024
RESIDENT = "mapped-ram, local"
TIME_METHOD = f"""\
Times are in ms. The guest has 2 GiB, with {BALLAST_MIB} MiB of ballast. Each way starts from the
same instant, and ends with the first unit of work that the guest finished over 2 s later.
Work runs from the first instruction, and the others from the start of the process. Work is
compared with that after mapped-ram, which leaves all RAM resident. The peers' files are in the
page cache, and their disk is always local. sbckpt restores by id, with an empty cache. "No reads
noted" is the same instant from a producer that notes only writes, as under KVM. Medians of
alternating runs."""
COST_METHOD = """\
The same runs. Faults are those that waited for the store. Used is the RAM that the source touched
in the interval, and what this one read from its disk. Loaded is the RAM that was installed. Reads
and Read are the OSDs' own counters, so they include the disk. Resident is all of QEMU, and code its
program, libraries and TCG's translations."""
SHARING_METHOD = """\
Restores of one checkpoint start together on a node with a cold cache, with recorded hints, and run
until all have finished the interval."""


@dataclass(frozen=True)
class Interval:
    checkpoint: str
    end_units: int
    used_mib: float  # of RAM


def _used_mib(node: Node, checkpoint: str) -> float:
    """The RAM that the producer saw in use on the way to a checkpoint: three varints a page."""
    if node.accelerator == "kvm":
        return math.nan
    node.cpstore("export", checkpoint, "hints", "--volume", "hints")
    contents = (node.folder / "hints").read_bytes()
    steps = contents[2 + 8 * contents[1] :]
    return sum(byte < 0x80 for byte in steps) / 3 / 256


def record(bench: Bench, store: RadosStore, workload: str) -> Interval:
    with bench.node(store) as node:
        guest = Guest(node)
        guest.work(workload, 0 if bench.quick else BALLAST_MIB)
        guest.produce(workload, "0")
        guest.vm.checkpoint()
        guest.set_interval("2s")
        guest.await_stable(1 if bench.quick else 3)
        guest.set_interval("0")
        checkpoint = guest.vm.checkpoint()
        time.sleep(max(0, guest.vm.events("RESUME")[-1].time_s + 2 - time.time()))
        units = guest.units() + 1
        guest.await_units(units)
        interval = Interval(checkpoint, units, _used_mib(node, guest.vm.checkpoint()))
        guest.vm.quit()
    return interval


def _record_again(bench: Bench, store: RadosStore, interval: Interval) -> str:
    """The same interval, in a series whose producer notes no reads."""
    series = interval.checkpoint.replace("@", "-")
    with bench.node(store) as node:
        incoming = ("-S", "-incoming", f"sbckpt:{interval.checkpoint},load=eager,keep-vmgenid=on")
        guest = Guest(node, *incoming, env={"SBCKPT_HINTS": "off"})
        guest.produce(series, "0")
        checkpoint = guest.vm.checkpoint()
        guest.vm.qmp("cont")
        guest.await_units(interval.end_units)
        guest.vm.checkpoint()
        guest.vm.kill()
    return checkpoint


def _compare(bench: Bench, store: RadosStore, interval: Interval) -> dict[str, list[Figures]]:
    checkpoint, units = interval.checkpoint, interval.end_units
    unnoted = _record_again(bench, store, interval)
    with bench.node(store) as node:
        copies = Copies(node, store, checkpoint)
        ways: dict[str, Callable[[], Figures]] = {
            "-loadvm": lambda: copies.loadvm(units),
            "mapped-ram, RBD": lambda: copies.mapped_ram(units, from_rbd=True),
            RESIDENT: lambda: copies.mapped_ram(units),
            "sbckpt, no hints": lambda: restore(bench, store, checkpoint, units, hints=False),
            "sbckpt, no reads noted": lambda: restore(bench, store, unnoted, units),
            "sbckpt, first time": lambda: restore(bench, store, checkpoint, units),
            "sbckpt, recorded hints": lambda: restore(bench, store, checkpoint, units),
        }
        trials: dict[str, list[Figures]] = {name: [] for name in ways}
        for _ in range(1 if bench.quick else 3):
            forget_hints(store)
            for name, way in ways.items():
                os.sync()  # so that no run pays for the last one's writes
                trials[name].append(way())
    return trials


def _read_mib(bench: Bench, store: RadosStore, interval: Interval, count: int) -> float:
    with bench.node(store) as node:
        before = host.ceph_reads(store.cluster)[1]
        guests = [Guest(node, "-incoming", f"sbckpt:{interval.checkpoint}") for _ in range(count)]
        # Each stops at its end, or the quick ones would read on while the others finish.
        while guests:
            for guest in [each for each in guests if each.reported_units() >= interval.end_units]:
                guest.vm.kill()
                guests.remove(guest)
            time.sleep(0.02)
        return (host.ceph_reads(store.cluster)[1] - before) / host.MIB


def _report(
    times: Table, costs: Table, workload: str, used_mib: float, trials: dict[str, list[Figures]]
) -> None:
    for way, runs in trials.items():
        figures = medians(runs)
        times.samples[f"{workload}: {way}"] = [each["end_ms"] for each in runs]
        times.rows.append(
            {
                "Workload": workload,
                "Way": way,
                "First instruction": figures["instruction_ms"],
                "First output": figures["output_ms"],
                "End": figures["end_ms"],
                "Work": figures["work_ms"],
                "Work / resident": figures["work_ms"] / medians(trials[RESIDENT])["work_ms"],
            }
        )
        if "faults" in figures:
            costs.rows.append(
                {
                    "Workload": workload,
                    "Way": way,
                    "Faults": figures["faults"],
                    "Used, MiB": used_mib + figures["disk_mib"],
                    "Loaded, MiB": figures["loaded_mib"],
                    "Reads": figures["reads"],
                    "Read, MiB": figures["read_mib"],
                    "Resident, MiB": figures["resident_mib"],
                    "Of that guest RAM": figures["resident_guest_mib"],
                    "Of that code": figures["resident_code_mib"],
                }
            )


def measure(bench: Bench, store: RadosStore) -> list[Table]:
    times, costs = Table("One interval", TIME_METHOD), Table("Faults and reads", COST_METHOD)
    sharing = Table("Eight restores on a node", SHARING_METHOD)
    for workload in ("compile", "database"):
        if bench.wants(f"interval: {workload}"):
            interval = record(bench, store, workload)
            _report(times, costs, workload, interval.used_mib, _compare(bench, store, interval))
            one, eight = (_read_mib(bench, store, interval, count) for count in (1, 8))
            sharing.rows.append(
                {"Workload": workload, "One, MiB": one, "Eight, MiB": eight, "Ratio": eight / one}
            )
    plot(bench.output / "interval.svg", "From the start to the interval's end, ms", times.samples)
    return [times, costs, sharing]
