# SPDX-License-Identifier: LGPL-2.1-or-later
"""Drives with skip-free=on, and discards: images shrink, and nothing else changes."""

import re

import pytest

from devkit.bench import image as compiler_image
from guests import BARE, SHORT_LEASE, boot_with_port, drive, ids, port, producer
from images import MIB, assert_holds, exported, patch, shell

JUNK_OFFSET = 12 * MIB  # far from what the empty file system of `base` uses


def data_bytes(node, snapshot):
    return node.cpstore_json("export", snapshot, "check.raw", "--force")["data_bytes"]


def assert_sound(node, snapshot):
    """The file system passes its check, and its files the checksums that the guest took."""
    node.cpstore("export", snapshot, "check.raw", "--force")
    node.run("/sbin/e2fsck", "-fn", "check.raw")
    shell(
        node,
        """rm -rf dump && mkdir dump && /sbin/debugfs -R 'rdump src sums dump' check.raw
        cd dump && md5sum --quiet --strict --check sums""",
    )


@pytest.fixture
def base(node, dir_store):
    """Makes base@1, an empty ext4 file system, and returns its image."""
    shell(node, "/sbin/mkfs.ext4 -q -b 4096 -E lazy_itable_init=0,lazy_journal_init=0 disk 32M")
    node.cpstore("import", "disk", "base")
    return node.folder / "disk"


def build_and_clean(node, build, clean, timeout_s=60):
    """Returns the bytes of data in a checkpoint's disk, and in the largest image."""
    vm = node.boot(*drive("base", "skip-free=on"), *producer("job"))
    vm.run(f"cd /mnt && {build} && sync && {clean} && sync", timeout_s)
    vm.run("find src -type f | xargs md5sum > sums && cd / && sync")
    mounted = node.cpstore("commit", "base")
    vm.stderr.expect("every block is kept: the file system is mounted")

    vm.run("fsfreeze --freeze /mnt")
    frozen = node.cpstore("commit", "base")
    checkpoint = vm.checkpoint()
    vm.run("fsfreeze --unfreeze /mnt")
    assert vm.power_off() == 0

    closing, final = ids(node, "base")[-1], node.cpstore_json("ls", "job")[-1]
    assert closing not in (mounted, frozen)
    assert final["final"]
    whole = data_bytes(node, checkpoint)
    assert data_bytes(node, mounted) > 0.99 * whole
    sizes = []
    for image in (frozen, closing, final["id"]):
        assert_sound(node, image)
        sizes.append(data_bytes(node, image))
    return whole, max(sizes)


def test_images_shrink_after_a_build_and_a_clean(node, base):
    build = """mkdir src out && for n in 1 2 3 4; do workload fill out/$n.o 2 $n &&
        workload fill src/$n.c 1 1$n; done"""
    whole, image = build_and_clean(node, build, "rm -r out")
    assert 4 * MIB < image <= whole - 8 * MIB

    before = node.cpstore_json("du")["stored_bytes"]
    node.cpstore("clone", "base@latest", "kept")
    for series in ("base", "job"):
        node.cpstore("rm", series)
    node.cpstore("gc", "--thorough")
    assert node.cpstore_json("du")["stored_bytes"] < min(5 * MIB, before - 8 * MIB)
    assert_sound(node, "kept@1")


@pytest.mark.long
def test_images_shrink_after_a_real_build(node, dir_store):
    node.cpstore("import", compiler_image.ensure(), "base")
    build = """mkdir out && for c in src/0[0-3]*.c; do
        PATH=/usr/bin /bin/chroot . gcc $(cat src/flags) -save-temps=obj -c $c -o out/${c#src/}.o
        done"""
    whole, image = build_and_clean(node, build, "test -s out/039*.o && rm -r out", 600)
    assert image < whole - 2 * MIB


def test_a_guest_that_freezes_its_disk_gets_an_image_without_the_free_blocks(node, base):
    machine = (*port("min-interval-ms=0"), *drive("base@1", "skip-free=on"))
    vm = boot_with_port(node, *machine, *producer("job"))
    vm.run("cd /mnt && mkdir src && workload fill src/a 1 1 && md5sum src/a >sums && cd /")
    vm.run("workload fill /mnt/junk 8 2 && sync && rm /mnt/junk")
    synced, frozen, checkpoint = (
        vm.run(f"sbckpt-guest {request}").split()[0]
        for request in ("disks", "disks --freeze /mnt", "checkpoint")
    )
    assert_sound(node, frozen)
    for whole in (synced, checkpoint):
        assert data_bytes(node, frozen) <= data_bytes(node, whole) - 8 * MIB


def test_what_a_guest_discards_becomes_holes(node, base):
    vm = node.boot(*drive("base@1", "discard=unmap"), *producer("job"))
    vm.run("workload fill /mnt/a 8 1 && workload fill /mnt/b 1 2 && sync && rm /mnt/a && sync")
    before = vm.checkpoint()
    vm.run("fstrim /mnt")
    after = vm.checkpoint()
    assert data_bytes(node, after) <= data_bytes(node, before) - 8 * MIB
    vm.run("workload verify /mnt/b 1 2")


def scribble(vm, base, offset):
    """Writes to blocks that the file system marks free, and to the plain copy of the disk."""
    assert vm.hmp(f'qemu-io virtio0 "write -P 7 {offset} 64k"') == ""
    patch(base, offset, b"\7" * 65536)


def test_the_disk_keeps_what_an_image_left_out(node, base):
    empty = base.read_bytes()
    vm = node.qemu(*BARE, "-S", *drive("base", "skip-free=on"), env=SHORT_LEASE)
    scribble(vm, base, JUNK_OFFSET)
    assert_holds(node, node.cpstore("commit", "base"), empty)

    scribble(vm, base, JUNK_OFFSET + MIB)
    vm.hmp('qemu-io virtio0 "flush"')
    vm.kill()
    node.run("qemu-img", "compare", "-f", "raw", "-F", "raw", "sbckpt:base", base)


def test_a_later_image_in_doubt_has_every_block(node, base):
    vm = node.qemu(*BARE, "-S", *drive("base", "skip-free=on"))
    scribble(vm, base, JUNK_OFFSET)
    node.cpstore("commit", "base")
    scribble(vm, base, 0)
    assert vm.quit() == 0
    assert_holds(node, "base@latest", base.read_bytes())


def test_a_disk_whose_ram_is_saved_has_every_block(node, base):
    empty = base.read_bytes()
    source = node.qemu(*BARE, *drive("base", "skip-free=on"), *producer("job"))
    scribble(source, base, JUNK_OFFSET)
    assert_holds(node, source.checkpoint(), base.read_bytes())
    source.qmp("object-del", id="ck")
    assert exported(node, node.cpstore("commit", "base")) == empty

    source.qmp("migrate-set-capabilities", capabilities=[{"capability": "events", "state": True}])
    source.qmp("migrate", uri="file:stream")
    source.wait_event("MIGRATION", status="completed")
    assert source.quit() == 0
    assert_holds(node, "base@latest", base.read_bytes())

    assert re.search(r"driver=sbckpt\S+skip-free=on", node.cpstore("restore", "job@1", "--dry-run"))
