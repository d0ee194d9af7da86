# SPDX-License-Identifier: LGPL-2.1-or-later
"""A running machine goes to another checkpoint in place, and has exactly its RAM and disks."""

import os
import random

import pytest

from guests import (
    BARE,
    SHORT_LEASE,
    assert_disk_holds,
    assert_equals_reference,
    assert_stays_sound,
    boot_with_port,
    create_base,
    drive,
    guest_io,
    ids,
    import_base,
    incoming,
    port,
    producer,
    reference_checkpoint,
    refused,
    rewind_and_compare,
    run_state,
    start_busy,
    wait_until,
)
from recordings import boot_recorded, matching_intervals, take_checkpoints

PC = ("-m", "128M", "-smp", "2")
Q35 = (*PC, "-machine", "q35")
# The limit leaves a request under way when most rewinds come.
SLOW_DRIVE = drive("base@1", "throttling.iops-total=2000")


def parent(node, snapshot):
    return node.cpstore_json("info", snapshot)["parent"]


def rewind_at_random(node, machine, rounds, seed):
    """New checkpoints branch off on the way, and become targets too."""
    import_base(node)
    vm = node.boot(*machine, *SLOW_DRIVE, *producer("job"))
    start_busy(vm, ram_mib=8, disk_mib=2)
    choices, snapshots = random.Random(seed), []
    for _ in range(3):
        snapshots.append(reference_checkpoint(vm))
        assert_stays_sound(vm, rounds=1)
    for _ in range(rounds):
        target = choices.choice(snapshots)
        rewind_and_compare(vm, node, target)
        if choices.random() < 0.3:
            vm.console.skip()
            assert_stays_sound(vm, rounds=1)
        if choices.random() < 8 / max(rounds, 20):
            snapshots.append(reference_checkpoint(vm))
            assert parent(node, snapshots[-1]) == target
    vm.console.skip()
    assert_stays_sound(vm)
    assert "CORRUPT" not in vm.console.text
    assert len(snapshots) > 3
    assert ids(node, "job") == snapshots


@pytest.mark.parametrize(("machine", "kind"), [(PC, "rados"), (Q35, "dir")], ids=["pc", "q35"])
def test_a_busy_guest_goes_back_and_forth(node, request, machine, kind):
    request.getfixturevalue(f"{kind}_store")
    rewind_at_random(node, machine, rounds=8, seed=1)


@pytest.mark.long
@pytest.mark.timeout(1500)
@pytest.mark.parametrize("machine", [PC, Q35], ids=["pc", "q35"])
def test_a_thousand_rewinds_are_each_exact(node, rados_store, machine):
    rewind_at_random(node, machine, rounds=500, seed=2)


@pytest.mark.parametrize("unprivileged", [False, True], ids=["root", "user"])
def test_much_that_differs_is_loaded_lazily(new_node, dir_store, unprivileged):
    node = new_node(dir_store, unprivileged=unprivileged)
    vm = node.boot(*producer("job"))
    vm.run("workload fill /ram/data 80 1")
    first = reference_checkpoint(vm)
    vm.run("workload fill /ram/data 80 2")
    second = reference_checkpoint(vm)

    loaded = vm.rewind(first)
    assert loaded["dropped-pages"] > 80 * 256
    assert vm.qmp("query-sbckpt")["restore"]["absent-pages"] > 40 * 256
    branch = vm.checkpoint()
    assert vm.qmp("query-sbckpt")["producer"]["last"]["dirty-pages"] < 5000
    vm.run("workload verify /ram/data 80 1")

    rewind_and_compare(vm, node, second)
    vm.rewind(branch)
    vm.run("workload verify /ram/data 80 1")


def test_a_restored_guest_needs_no_producer_and_may_go_to_another_series(node, new_node, dir_store):
    create_base(node)
    source = node.boot(*drive(), *producer("one"))
    source.run("workload fill /ram/data 16 1")
    first = reference_checkpoint(source)
    source.quit()
    other = node.start(*drive(), *producer("two"), *incoming(first))
    other.run("workload fill /ram/data 16 2 && workload fill /dev/vda 1 2")
    second = reference_checkpoint(other)
    other.quit()

    elsewhere = new_node(dir_store)
    vm = elsewhere.restore(first)
    vm.run("workload verify /ram/data 16 1; touch /ram/new")
    assert vm.rewind(first)["copied-pages"] < 2000
    vm.run("test ! -e /ram/new")
    rewind_and_compare(vm, elsewhere, second, source=node)
    vm.run("workload verify /ram/data 16 2 && workload verify /dev/vda 1 2")
    rewind_and_compare(vm, elsewhere, first, source=node)

    vm.run("touch /ram/new")
    vm.qmp("object-add", qom_type="sbckpt", id="ck", series="three", x_reference_dir="reference")
    third = reference_checkpoint(vm)
    assert parent(node, third) == first
    copy = node.restore(third, qemu=["-S"])
    assert_equals_reference(copy, node, elsewhere.folder / "reference" / third)


def test_savevm_and_loadvm_keep_the_guest_running_or_paused(node, dir_store):
    vm = node.qemu(*BARE, *producer("job"))
    assert vm.hmp("savevm start") == "job@1\n"
    assert vm.hmp("loadvm start") == ""
    assert run_state(vm) == "running"
    vm.qmp("stop")
    assert vm.hmp("sbckpt_load job@1") == ""
    assert run_state(vm) == "paused"
    assert "job@nowhere" in vm.hmp("loadvm nowhere")
    assert vm.quit() == 0
    assert parent(node, "job@2") == "job@1"


def test_a_guest_comes_back_from_a_power_off_and_from_a_reset(node, dir_store):
    vm = node.boot("-no-shutdown", *producer("job"))
    vm.run("echo here >/ram/note")
    checkpoint = reference_checkpoint(vm)
    vm.send("exit")
    vm.wait_event("SHUTDOWN")
    rewind_and_compare(vm, node, checkpoint)
    assert run_state(vm) == "paused"
    vm.qmp("cont")
    assert vm.run("cat /ram/note") == "here\n"

    vm.qmp("system_reset")
    vm.wait_event("RESET")
    rewind_and_compare(vm, node, checkpoint)
    assert vm.run("cat /ram/note") == "here\n"


def test_each_rewind_has_a_new_generation_id_unless_it_is_kept(node, dir_store):
    vm = node.qemu(*BARE, *producer("job"))
    checkpoint = vm.checkpoint()
    seen = [vm.qmp("query-vm-generation-id")["guid"]]
    for _ in range(2):
        vm.rewind(checkpoint)
        seen.append(vm.qmp("query-vm-generation-id")["guid"])
    assert len(set(seen)) == 3
    later = vm.checkpoint()
    for target, guid in [(checkpoint, seen[0]), (later, seen[2])]:
        vm.rewind(target, keep_vmgenid=True)
        assert vm.qmp("query-vm-generation-id")["guid"] == guid


def test_flash_goes_back_and_its_file_does_not(node, dir_store):
    variables = node.folder / "variables"
    variables.write_bytes(b"\xff" * (128 << 10))
    (node.folder / "code").write_bytes(b"\xf4" * (128 << 10))
    flash = ("if=pflash,format=raw,file=code,readonly=on", "if=pflash,format=raw,file=variables")
    vm = node.qemu(*BARE, "-drive", flash[0], "-drive", flash[1], *producer("job"))
    checkpoint = reference_checkpoint(vm)
    vm.qmp("stop")
    variables.write_bytes(b"\x01" * (128 << 10))
    for _ in range(2):
        rewind_and_compare(vm, node, checkpoint)
    for command in ("cont", "stop", "cont"):
        vm.qmp(command)
    assert set(variables.read_bytes()) == {1}


def test_a_guest_that_asked_for_its_checkpoint_is_told_that_it_is_back(node, dir_store):
    vm = boot_with_port(node, *port(), *producer("job"))
    vm.send("sbckpt-guest checkpoint")
    vm.expect("job@1 stable original")
    vm.qmp("sbckpt-load", id="job@1")
    vm.expect("job@1 stable restored")


def test_durable_disks_go_back_durably(node, store):
    create_base(node)
    vm = node.qemu(*BARE, *drive("base"), *producer("base", "append=on"), env=SHORT_LEASE)
    guest_io(vm, "write -P 1 0 64k")
    checkpoint = vm.checkpoint()
    vm.qmp("block_resize", device="virtio0", size=16 << 20)
    guest_io(vm, "write -P 2 0 128k")
    guest_io(vm, "flush")
    assert_disk_holds(node, "base", 2)

    vm.rewind(checkpoint)
    assert_disk_holds(node, "base", 1)
    assert vm.qmp("query-block")[0]["inserted"]["image"]["virtual-size"] == 8 << 20
    guest_io(vm, "write -P 3 0 4k")
    guest_io(vm, "flush")
    vm.kill()
    reads = ["-c", "read -P 3 0 4k", "-c", "read -P 1 4k 60k", "-c", "read -P 0 64k 64k"]
    node.run("qemu-io", "-f", "sbckpt", *reads, "sbckpt:base")


def test_cpstore_rewinds_from_another_node_and_that_can_be_undone(node, new_node, store):
    create_base(node)
    vm = node.qemu(*BARE, *drive(), *producer("job", "keep-last=2"))
    for pattern in (1, 2):
        guest_io(vm, f"write -P {pattern} 0 64k")
        vm.checkpoint()
    guest_io(vm, "write -P 3 0 64k")

    elsewhere = new_node(store)
    undo = elsewhere.cpstore("rewind", "job", "job@1")  # which its own checkpoint prunes
    assert undo == "job@3"
    assert_disk_holds(node, vm.checkpoint(), 1)
    assert elsewhere.cpstore_json("rewind", "job", undo) == {"id": "job@5"}
    assert_disk_holds(node, vm.checkpoint(), 3)

    refusal = elsewhere.run("cpstore", "rewind", "job", "base@1", status=1).stderr
    assert "cannot load base@1: it is an image" in refusal
    assert ids(node, "job")[-1] == "job@6"
    vm.quit()
    assert (
        "no running writer"
        in elsewhere.run("cpstore", "rewind", "job", "job@6", status=None).stderr
    )


def test_a_branch_is_no_next_checkpoint(node, dir_store):
    vm = node.qemu(*BARE, *producer("job", "on-exit=off"))
    first, second = vm.checkpoint(), vm.checkpoint()
    vm.rewind(first)
    vm.qmp("sbckpt-pause-at", guest_time_ns=node.cpstore_json("info", second)["guest_time_ns"] + 1)
    while run_state(vm) == "running":
        pass
    third = vm.checkpoint()
    vm.quit()
    for start, until in [(second, "next"), (first, third)]:
        refusal = node.run("cpstore", "restore", start, "--until", until, status=None).stderr
        assert "another run" in refusal or "of the run of" in refusal


def test_restore_goes_on_from_an_older_checkpoint_and_says_when_it_is_swapped_out(node, dir_store):
    vm = node.qemu(*BARE, *producer("job", "on-exit=off"))
    for _ in range(3):
        vm.checkpoint()
    vm.quit()
    assert "--append" in node.run("cpstore", "restore", "job@1", "--series", "job", status=1).stderr

    job = node.restore("job@1", "--series", "job", "--append", "--keep-last", "2")
    assert parent(node, job.checkpoint()) == "job@1"
    assert node.cpstore("commit", "job", "--stop") == "job@5"
    assert job.wait() == 1
    assert "swapped out to job@5" in job.stderr.text
    assert ids(node, "job") == ["job@4", "job@5"]


def usage(node, pid):
    """Resident KiB, descriptors, threads, and the KiB of the spill files."""
    with open(f"/proc/{pid}/status") as file:
        status = dict(line.split(":", 1) for line in file)
    links = [f"/proc/{pid}/fd/{name}" for name in os.listdir(f"/proc/{pid}/fd")]
    spilled = [link for link in links if os.readlink(link).startswith(str(node.folder / "spill"))]
    spill_kib = sum(os.stat(link).st_blocks for link in spilled) // 2
    return int(status["RssAnon"].split()[0]), len(links), int(status["Threads"]), spill_kib


@pytest.mark.long
@pytest.mark.timeout(3000)
def test_a_hundred_thousand_rewinds_leak_nothing(node, dir_store):
    """TCG's buffer is small, so that it is full by the first sample."""
    import_base(node)
    vm = node.boot("-m", "128M", "-accel", "tcg,tb-size=16", *drive(), *producer("job"))
    start_busy(vm, ram_mib=2, disk_mib=1)
    snapshots = [vm.checkpoint(), vm.checkpoint()]
    samples = []
    for _ in range(10):
        for number in range(10_000):
            vm.qmp("sbckpt-load", id=snapshots[number // 10 % 2])
            if number % 100 == 0:
                guest_io(vm, "write 250M 256k")
        vm.qmp("stop")
        samples.append(usage(node, vm.pid))
        vm.qmp("cont")
        vm.console.skip()
        assert_stays_sound(vm)
    print(samples)
    for first, last, slack in zip(samples[1], samples[-1], (8192, 2, 4, 2048), strict=True):
        assert last <= first + slack


@pytest.mark.parametrize("machine", [(), ("-machine", "q35")], ids=["pc", "q35"])
def test_a_replay_goes_to_any_checkpoint_of_its_recording(node, dir_store, machine):
    import_base(node)
    source = boot_recorded(node, "run", *machine)
    source.send("workload busy 2 1 1 &")
    source.expect("busy: round")
    take_checkpoints(source, 8)
    source.quit()
    expected = {each["id"]: each for each in matching_intervals(node, "run")}

    vm = node.restore("run@2", "--exact", "--until", "run@latest", "--hold", qemu=["-S"])
    choices = random.Random(3)
    for number in [4, 2, 2, 5, 3, 6, 3]:
        start = vm.rewind(f"run@{number}")["id"]
        if choices.random() < 0.6:  # from the middle of the interval, whatever is under way
            done = vm.qmp("query-replay")["icount"]
            vm.qmp(
                "replay-break", icount=done + choices.randrange(1, expected[start]["instructions"])
            )
            vm.qmp("cont")
            wait_until(lambda: run_state(vm) == "paused", "the replay is at its break")
            vm.rewind(start)
        vm.qmp("cont")
        replayed = vm.wait_event("SBCKPT_REPLAYED").data
        assert (replayed["id"], replayed["matches-next"]) == (start, True)
        assert replayed["instructions"] == expected[start]["instructions"]
    refused(vm, "does not come after", "sbckpt-load", id="run@latest")
