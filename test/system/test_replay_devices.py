# SPDX-License-Identifier: LGPL-2.1-or-later
"""The devices that an exact recording accepts replay under load, and the others are refused."""

import socket

import pytest

from devkit.harness.node import GUEST_READY, KERNEL_ARGUMENTS
from guests import BARE, assert_fails, create_base, drive, incoming, producer, refused
from recordings import RECORD, assert_each_interval_matches, start_firmware, take_checkpoints

SLOW_S = 240
DISK = "driver=sbckpt,image=base@1"
USER = "user,restrict=on,model="

# QEMU's arguments, the modules that drive the devices, and the guest's names for those.
MACHINES = {
    "cards": (
        f"""-nodefaults -nic {USER}e1000 -nic {USER}e1000e -nic {USER}virtio-net-pci
        -drive {DISK},if=virtio""",
        "virtio_pci virtio_blk virtio_net e1000 e1000e",
        "eth0 eth1 eth2 /dev/vda",
    ),
    "pc": (
        f"""-nic {USER}rtl8139 -drive {DISK} -drive {DISK},media=cdrom,index=2
        -drive {DISK},if=floppy""",
        "sd_mod sr_mod ata_piix floppy 8139cp",
        "eth0 /dev/sda /dev/sr0 /dev/fd0 /dev/vcs1",
    ),
    "q35": (
        f"""-machine q35 -nic none -drive {DISK} -drive {DISK},media=cdrom,index=2
        -device pcie-root-port,id=root -drive {DISK},if=none,id=fast
        -device virtio-blk-pci,bus=root,drive=fast,packed=on""",
        "sd_mod sr_mod ahci virtio_pci virtio_blk",
        "/dev/sda /dev/sr0 /dev/vda /dev/vcs1",
    ),
}


def checkpoint_at_work(node, arguments, modules, names):
    """Boots without recording, which is quicker, and returns a checkpoint of the guest's work."""
    create_base(node, "1440K")
    generic = node.guest / "generic"
    vm = node.qemu(
        *("-m", "192M", "-kernel", generic / "vmlinuz", "-initrd", generic / "initramfs.cpio"),
        *("-append", f"{KERNEL_ARGUMENTS} ipv6.disable=1"),
        *arguments.split(),
        *producer("booted", "on-exit=off"),
    )
    vm.expect(GUEST_READY, SLOW_S)
    vm.run(f"for module in {modules}; do modprobe $module; done", SLOW_S)
    for name in names.split():
        is_card = name.startswith("eth")
        ready = f"ifconfig {name} 10.0.2.15 up" if is_card else f"test -e {name}"
        vm.run(f"until {ready}; do usleep 100000; done", SLOW_S)
    vm.send(f"workload exercise 0 {names} &")
    vm.expect("exercise: round", SLOW_S)
    checkpoint = vm.checkpoint()
    assert vm.quit() == 0
    return checkpoint


@pytest.mark.usefixtures("dir_store")
@pytest.mark.parametrize(
    ("machine", "count"),
    [("cards", 5), *(pytest.param(name, 30, marks=pytest.mark.long) for name in MACHINES)],
)
def test_busy_devices_replay_from_the_restore_to_the_exit(node, machine, count):
    booted = checkpoint_at_work(node, *MACHINES[machine])
    vm = node.restore(booted, "--series", "run", qemu=RECORD)
    take_checkpoints(vm, count - 2)
    vm.qmp("stop")
    vm.checkpoint()
    vm.qmp("cont")
    assert "CORRUPT" not in vm.expect(r"exercise: round|CORRUPT", SLOW_S)[0]
    vm.quit()

    start, first = (node.cpstore_json("info", each) for each in (booted, "run@1"))
    assert first["guest_time_ns"] == start["guest_time_ns"]
    assert len(assert_each_interval_matches(node, "run")) == count


def record_small_guest(node, setup, *arguments):
    """Returns the guest, restored into a recording once it has run `setup`."""
    vm = node.boot("-m", "128M", *arguments, *producer("booted", "on-exit=off"))
    vm.run(setup)
    booted = vm.checkpoint()
    assert vm.quit() == 0
    recorded = (*RECORD, *producer("run"), *incoming(booted))
    return node.start("-m", "128M", *arguments, *recorded)


@pytest.mark.usefixtures("dir_store")
def test_virtio_net_neither_announces_itself_nor_interrupts_once_more(node):
    """Linux polls the control queue, as when it shuts down. After a load, that would interrupt."""
    vm = record_small_guest(node, "ifconfig eth0 10.0.2.15 up", "-nic", f"{USER}virtio-net-pci")
    for _ in range(2):
        vm.run("ifconfig eth0 promisc && usleep 100000 && ifconfig eth0 -promisc")
        vm.checkpoint()
    assert vm.quit() == 0
    assert_each_interval_matches(node, "run")


@pytest.mark.long
@pytest.mark.usefixtures("dir_store")
def test_a_peer_that_does_not_read_does_not_hold_up_the_card(node):
    with socket.socket(socket.AF_UNIX) as deaf:
        deaf.bind(str(node.folder / "deaf"))
        deaf.listen()
        vm = record_small_guest(
            *(node, "ifconfig eth0 10.0.2.15 up && arp -s 10.0.2.2 52:55:0a:00:02:02"),
            *("-netdev", "stream,id=lan,addr.type=unix,addr.path=deaf"),
            *("-device", "virtio-net-pci,netdev=lan"),
        )
        vm.run("timeout 2 ping -q -s 60000 -i 0.05 10.0.2.2 || true")
        assert vm.quit() == 0
    assert_each_interval_matches(node, "run")


@pytest.mark.long
@pytest.mark.usefixtures("dir_store")
def test_a_slow_disk_gets_a_page_as_it_was_when_the_write_began(node):
    create_base(node)
    vm = record_small_guest(
        *(node, "true", "-object", "throttle-group,id=slow,x-bps-total=16384"),
        *("-drive", "if=virtio,driver=throttle,throttle-group=slow,"
          "file.driver=sbckpt,file.image=base@1"),
    )  # fmt: skip
    vm.send("while :; do echo; usleep 1000; done >/dev/vda &")
    vm.run("""until [ "$(head -c 1 /dev/vda | wc -l)" = 1 ]; do usleep 1000; done""")
    # The read uses up the limit, so that the write waits.
    vm.run("dd if=/dev/vda of=/dev/null iflag=direct bs=64k count=1 skip=9; sync")
    assert vm.quit() == 0
    assert_each_interval_matches(node, "run")


@pytest.mark.usefixtures("dir_store")
def test_a_device_that_does_not_replay_is_refused_at_the_start(node):
    create_base(node)
    for arguments, cause in [
        (("-device", "virtio-balloon"), "cannot have device virtio-balloon-pci"),
        (("-nic", f"{USER}pcnet"), "cannot have device pcnet"),
        (("-usb",), "usb=on"),
        (drive("base@1", "throttling.iops-total=10"), "throttling"),
    ]:
        assert_fails(node.qemu(*BARE, *RECORD, *arguments, *producer("run")), 1, cause)


@pytest.mark.usefixtures("dir_store")
def test_what_the_monitor_does_is_logged_or_refused(node):
    vm = start_firmware(node, "run", "-nic", f"{USER}e1000,id=lan", "-global", "e1000.romfile=")
    refused(vm, "device pvpanic-pci cannot be plugged", "device_add", driver="pvpanic-pci")
    refused(vm, "no replay log would have", "set_link", name="lan", up=False)
    assert "no replay log would have" in vm.hmp("o /b 0x80 1")

    vm.qmp("system_reset")
    vm.expect("No bootable device")
    assert vm.quit() == 0
    assert_each_interval_matches(node, "run")


@pytest.mark.long
def test_a_recording_with_a_medium_replays_without_it_to_its_end(node, dir_store):
    medium = node.copy_in(node.guest / "vmlinuz", "medium")
    given = f"file={medium},format=raw,if=virtio"
    assert_fails(node.qemu(*BARE, "-drive", given, *RECORD, *producer("a")), 1, "readonly=on")

    vm = record_small_guest(node, "true", "-drive", f"{given},readonly=on")
    vm.run("head -c 1000000 /dev/vda | md5sum")
    vm.checkpoint()
    assert vm.power_off() == 0
    medium.unlink()
    assert len(assert_each_interval_matches(node, "run")) == 2
