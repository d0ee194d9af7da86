# SPDX-License-Identifier: LGPL-2.1-or-later
"""From the start of QEMU to the guest's first instruction, for a small and a large guest."""

import time
from statistics import median

from devkit.bench import image
from devkit.bench.context import Bench
from devkit.bench.guest import SBCKPT_DRIVE, Guest
from devkit.bench.restore.trial import TRACE_START, first_instruction_s
from devkit.bench.table import Table
from devkit.harness.store import RadosStore

METHOD = """\
Times are in ms. The compile guest, with a cold cache. Bare is the same machine, booting from a
local disk. By id is `cpstore restore`, which first fetches the kernel and initrd. Medians
of alternating runs."""


def _start_ms(bench: Bench, store: RadosStore, memory: str, drive: str, *arguments: str) -> float:
    with bench.node(store) as node:
        guest = Guest(node, *TRACE_START, *arguments, drive=drive, memory=memory)
        return 1000 * (first_instruction_s(guest.vm) - guest.started_s)


def _by_id_ms(bench: Bench, store: RadosStore, checkpoint: str) -> float:
    with bench.node(store) as node:
        started_s = time.time()
        return 1000 * (first_instruction_s(node.restore(checkpoint, qemu=TRACE_START)) - started_s)


def measure(bench: Bench, store: RadosStore) -> list[Table]:
    table = Table("First instruction", METHOD)
    local_drive = f"driver=raw,file.filename={image.ensure()},read-only=on"
    for memory in ("2G", "16G"):
        if not bench.wants(f"start: {memory}"):
            continue
        with bench.node(store) as node:
            guest = Guest(node, memory=memory)
            guest.work("compile")
            guest.produce(f"start{memory}", "0")
            checkpoint = guest.vm.checkpoint()
            guest.vm.quit()
        incoming = ("-incoming", f"sbckpt:{checkpoint}")
        by_id = table.samples[f"{memory}: by id"] = []
        bare = table.samples[f"{memory}: bare"] = []
        ours = table.samples[f"{memory}: sbckpt"] = []
        for _ in range(1 if bench.quick else 9):
            bare.append(_start_ms(bench, store, memory, local_drive))
            ours.append(_start_ms(bench, store, memory, SBCKPT_DRIVE, *incoming))
            by_id.append(_by_id_ms(bench, store, checkpoint))
        table.rows.append(
            {
                "RAM": memory,
                "sbckpt": median(ours),
                "Bare": median(bare),
                "Ratio": median(ours) / median(bare),
                "By id": median(by_id),
            }
        )
    return [table]
