# SPDX-License-Identifier: LGPL-2.1-or-later
"""The writer on one core, against nothing but hashing and compressing the same pages."""

import time
from pathlib import Path
from statistics import median

from devkit import paths
from devkit.bench import host
from devkit.bench.context import Bench
from devkit.bench.guest import Guest
from devkit.bench.table import Table
from devkit.harness.node import Node
from devkit.harness.store import Store
from devkit.provision.guest import CFLAGS

RAM_MIB = 256
METHOD = f"""\
The RAM of a {RAM_MIB} MiB guest that compiles is dumped every 2 s, and the pages that changed are
committed to Ceph from one core. Rates are in MiB for each second of CPU time, librados included.
Bare is XXH3-128 of each page and lz4 of each 64 KiB. Medians of three runs."""


def _dump(node: Node, count: int) -> list[Path]:
    guest = Guest(node, memory=f"{RAM_MIB}M")
    host.pin_vcpu(guest.vm)
    guest.work("compile")
    dumps = [node.folder / f"ram{number}" for number in range(count)]
    for dump in dumps:
        time.sleep(2)
        guest.vm.qmp("stop")
        guest.vm.qmp("pmemsave", val=0, size=RAM_MIB * host.MIB, filename=str(dump))
        guest.vm.qmp("cont")
    guest.vm.kill()
    return dumps


def _build(node: Node) -> Path:
    program, libraries = node.folder / "pipeline", paths.PREFIX / "lib"
    node.run(
        *("cc", *CFLAGS, f"-I{paths.PREFIX}/include", Path(__file__).with_suffix(".c")),
        *("-o", program, f"-L{libraries}", f"-Wl,-rpath,{libraries}"),
        *("-lsbckpt", "-llz4", "-lxxhash"),
    )
    return program


def measure(bench: Bench, store: Store) -> list[Table]:
    if not bench.wants("pipeline"):
        return []
    with bench.node(store) as node:
        dumps = _dump(node, 2 if bench.quick else 5)
        pinned = ("--cpu-list", str(host.GUEST_CPU), _build(node))
        outputs = [node.run("taskset", *pinned, f"pipeline{n}", *dumps).stdout for n in range(3)]
    runs = [[list(map(int, line.split())) for line in text.splitlines()] for text in outputs]

    table = Table("Pipeline", METHOD)
    for name, commits in (("first checkpoint", slice(1)), ("later ones", slice(1, None))):
        sums = [[sum(column) for column in zip(*run[commits], strict=True)] for run in runs]
        size_bytes, bare_ns, writer_ns = map(median, zip(*sums, strict=True))
        table.rows.append(
            {
                "Pages of": name,
                "MiB": size_bytes / host.MIB,
                "Writer": size_bytes / host.MIB / (writer_ns / 1e9),
                "Bare": size_bytes / host.MIB / (bare_ns / 1e9),
                "Ratio": bare_ns / writer_ns,
            }
        )
    return [table]
