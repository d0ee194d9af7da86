# SPDX-License-Identifier: LGPL-2.1-or-later
"""Drives of other drivers: the guest keeps its own disk, and each checkpoint has it as it was."""

import random

import pytest

from firmwares import HALT, firmware
from guests import (
    BARE,
    assert_equals_reference,
    assert_fails,
    assert_stays_sound,
    create_base,
    first_difference,
    guest_io,
    incoming,
    producer,
    reference_checkpoint,
    refused,
    start_busy,
)

MIB = 1 << 20
NOISE = random.Random(1).randbytes(8 * MIB)
QCOW2 = ("-drive", "file=own.qcow2,if=virtio,discard=unmap")


@pytest.fixture
def own(node):
    """own.qcow2 holds NOISE."""
    (node.folder / "noise").write_bytes(NOISE)
    node.run("qemu-img", "convert", "-f", "raw", "-O", "qcow2", "noise", "own.qcow2")
    return node.folder / "own.qcow2"


def bare(node, *arguments):
    return node.qemu(*BARE, *firmware(node, HALT), *arguments)


def stored(node, snapshot, volume="disk/virtio0"):
    file = node.folder / "stored"
    file.unlink(missing_ok=True)
    node.cpstore("export", snapshot, file, "--volume", volume, "--format", "raw")
    return file


def assert_disk_is_reference(node, snapshot):
    reference = node.folder / "reference" / snapshot / "disk%2Fvirtio0"
    assert first_difference(reference, stored(node, snapshot)) is None, snapshot


def assert_next_checkpoint_is_right(node, vm):
    guest_io(vm, f"write -P {len(vm.events('SBCKPT_STABLE')) + 1} 1000k 9k")
    snapshot = reference_checkpoint(vm)
    assert_disk_is_reference(node, snapshot)
    return snapshot


def own_disk(node, store, kind):
    """Gives the test guest's disk to that driver, and returns the file name and the format."""
    name, form = "own.qcow2", "qcow2"
    if kind == "rbd":
        node.run("rbd", "namespace", "create", f"{store.pool}/{store.namespace}")
        name, form = f"rbd:{store.pool}/{store.namespace}/own", "raw"
    node.run("qemu-img", "convert", "-f", "raw", "-O", form, node.guest / "disk.img", name)
    return name, form


@pytest.mark.parametrize(
    ("kind", "options", "count"),
    [
        ("qcow2", "iothread=io", 4),
        pytest.param("qcow2", "", 50, marks=pytest.mark.long),
        pytest.param("rbd", "iothread=io", 50, marks=pytest.mark.long),
    ],
)
def test_a_guest_that_writes_flat_out_restores_without_its_disk(
    node, rados_store, kind, options, count
):
    name, form = own_disk(node, rados_store, kind)
    vm = node.boot(
        *("-drive", f"file={name},format={form},if=none,id=virtio0,discard=unmap"),
        *("-object", "iothread,id=io", "-device", f"virtio-blk-pci,drive=virtio0,{options}"),
        *producer("run"),
    )
    start_busy(vm)
    for _ in range(count):
        snapshot = reference_checkpoint(vm)
        assert_disk_is_reference(node, snapshot)
    assert_stays_sound(vm)
    assert vm.quit() == 0
    if kind == "qcow2":
        node.run("qemu-img", "check", name)
        (node.folder / name).unlink()
    else:
        node.run("rbd", "rm", "--no-progress", name.removeprefix("rbd:"))

    vm = node.restore(snapshot, qemu=["-S"])
    assert_equals_reference(vm, node, node.folder / "reference" / snapshot)
    vm.qmp("cont")
    assert_stays_sound(vm)


def slow_machine(node, series="run", *options):
    """Reading its disk whole takes a second, in which the test gets ahead of the producer."""
    return bare(
        node,
        *("-object", f"throttle-group,id=slow,x-bps-read={len(NOISE)}"),
        *("-drive", "if=virtio,discard=unmap,driver=raw,file.driver=throttle,"
          "file.throttle-group=slow,file.file.filename=noise"),
        *producer(series, *options),
    )  # fmt: skip


def test_writes_after_the_pause_go_to_the_next_checkpoint(node, dir_store, own):
    vm = slow_machine(node)
    first = vm.qmp("sbckpt-save")["id"]
    for command in ("write -P 1 8191k 512", "write -z 7M 12k", "discard 5M 2M"):
        guest_io(vm, command)
    second = vm.checkpoint()

    assert stored(node, first).read_bytes() == NOISE
    assert first_difference(stored(node, second), node.folder / "noise") is None
    assert node.cpstore_json("stats", "run")[1]["dirty_pages"] < 3 * MIB // 4096


def test_a_resize_fails_the_checkpoint_that_is_reading_and_not_the_next(node, dir_store, own):
    vm = slow_machine(node)
    first = vm.qmp("sbckpt-save")["id"]
    vm.qmp("block_resize", device="virtio0", size=MIB)

    failure = vm.wait_event("SBCKPT_FAILED", id=first).data
    assert "disk/virtio0: the drive was resized" in str(failure)
    assert stored(node, vm.checkpoint()).read_bytes() == NOISE[:MIB]


def test_checkpoints_follow_resizes_jobs_and_snapshots(node, dir_store, own):
    vm = bare(node, *QCOW2, *producer("run"))
    assert_next_checkpoint_is_right(node, vm)

    for size in (2 * MIB, 8 * MIB):
        vm.qmp("block_resize", device="virtio0", size=size)
    assert_next_checkpoint_is_right(node, vm)

    vm.qmp("blockdev-snapshot-sync", device="virtio0", snapshot_file="top.qcow2")
    assert_next_checkpoint_is_right(node, vm)

    vm.qmp("block-commit", device="virtio0", job_id="commit")
    vm.wait_event("BLOCK_JOB_READY")
    assert_next_checkpoint_is_right(node, vm)
    vm.qmp("job-complete", id="commit")
    vm.wait_event("BLOCK_JOB_COMPLETED")
    assert_next_checkpoint_is_right(node, vm)

    # The target of this job is not a copy, so the guest's disk changes with no write.
    vm.qmp("drive-mirror", device="virtio0", job_id="mirror", target="noise", format="raw",
           mode="existing", sync="none")  # fmt: skip
    vm.wait_event("BLOCK_JOB_READY")
    vm.qmp("job-complete", id="mirror")
    vm.wait_event("BLOCK_JOB_COMPLETED")
    last = assert_next_checkpoint_is_right(node, vm)
    assert stored(node, last).read_bytes()[2 * MIB :] == NOISE[2 * MIB :]


def test_a_backup_makes_no_checkpoint_read_the_disk_again(node, dir_store, own):
    vm = bare(node, *QCOW2, *producer("run"))
    vm.checkpoint()
    vm.qmp("drive-backup", device="virtio0", target="backup.qcow2", sync="full")
    vm.wait_event("BLOCK_JOB_COMPLETED")
    assert_next_checkpoint_is_right(node, vm)
    assert node.cpstore_json("stats", "run")[1]["dirty_pages"] < MIB // 4096


def test_a_disk_that_is_unplugged_can_be_deleted_and_leaves_the_series(node, dir_store, own):
    vm = bare(node, "-device", "virtio-scsi-pci", *producer("run"))
    vm.qmp("blockdev-add", driver="file", filename="noise", node_name="libvirt-3-storage")
    vm.qmp("device_add", driver="scsi-hd", id="scsi0", drive="libvirt-3-storage")
    assert stored(node, vm.checkpoint(), "disk/scsi0").read_bytes() == NOISE

    vm.qmp("device_del", id="scsi0")
    vm.wait_event("DEVICE_DELETED")
    snapshot = vm.checkpoint()
    vm.qmp("blockdev-del", node_name="libvirt-3-storage")
    assert "disk/" not in node.cpstore("info", snapshot)


def test_incoming_leaves_the_users_disk_alone(node, dir_store, own):
    machine = (
        *("-blockdev", "qcow2,node-name=own,file.driver=file,file.filename=own.qcow2"),
        *("-device", "virtio-blk-pci,id=disk,drive=own"),
    )
    write = 'qemu-io -d disk/virtio-backend "write -P {} 0 4k"'
    source = bare(node, *machine, *producer("run"))
    snapshot = reference_checkpoint(source)
    assert source.hmp(write.format(1)) == ""
    source.qmp("block_resize", node_name="own", size=9 * MIB)
    source.qmp("stop")
    before = own.read_bytes()

    vm = bare(node, *machine, *incoming(snapshot), "-S")
    assert_equals_reference(vm, node, node.folder / "reference" / snapshot)
    refused(vm, "not the file that the destination would open", "migrate", uri="file:state")
    refused(vm, "Cannot find", "block_resize", node_name="own", size=MIB)
    assert vm.hmp(write.format(2)) == ""
    assert vm.quit() == 0
    assert own.read_bytes() == before


def test_a_rewind_never_writes_to_the_users_disk(node, dir_store, own):
    vm = bare(node, *QCOW2, *producer("run"))
    snapshot = vm.checkpoint()
    guest_io(vm, "write -P 1 0 4k")
    refused(vm, "overwrite drive 'virtio0'.*cpstore restore run@1", "sbckpt-load", id=snapshot)
    refused(vm, "has not run", "sbckpt-load", id=snapshot, files_are_loaded=True)
    later = vm.checkpoint()
    assert stored(node, later).read_bytes() == b"\1" * 4096 + NOISE[4096:]

    copy = node.restore(later, "--series", "copy")
    copy.rewind(snapshot)
    assert stored(node, copy.checkpoint()).read_bytes() == NOISE


def test_a_medium_is_held_and_is_no_second_disk(node, dir_store, own):
    iso = node.folder / "seed.iso"
    iso.write_bytes(NOISE[:MIB])
    vm = bare(node, *QCOW2, "-cdrom", iso, *producer("run"))
    first = vm.checkpoint()
    iso.write_bytes(NOISE[MIB : 2 * MIB])
    overwritten = vm.checkpoint()
    vm.qmp("blockdev-change-medium", device="ide1-cd0", filename="noise", format="raw")
    changed = vm.checkpoint()
    vm.qmp("eject", device="ide1-cd0")
    assert "medium/" not in node.cpstore("info", vm.checkpoint())
    vm.quit()
    iso.unlink()

    expected = {first: NOISE[:MIB], overwritten: NOISE[MIB : 2 * MIB], changed: NOISE}
    for number, (snapshot, contents) in enumerate(expected.items()):
        again = node.restore(snapshot, "--series", f"copy{number}").checkpoint()
        assert stored(node, again, "medium/ide1-cd0").read_bytes() == contents
    node.cpstore("export", again, "only-disk.raw")


def test_a_writable_drive_that_others_may_write_to_is_refused(node, dir_store, own):
    vm = bare(node, *QCOW2, "-global", "virtio-blk-device.share-rw=on", *producer("run"))
    assert_fails(vm, 1, "drive 'virtio0' cannot be checkpointed: .*share-rw")


def test_writes_do_not_wait_for_a_frozen_store(node, own_rados_store, own):
    vm = slow_machine(node)
    vm.checkpoint()
    guest_io(vm, "write -P 1 0 8M")
    with own_rados_store.cluster.frozen():
        snapshot = vm.qmp("sbckpt-save")["id"]
        for pattern in range(2, 6):
            guest_io(vm, f"write -P {pattern} 0 8M")
    vm.wait_event("SBCKPT_STABLE", id=snapshot)
    assert stored(node, snapshot).read_bytes() == b"\1" * len(NOISE)


def test_a_durable_disk_can_be_deleted_while_a_drive_is_read(node, dir_store, own):
    create_base(node)
    vm = slow_machine(node, "base", "append=on")
    vm.qmp("blockdev-add", driver="sbckpt", image="base", node_name="durable")
    snapshot = vm.qmp("sbckpt-save")["id"]
    vm.qmp("blockdev-del", node_name="durable")
    vm.wait_event("SBCKPT_STABLE", id=snapshot)


def test_a_job_that_holds_the_drive_still_does_not_hold_up_an_exit(node, dir_store, own):
    vm = bare(node, *QCOW2, *producer("run"))
    vm.qmp("drive-mirror", device="virtio0", job_id="job", target="mirror.qcow2", sync="full",
           auto_finalize=False)  # fmt: skip
    vm.wait_event("BLOCK_JOB_READY")
    vm.qmp("job-complete", id="job")
    vm.wait_event("BLOCK_JOB_PENDING")
    assert vm.quit() == 0
    assert stored(node, "run@latest").read_bytes() == NOISE
