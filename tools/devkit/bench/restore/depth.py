# SPDX-License-Identifier: LGPL-2.1-or-later
"""A late checkpoint of a long series, against an early one."""

from devkit.bench.context import Bench
from devkit.bench.guest import Guest
from devkit.bench.restore.trial import Figures, forget_hints, medians, restore
from devkit.bench.table import Table
from devkit.harness.store import RadosStore

INTERVAL = "50ms"
TRANSACTIONS = 200
METHOD = f"""\
The database guest, with a checkpoint every {INTERVAL}, whose scattered writes leave neighbouring
pages in different packs. Each restore has a cold cache and does {TRANSACTIONS} transactions, as the
recording went on to. End is in ms from the start of the process. Medians of alternating runs."""


def _transactions(bench: Bench) -> int:
    return 10 if bench.quick else TRANSACTIONS


def _record(bench: Bench, store: RadosStore, numbers: tuple[int, int]) -> dict[str, int]:
    """Returns each checkpoint's id, and the units that the guest had done by then."""
    units = {}
    with bench.node(store) as node:
        guest = Guest(node)
        guest.work("database")
        guest.produce("depth", INTERVAL)
        for number in numbers:
            while len(guest.vm.events("SBCKPT_STABLE")) < number - 1:
                guest.await_stable()
            guest.set_interval("0")
            guest.vm.qmp("stop")
            units[guest.vm.checkpoint()] = guest.reported_units()
            guest.vm.qmp("cont")
            guest.set_interval(INTERVAL)
        if bench.quick:  # on an emulated host, checkpoints this close leave the guest no time
            guest.set_interval("0")
        guest.await_units(max(units.values()) + _transactions(bench))
        guest.stop_producing()
    return units


def measure(bench: Bench, store: RadosStore) -> list[Table]:
    if not bench.wants("depth"):
        return []
    checkpoints = _record(bench, store, (5, 20) if bench.quick else (20, 2000))
    ways = ("first time", "recorded hints")
    trials: dict[tuple[str, str], list[Figures]] = {(w, c): [] for w in ways for c in checkpoints}
    for _ in range(1 if bench.quick else 3):
        forget_hints(store)
        for (_way, checkpoint), runs in trials.items():
            end_units = checkpoints[checkpoint] + _transactions(bench)
            runs.append(restore(bench, store, checkpoint, end_units))

    table = Table("Depth", METHOD)
    for (way, checkpoint), runs in trials.items():
        figures, early = medians(runs), medians(trials[way, next(iter(checkpoints))])
        table.samples[f"{checkpoint}, {way}"] = [each["end_ms"] for each in runs]
        table.rows.append(
            {
                "Way": way,
                "Checkpoint": int(checkpoint.partition("@")[2]),
                "End": figures["end_ms"],
                "Against the early one": figures["end_ms"] / early["end_ms"],
                "Faults": figures["faults"],
                "Reads": figures["reads"],
                "Read, MiB": figures["read_mib"],
            }
        )
    return [table]
