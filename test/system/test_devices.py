# SPDX-License-Identifier: LGPL-2.1-or-later
"""Each storage, network and display device that is accepted is captured whole while Linux works it.

A write that the dirty log misses shows against the copy that was taken inside the pause. State
that a device leaves out shows when the restored or rewound guest, which checks all its data,
carries on.
"""

import ctypes
import random
import re
from dataclasses import dataclass, field

import pytest

from devkit import paths
from devkit.harness.node import GUEST_READY, KERNEL_ARGUMENTS
from guests import (
    assert_equals_reference,
    producer,
    reference_checkpoint,
    refused,
    rewind_and_compare,
)

ALLOWED_DEVICE = 2
SLOW_S = 240
DISK_BYTES = 1440 << 10  # which also suits a floppy drive

# What a driver says when it has had to recover a command.
RECOVERY = "exception Emask|reset .*USB device|[Aa]bort|ABORT|timing out|I/O error"

# Linux will not drive an i82551 without Intel's microcode, which QEMU ignores.
BLANK_MICROCODE = """mkdir -p /lib/firmware/e100
    head -c 539 /dev/zero >/lib/firmware/e100/d102e_ucode.bin"""


@dataclass
class Rig:
    """A guest's devices, each with the back end that it needs, and the modules that drive them."""

    modules: str
    options: str = ""
    kernel_options: str = ""
    screen_files: str = "/dev/fb*"
    devices: list = field(default_factory=list)
    backends: list = field(default_factory=list)
    screens: list = field(default_factory=list)
    count: int = 0

    def add(self, *devices):
        self.devices += devices
        return self

    def disk(self, *devices):
        for device in devices:
            name = f"disk{self.count}"
            # The limit leaves most disks with a command under way when a pause comes.
            limit = "" if device == "floppy" else ",throttling.iops-total=30"
            drive = f"if=none,id={name},driver=sbckpt,image=base@1{limit}"
            self.backends += ["-drive", drive + (",readonly=on" if "-cd" in device else "")]
            self.work(f"{device},drive={name}")
        return self

    def scsi(self, *controllers):
        for controller in controllers:
            bus = f"scsi{self.count}"
            self.add(f"{controller},id={bus}")
            self.disk(f"scsi-hd,bus={bus}.0,scsi-id=1,wwn={0x5000C50000000000 + self.count}")
        return self

    def stick(self, *controllers):
        for controller in controllers:
            bus = f"usb{self.count}"
            self.add(f"{controller},id={bus}").disk(f"usb-storage,bus={bus}.0")
        return self

    def card(self, *devices):
        for device in devices:
            self.backends += ["-netdev", f"user,id=lan{self.count},restrict=on"]
            self.work(f"{device},netdev=lan{self.count},romfile=")
        return self

    def screen(self, *devices):
        for device in devices:
            self.screens.append(f"screen{self.count}")
            self.work(f"{device},id={self.screens[-1]}")
        return self

    def work(self, device):
        self.count += 1
        return self.add(device)

    def arguments(self):
        devices = [word for device in self.devices for word in ("-device", device)]
        return [*self.options.split(), *self.backends, *devices]


def variants(name):
    return (name, f"{name}-transitional", f"{name}-non-transitional")


SCSI = "sd_mod sr_mod"
TEXT = "/dev/vcs1"
CARDS = "virtio_pci virtio_net e1000 e1000e igb 8139cp ne2k_pci pcnet32 tulip vmxnet3 e100"
EEPRO100 = "i82550 i82551 i82557a i82557b i82557c i82558a i82558b i82559a i82559b i82559c i82559er"
NVDIMM = """-machine q35,nvdimm=on -m 256M,slots=1,maxmem=1G
    -object memory-backend-ram,id=nv,size=16M"""

RIGS = {
    "disks": Rig(f"{SCSI} ata_piix floppy virtio_pci virtio_blk virtio_scsi", screen_files=TEXT)
    .disk(*variants("virtio-blk-pci"))
    .scsi(*variants("virtio-scsi-pci"))
    .disk("scsi-cd,bus=scsi3.0,scsi-id=2", "floppy")
    .disk("ide-hd,bus=ide.0", "ide-cf,bus=ide.0,unit=1", "ide-cd,bus=ide.1")
    .screen("isa-vga"),
    "scsi": Rig(f"{SCSI} megaraid_sas mptsas vmw_pvscsi sym53c8xx")
    .scsi("megasas", "megasas-gen2", "mptsas1068", "pvscsi")
    .scsi("lsi53c895a", "lsi53c810"),
    "usb": Rig(f"{SCSI} xhci_pci ehci_pci uhci_hcd usb_storage", screen_files=TEXT)
    .stick("qemu-xhci", "nec-usb-xhci", "usb-ehci", "ich9-usb-ehci1")
    .stick("piix3-usb-uhci", "ich9-usb-uhci1")
    .add("usb-bot,id=bot,bus=usb0.0")
    .disk("scsi-hd,bus=bot.0")
    .screen("isa-cirrus-vga"),
    "cards": Rig(CARDS)
    .card(*variants("virtio-net-pci"), "e1000", "e1000-82544gc", "e1000-82545em", "e1000e", "igb")
    .card("rtl8139", "ne2k_pci", "pcnet", "tulip", "vmxnet3")
    .card(*EEPRO100.split(), "i82562", "i82801"),
    "screens": Rig("bochs virtio_pci virtio_gpu", kernel_options="video=640x480 fbcon=map:9")
    .screen("VGA", "secondary-vga", "bochs-display", "virtio-gpu-pci"),
    "qxl": Rig("qxl", kernel_options="video=640x480 fbcon=map:9").screen("qxl-vga", "qxl"),
    "piix3": Rig(f"{SCSI} ata_piix floppy cirrus", "-machine q35", "fbcon=map:9")
    .add("piix3-ide,id=pata", "isa-fdc")
    .disk("ide-hd,bus=pata.0", "floppy")
    .screen("cirrus-vga"),
    "piix4": Rig(f"{SCSI} ahci ata_piix virtio_pci virtio_gpu", "-machine q35", "fbcon=map:9")
    .add("piix4-ide,id=pata", "ich9-ahci,id=sata")
    .disk("ide-hd,bus=pata.0", "ide-hd,bus=sata.0", "ide-cd,bus=sata.1", "ide-hd,bus=ide.0")
    .screen("virtio-vga"),
    "isa": Rig(f"{SCSI} pata_legacy nfit nd_pmem", NVDIMM, "vga=0x344 fbcon=map:9")
    .work("nvdimm,memdev=nv")
    .add("isa-ide,id=pata")
    .disk("ide-hd,bus=pata.0")
    .screen("ramfb"),
}  # fmt: skip

# Linux for x86-64 has no driver for it, so test_device_state.py drives it.
DRIVEN_BY_HAND = {"ne2k_isa"}
# No checkpoint is taken while Linux works these.
SHARES = set(variants("virtio-9p-pci"))


def test_every_storage_network_and_display_device_that_is_accepted_is_exercised(node):
    library = ctypes.CDLL(str(paths.PREFIX / "lib/libsbckpt.so"))
    library.sbckpt_is_allowed.restype = ctypes.c_bool
    listing = node.run("qemu-system-x86_64", "-device", "help").stdout
    accepted = {
        name
        for part in listing.split("\n\n")
        if part.startswith(("Storage", "Network", "Display"))
        for name in re.findall(r'^name "(.*?)"', part, re.MULTILINE)
        if library.sbckpt_is_allowed(ALLOWED_DEVICE, name.encode())
    }
    exercised = {device.split(",")[0] for rig in RIGS.values() for device in rig.devices}

    assert {"ide-hd", "e1000", "VGA"} <= accepted
    assert accepted - exercised == DRIVEN_BY_HAND | SHARES


def boot(node, rig):
    (node.folder / "base.raw").write_bytes(random.Random(1).randbytes(DISK_BYTES))
    node.cpstore("import", "base.raw", "base")
    generic = node.guest / "generic"
    vm = node.qemu(
        *("-nodefaults", "-m", "256M", "-kernel", generic / "vmlinuz"),
        *("-initrd", generic / "initramfs.cpio"),
        *("-append", f"{KERNEL_ARGUMENTS} ipv6.disable=1 {rig.kernel_options}"),
        *rig.arguments(),
        *producer("run"),
    )
    vm.expect(GUEST_READY, SLOW_S)
    return vm


def start_exercise(vm, rig):
    vm.run(BLANK_MICROCODE)
    vm.run(f"for module in {rig.modules}; do modprobe $module; done", SLOW_S)
    files = f"/dev/[sv]d? /dev/sr? /dev/fd? /dev/pmem? {rig.screen_files}"
    listing = f"$(ls {files} 2>/dev/null; ls /sys/class/net | grep eth)"
    vm.run(f"until set -- {listing}; [ $# = {rig.count} ]; do usleep 100000; done", SLOW_S)
    vm.run("for name; do case $name in eth*) ifconfig $name 10.0.2.15 up; esac; done", SLOW_S)
    vm.run("for pan in /sys/class/graphics/fb?/pan; do echo 0,0 >$pan; done; true", SLOW_S)
    vm.send('workload exercise 20 "$@" &')
    assert_rounds_pass(vm, 1)
    vm.run("dmesg -c >/dev/null", SLOW_S)


def assert_rounds_pass(vm, rounds):
    for _ in range(rounds):
        assert "CORRUPT" not in vm.expect(r"exercise: round \d+|CORRUPT.*\n", SLOW_S)[0]


def assert_carries_on(vm):
    """The first round may have begun before the checkpoint, and a step is checked in the next."""
    vm.qmp("cont")
    assert_rounds_pass(vm, 3)
    assert not re.search(RECOVERY, vm.run("dmesg", SLOW_S))


def screenshots(node, vm, rig):
    for screen in rig.screens:
        vm.qmp("screendump", filename=f"{screen}.ppm", device=screen)
    return [(node.folder / f"{screen}.ppm").read_bytes() for screen in rig.screens]


def exercise(node, rig, restores):
    vm = boot(node, rig)
    start_exercise(vm, rig)
    for _ in range(restores):
        # What one of these misses stays wrong in those that follow, until it is written again.
        for _ in range(5):
            vm.qmp("sbckpt-save")
        snapshot = reference_checkpoint(vm)
        vm.qmp("stop")
        copy = node.restore(snapshot, qemu=["-S"])
        assert_equals_reference(copy, node, node.folder / "reference" / snapshot)
        assert_carries_on(copy)
        copy.kill()
        vm.qmp("cont")
        vm.console.skip()
        assert_rounds_pass(vm, 2)
        rewind_and_compare(vm, node, snapshot)
        vm.console.skip()
        assert_carries_on(vm)
    assert "CORRUPT" not in vm.console.text
    return vm


@pytest.mark.timeout(900)
@pytest.mark.parametrize("name", RIGS)
def test_devices_under_load_are_captured_whole(node, dir_store, name):
    rig = RIGS[name]
    vm = exercise(node, rig, restores=1)
    if rig.screens:
        vm.run("killall workload", SLOW_S)
        vm.qmp("stop")
        shown = screenshots(node, vm, rig)
        copy = node.restore(vm.checkpoint(), qemu=["-S"])
        assert all(len(set(picture[100:])) > 1 for picture in shown)
        assert screenshots(node, copy, rig) == shown


@pytest.mark.long
def test_a_share_is_refused_by_name_while_it_is_mounted(node, dir_store):
    vm = boot(node, Rig("", "-virtfs local,path=.,mount_tag=results,security_model=none"))
    mount = "mount -t 9p -o trans=virtio results /mnt"
    vm.run(f"for module in virtio_pci 9pnet_virtio 9p; do modprobe $module; done; {mount}")
    refused(vm, "mounted in the guest using mount_tag 'results'", "sbckpt-save")
    vm.run("umount /mnt")

    share = ("-fsdev", "local,id=results,path=.,security_model=none")
    assert "base.raw" in node.restore(vm.checkpoint(), qemu=share).run(f"{mount}; ls /mnt")


@pytest.mark.long
def test_pvscsi_still_announces_new_disks_after_a_restore(node, dir_store):
    vm = boot(node, Rig("").add("pvscsi,id=scsi"))
    vm.run("modprobe sd_mod && modprobe vmw_pvscsi")
    copy = node.restore(vm.checkpoint())

    copy.qmp("blockdev-add", driver="sbckpt", image="base@1", node_name="late")
    copy.qmp("device_add", driver="scsi-hd", drive="late", scsi_id=3)
    copy.run("until [ -e /dev/sda ]; do usleep 100000; done")


@pytest.mark.long
@pytest.mark.timeout(900)
def test_what_vhost_net_writes_is_captured(kvm_host):
    """The host's kernel writes each echo into the guest's RAM, behind QEMU's back."""
    output = kvm_host.run(
        """
        cpstore init
        tunctl -t tap0 && ifconfig tap0 10.0.0.1 up
        guest vm 'sh -c "ifconfig eth0 10.0.0.2 up; echo is up; sleep 9999"' \\
            -netdev tap,id=lan,ifname=tap0,script=no,downscript=no,vhost=on \\
            -device virtio-net-pci,netdev=lan,romfile= \\
            -object sbckpt,id=ck,series=run,x-reference=2:3:4,x-reference-dir=reference
        await vm 'is up'
        ping -A -q -s 1400 10.0.0.2 &
        until [ "$(cat /sys/class/net/tap0/statistics/rx_packets)" -gt 20 ]; do sleep 0.2; done
        for number in 1 2 3 4; do cpstore commit run; done
        ps | grep -o 'vhost-[0-9]'
        kill $! "$(cat vm.pid)"
        for number in 2 3 4; do
            cpstore export run@$number ram$number --volume ram/pc.ram
            cmp ram$number reference/run@$number/ram%2Fpc.ram
        done
        """,
        timeout_s=800,
    )
    assert "vhost-" in output


@pytest.mark.long
@pytest.mark.timeout(1800)
@pytest.mark.parametrize("name", ["disks", "scsi", "usb", "cards"])
def test_devices_are_whole_at_many_instants(node, dir_store, name):
    exercise(node, RIGS[name], restores=8)
