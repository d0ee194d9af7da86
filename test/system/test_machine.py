# SPDX-License-Identifier: LGPL-2.1-or-later
"""A checkpoint's id alone rebuilds its machine, and any other machine is refused by name."""

import json
import shutil
from pathlib import Path

import pytest

from guests import BARE, producer

PRODUCER = ("-object", "sbckpt,id=ck,series=s")
DISK = "driver=sbckpt,image=base@1"
OVMF = Path("/usr/share/OVMF")


@pytest.fixture
def base(node, dir_store):
    return node.cpstore("import", node.guest / "disk.img", "base")


def description(node, snapshot):
    """What the snapshot says of its machine, less the order of what has none."""
    node.cpstore("export", snapshot, f"{snapshot}.json", "--volume", "machine")
    machine = json.loads((node.folder / f"{snapshot}.json").read_text())
    memory = machine["memory"]
    for unordered in (machine["devices"], machine["drives"], memory["blocks"], memory["backends"]):
        unordered.sort(key=lambda entry: json.dumps(entry, sort_keys=True))
    return machine


def checkpoint_of(node, *arguments):
    """Of a machine that runs only its firmware."""
    vm = node.qemu(*arguments, *PRODUCER)
    snapshot = vm.checkpoint()
    assert vm.quit() == 0
    return snapshot


def without_nodefaults(node):
    return [argument for argument in node.guest_arguments() if argument != "-nodefaults"]


GUESTS = {
    "defaults": f"-drive {DISK},if=virtio",
    "q35": f"""-nodefaults -machine q35 -cpu max -smp 2 -device pcie-root-port,id=root1,chassis=1
        -blockdev {DISK},node-name=root -device virtio-blk,drive=root,bus=root1,serial=a,,b
        -nic user,model=virtio-net-pci,mac=52:54:00:ab:cd:ef -device virtio-balloon
        -device virtio-serial -chardev null,id=log -device virtserialport,chardev=log,name=org.log
        -device virtio-rng -rtc base=2001-02-03,clock=vm""",
}
SURVEY = """cat /sys/bus/pci/devices/*/uevent /sys/class/net/*/address /sys/block/vda/serial
    grep -E 'model name|flags|apicid' /proc/cpuinfo; date +%Y"""


@pytest.mark.parametrize("machine", GUESTS)
def test_a_guest_carries_on_and_reboots_from_its_id_alone(node, base, machine):
    kernel, initrd = (node.copy_in(node.guest / name) for name in ("vmlinuz", "initramfs.cpio"))
    files = ("-kernel", kernel, "-initrd", initrd)
    vm = node.qemu(*without_nodefaults(node), *GUESTS[machine].split(), *files)
    vm.expect("guest: ready")
    kernel.unlink()
    initrd.unlink()
    vm.run("workload fill /ram/a 8 1 && workload fill /mnt/b 4 2 && sync")
    survey = vm.run(SURVEY)
    vm.qmp("object-add", qom_type="sbckpt", id="ck", series="s")
    snapshot = vm.checkpoint()
    vm.kill()

    copy = node.restore(snapshot)
    copy.run("echo 3 >/proc/sys/vm/drop_caches")
    copy.run("workload verify /ram/a 8 1 && workload verify /mnt/b 4 2")
    copy.send("reboot -f")
    copy.expect("guest: ready")
    copy.run("workload verify /mnt/b 4 2")
    assert copy.run(SURVEY) == survey
    assert copy.power_off() == 0


BOARDS = {
    "bare": "-nodefaults",
    "q35": f"-machine q35,usb=on,hpet=off -drive {DISK} -device usb-tablet -drive if=floppy",
    "isapc": "-machine isapc",
    "older": "-machine pc-q35-7.2 -cpu Nehalem,-sse4.2,l3-cache=off -vga cirrus",
    "ide": f"""-drive {DISK},index=0 -drive {DISK},index=1 -drive {DISK},media=cdrom,index=2
        -net nic -net user -boot order=d -no-reboot""",
    "scsi": f"""-device virtio-scsi,addr=9 -device virtio-scsi,addr=5 -device lsi53c895a
        -drive {DISK},if=none,id=a,discard=unmap -drive {DISK},if=none,id=b,readonly=on
        -device scsi-hd,bus=scsi.0,drive=a,wwn=0xf000000000000001,bootindex=1
        -device scsi-cd,bus=scsi.1,drive=b,lun=3""",
    "bridges": f"""-machine q35 -device intel-iommu -device pcie-root-port,chassis=1
        -device pcie-pci-bridge,id=outer -device pci-bridge,bus=outer,addr=1,chassis_nr=3
        -device qemu-xhci -device usb-hub,port=1 -device usb-kbd,port=1.2 -device ich9-ahci
        -drive {DISK},if=none,id=stick -device usb-storage,drive=stick
        -global ICH9-LPC.disable_s3=1 -audio none,model=hda -device vmgenid -device pvpanic""",
    "shared": """-nodefaults -chardev null,id=both,mux=on -device virtio-serial
        -device virtconsole,chardev=both -device isa-debugcon,chardev=both -object iothread,id=io
        -device virtio-balloon,free-page-hint=on,iothread=io -object rng-random,id=dice
        -device virtio-rng,rng=dice -netdev user,id=lan -device e1000e,netdev=lan,romfile=""",
    "numa": """-m 128M,slots=2,maxmem=1G -smp 2,sockets=2,cores=2,maxcpus=4
        -object memory-backend-memfd,id=m0,size=64M -object memory-backend-ram,id=m1,size=64M
        -numa node,memdev=m0,cpus=0-1 -numa node,memdev=m1,cpus=2-3 -numa dist,src=0,dst=1,val=30
        -object memory-backend-ram,id=more,size=128M -device pc-dimm,memdev=more""",
}


@pytest.mark.parametrize("machine", BOARDS)
def test_the_restored_machine_describes_itself_as_the_first_did(node, base, machine):
    snapshot = checkpoint_of(node, *BOARDS[machine].split())
    copy = node.restore(snapshot, "--series", "again")
    assert description(node, copy.checkpoint()) == description(node, snapshot)


def test_the_description_follows_what_is_plugged_and_ejected(node, base):
    vm = node.qemu(
        *("-nodefaults", "-smp", "1,maxcpus=2", "-device", "qemu-xhci", *PRODUCER),
        *("-device", "usb-kbd,id=first", "-device", "usb-mouse"),
        *("-drive", f"if=none,id=cd,readonly=on,format=raw,file={node.guest}/vmlinuz"),
        *("-device", "ide-cd,drive=cd,id=tray"),
    )
    before = description(node, vm.checkpoint())
    vm.qmp("eject", id="tray", force=True)
    ejected = description(node, vm.checkpoint())
    assert "size" in before["drives"][0]
    assert "size" not in ejected["drives"][0]

    vm.hmp("device_del first")
    vm.hmp("device_add virtio-net-pci,addr=7")
    vm.hmp("device_add qemu64-x86_64-cpu,socket-id=0,core-id=1,thread-id=0")
    snapshot = vm.checkpoint()
    after = description(node, snapshot)
    drivers = {device["driver"] for device in after["devices"]}
    given = {"cpu", "ide-cd", "isa-serial", "qemu-xhci", "usb-mouse", "virtio-net-pci"}
    assert drivers == given | {"vmgenid"}
    assert description(node, node.restore(snapshot, "--series", "again").checkpoint()) == after


def test_uefi_variables_come_back_in_a_private_flash(node, dir_store):
    variables = node.copy_in(OVMF / "OVMF_VARS.fd")
    code = node.copy_in(OVMF / "OVMF_CODE.fd")
    vm = node.qemu(
        *("-nodefaults", "-machine", "q35", *PRODUCER),
        *("-drive", f"if=pflash,format=raw,readonly=on,file={code}"),
        *("-drive", f"if=pflash,format=raw,file={variables}"),
    )
    vm.expect("Shell|No bootable")
    snapshot = vm.checkpoint()
    vm.quit()
    flash = variables.read_bytes() + code.read_bytes()
    assert not flash.startswith((OVMF / "OVMF_VARS.fd").read_bytes())
    shutil.copy(OVMF / "OVMF_VARS.fd", variables)
    code.unlink()

    copy = node.restore(snapshot)
    copy.qmp("pmemsave", val=2**32 - len(flash), size=len(flash), filename="flash")
    assert (node.folder / "flash").read_bytes() == flash
    copy.quit()
    assert variables.read_bytes() == (OVMF / "OVMF_VARS.fd").read_bytes()


def test_a_medium_that_is_not_in_the_store_is_asked_for(node, dir_store):
    medium = node.copy_in(node.guest / "vmlinuz", "a,b.iso")
    snapshot = node.qemu(*BARE, "-cdrom", medium, *producer("job", "media-max=0")).checkpoint()
    refusal = node.run("cpstore", "restore", snapshot, status=2).stderr
    assert "-drive id=ide1-cd0,readonly=on" in refusal
    assert "a,b" not in refusal

    brief = ("restore", snapshot, "--until", "10ms", "--")
    node.cpstore(*brief, "-cdrom", medium)
    node.cpstore(*brief, "-drive", "id=ide1-cd0,readonly=on,format=raw,file=a,,b.iso")
    other = node.run("cpstore", *brief, "-cdrom", node.guest / "initramfs.cpio", status=1)
    assert "bytes in the checkpoint" in other.stderr


def test_back_ends_are_inert_until_the_user_replaces_them(node, dir_store):
    snapshot = checkpoint_of(
        node,
        *("-nodefaults", "-nic", "user", "-netdev", "user,id=lan", "-device", "e1000,netdev=lan"),
        *("-chardev", "file,id=log,path=first.log", "-device", "isa-debugcon,chardev=log"),
    )

    def back_ends(*arguments):
        vm = node.restore(snapshot, qemu=arguments)
        chardevs = {entry["label"]: entry["filename"] for entry in vm.qmp("query-chardev")}
        restricted = [line.endswith("restrict=on") for line in vm.hmp("info network").splitlines()]
        return chardevs["log"], restricted[1::2]

    assert back_ends() == ("null", [True, True])
    assert back_ends("-nic", "user,model=e1000") == ("null", [False, True])
    by_id = ("-netdev", '{"type":"user","id":"lan"}', "--chardev", "file,path=second.log,id=log")
    assert back_ends(*by_id) == ("file", [True, False])


ORIGINAL = f"-nodefaults -m 64M -drive {DISK},if=virtio,id=root -device virtio-rng,addr=5"
DIFFERENCES = [
    (f"{ORIGINAL} -machine q35", "machine type is pc-i440fx-10.0 in the checkpoint, but pc-q35"),
    (f"{ORIGINAL} -machine hpet=off", "hpet is on in the checkpoint, but off"),
    (f"{ORIGINAL} -m 128M", "RAM size is 64 MiB in the checkpoint, but 128 MiB"),
    (f"{ORIGINAL} -cpu Nehalem", "CPU is qemu64 under tcg in the checkpoint, but Nehalem"),
    (f"{ORIGINAL} -cpu qemu64,-cx16,+aes", "lacks cx16 and adds aes"),
    (f"{ORIGINAL} -smp 2", "number of CPUs (-smp) is 1 in the checkpoint, but 2"),
    (f"{ORIGINAL} -device pvpanic", "pvpanic at isa.0 is here, but not in the checkpoint"),
    (f"{ORIGINAL},vectors=7", "virtio-rng-pci at 0000:00:05.0: vectors is 2"),
    (ORIGINAL.replace("addr=5", "addr=6"), "but here is device virtio-rng-pci at 0000:00:06.0"),
    (ORIGINAL.replace("id=root", "id=other"), "drive root in the checkpoint, but the drive"),
    ("-nodefaults -m 64M -device virtio-rng,addr=5", "with drive root, which is missing here"),
]


def test_another_machine_is_refused_by_naming_the_difference(node, base):
    snapshot = checkpoint_of(node, *ORIGINAL.split())
    for arguments, difference in DIFFERENCES:
        vm = node.qemu(*arguments.split(), "-incoming", f"sbckpt:{snapshot}")
        assert vm.wait() == 1
        assert difference in vm.stderr.text
        assert not vm.events("RESUME")


def test_the_same_machine_is_accepted_however_it_is_spelled(node, base):
    snapshot = checkpoint_of(node, *ORIGINAL.split())
    vm = node.qemu(
        *("-nodefaults", "-machine", "pc-i440fx-10.0,acpi=on,graphics=off,memory-backend=pc.ram"),
        *("-object", "memory-backend-memfd,id=pc.ram,size=64M", "-cpu", "qemu64-v1"),
        *("-object", "rng-random,id=dice", "-device", "virtio-rng-pci,id=rng,rng=dice,addr=5.0"),
        *("-object", "iothread,id=io", "-blockdev", f"{DISK},node-name=root"),
        *("-device", "virtio-blk-pci,id=disk,drive=root,iothread=io,werror=stop,bootindex=1"),
        *("-incoming", f"sbckpt:{snapshot}"),
    )
    assert vm.qmp("query-status")["running"]
