# SPDX-License-Identifier: LGPL-2.1-or-later
"""What the checkpoints of a compile take in the store."""

from devkit.bench import host
from devkit.bench.context import Bench
from devkit.bench.guest import Guest
from devkit.bench.table import Cell, Table
from devkit.harness.store import Store

METHOD = """\
A compile in which no file comes twice, with a checkpoint every 2 s. The first checkpoint is left
out. Dirty counts the pages of RAM, disk and device state that were handed to the writer, and stored
all that the checkpoints added, with trees and manifests."""


def _row(codec: str, stats: list[dict[str, int]]) -> dict[str, Cell]:
    def total(field: str) -> int:
        return sum(each[field] for each in stats)

    dirty_bytes, stored_bytes = total("dirty_pages") * 4096, total("stored_bytes")
    return {
        "Codec": codec,
        "Checkpoints": len(stats),
        "Dirty, MiB": dirty_bytes / host.MIB,
        "Stored, MiB": stored_bytes / host.MIB,
        "Smaller by": dirty_bytes / stored_bytes,
        "Metadata, %": 100 * total("metadata_bytes") / stored_bytes,
        **{
            f"{kind.capitalize()}, %": 100 * total(f"{kind}_pages") / total("dirty_pages")
            for kind in ("zero", "duplicate", "delta", "whole")
        },
    }


def measure(bench: Bench, store: Store) -> list[Table]:
    table = Table("Size", METHOD)
    for codec in ("lz4", "zstd"):
        if bench.wants(f"size: {codec}"):
            with bench.node(store) as node:
                guest = Guest(node)
                host.pin_vcpu(guest.vm)
                guest.work("compile")
                guest.produce(codec, "2s", codec=codec)
                guest.await_stable(2 if bench.quick else 9)
                guest.stop_producing()
                table.rows.append(_row(codec, node.cpstore_json("stats", codec)[1:]))
    return [table]
