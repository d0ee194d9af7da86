# SPDX-License-Identifier: LGPL-2.1-or-later
"""Starting, steering and ending a producer, and what it refuses."""

import json
import random
import signal
import socket
import time

import pytest

from guests import (
    BARE,
    SHORT_LEASE,
    assert_fails,
    create_base,
    drive,
    ids,
    import_base,
    incoming,
    migrate,
    producer,
    reference_checkpoint,
    refused,
    restore_and_compare,
    run_state,
    set_option,
)


def add_producer(vm, series, **options):
    vm.qmp("object-add", qom_type="sbckpt", id="ck", series=series, **options)


def test_each_pause_is_one_stop_and_one_resume(node, dir_store):
    vm = node.qemu(*BARE, *producer("run"), "-S")
    assert vm.checkpoint(tag="start") == "run@1"
    assert run_state(vm) == "prelaunch"
    vm.qmp("cont")

    assert vm.checkpoint() == "run@2"

    names = [event.name for event in vm.events() if event.name != "RTC_CHANGE"]
    assert names == ["SBCKPT_STABLE", "RESUME", "STOP", "RESUME", "SBCKPT_STABLE"]
    assert node.cpstore("resolve", "run@start") == "run@1"
    status = vm.qmp("query-sbckpt")["producer"]
    assert (status["stable"], status["backlog"], status["last-stable-id"]) == (2, 0, "run@2")
    assert 0 < status["last"]["pause-ns"] <= status["max-pause-ns"]


def test_no_event_overtakes_the_reply_to_a_client_that_is_connecting(node, dir_store):
    """qemu.qmp, for one, takes the first message after the greeting for that reply."""
    paths = [node.folder / f"qmp{number}" for number in range(200)]
    monitors = [word for path in paths for word in ("-qmp", f"unix:{path},server=on,wait=off")]
    vm = node.qemu(*BARE, *monitors, "-object", "sbckpt,id=ck,series=run,interval=1ms")
    vm.wait_event("SBCKPT_STABLE")
    for path in paths:
        with socket.socket(socket.AF_UNIX) as client, client.makefile("rwb", 0) as stream:
            client.connect(str(path))
            assert "QMP" in json.loads(stream.readline())
            stream.write(b'{"execute": "qmp_capabilities"}')
            assert json.loads(stream.readline()) == {"return": {}}


def test_hmp_saves_and_reports(node, dir_store):
    vm = node.qemu(*BARE)
    assert "no producer" in vm.hmp("sbckpt_save")
    assert vm.hmp("object_add sbckpt,id=ck,series=run") == ""

    assert vm.hmp("sbckpt_save mark") == "run@1\n"

    vm.wait_event("SBCKPT_STABLE", id="run@1")
    assert "last stable: run@1" in vm.hmp("info sbckpt")
    assert "Error" in vm.hmp("sbckpt_save 42")


def test_stop_and_cont_are_never_lost_among_pauses(node, dir_store):
    vm = node.qemu(*BARE, *producer("run", "interval=1ms"))

    for _ in range(30):
        vm.wait_event("SBCKPT_STABLE")
        vm.qmp("stop")
        captured = vm.qmp("query-sbckpt")["producer"]["captured"]
        assert run_state(vm) == "paused"
        assert vm.qmp("query-sbckpt")["producer"]["captured"] <= captured + 1
        vm.qmp("cont")
        assert run_state(vm) == "running"


def test_a_producer_can_be_added_retuned_and_deleted(node, store):
    vm = node.qemu(*BARE)
    add_producer(vm, "run")
    set_option(vm, "interval", "20ms")
    vm.wait_event("SBCKPT_STABLE", id="run@2")
    set_option(vm, "interval", "0")
    refused(vm, "soon", "qom-set", path="ck", property="interval", value="soon")
    refused(vm, "fixed", "qom-set", path="ck", property="series", value="other")
    refused(vm, "already", "object-add", qom_type="sbckpt", id="second", series="other")
    last = vm.qmp("sbckpt-save")["id"]

    vm.qmp("object-del", id="ck")

    assert ids(node, "run")[-1] == last
    assert vm.qmp("query-sbckpt") == {}
    refused(vm, "append", "object-add", qom_type="sbckpt", id="ck", series="run")
    add_producer(vm, "run", append=True, x_reference_dir="reference")
    number = int(last.partition("@")[2]) + 1
    set_option(vm, "x-reference", str(number))
    restore_and_compare(node, vm.checkpoint(), bare=True)


@pytest.mark.parametrize("how", ["quit", "SIGTERM"])
def test_an_exit_first_finishes_what_was_captured(node, rados_store, how):
    vm = node.qemu(*BARE, *producer("run", "on-exit=off"))
    snapshot = vm.qmp("sbckpt-save")["id"]

    if how == "quit":
        vm.quit()
    else:
        vm.process.send_signal(signal.SIGTERM)

    assert vm.wait() == 0
    assert ids(node, "run") == [snapshot]


def test_an_exit_that_cannot_finish_says_so(node, own_rados_store):
    vm = node.qemu(*BARE, *producer("run"), env={"SBCKPT_TIMEOUT": "1s"})
    vm.checkpoint()

    with own_rados_store.cluster.frozen():
        vm.qmp("sbckpt-save")
        assert vm.quit() == 5

    assert "could not finish series 'run'" in vm.stderr.text


def test_powering_off_keeps_the_results(node, rados_store):
    import_base(node)
    vm = node.boot(*drive(), *producer("run", "interval=300ms"))
    vm.run("echo the answer >/mnt/result")

    assert vm.power_off() == 0

    last = node.cpstore_json("ls", "run")[-1]
    assert (last["kind"], last["final"]) == ("image", True)
    node.cpstore("export", "run@latest", "disk.img")
    assert node.run("/sbin/debugfs", "-R", "cat result", "disk.img").stdout == "the answer\n"
    assert_fails(node.start(*drive(), *incoming("run@latest")), 1, "powered off")


def test_commit_asks_from_afar_and_stop_swaps_out(node, new_node, rados_store):
    vm = node.qemu(*BARE, *producer("run", "x-reference=2"))
    vm.qmp("query-status")
    elsewhere = new_node(rados_store)

    assert elsewhere.cpstore("commit", "run") == "run@1"
    assert run_state(vm) == "running"
    assert elsewhere.cpstore("commit", "run", "--stop") == "run@2"

    assert vm.wait() == 0
    restore_and_compare(elsewhere, "run@2", source=node, bare=True)


def test_migrate_saves_and_stays_stopped(node, dir_store):
    vm = node.qemu(*BARE)

    ended = migrate(vm, "sbckpt:moved")

    assert (ended["status"], run_state(vm)) == ("completed", "postmigrate")
    vm.qmp("x-sbckpt-dump", dir="reference/moved@1")
    restore_and_compare(node, "moved@1", bare=True)
    vm.qmp("cont")
    assert migrate(vm, "sbckpt:moved")["status"] == "completed"
    assert ids(node, "moved") == ["moved@1", "moved@2"]


def test_migrate_uses_the_producer_that_there_is(node, dir_store):
    vm = node.qemu(*BARE, *producer("run"))
    vm.checkpoint()

    refused(vm, "series 'run'", "migrate", uri="sbckpt:other")
    assert vm.qmp("query-migrate")["status"] == "failed"
    assert migrate(vm, "sbckpt:run")["status"] == "completed"

    assert ids(node, "run") == ["run@1", "run@2"]


def test_a_failed_migrate_lets_the_guest_go_on(node, own_rados_store):
    vm = node.qemu(*BARE, *producer("run"), env={"SBCKPT_TIMEOUT": "1s"})
    vm.checkpoint()

    with own_rados_store.cluster.frozen():
        ended = migrate(vm, "sbckpt:run")

    assert (ended["status"], run_state(vm)) == ("failed", "running")
    assert own_rados_store.uri in ended["error-desc"]


def test_other_users_of_the_dirty_log_are_refused(node, dir_store):
    vm = node.qemu(*BARE, *producer("run"), "-S")
    vm.checkpoint()
    vm.qmp("cont")

    refused(vm, "series 'run'", "calc-dirty-rate", calc_time=1, mode="dirty-bitmap")

    restore_and_compare(node, reference_checkpoint(vm), bare=True)
    vm.qmp("object-del", id="ck")
    assert migrate(vm, "file:saved")["status"] == "completed"


@pytest.mark.parametrize(
    ("machine", "cause"),
    [
        (("-device", "vmware-svga"), "vmware-svga"),
        (("-device", "nvme,serial=1"), "non-migratable.*nvme"),
    ],
)
def test_a_machine_that_cannot_be_captured_whole_is_refused(node, dir_store, machine, cause):
    create_base(node)

    assert_fails(node.qemu(*BARE, *machine, *producer("run")), 1, cause)


def test_a_shared_drive_that_is_plugged_in_fails_the_checkpoint(node, dir_store):
    vm = node.qemu(*BARE, *producer("run"))
    vm.qmp("blockdev-add", driver="null-co", node_name="foreign")
    vm.checkpoint()
    vm.qmp("device_add", driver="virtio-blk-pci", drive="foreign", share_rw=True)

    refused(vm, "'foreign' cannot be checkpointed", "sbckpt-save")
    assert run_state(vm) == "running"


def test_a_producer_that_cannot_start_says_why(node, rados_store):
    first = node.qemu(*BARE, *producer("run", "on-exit=off"))
    first.checkpoint()
    create_base(node)
    node.cpstore("init", "--store", "dir:other")

    assert_fails(node.qemu(*BARE, *producer("run", "append=on")), 6, f"pid {first.pid}")
    first.quit()
    assert_fails(node.qemu(*BARE, *producer("run")), 1, "append")
    assert_fails(node.qemu(*BARE, *producer("run", "store=dir:/nonexistent")), 5, "/nonexistent")
    assert_fails(node.qemu(*BARE, *drive(), *producer("new", "store=dir:other")), 1, "one store")
    assert ids(node, "run") == ["run@1"]


def test_kill_9_at_any_moment_loses_nothing_that_was_listed(node, rados_store):
    """Each series is killed at its own moment, so that their leases lapse together."""
    create_base(node)
    moments = random.Random(9)
    everything = ":".join(map(str, range(1, 200)))
    names = [f"run{n}" for n in range(4)]
    for series in names:
        options = ("interval=10ms", f"x-reference={everything}")
        vm = node.qemu(*BARE, *drive(), *producer(series, *options), env=SHORT_LEASE)
        for n in range(2):
            vm.hmp(f'qemu-io virtio0 "write -P {n + 1} {n}M 1M"')
            vm.wait_event("SBCKPT_STABLE")
        time.sleep(moments.uniform(0, 0.05))
        vm.kill()

    for series in names:
        listed = ids(node, series)
        assert len(listed) >= 2
        for snapshot in listed:
            restore_and_compare(node, snapshot, *drive(), bare=True).kill()
        heir = node.qemu(*BARE, *drive(), *incoming(listed[-1]), *producer(series))
        assert heir.checkpoint() not in listed
        heir.kill()
