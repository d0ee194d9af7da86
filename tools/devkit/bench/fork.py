# SPDX-License-Identifier: LGPL-2.1-or-later
"""The memory of several copies on one node, against the same copies with nothing shared."""

import os
from pathlib import Path
from statistics import median

from devkit.bench import guest, host, image
from devkit.bench.context import Bench
from devkit.bench.guest import TIMEOUT_S, Guest
from devkit.bench.restore import interval
from devkit.bench.restore.trial import medians, restore
from devkit.bench.table import Table
from devkit.harness.node import GUEST_READY
from devkit.harness.store import RadosStore
from devkit.harness.vm import VM

DATA_MIB = 700
UNSHARED = ("-machine", "mem-merge=off")

MEMORY_METHOD = f"""\
Memory is in MiB: each QEMU's anonymous pages, and all of the file that they share. Every copy has
checked {DATA_MIB} MiB of data. Neighbours are consecutive checkpoints, with 8 MiB written between
them. A further copy is the mean of those after the first. What it writes is its private RAM, and a
bare QEMU is one that has booted the guest from a file, without RAM and translated code."""
LONE_METHOD = """\
Times are in ms, of one restore with an empty cache and recorded hints, as in the restore benchmark.
Medians of alternating runs."""


def _total_mib(copies: list[VM]) -> float:
    links = [link for vm in copies for link in Path(f"/proc/{vm.pid}/fd").iterdir()]
    shares = [link.stat() for link in links if "sbckpt-share" in os.readlink(link)]
    shared_mib = sum({share.st_ino: share.st_blocks / 2048 for share in shares}.values())
    private = (host.resident(vm.pid, "Anonymous") for vm in copies)
    return shared_mib + sum(each.guest + each.code + each.other for each in private)


def _run_copies(
    bench: Bench, store: RadosStore, checkpoints: list[str], check: str, *qemu: str
) -> tuple[float, float, host.Resident]:
    """Returns the memory of the first, that of all, and the last one's own."""
    with bench.node(store) as node:
        copies = [node.restore(checkpoints[0], qemu=qemu)]
        copies[0].run(check, TIMEOUT_S)
        first_mib = _total_mib(copies)
        copies += [node.restore(checkpoint, qemu=qemu) for checkpoint in checkpoints[1:]]
        for vm in copies[1:]:
            vm.send(f"{check} && echo checked")
        for vm in copies[1:]:
            vm.expect("checked\n", TIMEOUT_S)
        return first_mib, _total_mib(copies), host.resident(copies[-1].pid, "Anonymous")


def _bare_mib(bench: Bench) -> float:
    with bench.node() as node:
        vm = Guest(node, drive=f"driver=raw,file.filename={image.ensure()},read-only=on").vm
        vm.expect(GUEST_READY, TIMEOUT_S)
        return host.resident(vm.pid, "Anonymous").other


def _memory(bench: Bench, store: RadosStore) -> Table:
    data_mib, count = (64, 2) if bench.quick else (DATA_MIB, 8)
    check = f"workload verify /ram/data {data_mib} 1"
    with bench.node(store) as node:
        source = Guest(node)
        source.vm.expect(GUEST_READY, TIMEOUT_S)
        source.vm.run(f"workload fill /ram/data {data_mib} 1", TIMEOUT_S)
        source.produce("fork", "0", on_exit="off")
        neighbours = []
        for number in range(count):
            source.vm.run(f"workload fill /ram/more 8 {number + 2}")
            neighbours.append(source.vm.checkpoint())

    table, bare_mib = Table("Memory", MEMORY_METHOD), _bare_mib(bench)
    unshared_mib = _run_copies(bench, store, neighbours, check, *UNSHARED)[1]
    for name, checkpoints in (
        ("one checkpoint", neighbours[:1] * count),
        ("neighbours", neighbours),
    ):
        first_mib, all_mib, own = _run_copies(bench, store, checkpoints, check)
        table.rows.append(
            {
                "Copies": f"{count} of {name}",
                "All": all_mib,
                "Unshared": unshared_mib,
                "Ratio": all_mib / unshared_mib,
                "Each further": (all_mib - first_mib) / (count - 1),
                "It writes": own.guest,
                "Translated code": own.code,
                "The rest": own.other,
                "A bare QEMU": bare_mib,
            }
        )
    return table


def _lone(bench: Bench, store: RadosStore) -> Table:
    table = Table("A lone restore", LONE_METHOD)
    for workload in ("compile", "database"):
        recorded = interval.record(bench, store, workload)
        job = (bench, store, recorded.checkpoint, recorded.end_units)
        restore(*job)
        pairs = [
            (restore(*job), restore(*job, qemu=UNSHARED)) for _ in range(1 if bench.quick else 5)
        ]
        ours, theirs = (medians(side) for side in zip(*pairs, strict=True))
        table.rows.append(
            {
                "Workload": workload,
                "First output": ours["output_ms"],
                "Output, unshared": theirs["output_ms"],
                "Work": ours["work_ms"],
                "Work, unshared": theirs["work_ms"],
                "Ratio": median(one["work_ms"] / other["work_ms"] for one, other in pairs),
            }
        )
    return table


def run(bench: Bench) -> list[Table]:
    store = guest.new_store(bench)
    parts = {"memory": _memory, "lone": _lone}
    return [measure(bench, store) for name, measure in parts.items() if bench.wants(name)]
