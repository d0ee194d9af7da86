# SPDX-License-Identifier: LGPL-2.1-or-later
"""A group's pause and network hold, and how soon it runs again after a swap."""

import json
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from statistics import median
from time import time

from devkit.bench import peers
from devkit.bench.context import Bench
from devkit.bench.restore.trial import TRACE_START
from devkit.bench.table import Table
from devkit.harness.lan import GROUP, Lan, series
from devkit.harness.network import Network, private_network

CUT_METHOD = """\
Times are in ms. Each guest has 128 MiB and a network namespace, and runs `workload ring`.
`cpstore commit` alternates with and without `--group`; singly, all are still asked at once. Pauses
are from QEMU's STOP to its RESUME, over all members. The hold is the longest of any member in a
cut. Medians."""

SWAP_METHOD = """\
Times are in ms, from the first command until the last guest runs, and until each has reported a lap
of the ring. Four guests of {memory} MiB, of which {filled} hold data of their own. sbckpt restores
with empty caches and no hints. `mapped-ram` is with `multifd`: from files on the local disk that
are not in the page cache, and from the same Ceph by `rbd export`. Medians."""

SWAP_MEMBERS = 4
RUNNING = r"@([\d.]+):vm_state_notify running 1"
CAPABILITIES = [{"capability": name, "state": True} for name in (*peers.MAPPED_RAM, "events")]


@contextmanager
def _ring(network: Network, count: int, memory_mib: int, filled_mib: int) -> Iterator[Lan]:
    lan = Lan(network, count, taps=True)
    try:
        lan.boot("-m", f"{memory_mib}M")
        for rank, vm in enumerate(lan.vms):
            vm.send(f"workload fill /ram/data {filled_mib} {rank}; echo filled")
        for vm in lan.vms:
            vm.expect("^filled", 600)
        lan.start_ring()
        yield lan
    finally:
        lan.kill()
    for name in (GROUP, *map(series, range(count))):
        network.hub.run("cpstore", "rm", name)
    network.hub.run("cpstore", "gc")


def _pauses_ms(lan: Lan) -> list[float]:
    for vm in lan.vms:
        vm.qmp("query-status")  # by its answer, the events before it are on record
    return [vm.pauses_ms()[-1] for vm in lan.vms]


def _measure_cuts(bench: Bench, network: Network, count: int, table: Table) -> None:
    singly, together, holds = (
        table.samples.setdefault(f"{count}: {name}", []) for name in ("singly", "group", "hold")
    )
    with _ring(network, count, 128, 1) as lan:
        lan.commit()
        for _ in range(2 if bench.quick else 9):
            lan.commit()
            singly += _pauses_ms(lan)
            group = lan.commit("--group", GROUP)
            together += _pauses_ms(lan)
            holds.append(
                json.loads(lan.hub.run("cpstore", "info", group, "--json"))["hold_ns"] / 1e6
            )
    table.rows.append(
        {
            "Members": count,
            "Pause in a group": median(together),
            "Pause singly": median(singly),
            "Ratio": median(together) / median(singly),
            "Network hold": median(holds),
        }
    )


def _follow(lan: Lan, start_s: float) -> tuple[float, float]:
    for vm in lan.vms:
        vm.expect("^ring: lap")
    working_s = time()
    running_s = max(float(vm.stderr.expect(RUNNING)[1]) for vm in lan.vms)
    lan.kill()
    return 1000 * (running_s - start_s), 1000 * (working_s - start_s)


def _swap_in(lan: Lan, group: str) -> tuple[float, float]:
    lan.empty_caches()
    start_s = time()
    lan.restore(group, qemu=TRACE_START)
    return _follow(lan, start_s)


def _evict(file: Path) -> None:
    with file.open("rb") as opened:
        os.fsync(opened.fileno())
        os.posix_fadvise(opened.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def _load_files(lan: Lan, files: list[Path], memory_mib: int, fetch: bool) -> tuple[float, float]:
    for file in files:
        (Path.unlink if fetch else _evict)(file)
    start_s = time()
    fetches = [
        host.spawn("rbd", "export", "--no-progress", f"ckpt/{file.name}", file)
        for host, file in zip(lan.hosts, files, strict=True)
        if fetch
    ]
    machine = ("-m", f"{memory_mib}M", "-incoming", "defer", *TRACE_START)
    lan.vms = [lan.start(rank, *machine) for rank in range(len(files))]
    for rank, vm in enumerate(lan.vms):
        if fetch:
            fetches[rank].wait()
        vm.qmp("migrate-set-capabilities", capabilities=CAPABILITIES)
        vm.qmp("migrate-incoming", uri=f"file:{files[rank]}")
    for vm in lan.vms:
        vm.wait_event("MIGRATION", status="completed")
    for vm in lan.vms:
        vm.qmp("cont")
    return _follow(lan, start_s)


def _save_both_ways(bench: Bench, lan: Lan) -> tuple[str, list[Path]]:
    """The guests are stopped first, so that both ways resume the same instant."""
    for vm in lan.vms:
        vm.qmp("stop")
    group = lan.commit("--group", GROUP)
    files = [bench.scratch / f"{series(rank)}.ram" for rank in range(len(lan.vms))]
    for vm, file in zip(lan.vms, files, strict=True):
        vm.qmp("object-del", id="ck")
        peers.migrate(vm, file, peers.MAPPED_RAM)
        lan.hub.run("rbd", "import", "--no-progress", file, f"ckpt/{file.name}")
    lan.kill()
    return group, files


def _measure_swap(bench: Bench, network: Network) -> Table:
    memory_mib, filled_mib = (128, 16) if bench.quick else (768, 512)
    table = Table("Swapping in", SWAP_METHOD.format(memory=memory_mib, filled=filled_mib))
    with _ring(network, SWAP_MEMBERS, memory_mib, filled_mib) as lan:
        group, files = _save_both_ways(bench, lan)
        ways: dict[str, Callable[[], tuple[float, float]]] = {
            "sbckpt": lambda: _swap_in(lan, group),
            "mapped-ram, local": lambda: _load_files(lan, files, memory_mib, fetch=False),
            "mapped-ram, RBD": lambda: _load_files(lan, files, memory_mib, fetch=True),
        }
        for _ in range(1 if bench.quick else 3):
            for name, way in ways.items():
                os.sync()  # so that no run pays for the last one's writes
                for figure, value in zip(("run", "work"), way(), strict=True):
                    table.samples.setdefault(f"{name}: {figure}", []).append(value)
    for name in ways:
        running_ms = median(table.samples[f"{name}: run"])
        table.rows.append(
            {
                "Way": name,
                "All run": running_ms,
                "Ratio": running_ms / median(table.samples["sbckpt: run"]),
                "The ring goes on": median(table.samples[f"{name}: work"]),
            }
        )
    return table


def run(bench: Bench) -> list[Table]:
    cuts = Table("A group's cut", CUT_METHOD)
    with bench.node() as node, private_network(node) as network:
        node.env["SBCKPT_HINTS"] = "off"
        network.hub.run("cpstore", "init")
        for count in (2,) if bench.quick else (2, 4, 8):
            if bench.wants(f"cut: {count} members"):
                _measure_cuts(bench, network, count, cuts)
        return [cuts, _measure_swap(bench, network)] if bench.wants("swap") else [cuts]
