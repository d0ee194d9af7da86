# SPDX-License-Identifier: LGPL-2.1-or-later
"""A machine is checkpointed only if it is known to be captured whole, and can then be restored."""

import ctypes
import re
import struct

import pytest

from devkit import paths
from devkit.harness.node import GUEST_READY, KERNEL_ARGUMENTS
from guests import (
    BARE,
    assert_disk_holds,
    assert_equals_reference,
    assert_fails,
    create_base,
    incoming,
    producer,
    reference_checkpoint,
    refused,
    wait_until,
)

ALLOWED_DEVICE, ALLOWED_TEXT_PROPERTY = 2, 3
DISK = "-blockdev driver=sbckpt,image=base@1,node-name=disk"
ON_TOP = "node-name=top -device virtio-blk,drive=top"
SHARED = "-object memory-backend-memfd,id=shared,size=32M,share=on"


def is_allowed(kind, name):
    library = ctypes.CDLL(str(paths.PREFIX / "lib/libsbckpt.so"))
    library.sbckpt_is_allowed.restype = ctypes.c_bool
    return library.sbckpt_is_allowed(kind, name.encode())


def checkpoint_of(node, machine, series="run"):
    vm = node.qemu(*BARE, *machine.split(), *producer(series))
    snapshot = vm.checkpoint()
    vm.kill()
    return snapshot


@pytest.fixture
def outside_disk(node):
    """A disk that another process serves."""
    export = "vhost-user-blk,id=e,node-name=n,addr.type=unix,addr.path=blk.sock,writable=on"
    node.spawn("qemu-storage-daemon", "--blockdev", "null-co,node-name=n", "--export", export)
    wait_until((node.folder / "blk.sock").exists, "the disk is served")
    return f"{SHARED} -machine memory-backend=shared -chardev socket,id=blk,path=blk.sock".split()


def test_a_disk_in_another_process_is_refused_at_the_start(node, dir_store, outside_disk):
    vm = node.qemu(
        *BARE, *outside_disk, "-device", "vhost-user-blk-pci,chardev=blk", *producer("a")
    )

    assert_fails(vm, 1, "vhost-user-blk-pci.*another process; use an sbckpt drive")


def test_a_disk_in_another_process_is_refused_once_it_is_plugged_in(node, dir_store, outside_disk):
    vm = node.qemu(*BARE, *outside_disk, *producer("run"))
    vm.checkpoint()
    vm.qmp("device_add", driver="vhost-user-blk-pci", chardev="blk")

    refused(vm, "vhost-user-blk-pci.*another process", "sbckpt-save")


def test_checkpoints_go_on_once_what_was_refused_is_removed(node, dir_store):
    vm = node.qemu(*BARE, *producer("run"))
    vm.qmp("chardev-add", id="mouse", backend={"type": "msmouse", "data": {}})
    refused(vm, "-chardev msmouse cannot be checkpointed", "sbckpt-save")

    vm.qmp("chardev-remove", id="mouse")
    vm.checkpoint()


REFUSALS = {
    f"{SHARED} -device ivshmem-plain,memdev=shared,master=on": "ivshmem-plain.*other processes",
    f"{SHARED} -m 32M,maxmem=1G -device virtio-pmem-pci,memdev=shared": "virtio-pmem-pci.*a file",
    "-device sdhci-pci": "sdhci-pci.*only part",
    "-device ati-vga,romfile=": "ati-vga.*none of its state",
    "-device pci-serial-2x": "pci-serial-2x.*use pci-serial-4x",
    "-device edu": "device edu.*not known to be captured whole",
    "-machine pc-q35-7.2 -device ramfb": "ramfb.*x-migrate=on",
    "-machine q35,cxl=on": "a machine with cxl",
    "-machine none": "machine type none",
    "-global i8042.kbd-irq=5": "-global i8042.kbd-irq",
    "-object cryptodev-backend-builtin,id=c": "-object cryptodev-backend-builtin",
    f"{DISK} -blockdev preallocate,file=disk,{ON_TOP}": "drive 'top'.*preallocate",
    f"{DISK} -blockdev raw,offset=512,file.driver=raw,file.offset=512,file.file=disk,{ON_TOP}": (
        "several raw nodes"
    ),
    DISK + 2 * " -device virtio-blk,drive=disk,share-rw=on": "drive 'disk' has several devices",
}


def test_what_is_not_known_to_be_captured_whole_is_refused_with_the_cause(node, dir_store):
    create_base(node)
    for machine, cause in REFUSALS.items():
        assert_fails(node.qemu(*BARE, *machine.split(), *producer("run")), 1, cause)


def test_a_format_on_top_of_an_sbckpt_drive_is_captured_as_the_guest_sees_it(node, dir_store):
    node.run("qemu-img", "create", "-f", "qcow2", "inner.qcow2", "1M")
    node.run("qemu-io", "-c", "write -P 7 0 64k", "inner.qcow2")
    node.cpstore("import", "--format", "raw", "inner.qcow2", "base")

    assert_disk_holds(node, checkpoint_of(node, f"{DISK} -blockdev qcow2,file=disk,{ON_TOP}"), 7)


def test_a_restore_sets_every_choice_that_an_accepted_device_offers(node):
    """Otherwise the producer would refuse a device for one of its ordinary options."""
    tune_the_host = {"account-failed", "account-invalid", "backend_defaults", "rerror", "werror"}
    vm = node.qemu(*BARE, "-S")
    types = vm.qmp("qom-list-types", implements="device")
    choices = {
        option["name"]
        for name in (entry["name"] for entry in types)
        if is_allowed(ALLOWED_DEVICE, name)
        for option in vm.qmp("device-list-properties", typename=name)
        if isinstance(option.get("default-value"), str)
    }

    assert "write-cache" in choices
    assert {
        name for name in choices if not is_allowed(ALLOWED_TEXT_PROPERTY, name)
    } == tune_the_host


def test_the_manual_lists_the_devices_that_are_accepted(node):
    listing = node.run("qemu-system-x86_64", "-device", "help").stdout
    built = re.findall(r'^name "(.*?)"', listing, re.MULTILINE)
    page = (paths.ROOT / "docs/machine.md").read_text()
    table = re.search(r"\| Devices \| Accepted \|.*?\n\n", page, re.DOTALL)[0]
    listed = "|".join(re.findall("`(.*?)`", table)).replace("*", ".*")

    for name in built:
        assert bool(re.fullmatch(listed, name)) == is_allowed(ALLOWED_DEVICE, name), name


RESTORABLE = [
    "-m 64M,maxmem=4G",
    "-m 64M,slots=2,maxmem=4G -machine q35",
    "-m 64M,slots=2,maxmem=4G -machine pc-i440fx-5.0",
    "-netdev user,id=unused",
    """-machine nvdimm=on -m 64M,slots=1,maxmem=1G -object memory-backend-ram,id=m,size=4M
        -device nvdimm,memdev=m,label-size=2M""",
]


def devices(names):
    return "".join(f" -device {name}" for name in names.split())


# The accepted devices that are not for storage, network or display.
SOUND = (
    "AC97 ES1370 cs4231a gus,irq=11 sb16 intel-hda hda-duplex ich9-intel-hda hda-micro hda-output"
)
RESTORABLE += [
    "-audio none" + devices(SOUND),
    "-machine i8042=off"
    + devices("""i8042 isa-parallel,chardev=a isa-debugcon,chardev=b pci-serial
        pci-serial-4x virtio-keyboard-pci virtio-mouse-pci virtio-multitouch-pci virtio-tablet-pci
        virtio-serial-pci virtconsole virtserialport virtio-rng-pci virtio-balloon-pci i6300esb
        ib700 pvpanic pvpanic-pci isa-debug-exit vmcoreinfo pci-bridge-seat,chassis_nr=1
        pxb,bus_nr=64,bus=pci.0""")
    + " -chardev null,id=a -chardev null,id=b",
    "-machine q35"
    + devices("""virtio-iommu-pci pci-ohci usb-hub usb-kbd usb-mouse usb-tablet piix4-usb-uhci
        ich9-usb-ehci2 ich9-usb-uhci4 i82801b11-bridge ioh3420,id=root,chassis=1
        x3130-upstream,id=up,bus=root xio3130-downstream,bus=up,chassis=2
        pxb-pcie,bus_nr=64,bus=pcie.0"""),
]


@pytest.mark.parametrize("machine", RESTORABLE, ids=range(len(RESTORABLE)))
def test_what_is_checkpointed_is_restored_by_its_id(node, dir_store, machine):
    vm = node.qemu(*BARE, *machine.split(), *producer("run"))
    snapshot = reference_checkpoint(vm)
    copy = node.restore(snapshot, qemu=["-S"])

    assert_equals_reference(copy, node, node.folder / "reference" / snapshot)
    for query in ("query-memory-devices", "query-memory-size-summary"):
        assert copy.qmp(query) == vm.qmp(query)
    assert copy.hmp("info numa") == vm.hmp("info numa")


def test_what_vmclock_writes_as_it_is_restored_is_captured(node, dir_store):
    """It tells the guest of the restore through a plain pointer."""
    first = checkpoint_of(node, "-device vmclock")
    second = reference_checkpoint(node.restore(first, qemu=producer("again")))
    for snapshot in (first, second):
        node.cpstore("export", snapshot, snapshot, "--volume", "ram/vmclock_page")

    page = (node.folder / "reference" / second / "ram%2Fvmclock_page").read_bytes()
    assert (node.folder / first).read_bytes() != page == (node.folder / second).read_bytes()


def boot_generic(node, *arguments, kernel_options=""):
    generic = node.guest / "generic"
    vm = node.qemu(
        *("-nodefaults", "-kernel", generic / "vmlinuz", "-initrd", generic / "initramfs.cpio"),
        *("-append", f"{KERNEL_ARGUMENTS} {kernel_options}", *arguments, *producer("run")),
    )
    vm.expect(GUEST_READY)
    return vm


def test_a_guest_with_virtio_mem_is_restored_by_its_id_and_can_grow(node, dir_store):
    def resize(vm, mib):
        vm.qmp("qom-set", path="more", property="requested-size", value=mib << 20)
        wait_until(lambda: vm.qmp("qom-get", path="more", property="size") == mib << 20, "it fits")

    vm = boot_generic(
        node,
        *("-m", "256M,maxmem=2G", "-object", "memory-backend-ram,id=m,size=512M"),
        *("-device", "virtio-mem-pci,id=more,memdev=m,block-size=4M"),
        kernel_options="memhp_default_state=online_movable",
    )
    vm.run("modprobe virtio_pci && modprobe virtio_mem")
    resize(vm, 128)
    vm.run("workload fill /ram/a 16 1")
    snapshot = reference_checkpoint(vm)
    vm.kill()

    copy = node.restore(snapshot, qemu=["-S"])
    assert_equals_reference(copy, node, node.folder / "reference" / snapshot)
    copy.qmp("cont")
    resize(copy, 256)
    copy.run("workload verify /ram/a 16 1")


TWO = "-object memory-backend-ram,id=a,size=16M -object memory-backend-ram,id=b,size=16M"
NODES = f"{TWO} -numa node,memdev=%s -numa node,memdev=%s"
DIMMS = f"{TWO} -m 32M,slots=2,maxmem=1G -device pc-dimm,memdev=%s -device pc-dimm,memdev=%s"
DIFFERENCES = [
    (NODES % ("a", "b"), NODES % ("b", "a"), "NUMA"),
    (DIMMS % ("a", "b"), DIMMS % ("b", "a"), "pc-dimm.*memdev is [ab] in the checkpoint"),
    ("-machine q35 -global mch.extended-tseg-mbytes=4", "-machine q35", "mch.extended-tseg-mbytes"),
    ("-machine q35", "-machine q35 -global mch.smbase-smram=off", "mch.smbase-smram"),
    ("-fw_cfg opt/a,string=one", "-fw_cfg opt/a,string=two", "-fw_cfg name=opt/a"),
    ("", "-fw_cfg opt/a,string=one", "-fw_cfg name=opt/a"),
    ("-smbios type=1,serial=one", "-smbios type=1,serial=two", "-smbios"),
    ("-acpitable sig=TEST,data=one", "-acpitable sig=TEST,data=two", "-acpitable"),
]


@pytest.mark.parametrize(("there", "here", "difference"), DIFFERENCES)
def test_nothing_differs_silently(node, dir_store, there, here, difference):
    for name in ("one", "two"):
        (node.folder / name).write_text(name)
    snapshot = checkpoint_of(node, there)
    assert node.qemu(*BARE, *there.split(), *incoming(snapshot)).qmp("query-status")["running"]

    vm = node.qemu(*BARE, *here.split(), *incoming(snapshot))
    assert vm.wait() == 1
    assert re.search(difference, vm.stderr.text)


def test_what_the_firmware_was_given_is_restored_by_id_twice_over(node, dir_store):
    survey = """modprobe qemu_fw_cfg && cd /sys/firmware && cat qemu_fw_cfg/by_name/opt/a/raw \\
        /sys/class/dmi/id/product_serial && tail -c 5 acpi/tables/TEST"""
    (node.folder / "table").write_text("table")
    vm = node.qemu(
        *("-nodefaults", "-S", "-m", "256M", "-append", KERNEL_ARGUMENTS, *producer("run")),
        *("-kernel", node.guest / "generic/vmlinuz"),
        *("-initrd", node.guest / "generic/initramfs.cpio"),
        *("-fw_cfg", "opt/a,string=file-", "-smbios", "type=1,serial=serial"),
        *("-acpitable", "sig=TEST,data=table"),
    )
    second = node.restore(vm.checkpoint(), "--series", "again", qemu=["-S"])
    third = node.restore(second.checkpoint())

    third.expect(GUEST_READY)
    assert third.run(survey) == "file-serial\ntable"


def multiboot_kernel(node):
    """It only halts."""
    magic, flags, start = 0x1BADB002, 1 << 16, 0x100000
    header = (magic, flags, -(magic + flags) % 2**32, start, start, 0, 0, start + 32)
    (node.folder / "kernel").write_bytes(struct.pack("<8I", *header).ljust(8192, b"\xf4"))
    return "-kernel kernel"


def test_multiboot_modules_are_asked_for(node, dir_store):
    snapshot = checkpoint_of(node, f"{multiboot_kernel(node)} -initrd kernel,kernel")
    restore = ("cpstore", "restore", snapshot, "--until", "1ms")

    assert "give -initrd again" in node.run(*restore, status=1).stderr
    node.run(*restore, "--", "-initrd", "kernel,kernel")


def test_a_kernel_that_was_overwritten_is_not_stored_as_the_guests(node, dir_store):
    vm = node.qemu(*BARE, *multiboot_kernel(node).split())
    vm.qmp("query-status")
    (node.folder / "kernel").write_text("another")

    refused(vm, "kernel has been overwritten", "object-add", qom_type="sbckpt", id="ck", series="a")
