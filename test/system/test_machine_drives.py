# SPDX-License-Identifier: LGPL-2.1-or-later
"""A restored device reads what it read before: the same part of its disk, and the same medium."""

import hashlib
import json
import random
import re

import pytest

from guests import BARE, incoming, producer, refused, wait_until

MIB = 1 << 20
DISK = "if=none,id=d,driver=raw,file.driver=sbckpt,file.image=base@1"
DEVICE = ("-device", "virtio-blk,drive=d")


@pytest.fixture
def base(node, store):
    """Each MiB of it is filled with its number."""
    (node.folder / "base.raw").write_bytes(b"".join(bytes([n]) * MIB for n in range(8)))
    node.cpstore("import", "base.raw", "base")


def view(node, vm):
    """An address at which the only drive reads as its device sees it."""
    path = f"{node.folder}/nbd{vm.pid}"
    [drive] = vm.qmp("query-block")
    vm.qmp("nbd-server-start", addr={"type": "unix", "data": {"path": path}})
    vm.qmp(
        "block-export-add", type="nbd", id="e", name="d", node_name=drive["inserted"]["node-name"]
    )
    return f"nbd+unix:///d?socket={path}"


def contents(node, vm):
    node.run("qemu-img", "convert", "-f", "raw", view(node, vm), "seen.raw")
    return (node.folder / "seen.raw").read_bytes()


@pytest.mark.parametrize(
    ("window", "first", "end"),
    [("offset=1M,size=2M", 1, 3), ("offset=5M", 5, 8), ("size=1M", 0, 1)],
)
def test_a_window_is_kept(node, base, window, first, end):
    expected = (node.folder / "base.raw").read_bytes()[first * MIB : end * MIB]
    vm = node.qemu(*BARE, "-drive", f"{DISK},{window}", *DEVICE, *producer("run"))
    copy = node.restore(vm.checkpoint(), "--series", "again")

    assert contents(node, copy) == expected
    assert contents(node, node.restore(copy.checkpoint())) == expected


def test_an_export_keeps_the_window(node, base):
    vm = node.qemu(*BARE, "-drive", f"{DISK},offset=1M,size=2M", *DEVICE, *producer("run"))
    node.cpstore("export", vm.checkpoint(), "bundle", "--format", "qemu")

    assert (
        contents(node, node.qemu_program(node.folder / "bundle/run")) == b"\1" * MIB + b"\2" * MIB
    )


def test_another_window_is_refused(node, base):
    def machine(window):
        return (*BARE, "-drive", f"{DISK}{window}", *DEVICE)

    snapshot = node.qemu(*machine(",offset=1M,size=2M"), *producer("run")).checkpoint()
    node.qemu(*machine(",offset=1M,size=2M"), *incoming(snapshot)).qmp("query-status")
    for window in ("", ",offset=2M,size=2M"):
        vm = node.qemu(*machine(window), *incoming(snapshot))
        assert vm.wait() == 1
        assert re.search("window.*1048576.* in the checkpoint", vm.stderr.text)


def test_filters_that_pass_every_byte_on_are_accepted(node, base):
    machine = """-object throttle-group,id=slow -blockdev sbckpt,image=base@1,node-name=disk
        -blockdev throttle,throttle-group=slow,file=disk,node-name=limited
        -blockdev blkdebug,image=limited,node-name=debugged
        -blockdev copy-on-read,file=debugged,node-name=d
        -blockdev null-co,size=8388608,node-name=target"""
    vm = node.qemu(*BARE, *machine.split(), *DEVICE, *producer("run"))
    expected = (node.folder / "base.raw").read_bytes()
    for job, sync in (("blockdev-backup", "none"), ("blockdev-mirror", "full")):
        vm.qmp(job, job_id="job", device="d", target="target", sync=sync)
        assert contents(node, node.restore(vm.checkpoint())) == expected
        vm.qmp("block-job-cancel", device="job", force=True)
        wait_until(lambda: not vm.qmp("query-jobs"), "the job is gone")


def make_medium(node, name, last=b"a"):
    """With data, a hole and a short last chunk."""
    with (node.folder / name).open("wb") as file:
        file.write(random.Random(1).randbytes(MIB))
        file.seek(3 * MIB + 2047)
        file.write(last)
    return name


def medium_of(node, snapshot):
    [drive] = json.loads(node.cpstore("export", snapshot, "-", "--volume", "machine"))["drives"]
    return drive


def restore_with(node, snapshot, medium, status):
    arguments = ("restore", snapshot, "--until", "1ms", "--", "-cdrom", medium)
    return node.run("cpstore", *arguments, status=status).stderr


@pytest.mark.parametrize(("media_max", "is_held"), [("4M", True), ("3M", False)])
def test_another_medium_of_the_same_size_is_refused(node, dir_store, media_max, is_held):
    medium = make_medium(node, "a.iso")
    vm = node.qemu(*BARE, "-cdrom", medium, *producer("run", f"media-max={media_max}"))
    snapshot = vm.checkpoint()
    vm.kill()
    alone = node.run("cpstore", "restore", snapshot, "--until", "1ms", status=0 if is_held else 2)
    assert ("not in the store" in alone.stderr) != is_held

    assert "other contents" in restore_with(node, snapshot, make_medium(node, "b.iso", b"b"), 1)
    restore_with(node, snapshot, "a.iso", 0)
    node.run("qemu-img", "convert", "-O", "qcow2", "a.iso", "a.qcow2")
    restore_with(node, snapshot, "a.qcow2", 0)
    assert "other contents" in restore_with(node, snapshot, make_medium(node, "a.iso", b"b"), 1)


def test_the_digest_is_as_documented_and_follows_the_medium(node, dir_store):
    def digest(name):
        data, chain = (node.folder / name).read_bytes(), bytes(32)
        for at in range(0, len(data), MIB):
            chain = hashlib.sha256(chain + hashlib.sha256(data[at : at + MIB]).digest()).digest()
        return chain.hex()

    vm = node.qemu(*BARE, "-cdrom", make_medium(node, "a.iso"), *producer("run"))
    assert medium_of(node, vm.checkpoint())["digest"] == digest("a.iso")

    vm.hmp(f"change ide1-cd0 {make_medium(node, 'b.iso', b'b')} raw")
    assert medium_of(node, vm.checkpoint())["digest"] == digest("b.iso")

    with (node.folder / "b.iso").open("r+b") as file:
        file.write(b"changed in place")
    assert medium_of(node, vm.checkpoint())["digest"] == digest("b.iso")


def test_a_file_that_has_not_changed_is_not_read_again(node, dir_store):
    def bytes_read(medium):
        vm = node.qemu(*BARE, "-cdrom", medium, "-S", *incoming(snapshot))
        with open(f"/proc/{vm.pid}/io") as counts:
            return int(counts.readline().split()[1])

    def is_stamped():
        nonlocal snapshot
        vm = node.qemu(*BARE, "-cdrom", "a.iso", *producer("run", "append=on"))
        snapshot = vm.checkpoint()
        vm.quit()
        return "stamp" in medium_of(node, snapshot)

    snapshot = None
    (node.folder / "a.iso").write_bytes(b"x" * 32 * MIB)
    wait_until(is_stamped, "the file is old enough")
    copy = node.copy_in(node.folder / "a.iso", "copy.iso")

    assert bytes_read("a.iso") < 32 * MIB <= bytes_read(copy)


def test_a_medium_that_cannot_be_read_fails_the_checkpoint(node, dir_store):
    failing = {"driver": "blkdebug", "inject-error": [{"event": "read_aio"}]}
    failing["image"] = {"driver": "file", "filename": make_medium(node, "a.iso")}
    medium = {"driver": "raw", "node-name": "d", "read-only": True, "file": failing}
    vm = node.qemu(
        *BARE, "-blockdev", json.dumps(medium), "-device", "ide-cd,drive=d", *producer("a")
    )

    refused(vm, "drive 'd' has no digest: .*Input/output error", "sbckpt-save")


def test_the_guest_runs_and_can_quit_while_a_medium_is_read(node, dir_store):
    endless = "null-co,node-name=d,read-only=on,size=1125899906842624"
    vm = node.qemu(
        *BARE, "-blockdev", endless, *DEVICE, *producer("run", "interval=10ms", "on-exit=off")
    )

    assert vm.qmp("query-status")["running"]
    assert vm.quit() == 0
