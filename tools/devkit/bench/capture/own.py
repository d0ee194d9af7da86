# SPDX-License-Identifier: LGPL-2.1-or-later
"""Guests with their own disks or with RAM in a file, against sbckpt's drive and private RAM."""

import secrets
from statistics import median

from devkit.bench import host, image
from devkit.bench.capture.pause import INTERVAL, percentile_95
from devkit.bench.context import Bench
from devkit.bench.guest import SBCKPT_DRIVE, TIMEOUT_S, Guest, Window, qcow2_drive
from devkit.bench.table import Table
from devkit.harness.node import Node
from devkit.harness.store import RadosStore

PLAIN = "sbckpt drive, private RAM"
LARGE = "qcow2 of 20 GiB"
CASES = {
    "files": (PLAIN, "qcow2", "rbd", LARGE),
    "database": (PLAIN, "qcow2", "memfd"),
    "stream": (PLAIN, "memfd"),
}
MEMFD = ("-object", "memory-backend-memfd,id=ram,size=2G", "-machine", "memory-backend=ram")
PAUSE_METHOD = f"""\
Times are in ms, from STOP to RESUME, with a checkpoint asked for every {INTERVAL}, over three
alternating runs. Each median is held against that of the same workload with an sbckpt drive and
private RAM. The large disk has the guest's files and 1 GiB more, and the rest of it is empty."""
WRITES_METHOD = f"""\
Files of 4 MiB that the guest writes, syncs and reads in a second, on a local qcow2 disk. The
producer is asked for a checkpoint every {INTERVAL}."""


def _drive(node: Node, store: RadosStore, kind: str) -> str:
    if kind == "rbd":
        name = f"rbd:{store.pool}/{secrets.token_hex(6)}"
        node.run("qemu-img", "convert", image.ensure(), name, timeout_s=TIMEOUT_S)
        return f"format=raw,file={name}"
    if not kind.startswith("qcow2"):
        return SBCKPT_DRIVE
    disk = node.folder / "own.qcow2"
    node.run("qemu-img", "convert", "-Oqcow2", image.ensure(), disk, timeout_s=TIMEOUT_S)
    if kind == LARGE:
        node.run("qemu-img", "resize", disk, "20G")
        node.run("qemu-io", "-c", "write 19G 1G", disk, timeout_s=TIMEOUT_S)
    return qcow2_drive(disk)


def _start(node: Node, store: RadosStore, kind: str, workload: str) -> Guest:
    guest = Guest(node, *(MEMFD if kind == "memfd" else ()), drive=_drive(node, store, kind))
    host.pin_vcpu(guest.vm)
    guest.work(workload)
    return guest


def _pauses_ms(bench: Bench, store: RadosStore, kind: str, workload: str) -> list[float]:
    with bench.node(store) as node:
        guest = _start(node, store, kind, workload)
        window = Window(guest)
        guest.produce(f"own-{secrets.token_hex(6)}", INTERVAL)
        guest.await_stable(4 if bench.quick else 21)
        guest.set_interval("0")
        return window.pauses_ms()


def _writes(bench: Bench, store: RadosStore, table: Table) -> None:
    duration_s = 2 if bench.quick else 8
    with bench.node(store) as node:
        guest = _start(node, store, "qcow2", "files")
        guest.units_per_s(2 * duration_s)  # until the disk has stopped growing
        rates = {"No producer": guest.units_per_s(duration_s)}
        guest.produce("own-frozen", INTERVAL)
        guest.await_stable(2)
        rates["With a producer"] = guest.units_per_s(duration_s)
        with store.cluster.frozen():
            rates["Its store frozen"] = guest.units_per_s(duration_s)
    table.rows.append(dict(rates))


def measure(bench: Bench, store: RadosStore) -> list[Table]:
    pauses = Table("Own disks, and RAM in a file", PAUSE_METHOD)
    writes = Table("Writes to an own disk", WRITES_METHOD)
    for workload, kinds in CASES.items():
        if not bench.wants(f"own: {workload}."):
            continue
        runs: dict[str, list[list[float]]] = {kind: [] for kind in kinds}
        for kind in kinds * (1 if bench.quick else 3):
            runs[kind].append(_pauses_ms(bench, store, kind, workload))
        samples = {kind: [pause for run in runs[kind] for pause in run] for kind in kinds}
        pauses.rows += [
            {
                "Workload": workload,
                "With": kind,
                "First": median(run[0] for run in runs[kind]),
                "Median": median(each),
                "95th": percentile_95(each),
                "Median / plain": median(each) / median(samples[PLAIN]),
            }
            for kind, each in samples.items()
        ]
    if bench.wants("own: frozen store."):
        _writes(bench, store, writes)
    return [pauses, writes]
