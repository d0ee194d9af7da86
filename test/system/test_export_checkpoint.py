# SPDX-License-Identifier: LGPL-2.1-or-later
"""export --format qemu: Debian's own QEMU resumes the folder, with no store in reach."""

import base64
import re
import shutil
from pathlib import Path

import pytest

from devkit.provision import stock_qemu
from guests import (
    BARE,
    boot_with_port,
    create_base,
    drive,
    import_base,
    port,
    producer,
    run_state,
    wait_until,
)
from images import leftovers, read_at

OVMF = Path("/usr/share/OVMF")


def resume(node, folder, *arguments, **env):
    program = node.folder / folder / "run"
    return node.qemu_program(program, *arguments, env={"QEMU": str(stock_qemu.ensure()), **env})


def state_once_loaded(vm):
    wait_until(lambda: run_state(vm) != "inmigrate", "it has loaded")
    return run_state(vm)


def checkpoint_of(node, *arguments):
    """With no generation id, since each copy would have another in its memory."""
    vm = node.qemu(*arguments, *producer("job", "vmgenid=off"))
    snapshot = vm.checkpoint()
    assert vm.quit() == 0
    return snapshot


def test_an_unpatched_qemu_resumes_a_guest(node, rados_store):
    import_base(node)
    machine = ("-machine", "q35", "-smp", "2", "-vga", "std", "-nic", "user,model=virtio-net-pci")
    source = node.boot(*machine, *drive(), *producer("job"))
    source.run("workload fill /ram/a 8 1 && workload fill /mnt/b 4 2 && sync && echo x > /mnt/c")
    node.cpstore("export", source.checkpoint(), "out/", "--format", "qemu")
    source.kill()
    assert leftovers(node) == ["out"]
    (node.folder / "out").rename(node.folder / "moved, it's")
    del node.env["SBCKPT_STORE"], node.env["CEPH_CONF"]

    for keep in ("", "1"):
        copy = resume(node, "moved, it's", KEEP=keep)
        assert "sbckpt" not in {kind["name"] for kind in copy.qmp("qom-list-types")}
        copy.run("echo 3 > /proc/sys/vm/drop_caches && grep x /mnt/c && ! test -e /mnt/d")
        copy.run("workload verify /ram/a 8 1 && workload verify /mnt/b 4 2")
        copy.run("echo written > /mnt/d && sync")
        if keep:
            copy.send("reboot -f")
            copy.expect("guest: ready")
        assert copy.power_off() == 0
        assert copy.stderr.text == ""
    shutil.copy(node.folder / "moved, it's/disk/virtio0.raw", node.folder)
    assert node.run("/sbin/debugfs", "-R", "cat d", "virtio0.raw").stdout == "written\n"


def test_a_guest_that_asked_for_its_checkpoint_finds_nobody_at_the_port(node, dir_store):
    source = boot_with_port(node, *port(), *producer("job"))
    source.run("workload fill /ram/a 8 1; sbckpt-guest checkpoint; echo status $?")
    node.cpstore("export", "job@1", "out", "--format", "qemu")
    source.kill()

    copy = resume(node, "out")
    assert copy.expect(r"status (\d+)\n>>> 0\n")[1] == "4"
    copy.run("workload verify /ram/a 8 1")
    assert copy.run("sbckpt-guest status 2>/dev/null; echo $?") == "4\n"


MACHINES = {
    "defaults": "-drive driver=sbckpt,image=base@1 -drive driver=sbckpt,image=base@1,media=cdrom",
    "numa": """-nodefaults -machine pc-q35-7.2 -m 64M,slots=2,maxmem=1G
        -object memory-backend-memfd,id=m0,size=32M -object memory-backend-ram,id=m1,size=32M
        -numa node,memdev=m0 -numa node,memdev=m1
        -object memory-backend-ram,id=more,size=16M -device pc-dimm,memdev=more""",
    "recorded": "-nodefaults -m 32M -icount shift=auto,rr=record",
    "uefi": f"""-nodefaults -m 64M -drive if=pflash,format=raw,readonly=on,file={OVMF}/OVMF_CODE.fd
        -drive if=pflash,format=raw,file=OVMF_VARS.fd""",
}


def memory_of(node, vm, name):
    """Every RAM block that is mapped, and each CPU's registers."""
    path = node.folder / name
    vm.qmp("dump-guest-memory", paging=False, protocol=f"file:{path}")
    return path


@pytest.mark.parametrize("machine", MACHINES)
def test_it_gets_the_machine_that_restore_does(node, dir_store, machine):
    create_base(node)
    node.copy_in(OVMF / "OVMF_VARS.fd")
    snapshot = checkpoint_of(node, *MACHINES[machine].split())
    node.cpstore("export", snapshot, "out", "--format", "qemu")
    stock = resume(node, "out", "-S")
    assert state_once_loaded(stock) == "paused"
    ours = node.restore(snapshot, "--load", "eager", qemu=["-S"])
    node.run("cmp", memory_of(node, stock, "stock"), memory_of(node, ours, "ours"))
    assert stock.stderr.text == ""


def test_what_restore_asks_for_is_given_after_two_dashes(node, dir_store):
    medium = f"id=cd,readonly=on,format=raw,file={node.guest}/vmlinuz"
    machine = (*BARE, "-drive", f"if=none,{medium}", "-device", "ide-cd,drive=cd")
    snapshot = node.qemu(*machine, *producer("job", "media-max=0")).checkpoint()
    export = ("cpstore", "export", snapshot, "out", "--format", "qemu")
    assert "-- -drive id=cd" in node.run(*export, status=2).stderr
    assert leftovers(node) == []

    node.run(*export, "--", "-drive", medium)
    stock = resume(node, "out")
    assert state_once_loaded(stock) == "running"
    assert [each["device"] for each in stock.qmp("query-block")] == ["cd"]


def test_a_folder_appears_whole_or_not_at_all(node, dir_store):
    create_base(node)
    snapshot = checkpoint_of(node, *BARE, *drive())
    (node.folder / "taken").mkdir()
    for arguments, status, cause in [
        (f"{snapshot} taken --force --format qemu", 1, "taken exists"),
        (f"{snapshot} - --format qemu", 2, "writes a folder"),
        (f"{snapshot} out --format elf --volume virtio0", 2, "no --volume"),
        (f"{snapshot} out -- -S", 2, "need --format qemu"),
        ("base@1 out --format qemu", 1, "has no RAM"),
    ]:
        assert cause in node.run("cpstore", "export", *arguments.split(), status=status).stderr
    limited = f"trap '' XFSZ; ulimit -f 300; cpstore export {snapshot} out --format qemu"
    assert "too large" in node.run("bash", "-c", limited, status=1).stderr
    assert leftovers(node) == []

    node.cpstore("export", "--volume", "state", "--", snapshot, "-state")
    assert read_at(node.folder / "-state", 0, 4) == b"QEVM"


@pytest.mark.long
def test_a_checkpoint_from_kvm_is_resumed_under_tcg(node, kvm_host):
    """The folder comes out through the console. All but the firmware's own pages are zeros."""
    output = kvm_host.run("""
        cpstore init
        qemu-system-x86_64 -accel kvm -cpu qemu64,kvm=off -m 32M -nodefaults -display none \\
            -daemonize -object sbckpt,id=ck,series=s
        cpstore commit s --stop
        cpstore export s@1 out --format qemu
        echo "<$(tar -cz out | base64)>"
    """)
    archive = output[output.rindex("<") + 1 : output.rindex(">")]
    (node.folder / "out.tgz").write_bytes(base64.b64decode(archive))
    node.run("tar", "-xf", "out.tgz")
    script = node.folder / "out/run"
    script.write_text(re.sub(r" *-accel kvm.*\n", "", script.read_text()))
    assert state_once_loaded(resume(node, "out")) == "running"
