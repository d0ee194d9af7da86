# SPDX-License-Identifier: LGPL-2.1-or-later
"""What the tests of QEMU's side share: command lines, and plain copies of a guest to compare."""

import fcntl
import os
import re
import shutil
import signal
import time
from contextlib import ExitStack
from urllib.parse import unquote

import pytest

from devkit.harness import DEFAULT_TIMEOUT_S
from devkit.harness.monitor import CommandError
from devkit.harness.store import DirStore

PAGE_BYTES = 4096
CHUNK_BYTES = 1 << 20

# With no guest, the firmware is all that runs. It starts in a tenth of a second.
BARE = ("-nodefaults", "-m", "32M")

# For a writer that is to be killed, so that its heir has little to wait out.
SHORT_LEASE = {"SBCKPT_LEASE": "2s"}


def drive(image="base@1", *options):
    return ("-drive", ",".join(["driver=sbckpt", f"image={image}", "if=virtio", *options]))


def producer(series, *options):
    """Its references go to reference/ID in the node's folder."""
    given = ",".join([f"series={series}", "x-reference-dir=reference", *options])
    return ("-object", f"sbckpt,id=ck,{given}")


def incoming(snapshot, *options):
    return ("-incoming", ",".join([f"sbckpt:{snapshot}", *options]))


def port(*options):
    return ("-device", "virtio-serial", "-device", ",".join(["sbckpt-port,id=port", *options]))


def boot_with_port(node, *arguments):
    vm = node.boot(*arguments)
    vm.run("until grep -qs sbckpt /sys/class/virtio-ports/*/name; do usleep 1000; done")
    return vm


def import_base(node):
    """Makes base@1, the test guest's ext4 disk."""
    node.cpstore("import", node.guest / "disk.img", "base")


def create_base(node, size="8M"):
    """Makes base@1, an empty disk."""
    node.run("qemu-img", "create", "-f", "sbckpt", "sbckpt:base", size)


def ids(node, series):
    return [snapshot["id"] for snapshot in node.cpstore_json("ls", series)]


def wait_until(condition, what):
    deadline = time.monotonic() + DEFAULT_TIMEOUT_S
    while not condition():
        assert time.monotonic() < deadline, f"waited in vain until {what}"
        time.sleep(0.02)


def freeze(node, process):
    """Suspends it, but not within an update of a dir store, which would hold up all others."""
    with ExitStack() as stack:
        if isinstance(node.store, DirStore):
            fcntl.flock(stack.enter_context((node.store.path / "commits").open()), fcntl.LOCK_EX)
        process.send_signal(signal.SIGSTOP)
        os.waitid(os.P_PID, process.pid, os.WSTOPPED | os.WNOWAIT)


def guest_io(vm, command, name="virtio0"):
    """qemu-io's commands print to QEMU's own output, where a later test of the image judges."""
    assert vm.hmp(f'qemu-io {name} "{command}"') == ""


def assert_disk_holds(node, image, pattern, length="64k"):
    """The start of a disk, named as after "sbckpt:", is one byte over and over."""
    read = f"read -P {pattern} 0 {length}"
    node.run("qemu-io", "-r", "-f", "sbckpt", "-c", read, f"sbckpt:{image}")


def migrate(vm, uri):
    """Returns how the migration ended."""
    vm.qmp("migrate-set-capabilities", capabilities=[{"capability": "events", "state": True}])
    vm.qmp("migrate", uri=uri)
    return await_migration(vm)


def await_migration(vm):
    while vm.wait_event("MIGRATION").data["status"] not in ("completed", "failed", "cancelled"):
        pass
    return vm.qmp("query-migrate")


def set_option(vm, name, value):
    vm.qmp("qom-set", path="ck", property=name, value=value)


def run_state(vm):
    return vm.qmp("query-status")["status"]


def refused(vm, pattern, command, /, **arguments):
    with pytest.raises(CommandError, match=pattern):
        vm.qmp(command, **arguments)


def assert_fails(vm, status, pattern):
    """QEMU exits with `status`, having said why in one line."""
    assert vm.wait() == status, vm.stderr.text
    [line] = vm.stderr.text.splitlines()
    assert re.search(pattern, line)


def reference_checkpoint(vm):
    """Takes a checkpoint with a reference, and returns its id. The series must have been new."""
    status = vm.qmp("query-sbckpt")["producer"]
    number = int(status["last"]["id"].partition("@")[2]) if "last" in status else 0
    set_option(vm, "x-reference", str(number + 1))
    return vm.checkpoint()


def first_difference(a, b):
    with a.open("rb") as left, b.open("rb") as right:
        while True:
            offset = left.tell()
            one, other = left.read(CHUNK_BYTES), right.read(CHUNK_BYTES)
            if one != other:
                pages = range(0, CHUNK_BYTES, PAGE_BYTES)
                return offset + next(
                    at for at in pages if one[at : at + PAGE_BYTES] != other[at : at + PAGE_BYTES]
                )
            if not one:
                return None


def assert_equals_reference(vm, node, reference):
    """Every RAM block and disk of a stopped guest is as in `reference`. Returns their names."""
    vm.qmp("x-sbckpt-dump", dir=str(node.folder / "dump"))
    return assert_dump_equals(node.folder / "dump", reference)


def rewind_and_compare(vm, node, snapshot, source=None):
    """Compares in the rewind's own pause, so the guest may be running. Returns QEMU's answer."""
    loaded = vm.qmp("sbckpt-load", id=snapshot, x_dump=str(node.folder / "dump"))
    assert_dump_equals(node.folder / "dump", (source or node).folder / "reference" / snapshot)
    return loaded


def assert_dump_equals(dump, reference):
    names = sorted(file.name for file in reference.iterdir())
    assert sorted(file.name for file in dump.iterdir()) == names
    for name in names:
        offset = first_difference(reference / name, dump / name)
        assert offset is None, f"{unquote(name)} of {reference.name} differs at {offset:#x}"
    shutil.rmtree(dump)
    return {unquote(name) for name in names}


def restore_and_compare(node, snapshot, *machine, source=None, bare=False):
    """Restores a checkpoint that has a reference on `source`, and returns the stopped guest."""
    arguments = (*machine, *incoming(snapshot), "-S")
    vm = node.qemu(*BARE, *arguments) if bare else node.start(*arguments)
    assert_equals_reference(vm, node, (source or node).folder / "reference" / snapshot)
    return vm


def start_busy(vm, ram_mib=16, disk_mib=4, rest_ms=0):
    vm.send(f"workload busy {ram_mib} {disk_mib} {rest_ms} &")
    assert_stays_sound(vm, rounds=1)


def assert_stays_sound(vm, rounds=2):
    """The busy workload, which checks all that it wrote before, gets through more rounds."""
    for _ in range(rounds):
        assert "CORRUPT" not in vm.expect(r"busy: round \d+|CORRUPT.*\n")[0]
