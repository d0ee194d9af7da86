# SPDX-License-Identifier: LGPL-2.1-or-later
"""The producer's own memory, under a guest that writes far more than it may hold."""

import time

from devkit.bench import host
from devkit.bench.context import Bench
from devkit.bench.guest import Guest
from devkit.bench.table import Table
from devkit.harness.store import Store

SWEEP_MIB = 1200
METHOD = f"""\
The guest sweeps {SWEEP_MIB} MiB of incompressible data, and a checkpoint is asked for every 100 ms.
After two checkpoints every OSD is frozen for a while. Extra is the most that QEMU's resident memory
grew, without guest RAM and translated code, sampled five times a second."""


def measure(bench: Bench, store: Store) -> list[Table]:
    if not bench.wants("memory"):
        return []
    table = Table("Producer's memory", METHOD)
    with bench.node(store) as node:
        guest = Guest(node)
        host.pin_vcpu(guest.vm)
        guest.work(f"stream {96 if bench.quick else SWEEP_MIB}")
        pid = guest.vm.pid
        before_mib = host.resident(pid).other
        extra = table.samples["extra_mib"] = []

        def sample() -> None:
            time.sleep(0.2)
            extra.append(host.resident(pid).other - before_mib)

        guest.produce("memory", "100ms")
        while len(guest.vm.events("SBCKPT_STABLE") + guest.vm.events("SBCKPT_FAILED")) < 2:
            sample()
        guest.await_stable(2)
        with bench.cluster.frozen():
            for _ in range(5 if bench.quick else 25):
                sample()
    table.rows.append({"Option, MiB": 512, "Extra, MiB": max(extra)})
    return [table]
