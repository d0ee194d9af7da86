# SPDX-License-Identifier: LGPL-2.1-or-later
"""Putting a running guest back at a checkpoint, against loadvm and against a new restore."""

import time
from collections.abc import Callable
from statistics import median

from devkit.bench import guest, image, peers
from devkit.bench.context import Bench
from devkit.bench.guest import SBCKPT_DRIVE, TIMEOUT_S, Guest, qcow2_drive
from devkit.bench.table import Table
from devkit.harness.node import GUEST_READY, Node
from devkit.harness.store import RadosStore
from devkit.harness.vm import VM
from devkit.process import DevkitError

BALLAST_MIB = 1024
CHANGE = "dd if=/dev/urandom of=/ram/changed bs=4k count=850 conv=notrunc 2>/dev/null"
TEST = "test ! -e /ram/made && echo done >/ram/made && grep -q done /ram/made"

LATENCY_METHOD = f"""\
Times are in ms, from the command to its answer, and medians of alternating runs. The guest has
{BALLAST_MIB} MiB of ballast and a producer, and changes about 1,000 pages before each. The empty
machine has 4 MiB, firmware only, and no device that can be left out. Its qcow2 file and the
guest's are in the page cache."""
ROUNDS_METHOD = """\
Each round puts the same guest at one checkpoint, and runs a shell line that makes a file and checks
it. The restores have a warm node cache."""


def timed_ms(work: Callable[[], object]) -> float:
    start_s = time.perf_counter()
    work()
    return 1000 * (time.perf_counter() - start_s)


def _boot(bench: Bench, node: Node, drive: str = SBCKPT_DRIVE, memory: str = "2G") -> VM:
    vm = Guest(node, drive=drive, memory=memory).vm
    vm.expect(GUEST_READY, TIMEOUT_S)
    vm.run(f"workload fill /ram/ballast {16 if bench.quick else BALLAST_MIB} 1", TIMEOUT_S)
    vm.run(CHANGE)
    return vm


def _checkpointed(bench: Bench, node: Node, memory: str) -> tuple[VM, str]:
    vm = _boot(bench, node, memory=memory)
    vm.qmp("object-add", qom_type="sbckpt", id="ck", series=f"rewind{memory}", on_exit="off")
    return vm, vm.checkpoint()


def _loadvm_ms(vm: VM) -> float:
    def load() -> None:
        if complaint := vm.hmp("loadvm saved"):
            raise DevkitError(f"loadvm: {complaint}")

    return timed_ms(load)


def _empty_machine(node: Node) -> VM:
    node.run("qemu-img", "create", "-fqcow2", "empty.qcow2", "1M")
    machine = ("-nodefaults", "-m", "4M", "-accel", node.accelerator or "tcg")
    vm = node.qemu(*machine, "-drive", "file=empty.qcow2,if=none")
    vm.qmp("sbckpt-pause-at", guest_time_ns=500_000_000)  # the firmware is idle by then
    vm.wait_event("STOP")
    vm.qmp("cont")
    peers.savevm(vm, "saved")
    return vm


def _full_loadvm_ms(bench: Bench) -> float:
    with bench.node() as node:
        node.run("qemu-img", "convert", "-Oqcow2", image.ensure(), "disk.qcow2")
        vm = _boot(bench, node, drive=qcow2_drive(node.folder / "disk.qcow2"))
        peers.savevm(vm, "saved")
        times = []
        for _ in range(1 if bench.quick else 5):
            vm.run(CHANGE)
            times.append(_loadvm_ms(vm))
        return median(times)


def _latency(bench: Bench, store: RadosStore) -> Table:
    table = Table("One rewind", LATENCY_METHOD)
    full_ms = _full_loadvm_ms(bench)
    with bench.node(store) as node:
        guests = {memory: _checkpointed(bench, node, memory) for memory in ("2G", "16G")}
        empty = _empty_machine(node)
        answers: dict[str, list[dict[str, int]]] = {memory: [] for memory in guests}
        table.samples = {name: [] for name in ("empty", *guests)}
        for _ in range(2 if bench.quick else 41):
            table.samples["empty"].append(_loadvm_ms(empty))
            for memory, (vm, checkpoint) in guests.items():
                vm.run(CHANGE)
                start_s = time.perf_counter()
                answers[memory].append(vm.rewind(checkpoint))
                table.samples[memory].append(1000 * (time.perf_counter() - start_s))
                vm.run("true")  # it has reseeded, and is idle again
    empty_ms = median(table.samples["empty"])
    for memory, loads in answers.items():
        ours_ms = median(table.samples[memory])
        table.rows.append(
            {
                "RAM": memory,
                "Pages": int(median(load["copied-pages"] for load in loads)),
                "Rewind": ours_ms,
                "Its pause": median(load["pause-ns"] for load in loads) / 1e6,
                "loadvm, empty": empty_ms,
                "Ratio": ours_ms / empty_ms,
                "loadvm, 2G": full_ms,
                "Times faster": full_ms / ours_ms,
            }
        )
    return table


def _rounds(bench: Bench, store: RadosStore) -> Table:
    with bench.node(store) as node:
        source = _boot(bench, node)
        source.qmp("object-add", qom_type="sbckpt", id="ck", series="rounds", on_exit="off")
        checkpoint = source.checkpoint()
        source.quit()
        vm = node.restore(checkpoint)

        def rewind() -> None:
            vm.rewind(checkpoint)
            vm.run(TEST)

        def restore() -> None:
            copy = node.restore(checkpoint)
            copy.run(TEST)
            copy.kill()

        ours, theirs = [], []
        for _ in range(2 if bench.quick else 11):
            theirs.append(timed_ms(restore))
            ours += [timed_ms(rewind) for _ in range(5)]
    rates = {"Rewinds a second": 1000 / median(ours), "Restores a second": 1000 / median(theirs)}
    return Table("Rounds", ROUNDS_METHOD, [{**rates, "Ratio": median(theirs) / median(ours)}])


def run(bench: Bench) -> list[Table]:
    store = guest.new_store(bench)
    parts = {"latency": _latency, "rounds": _rounds}
    return [measure(bench, store) for name, measure in parts.items() if bench.wants(name)]
