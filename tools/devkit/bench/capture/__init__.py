# SPDX-License-Identifier: LGPL-2.1-or-later
"""What checkpoints cost a guest, against savevm, background-snapshot and mapped-ram."""

from devkit.bench import guest, host
from devkit.bench.capture import cadence, memory, own, pause, pipeline, rate, size, slowdown
from devkit.bench.context import Bench
from devkit.bench.table import Table


def run(bench: Bench) -> list[Table]:
    with host.guest_cpu_reserved():
        store = guest.new_store(bench)
        parts = (pause, own, slowdown, size, pipeline, memory, cadence)
        tables = [table for part in parts for table in part.measure(bench, store)]
    host.unpin(bench.cluster.osd_pids().values())
    return tables + pause.measure_unpinned(bench, store) + rate.measure(bench)
