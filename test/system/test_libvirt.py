# SPDX-License-Identifier: LGPL-2.1-or-later
"""Domains of the system's unpatched libvirt: checkpointing one, and restoring as one."""

import re
import shutil
from xml.etree import ElementTree

import pytest

from devkit import paths
from devkit.harness.libvirt import temporary_libvirt
from devkit.harness.manual import Terminal, commands
from devkit.harness.node import KERNEL_ARGUMENTS
from devkit.harness.store import DirStore
from devkit.process import DevkitError
from firmwares import HALT, firmware
from guests import BARE, ids, producer, wait_until


@pytest.fixture
def user(libvirt):
    """The node whose session it is, with a store."""
    libvirt.node.use(DirStore(libvirt.node.folder / "store"))
    libvirt.node.cpstore("init")
    libvirt.node.run("qemu-img", "create", "-f", "qcow2", "own.qcow2", "8M")
    return libvirt.node


DISK = "-drive file=own.qcow2,if=none,id=own"
SEED = "-drive driver=null-co,read-zeroes=on,size=1M,if=none,id=seed,readonly=on"
MACHINES = {
    "QEMU's own pc": "-m 32M -hda own.qcow2",
    "QEMU's own q35": "-m 32M -M q35 -smp 2 -hda own.qcow2 -smbios type=1,serial=one",
    "bridges": f"""-nodefaults -m 32M,maxmem=1G,slots=2 -M q35 {DISK} {SEED}
        -device pcie-root-port,id=root,chassis=7 -device pcie-pci-bridge,id=bridge,bus=root
        -device virtio-scsi-pci,bus=bridge,addr=1,num_queues=2 -device scsi-hd,drive=own,lun=3
        -device ich9-ahci,id=sata -device ide-cd,drive=seed,bus=sata.2
        -device i6300esb,bus=bridge,addr=2 -device qxl-vga -device virtio-rng-pci""",
    "ports": f"""-nodefaults -m 32M {DISK} -device qemu-xhci -device usb-storage,drive=own
        -device usb-tablet -device usb-kbd -device virtio-balloon -device virtio-serial
        -device virtserialport,name=org.qemu.guest_agent.0 -device virtconsole
        -audiodev none,id=audio1 -device AC97,audiodev=audio1 -nic user,model=virtio-net-pci""",
}


@pytest.mark.long
def test_machines_that_were_no_domains_become_domains(libvirt, user):
    for number, machine in enumerate(MACHINES.values()):
        vm = user.qemu(*machine.split(), *producer(f"vm{number}"))
        snapshot = vm.checkpoint()
        vm.quit()
        user.cpstore("restore", snapshot, "--libvirt", "first", "--series", f"first{number}")
        assert libvirt.virsh("domstate", "first") == "running"
        user.cpstore("restore", user.cpstore("commit", f"first{number}"), "--libvirt", "second")
        for name in ("first", "second"):
            libvirt.virsh("destroy", name)
            libvirt.virsh("undefine", name)
        user.run("rm", "-r", ".local/share/libvirt/images")


def test_text_stays_text_and_a_failure_leaves_nothing(libvirt, user):
    serial = "<'a'>&\"b\""
    machine = (*BARE, *DISK.split(), "-device", f"virtio-blk-pci,drive=own,serial={serial}")
    vm = user.qemu(*machine, *firmware(user, HALT), *producer("run"))
    snapshot = vm.checkpoint()
    vm.checkpoint()
    name = "a <b> & 'c'"
    xml = ElementTree.fromstring(user.cpstore("restore", snapshot, "--libvirt", name, "--dry-run"))
    assert xml.findtext("name") == name
    assert xml.find(".//{*}property[@name='serial']").get("value") == serial

    def complaint(*arguments):
        result = user.run("cpstore", "restore", snapshot, "--libvirt", *arguments, status=None)
        assert result.status != 0
        return result.stderr

    assert "cannot name a domain" in complaint("7")
    assert "--append" in complaint("copy", "--series", "run")
    assert "not in the checkpoint" in complaint("copy", "--", "-device", "pvpanic")
    assert "virsh start failed" in complaint("copy", "--", "-no-such-option")
    assert libvirt.virsh("list", "--all", "--name") == ""
    assert list((user.folder / ".local/share/libvirt/images").iterdir()) == []

    user.cpstore("restore", snapshot, "--libvirt", name, "--folder", "disks")
    assert "already" in complaint(name)
    assert "File exists" in complaint("other", "--folder", "disks")
    libvirt.virsh("blockresize", name, "vda", "9M")
    libvirt.virsh("destroy", name)
    assert "virtual size: 9 MiB" in user.run("qemu-img", "info", "disks/own.qcow2").stdout


def define_work(libvirt, user):
    """A domain that is shut off, and has never heard of sbckpt."""
    emulator = user.folder / "system-qemu"
    emulator.symlink_to(user.prefix / "bin/qemu-system-x86_64")
    boot = f"kernel={user.guest}/vmlinuz,initrd={user.guest}/initramfs.cpio,emulator={emulator}"
    xml = user.run(
        *("virt-install", "--name", "work", "--osinfo", "debian11", "--memory", "256", "--import"),
        *("--disk", "own.qcow2", "--boot", f"{boot},kernel_args={KERNEL_ARGUMENTS}", "--print-xml"),
    ).stdout
    (user.folder / "work.xml").write_text(xml)
    libvirt.virsh("define", "work.xml")


def test_the_guide_does_what_it_says(libvirt, user):
    define_work(libvirt, user)
    events = user.spawn("virsh", "event", "--domain", "work", "--event", "lifecycle", "--loop")
    typed = commands(paths.ROOT / "docs/libvirt.md")
    assert [command.heading for command in typed].count(typed[0].heading) == 5
    terminal = Terminal(user)
    for command in typed:
        terminal.run(command.text)
    assert libvirt.virsh("list", "--name").split() == ["work", "work-copy"]
    assert ids(user, "copy")[0] == "copy@1"
    events.stdout.expect("Started")
    assert "Suspended" not in events.stdout.text

    libvirt.virsh("save", "work", "saved")
    before = ids(user, "work")
    libvirt.virsh("restore", "saved")
    wait_until(lambda: ids(user, "work") != before, "the series goes on")
    with pytest.raises(DevkitError, match="cpstore commit"):
        libvirt.virsh("snapshot-create-as", "work", "internal")
    with pytest.raises(DevkitError, match="would have to overwrite drive 'virtio-disk0'"):
        user.cpstore("rewind", "work", before[-1])


@pytest.mark.long
def test_the_series_goes_on_after_virsh_migrate(libvirt, user, new_node):
    define_work(libvirt, user)
    given = f"-object sbckpt,id=ck,series=work,store={user.store.uri},append=on,events=off"
    user.run("virt-xml", "work", "--edit", f"--qemu-commandline={given},interval=200ms")
    libvirt.virsh("start", "work")
    first = user.cpstore("commit", "work")

    with temporary_libvirt(new_node(unprivileged=True)) as there:
        uri = f"qemu+unix:///session?socket={there.runtime}/libvirt/libvirt-sock"
        stream = f"unix://{there.runtime}/migration"
        libvirt.virsh("migrate", "--live", "--unsafe", "work", uri, "--migrateuri", stream)
        assert libvirt.virsh("domstate", "work") == "shut off"
        query = ("qemu-monitor-command", "work", "query-sbckpt")
        wait_until(lambda: "last-stable-id" in there.virsh(*query), "it has taken a checkpoint")
    assert first in ids(user, "work")


def test_the_setup_script_satisfies_apparmor_and_doctor(node, dir_store, workdir):
    """It runs as root of a namespace, in which these two folders of /etc are copies."""
    prefix, etc = workdir / "prefix", workdir / "etc"
    node.run("cmake", "--install", paths.CMAKE_BUILD, "--prefix", prefix)
    shutil.copytree("/etc/apparmor.d", etc / "apparmor.d")
    (etc / "libvirt").mkdir()
    (etc / "libvirt/qemu.conf").write_text('#cgroup_device_acl = ["/dev/userfaultfd"]\n')
    profiles = ("abstractions/libvirt-qemu", "usr.sbin.libvirtd")
    for name in profiles:
        (etc / "apparmor.d" / name).write_text(f"include <local/{name}>\n")
    (etc / "profile").write_text(
        f"include <tunables/global>\nprofile guest {{\ninclude <{profiles[0]}>\n}}\n"
        f"profile daemon {{\ninclude <{profiles[1]}>\n}}\n"
    )

    def in_namespace(script):
        mounts = "for name in libvirt apparmor.d; do mount --bind $0/$name /etc/$name; done"
        return node.run("unshare", "-rm", "sh", "-ec", f"{mounts}; {script}", etc).stdout

    assert re.search("warning +libvirt .*AppArmor", in_namespace("cpstore doctor"))
    in_namespace(f"{prefix}/sbin/sbckpt-libvirt-setup")
    once = (etc / "libvirt/qemu.conf").read_text()
    assert re.search("ok +libvirt .*userfaultfd", in_namespace("cpstore doctor"))
    in_namespace(f"{prefix}/sbin/sbckpt-libvirt-setup")
    assert (etc / "libvirt/qemu.conf").read_text() == once
    rules = in_namespace(f"/sbin/apparmor_parser -QK --debug {etc}/profile")
    assert rules.count(f"{prefix}/lib/sbckpt/bin/qemu-system-x86_64") == 2

    (etc / "libvirt/qemu.conf").write_text('cgroup_device_acl = [\n"/dev/kvm"\n]\n')
    assert re.search("warning +libvirt .*userfaultfd", in_namespace("cpstore doctor"))
    in_namespace(f"{prefix}/sbin/sbckpt-libvirt-setup")
    assert '["/dev/userfaultfd", \n"/dev/kvm"\n]' in (etc / "libvirt/qemu.conf").read_text()
