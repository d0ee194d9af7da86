# SPDX-License-Identifier: LGPL-2.1-or-later
"""What a guest has done is kept when QEMU exits, or the exit status says that it is not."""

import json
import signal
import socket

import pytest

from guests import (
    BARE,
    assert_disk_holds,
    create_base,
    drive,
    guest_io,
    ids,
    import_base,
    incoming,
    migrate,
    producer,
    restore_and_compare,
    run_state,
    wait_until,
)


def start_and_write(node, *arguments, env=None):
    create_base(node)
    vm = node.qemu(*BARE, *drive(), *arguments, env=env)
    guest_io(vm, "write -P 7 0 64k")
    return vm


def test_a_preempted_guest_keeps_its_files_and_its_memory(node, rados_store):
    import_base(node)
    vm = node.boot(*drive(), *producer("job"))
    vm.run("workload fill /ram/a 4 1 && workload fill /mnt/b 4 2 && sync")

    vm.process.send_signal(signal.SIGTERM)

    assert vm.wait() == 0
    assert ids(node, "job") == ["job@1"]
    second = node.restore("job@latest", "--series", "job")
    second.run("workload verify /ram/a 4 1 && workload fill /mnt/c 4 3 && sync")
    second.process.send_signal(signal.SIGTERM)
    assert second.wait() == 128 + signal.SIGTERM
    node.restore("job@2").run("workload verify /mnt/b 4 2 && workload verify /mnt/c 4 3")


@pytest.mark.parametrize("how", ["quit", "SIGINT", "SIGHUP"])
def test_each_way_out_takes_a_last_checkpoint(node, dir_store, how):
    vm = start_and_write(node, *producer("run", "x-reference=1"))

    if how == "quit":
        vm.quit()
    else:
        vm.process.send_signal(signal.Signals[how])

    assert vm.wait() == 0
    assert_disk_holds(node, "run@1", 7)
    restore_and_compare(node, "run@1", *drive(), bare=True)


def test_on_exit_off_takes_none(node, dir_store):
    vm = node.qemu(*BARE, *producer("run", "on-exit=off"))
    vm.checkpoint()

    assert vm.quit() == 0
    assert ids(node, "run") == ["run@1"]


CHANGES = {
    "nothing": lambda vm: None,
    "a write": lambda vm: guest_io(vm, "write -P 9 0 512"),
    "a reset": lambda vm: (vm.qmp("system_reset"), vm.wait_event("RESET")),
    "a device": lambda vm: vm.qmp("device_add", driver="virtio-rng-pci"),
    "a moment's run": lambda vm: (vm.qmp("cont"), vm.qmp("stop")),
}


@pytest.mark.parametrize("change", CHANGES)
def test_a_stopped_guest_is_saved_only_if_it_changed(node, dir_store, change):
    vm = start_and_write(node, *producer("run"))
    vm.qmp("stop")
    vm.checkpoint()

    CHANGES[change](vm)

    assert vm.quit() == 0
    assert len(ids(node, "run")) == (1 if change == "nothing" else 2)


def test_a_guest_that_has_not_run_is_not_saved(node, dir_store):
    assert node.qemu(*BARE, *producer("run"), "-S").quit() == 0
    first = node.qemu(*BARE, *producer("run"))
    first.qmp("query-status")
    assert first.quit() == 0

    assert node.qemu(*BARE, *producer("run"), *incoming("run@1"), "-S").quit() == 0
    assert ids(node, "run") == ["run@1"]


def test_a_reboot_under_no_reboot_leaves_an_image(node, dir_store):
    import_base(node)
    vm = node.boot(*drive(), *producer("run"), "-no-reboot")

    vm.send("echo installed >/mnt/result && umount /mnt && reboot -f")

    assert vm.wait() == 0
    [image] = node.cpstore_json("ls", "run")
    assert (image["kind"], image["final"]) == ("image", False)
    node.cpstore("export", "run@1", "disk.img")
    assert node.run("/sbin/debugfs", "-R", "cat result", "disk.img").stdout == "installed\n"


def test_a_write_after_the_guest_has_powered_off_is_kept(node, dir_store):
    vm = start_and_write(node, *producer("run"), "-machine", "graphics=off", "-no-shutdown")
    vm.expect("No bootable device")
    vm.hmp("o /h 0x604 0x2000")  # ACPI's power-off
    vm.wait_event("SBCKPT_STABLE")

    guest_io(vm, "write -P 9 0 64k")

    assert vm.quit() == 0
    assert [snapshot["final"] for snapshot in node.cpstore_json("ls", "run")] == [True, True]
    assert_disk_holds(node, "run@2", 9)


def test_a_watchdog_that_powers_off_leaves_an_image(node, dir_store):
    watchdog = ("-device", "ib700", "-action", "watchdog=poweroff")
    vm = start_and_write(node, *producer("run"), *watchdog)

    vm.hmp("o /b 0x443 0xe")  # it expires in two seconds

    assert vm.wait() == 0
    assert_disk_holds(node, "run@1", 7)


def test_a_guest_that_a_debugger_kills_has_not_finished(node, dir_store):
    vm = start_and_write(node, *producer("run"), "-gdb", "unix:gdb,server=on,wait=off")

    with socket.socket(socket.AF_UNIX) as debugger:
        debugger.connect(str(node.folder / "gdb"))
        vm.wait_event("STOP")
        debugger.sendall(b"$k#6b")
        assert vm.wait() == 0

    assert [snapshot["kind"] for snapshot in node.cpstore_json("ls", "run")] == ["checkpoint"]


def test_a_machine_that_is_refused_fails_but_keeps_its_disks(node, dir_store):
    vm = start_and_write(node, *producer("run"))
    vm.qmp("blockdev-add", driver="null-co", node_name="foreign")
    vm.qmp("device_add", driver="virtio-blk-pci", drive="foreign", share_rw=True)

    assert vm.quit() == 1

    assert "'foreign' cannot be checkpointed" in vm.stderr.text
    assert_disk_holds(node, "run@1", 7)


def test_the_last_checkpoint_waits_for_the_digest_of_a_medium(node, dir_store):
    (node.folder / "new.iso").write_bytes(b"x" * (4 << 20))
    vm = start_and_write(node, *producer("run"), "-device", "ide-cd,id=cd")
    vm.qmp("blockdev-change-medium", id="cd", filename="new.iso", format="raw")

    assert vm.quit() == 0

    assert [snapshot["kind"] for snapshot in node.cpstore_json("ls", "run")] == ["checkpoint"]
    assert_disk_holds(node, "run@1", 7)


def test_a_medium_that_cannot_be_read_fails_the_exit_but_not_the_disks(node, dir_store):
    failing = {"driver": "blkdebug", "inject-error": [{"event": "read_aio"}]}
    failing["image"] = {"driver": "null-co"}
    medium = json.dumps({"driver": "raw", "node-name": "d", "read-only": True, "file": failing})
    vm = start_and_write(node, *producer("run"), "-blockdev", medium, "-device", "ide-cd,drive=d")

    assert vm.quit() == 1

    assert "'d' has no digest" in vm.stderr.text
    assert_disk_holds(node, "run@1", 7)


def test_a_signalled_job_that_is_not_saved_has_the_failures_status(node, own_rados_store):
    assert start_and_write(node, *producer("run")).quit() == 0
    vm = node.restore("run@1", "--series", "run", "--load", "eager", "--timeout", "1s")
    vm.checkpoint()

    with own_rados_store.cluster.frozen():
        vm.process.send_signal(signal.SIGTERM)
        assert vm.wait() == 5


def test_an_exit_during_a_swap_out_keeps_its_checkpoint_as_the_last(node, own_rados_store):
    """Even if a debugger may have changed the guest, and the migration is cancelled."""
    vm = start_and_write(node, *producer("run"), "-gdb", "unix:gdb,server=on,wait=off")
    vm.checkpoint()

    with own_rados_store.cluster.frozen():
        vm.qmp("migrate", uri="sbckpt:run")
        wait_until(lambda: run_state(vm) == "finish-migrate", "it is captured")
        vm.qmp("migrate_cancel")
        vm.process.send_signal(signal.SIGTERM)
        wait_until(lambda: "terminating on signal" in vm.stderr.text, "it has begun to exit")

    assert vm.wait() == 0
    assert_disk_holds(node, "run@2", 7)
    assert vm.events("STOP")[-1].time_s > vm.events("RESUME")[-1].time_s


def test_a_guest_that_came_by_migration_is_saved_or_qemu_fails(node, dir_store):
    assert migrate(node.qemu(*BARE), "file:stream")["status"] == "completed"

    for status in (0, 1):  # the second finds that the series exists
        vm = node.qemu(*BARE, *producer("run"), "-incoming", "file:stream", "-S")
        wait_until(lambda vm=vm: vm.qmp("query-status")["status"] == "paused", "it has arrived")
        assert vm.quit() == status
    assert ids(node, "run") == ["run@1"]
