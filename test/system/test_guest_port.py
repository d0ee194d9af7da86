# SPDX-License-Identifier: LGPL-2.1-or-later
"""A guest that asks for its own snapshots, with the helper and with plain shell."""

import pytest

from guests import (
    BARE,
    assert_stays_sound,
    boot_with_port,
    drive,
    ids,
    import_base,
    incoming,
    port,
    producer,
    refused,
    set_option,
    start_busy,
)

PORT = "/dev/vport*p1"
STATUS = "2>&1; echo $?"


def test_a_guest_learns_the_id_and_whether_it_is_the_original(node, new_node, rados_store):
    vm = boot_with_port(node, *port("min-interval-ms=0"), *producer("s"))
    assert vm.run("sbckpt-guest status") == "- none original\n"
    assert vm.run("echo before >/ram/f; sbckpt-guest checkpoint") == "s@1 stable original\n"
    assert ids(node, "s") == ["s@1"]
    # The second request is still in the guest's queue when the first is captured.
    shell = "printf 'checkpoint nowait\\nwait\\n' >&3; read -r a <&3; read -r b <&3; echo $a, $b"
    said = vm.run(f"echo after >/ram/f; exec 3<>$(echo {PORT}); {shell}; exec 3>&-")
    assert said == "ok s@2 pending original, ok s@2 stable original\n"
    assert vm.checkpoint() == "s@3"
    vm.kill()

    copy = new_node(rados_store).restore("s@1", "--series", "t")
    copy.expect(r"^s@1 stable restored\n>>> 0\n")
    assert copy.run("cat /ram/f; sbckpt-guest status") == "before\ns@1 stable restored\n"
    for number in (1, 2):
        assert copy.run("sbckpt-guest checkpoint") == f"t@{number} stable original\n"
    copy.kill()

    copy = node.start(*port("min-interval-ms=0"), *incoming("s@2"))
    copy.expect(r"^ok s@2 stable restored, ok s@2 stable restored\n>>> 0\n")
    assert copy.run(f"sbckpt-guest checkpoint {STATUS}").endswith("snapshots of this guest\n4\n")
    copy.kill()
    assert node.restore("s@3").run("sbckpt-guest status") == "s@3 stable restored\n"


def test_a_guest_reboots_onto_its_disks_and_later_changes_are_gone(node, dir_store):
    import_base(node)
    machine = port("min-interval-ms=0")
    vm = boot_with_port(node, *machine, *drive(), *producer("job"))
    start_busy(vm, rest_ms=5)
    before = vm.checkpoint()
    said = vm.run("workload fill /mnt/state 4 1; echo 1 >/mnt/step; sbckpt-guest disks")
    assert said.count("job@2 stable original\n") == 1
    said = vm.run("echo 2 >/mnt/step; sbckpt-guest disks --freeze /mnt")
    assert said.count("job@3 stable original\n") == 1
    vm.run("echo 3 >/mnt/step; rm /mnt/state; echo junk >/mnt/later; sync")
    assert_stays_sound(vm)
    after = vm.checkpoint()
    vm.kill()
    listed = [(info["kind"], info["final"]) for info in node.cpstore_json("ls", "job")]
    assert listed == [(kind, False) for kind in ("checkpoint", "image", "image", "checkpoint")]

    # A frozen file system needs no recovery.
    node.cpstore("export", "job@3", "frozen.raw")
    assert "needs_recovery" not in node.run("/sbin/dumpe2fs", "-h", "frozen.raw").stdout
    node.run("/sbin/e2fsck", "-fn", "frozen.raw")
    for number in (2, 3):
        vm = boot_with_port(node, *machine, *drive(f"job@{number}"), *producer("job", "append=on"))
        vm.run("workload verify /mnt/state 4 1 && test ! -e /mnt/later")
        assert vm.run("cat /mnt/step") == f"{number - 1}\n"
        assert vm.run("sbckpt-guest disks").endswith(" stable original\n")
        vm.kill()

    # Checkpoints on either side of the images have all their memory.
    for snapshot in (before, after):
        vm = node.restore(snapshot)
        assert_stays_sound(vm)
        vm.kill()


def test_a_guest_gets_no_more_than_its_share_whatever_it_sends(node, dir_store):
    import_base(node)
    vm = boot_with_port(node, *port("min-interval-ms=3600000"), *drive(), *producer("s"))
    said = vm.run(f"sbckpt-guest disks --freeze /mnt --freeze /proc {STATUS}; touch /mnt/thawed")
    assert said == "sbckpt-guest: cannot freeze /proc: Operation not supported\n1\n"
    assert vm.run(f"sbckpt-guest checkpoint --freeze /mnt {STATUS}").endswith("\n2\n")

    # It never reads, and hangs up in the middle of a line.
    vm.run(f"timeout 1 yes checkpoint >$(echo {PORT}); true")
    vm.run(f"timeout 1 head -c 100000 /dev/urandom >$(echo {PORT}); true")
    vm.wait_event("SBCKPT_STABLE", id="s@1")
    assert vm.run("sbckpt-guest status") == "s@1 stable original\n"
    said = vm.run(f"sbckpt-guest disks --freeze /mnt {STATUS}; touch /mnt/thawed")
    assert said.startswith("sbckpt-guest: the next snapshot is allowed in 3")
    assert said.endswith(" ms\n3\n")
    assert vm.checkpoint() == "s@2"
    refused(vm, "already exists|at most", "device_add", driver="sbckpt-port", name="other")
    vm.kill()

    vm = node.restore("s@2", "--series", "t")
    assert vm.run("sbckpt-guest checkpoint") == "t@1 stable original\n"
    assert "allowed in 3" in vm.run(f"sbckpt-guest checkpoint {STATUS}")


def test_a_guest_hears_of_a_failure_and_may_lose_its_port_meanwhile(node, dir_store):
    node.run("qemu-img", "create", "-f", "raw", "foreign.raw", "1M")
    vm = boot_with_port(node, *port("min-interval-ms=0"), *producer("s"))
    vm.qmp("blockdev-add", driver="file", filename="foreign.raw", node_name="foreign")
    vm.qmp("device_add", driver="virtio-blk-pci", drive="foreign", id="foreign-disk", share_rw=True)
    for verb in ("checkpoint", "disks"):
        said = vm.run(f"sbckpt-guest {verb} {STATUS}")
        assert said == "sbckpt-guest: the snapshot was not stored; the host's log says why\n1\n"
        assert "foreign" in vm.wait_event("SBCKPT_FAILED").data["reason"]
    vm.qmp("device_del", id="foreign-disk")
    vm.wait_event("DEVICE_DELETED", device="foreign-disk")

    vm.run("workload fill /ram/f 32 1; sbckpt-guest checkpoint --no-wait")
    vm.qmp("device_del", id="port")
    vm.wait_event("SBCKPT_STABLE")
    vm.qmp("device_add", driver="sbckpt-port")
    assert vm.quit() == 0


def test_a_recording_refuses_the_port(node):
    vm = node.qemu(*BARE, "-icount", "shift=0,rr=record,rrfile=log", *port())
    assert vm.wait() == 1
    assert "cannot be recorded" in vm.stderr.text


@pytest.mark.long
def test_every_timed_checkpoint_of_a_guest_that_keeps_asking_carries_on(node, dir_store):
    vm = boot_with_port(node, *port("min-interval-ms=0"), *producer("s"))
    set_option(vm, "interval", "30ms")
    vm.send("while sbckpt-guest checkpoint && sbckpt-guest status; do :; done; echo broken")
    for _ in range(30):
        assert vm.expect(r"s@\d+ stable original|broken")[0] != "broken"
    vm.kill()
    for snapshot in ids(node, "s")[-30:]:
        copy = node.restore(snapshot, "--series", snapshot.replace("@", "-"))
        assert copy.expect(r"s-\d+@2 stable original|broken")[0] != "broken"
        copy.kill()
