# SPDX-License-Identifier: LGPL-2.1-or-later
"""An ordinary migration of a guest that has a producer."""

import signal

import pytest

from guests import (
    BARE,
    assert_equals_reference,
    assert_stays_sound,
    await_migration,
    create_base,
    drive,
    ids,
    migrate,
    producer,
    refused,
    run_state,
    set_option,
    start_busy,
    wait_until,
)

MACHINE = (
    *("-drive", "file=own.qcow2,if=virtio"),
    *("-device", "vmgenid,guid=324e6eaf-d1d1-4bf6-bf41-b9bb6c91fb87"),
)
PRODUCER = producer("run", "interval=200ms", "append=on")


@pytest.fixture
def source(node, dir_store):
    node.run("qemu-img", "convert", "-O", "qcow2", node.guest / "disk.img", "own.qcow2")
    vm = node.boot(*MACHINE, *PRODUCER)
    start_busy(vm, ram_mib=4, disk_mib=1, rest_ms=50)
    vm.wait_event("SBCKPT_STABLE")
    return vm


def start_slowly(vm):
    vm.qmp("migrate-set-capabilities", capabilities=[{"capability": "events", "state": True}])
    vm.qmp("migrate-set-parameters", max_bandwidth=4 << 20)
    vm.qmp("migrate", uri="file:state")
    wait_until(lambda: vm.qmp("query-migrate").get("ram", {}).get("normal"), "it has sent pages")


def assert_next_checkpoint_is_right(node, vm):
    wait_until(lambda: "producer" in vm.qmp("query-sbckpt"), "the producer is at work")
    set_option(vm, "interval", "0")
    set_option(vm, "x-reference", ":".join(map(str, range(1000))))
    snapshot = vm.checkpoint()
    copy = node.restore(snapshot, qemu=["-S"])
    assert_equals_reference(copy, node, node.folder / "reference" / snapshot)
    copy.qmp("cont")
    assert_stays_sound(copy)
    return snapshot


def test_the_series_goes_on_at_the_destination(node, source):
    target = node.start(*MACHINE, *PRODUCER, "-incoming", "defer")
    target.qmp("migrate-incoming", uri="unix:migration")
    assert migrate(source, "unix:migration")["status"] == "completed"

    assert_stays_sound(target)
    last = assert_next_checkpoint_is_right(node, target)
    refused(source, "migrated away", "sbckpt-save")
    assert source.quit() == 0
    assert ids(node, "run")[-1] == last
    assert source.events("SBCKPT_STABLE")[0].data["id"] in ids(node, "run")


def test_a_migration_misses_no_write_though_the_log_was_running(node, source):
    assert migrate(source, "file:state")["status"] == "completed"
    source.qmp("x-sbckpt-dump", dir="source")
    target = node.start(*MACHINE, "-S", "-incoming", "file:state")
    wait_until(lambda: run_state(target) == "paused", "it has arrived")
    assert_equals_reference(target, node, node.folder / "source")


def test_the_series_goes_on_here_if_the_guest_does(node, source):
    assert migrate(source, "file:state")["status"] == "completed"
    wait_until(lambda: "producer" not in source.qmp("query-sbckpt"), "it has let go of the series")
    source.qmp("cont")
    assert_stays_sound(source)
    assert_next_checkpoint_is_right(node, source)


def test_a_checkpoint_after_a_cancelled_migration_has_what_that_took_from_the_log(node, source):
    set_option(source, "interval", "0")
    source.checkpoint()
    source.run("workload fill /ram/late 4 7")
    start_slowly(source)
    source.qmp("migrate_cancel")
    assert await_migration(source)["status"] == "cancelled"
    assert_next_checkpoint_is_right(node, source)


def test_a_guest_that_is_ended_in_a_migration_is_saved(node, source):
    start_slowly(source)
    source.run("echo kept >/ram/note")
    source.process.send_signal(signal.SIGTERM)
    assert source.wait() == 0
    assert "kept" in node.restore("run@latest").run("cat /ram/note")


def test_deleting_the_producer_leaves_a_migration_its_log(node, source):
    start_slowly(source)
    source.qmp("object-del", id="ck")
    source.run("workload fill /ram/late 4 7")
    source.qmp("migrate-set-parameters", max_bandwidth=1 << 30)
    assert await_migration(source)["status"] == "completed"
    source.quit()

    target = node.start(*MACHINE, "-incoming", "file:state")
    assert_stays_sound(target)
    target.run("workload verify /ram/late 4 7")


def test_what_cannot_go_with_a_producer_is_refused(node, dir_store):
    create_base(node)
    vm = node.qemu(*BARE, *drive("base"), *producer("run"))
    refused(vm, "migrate to sbckpt:SERIES", "migrate", uri="file:state")

    vm = node.qemu(*BARE, *producer("other"))
    snapshots = [{"capability": "background-snapshot", "state": True}]
    vm.qmp("migrate-set-capabilities", capabilities=snapshots)
    refused(vm, "background-snapshot", "migrate", uri="file:state")


def test_a_migration_that_cannot_connect_leaves_the_log_running(node, source):
    set_option(source, "interval", "0")
    source.checkpoint()
    assert migrate(source, "unix:nobody-listens")["status"] == "failed"
    source.run("echo 3 >/proc/sys/vm/drop_caches; find /mnt -name '*.h' | xargs cat >/dev/null")
    assert_next_checkpoint_is_right(node, source)


def test_a_destination_waits_for_the_series_behind_its_guest(node, dir_store):
    assert migrate(node.qemu(*BARE), "file:state")["status"] == "completed"
    holder = node.qemu(*BARE, *producer("run"))
    holder.checkpoint()
    target = node.qemu(*BARE, *producer("run", "append=on"), "-incoming", "file:state")
    wait_until(lambda: run_state(target) == "running", "it has arrived")
    refused(target, "still waiting", "sbckpt-save")

    holder.quit()
    wait_until(lambda: "producer" in target.qmp("query-sbckpt"), "the producer is at work")
    assert target.checkpoint() == ids(node, "run")[-1]
