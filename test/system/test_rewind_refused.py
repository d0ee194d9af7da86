# SPDX-License-Identifier: LGPL-2.1-or-later
"""A rewind that cannot be done says why, and leaves the guest as it was."""

from urllib.parse import unquote

import pytest

from forgery import Forger
from guests import (
    BARE,
    assert_equals_reference,
    create_base,
    drive,
    guest_io,
    migrate,
    producer,
    reference_checkpoint,
    refused,
    restore_and_compare,
    rewind_and_compare,
    run_state,
)


def refused_untouched(vm, node, pattern, snapshot):
    vm.qmp("stop")
    vm.qmp("x-sbckpt-dump", dir=str(node.folder / "before"))
    refused(vm, pattern, "sbckpt-load", id=snapshot)
    assert run_state(vm) == "paused"
    assert_equals_reference(vm, node, node.folder / "before")
    vm.qmp("cont")


def test_only_a_checkpoint_of_this_machine_is_loaded(node, dir_store):
    create_base(node)
    other = node.qemu(*BARE, "-m", "64M", *drive(), *producer("other"))
    other.checkpoint()
    vm = node.qemu(*BARE, *drive(), *producer("job"))
    vm.checkpoint()
    for snapshot, cause in [
        ("other@1", "is of another machine"),
        ("base@1", "it is an image"),
        ("job@7", "job@7"),
        ("nothing@1", "nothing"),
        ("job@@", "job@@"),
        ("", "cannot load"),
    ]:
        refused(vm, cause, "sbckpt-load", id=snapshot)
    vm.qmp("block-dirty-bitmap-add", node="virtio0", name="backup")
    refused(vm, "dirty bitmap", "sbckpt-load", id="job@1")
    assert not vm.events("STOP")[1:]
    assert run_state(vm) == "running"


@pytest.mark.parametrize("mib", [4, 80], ids=["copied", "dropped"])
def test_a_missing_pack_is_found_before_anything_changes(node, new_node, dir_store, mib):
    source = node.boot(*producer("job", "on-exit=off"))
    first = source.checkpoint()
    before = set(dir_store.path.rglob("pack.*"))
    source.run(f"workload fill /ram/data {mib} 1")
    second = source.checkpoint()
    source.quit()
    packs = set(dir_store.path.rglob("pack.*")) - before
    max(packs, key=lambda file: file.stat().st_size).unlink()

    elsewhere = new_node(dir_store)
    vm = elsewhere.restore(first, env={"SBCKPT_HINTS": "off"})
    vm.run(f"workload fill /ram/data {mib} 2")
    refused_untouched(vm, elsewhere, "cannot load job@2.* is missing", second)
    vm.run(f"workload verify /ram/data {mib} 2")


@pytest.mark.parametrize("mib", [4, 80], ids=["copied", "dropped"])
def test_devices_that_refuse_their_state_are_put_back(node, dir_store, mib):
    create_base(node)
    vm = node.boot(*drive(), *producer("job"))
    checkpoint = reference_checkpoint(vm)
    reference = node.folder / "reference" / checkpoint
    volumes = {unquote(file.name): file.read_bytes() for file in reference.iterdir()}
    for name in ("machine", "state"):
        node.cpstore("export", checkpoint, name, "--volume", name)
        volumes[name] = (node.folder / name).read_bytes()
    volumes["state"] = volumes["state"][:-200] + b"\xff" * 200
    forger = Forger(dir_store)
    forged = forger.commit_volumes(volumes)
    forger.close()

    vm.run(f"workload fill /ram/saved {mib} 1")
    base = vm.checkpoint()
    vm.run("workload fill /ram/unsaved 4 2 && workload fill /dev/vda 1 3")
    refused_untouched(vm, node, "devices cannot load its state", forged)
    refused(vm, "devices cannot load its state", "sbckpt-load", id=forged)
    assert run_state(vm) == "running"
    vm.run(f"workload verify /ram/saved {mib} 1 && workload verify /ram/unsaved 4 2")
    vm.run("workload verify /dev/vda 1 3")

    after = reference_checkpoint(vm)
    assert node.cpstore_json("info", after)["parent"] == base
    restore_and_compare(node, after, *drive())


def test_the_guest_and_its_monitor_go_on_while_the_store_is_away(node, own_rados_store):
    create_base(node)
    vm = node.qemu(*BARE, *drive(), *producer("job"), env={"SBCKPT_TIMEOUT": "1s"})
    checkpoint = reference_checkpoint(vm)
    guest_io(vm, "write -P 1 0 64k")
    with own_rados_store.cluster.frozen():
        refused(vm, "cannot load job@1", "sbckpt-load", id=checkpoint)
        assert run_state(vm) == "running"
    assert not vm.events("STOP")[1:]
    rewind_and_compare(vm, node, checkpoint)


def test_a_migration_gets_the_dirty_log_back_from_a_rewind(node, dir_store):
    source = node.boot(*producer("job"))
    checkpoint = reference_checkpoint(source)
    source.qmp("object-del", id="ck")
    rewind_and_compare(source, node, checkpoint)
    source.run("workload fill /ram/data 4 1")
    assert migrate(source, "file:stream")["status"] == "completed"
    refused(source, "migrated away", "sbckpt-load", id=checkpoint)
    source.qmp("cont")
    rewind_and_compare(source, node, checkpoint)


def test_no_file_of_the_user_is_overwritten(node, dir_store):
    (node.folder / "memory").write_bytes(bytes(32 << 20))
    backend = ("-object", "memory-backend-file,id=ram,size=32M,mem-path=memory,share=on")
    vm = node.qemu(*BARE, *backend, "-machine", "memory-backend=ram", *producer("job"))
    refused(vm, "would overwrite the file", "sbckpt-load", id=vm.checkpoint())


def test_a_rewind_mends_what_a_failed_loadvm_has_stopped(node, dir_store):
    vm = node.qemu(*BARE, *producer("job"))
    checkpoint = vm.checkpoint()
    vm.qmp("object-del", id="ck")
    assert "Error" in vm.hmp("loadvm nothing")
    vm.rewind(checkpoint)
    assert run_state(vm) == "paused"
