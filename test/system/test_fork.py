# SPDX-License-Identifier: LGPL-2.1-or-later
"""Copies on one node share the pages that they have not written, and nothing else."""

import os
import subprocess
from pathlib import Path

import pytest

from devkit.harness.node import NOBODY_UID
from guests import (
    assert_equals_reference,
    producer,
    reference_checkpoint,
    rewind_and_compare,
    wait_until,
)

MIB = 64
VERIFY = f"workload verify /ram/data {MIB} 1"


def share_of(vm):
    """The link to its descriptor, or None."""
    links = Path(f"/proc/{vm.pid}/fd").iterdir()
    return next((link for link in links if "sbckpt-share" in os.readlink(link)), None)


def share_mib(vm):
    return share_of(vm).stat().st_blocks / 2048


def shared_mib(vm):
    return vm.qmp("query-sbckpt")["restore"]["shared-pages"] / 256


def make_neighbours(node):
    source = node.boot("-device", "virtio-balloon", *producer("job", "on-exit=off"))
    source.run(f"workload fill /ram/data {MIB} 1")
    first = reference_checkpoint(source)
    source.run("workload fill /ram/more 4 2")
    second = reference_checkpoint(source)
    return source, first, second


@pytest.mark.parametrize("unprivileged", [False, True], ids=["root", "user"])
def test_copies_and_neighbours_share_what_they_read(new_node, dir_store, unprivileged):
    node = new_node(dir_store, unprivileged=unprivileged)
    source, first, second = make_neighbours(node)
    source.quit()
    copies = [node.restore(first), node.restore(first), node.restore(second, "--series", "next")]
    for vm in copies:
        vm.run(VERIFY)
        assert shared_mib(vm) >= MIB
    assert len({share_of(vm).stat().st_ino for vm in copies}) == 1
    assert share_mib(copies[0]) < 2 * MIB

    writer, ballooned, survivor = copies
    writer.run(f"workload fill /ram/data {MIB} 9")
    ballooned.run("rm /ram/data")
    ballooned.qmp("balloon", value=128 << 20)
    wait_until(lambda: ballooned.qmp("query-balloon")["actual"] <= 128 << 20, "the balloon is full")
    ballooned.kill()
    survivor.run(f"{VERIFY} && workload verify /ram/more 4 2")
    writer.run(f"workload verify /ram/data {MIB} 9")

    taken = survivor.checkpoint()
    assert survivor.qmp("query-sbckpt")["producer"]["last"]["dirty-pages"] < 5000
    rewind_and_compare(writer, node, second)
    writer.rewind(taken)
    writer.run(VERIFY)
    assert_equals_reference(
        node.restore(first, qemu=["-S"]), node, node.folder / "reference" / first
    )


def test_shared_memory_is_one_users_and_goes_when_it_is_not_used(node, dir_store):
    _, first, _ = make_neighbours(node)
    vm = node.restore(first)
    vm.run(VERIFY)
    assert share_mib(vm) >= MIB
    stranger = subprocess.run(
        ["cat", share_of(vm)], user=NOBODY_UID, capture_output=True, check=False
    )
    assert b"Permission denied" in stranger.stderr

    vm.run(f"dd if=/dev/zero of=/ram/data bs=1M count={MIB} conv=notrunc 2>/dev/null")
    wait_until(lambda: share_mib(vm) < MIB / 2, "the written pages have left the share")

    inode = share_of(vm).stat().st_ino
    vm.kill()
    heir = node.restore(first)
    heir.run(VERIFY)
    assert share_of(heir).stat().st_ino != inode
    assert len(list((node.folder / "cache").glob("shares-*/*"))) == 1


def test_a_distant_checkpoint_gets_a_share_of_its_own(node, dir_store):
    source, first, _ = make_neighbours(node)
    source.run(f"workload fill /ram/data {MIB} 3")
    distant = source.checkpoint()
    old = node.restore(first)
    old.run(VERIFY)
    new = [node.restore(distant) for _ in range(2)]
    for vm in new:
        vm.run(f"workload verify /ram/data {MIB} 3")
        assert shared_mib(vm) >= MIB
    assert len({share_of(vm).stat().st_ino for vm in [old, *new]}) == 2


def test_a_restore_works_without_shared_memory(node, dir_store):
    source, first, _ = make_neighbours(node)
    source.quit()
    limited = node.restore(first, via=["prlimit", f"--fsize={64 << 20}"])
    apart = node.restore(first, qemu=["-machine", "mem-merge=off"])
    for vm in (limited, apart):
        vm.run(VERIFY)
        assert share_of(vm) is None
