# SPDX-License-Identifier: LGPL-2.1-or-later
"""Timing one restore, and counting what it takes."""

import time
from collections.abc import Sequence
from statistics import median

from devkit.bench import host
from devkit.bench.context import Bench
from devkit.bench.guest import TIMEOUT_S, Guest
from devkit.harness.store import RadosStore
from devkit.harness.vm import VM

Figures = dict[str, float]

# QEMU may start the guest before its monitor is connected, and the RESUME event is then lost.
TRACE_START = ("-msg", "timestamp=on", "-trace", "vm_state_notify")


def first_instruction_s(vm: VM) -> float:
    return float(vm.stderr.expect(r"@([\d.]+):vm_state_notify running 1", TIMEOUT_S)[1])


def follow(guest: Guest, units: int) -> Figures:
    """Times a guest that was started with TRACE_START until it has done that many units in all."""
    guest.vm.expect("\n", TIMEOUT_S)
    output_s = time.time()
    end_s = guest.await_units(units)
    running_s = first_instruction_s(guest.vm)
    return {
        "instruction_ms": 1000 * (running_s - guest.started_s),
        "output_ms": 1000 * (output_s - guest.started_s),
        "work_ms": 1000 * (end_s - running_s),
        "end_ms": 1000 * (end_s - guest.started_s),
    }


def forget_hints(store: RadosStore) -> None:
    if hints := store.objects("hint."):
        store.rados("rm", *hints)


def restore(
    bench: Bench,
    store: RadosStore,
    checkpoint: str,
    units: int,
    hints: bool = True,
    qemu: Sequence[str] = (),
) -> Figures:
    """Restores by id, on a node with a cold cache."""
    with bench.node(store) as node:
        before = host.ceph_reads(store.cluster)
        env = {} if hints else {"SBCKPT_HINTS": "off"}
        guest = Guest(node, *TRACE_START, *qemu, by_id=checkpoint, env=env)
        figures = follow(guest, units)
        info = guest.vm.qmp("query-sbckpt")["restore"]
        [disk] = guest.vm.qmp("query-blockstats")
        resident = host.resident(guest.vm.pid)
        after = host.ceph_reads(store.cluster)
        guest.vm.quit()
    return figures | {
        "faults": info["store-faults"],
        "loaded_mib": info["loaded-pages"] / 256,
        "disk_mib": disk["stats"]["rd_bytes"] / host.MIB,
        "reads": after[0] - before[0],
        "read_mib": (after[1] - before[1]) / host.MIB,
        "resident_mib": resident.guest + resident.code + resident.other,
        "resident_guest_mib": resident.guest,
        "resident_code_mib": resident.code,
    }


def medians(trials: Sequence[Figures]) -> Figures:
    return {name: median(trial[name] for trial in trials) for name in trials[0]}
