# SPDX-License-Identifier: LGPL-2.1-or-later
"""A hundred checkpoints a second of a database, with keep-last, for ten minutes."""

import math
import time

from devkit.bench import guest as guests
from devkit.bench import host
from devkit.bench.context import Bench
from devkit.bench.guest import TIMEOUT_S, Guest
from devkit.bench.table import Table

PARTS = 5
SAMPLES = 4
KEEP_LAST = 100
METHOD = f"""\
Nothing is pinned. A checkpoint is asked for every 10 ms, and the newest {KEEP_LAST} are kept.
Slowdown compares the guest's transactions a second with those before it had a producer. Stored is
the most that the store held in {SAMPLES} samples, without the imported disk. Live is what is left
at the end, after gc --thorough."""


def measure(bench: Bench) -> list[Table]:
    if not bench.wants("rate"):
        return []
    part_s = 12 if bench.quick else 600 / PARTS
    table, store, stored = Table("A hundred a second", METHOD), guests.new_store(bench), []
    disk_bytes = store.pack_bytes()
    with bench.node(store) as node:
        guest = Guest(node)
        guest.work("database")
        alone = guest.units_per_s(part_s / SAMPLES)
        guest.produce("rate", "0", keep_last=KEEP_LAST)
        guest.vm.checkpoint()
        guest.set_interval("10ms")
        for part in range(PARTS):
            stable, start_s = len(guest.vm.events("SBCKPT_STABLE")), time.monotonic()
            samples = [
                (guest.units_per_s(part_s / SAMPLES), store.pack_bytes() - disk_bytes)
                for _ in range(SAMPLES)
            ]
            stable = len(guest.vm.events("SBCKPT_STABLE")) - stable
            work = sum(rate for rate, _ in samples) / SAMPLES
            stored.append(max(size for _, size in samples))
            table.rows.append(
                {
                    "Until, s": round((part + 1) * part_s),
                    "Per second": stable / (time.monotonic() - start_s),
                    "Slowdown": alone / work if work else math.inf,
                    "Stored, MiB": stored[-1] / host.MIB,
                }
            )
        guest.stop_producing()
        guest.vm.quit()
        node.run("cpstore", "gc", "--thorough", timeout_s=TIMEOUT_S)
    live_bytes = store.pack_bytes() - disk_bytes
    for row, size in zip(table.rows, stored, strict=True):
        row["Stored / live"] = size / live_bytes
    return [table]
