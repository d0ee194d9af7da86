# SPDX-License-Identifier: LGPL-2.1-or-later
"""The demo's steps, in order."""

import itertools
import re
import statistics
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

from devkit.harness.cluster import Cluster
from devkit.harness.node import Node
from devkit.harness.store import DirStore, RadosStore, Store
from devkit.harness.vm import VM
from devkit.process import DevkitError

_JOB = "workload job"
_JOB_TIMEOUT_S = 900
_MEMORY = "512M"
_KILL_AT_PERCENT = 80
_FLOOR_SAMPLES = 15
_FLOOR_GAP_S = 0.03
_MIB = 1 << 20
_PAGE_BYTES = 4096


def _heading(text: str) -> None:
    print(f"\n== {text}", flush=True)


def _show(text: str) -> None:
    # One write, because several threads report.
    print(f"   {text}\n", end="", flush=True)


def _new_node(stack: ExitStack, folder: Path) -> Node:
    node = Node(folder)
    stack.callback(node.close)
    return node


def _make_store(stack: ExitStack, folder: Path, store_path: Path | None) -> Store:
    if store_path:
        _heading(f"Using the store in {store_path}")
        return DirStore(store_path)
    _heading("Starting a throwaway Ceph cluster")
    cluster = Cluster(folder / "ceph")
    stack.callback(cluster.down)
    cluster.up()
    return RadosStore(cluster, "ckpt", "demo")


def _unused_series(node: Node) -> str:
    """A store that the user named may hold earlier runs."""

    def is_free(series: str) -> bool:
        return node.run("cpstore", "ls", series, status=None).status == 3

    names = itertools.chain(["demo"], (f"demo{number}" for number in range(2, 1000)))
    for name in names:
        if is_free(name) and is_free(f"{name}-disk"):
            return name
    raise DevkitError("the store has no unused series name; choose another")


def _await_checksum(vm: VM) -> str:
    checksum = vm.expect(r"job: checksum (\w+)\n", _JOB_TIMEOUT_S)[1]
    if vm.wait() != 0:
        raise DevkitError(f"the guest did not end cleanly: {vm.process.report()}")
    return checksum


def _percent_done(vm: VM) -> int:
    return max(map(int, re.findall(r"job: (\d+)%", vm.console.text)), default=0)


def _measure_floor_ms(vm: VM) -> float:
    samples = []
    for _ in range(_FLOOR_SAMPLES):
        time.sleep(_FLOOR_GAP_S)  # each pause is to interrupt a guest at work
        samples.append(vm.floor_ms())
    return statistics.median(samples)


def _show_checkpoint(node: Node, snapshot: str, percent: int) -> None:
    stats = node.cpstore_json("info", snapshot)["stats"]
    _show(
        f"{snapshot:<9} job at {percent:2}%   paused {stats['pause_ns'] / 1e6:5.1f} ms   "
        f"{stats['dirty_pages'] * _PAGE_BYTES / _MIB:6.1f} MiB changed, "
        f"{stats['stored_bytes'] / _MIB:5.1f} MiB stored   "
        f"stable after {stats['stable_ns'] / 1e6:4.0f} ms"
    )


def _produce(node: Node, image: str, series: str) -> list[str]:
    """Checkpoints the job until it is nearly done, kills it, and returns the ids."""
    _heading("Running the job again on that disk, with a checkpoint every second")
    drive = f"driver=sbckpt,image={image},if=virtio"
    vm = node.boot("-m", _MEMORY, "-drive", drive, command=_JOB)
    vm.expect(r"job: compressing")
    floor_ms = _measure_floor_ms(vm)
    vm.qmp("object-add", qom_type="sbckpt", id="ck", series=series, interval="1s")
    _show(f"-drive {drive} -object sbckpt,id=ck,series={series},interval=1s")

    while True:
        event = vm.wait_event("SBCKPT_STABLE|SBCKPT_FAILED")
        if event.name == "SBCKPT_FAILED":
            raise DevkitError(f"checkpoint {event.data['id']} failed: {event.data['reason']}")
        percent = _percent_done(vm)
        if percent >= _KILL_AT_PERCENT:
            vm.kill()
        _show_checkpoint(node, event.data["id"], percent)
        if percent >= _KILL_AT_PERCENT:
            break
    _show(f"kill -9 of QEMU, with the job at {percent}%")

    pauses_ms = vm.pauses_ms()[_FLOOR_SAMPLES:]
    median_ms = statistics.median(pauses_ms)
    _show(
        f"median pause {median_ms:.1f} ms, longest {max(pauses_ms):.1f} ms; the median is "
        f"{median_ms / floor_ms:.1f}x that of saving the devices alone ({floor_ms:.1f} ms)"
    )
    return [info["id"] for info in node.cpstore_json("ls", series) if info["kind"] == "checkpoint"]


def _finish(snapshot: str, vm: VM, started_s: float) -> str:
    """Lets a restored guest run its job to the end, and returns the checksum."""
    vm.qmp("cont")
    running_ms = (vm.wait_event("RESUME").time_s - started_s) * 1000
    restore = vm.qmp("query-sbckpt")["restore"]
    _show(
        f"{snapshot:<9} runs after {running_ms:.0f} ms, with "
        f"{restore['loaded-pages'] / restore['total-pages']:.1%} of its memory loaded"
    )
    checksum = _await_checksum(vm)
    _show(f"{snapshot:<9} finished after {time.time() - started_s:.1f} s: checksum {checksum}")
    return checksum


def _restore_at_once(folder: Path, store: Store, snapshots: list[str]) -> dict[str, str]:
    _heading(f"Restoring {', '.join(snapshots)} at once, each with a cold cache")
    # The guests are killed first, which frees the threads that wait for them.
    with ThreadPoolExecutor(len(snapshots)) as pool, ExitStack() as stack:
        results = {}
        for number, snapshot in enumerate(snapshots):
            node = _new_node(stack, folder / f"consumer{number}")
            node.use(store)
            started_s = time.time()
            # Started paused, so that the event of its first instruction is not missed.
            vm = node.restore(snapshot, qemu=["-S"])
            results[snapshot] = pool.submit(_finish, snapshot, vm, started_s)
        return {snapshot: result.result() for snapshot, result in results.items()}


def tell(stack: ExitStack, folder: Path, store_path: Path | None) -> None:
    """Works in `folder`. `stack` stops all that was started."""
    node = _new_node(stack, folder / "producer")
    disk = node.guest / "disk.img"
    plain_drive = f"file={node.copy_in(disk)},format=raw,if=virtio"
    undisturbed = node.start("-m", _MEMORY, "-drive", plain_drive, command=_JOB)

    store = _make_store(stack, folder, store_path)
    node.use(store)
    node.cpstore("init")
    _show(f"cpstore init --store {store.uri}")
    series = _unused_series(node)
    image = node.cpstore("import", disk, f"{series}-disk")
    _show(f"cpstore import {disk.name} {series}-disk: {image}, an ext4 disk of source code")

    _heading("Running the job undisturbed, on a plain file: Linux compresses that source code")
    expected = _await_checksum(undisturbed)
    _show(f"checksum {expected}")

    checkpoints = _produce(node, image, series)
    chosen = dict.fromkeys([checkpoints[0], checkpoints[len(checkpoints) // 2], checkpoints[-1]])
    checksums = _restore_at_once(folder, store, list(chosen))

    if wrong := [snapshot for snapshot, checksum in checksums.items() if checksum != expected]:
        raise DevkitError(f"{', '.join(wrong)} did not reach the checksum {expected}")
    _heading(f"All {len(checksums)} restored guests reached the undisturbed checksum, {expected}")
    if store_path:
        _show(f"The checkpoints are still there: cpstore --store {store.uri} ls {series}")
