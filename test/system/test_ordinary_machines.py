# SPDX-License-Identifier: LGPL-2.1-or-later
"""What a distribution's QEMU has, and so an existing command line may use."""

import os
import re
import signal

import pytest

from firmwares import HALT, firmware
from guests import (
    BARE,
    assert_equals_reference,
    assert_fails,
    assert_stays_sound,
    incoming,
    producer,
    reference_checkpoint,
    restore_and_compare,
    rewind_and_compare,
    run_state,
    start_busy,
    wait_until,
)

SANDBOX = "on,obsolete=deny,elevateprivileges=deny,spawn=deny,resourcecontrol=deny"
MACHINES = {
    "NUMA binding": "-object memory-backend-ram,id=m,size=32M,policy=bind,host-nodes=0 "
    "-numa node,memdev=m",
    "io_uring": "-drive file=disk,format=raw,if=virtio,aio=io_uring",
    "TLS": "-object tls-creds-anon,id=tls,endpoint=server -vnc unix:vnc,tls-creds=tls",
    "9p": "-virtfs local,path=.,mount_tag=share,security_model=none",
    "SPICE": "-spice unix=on,addr=spice,disable-ticketing=on -vga qxl -device virtio-serial "
    "-chardev spicevmc,id=agent,name=vdagent -device virtserialport,chardev=agent "
    "-usb -chardev spicevmc,id=usb,name=usbredir -device usb-redir,chardev=usb",
    "maxmem": "-m 32M,maxmem=1G",
    "virtio-mem": "-m 32M,maxmem=1G -object memory-backend-ram,id=m,size=256M "
    "-device virtio-mem-pci,memdev=m,requested-size=128M",
    "tables": "-smbios type=1,serial=ds=nocloud -fw_cfg opt/example/note,string=hello",
}


@pytest.mark.parametrize("name", MACHINES)
def test_a_machine_restores_by_its_id_alone(node, dir_store, name):
    (node.folder / "disk").write_bytes(os.urandom(1 << 20))
    vm = node.qemu(*BARE, *MACHINES[name].split(), *producer("run"))
    vm.checkpoint()
    snapshot = reference_checkpoint(vm)
    assert vm.quit() == 0
    (node.folder / "disk").unlink()

    copy = node.restore(snapshot, "--series", "copy", qemu=["-S"])
    assert_equals_reference(copy, node, node.folder / "reference" / snapshot)
    copy.qmp("cont")
    copy.rewind(copy.checkpoint())


def test_the_sandbox_hinders_neither_checkpoints_nor_restores(node, rados_store):
    vm = node.boot("-sandbox", SANDBOX, *producer("run"))
    start_busy(vm, disk_mib=0)
    snapshot = reference_checkpoint(vm)
    rewind_and_compare(vm, node, snapshot)
    assert vm.quit() == 0
    assert_stays_sound(node.restore(snapshot, qemu=["-sandbox", SANDBOX]))


def test_events_can_be_turned_off(node, dir_store):
    vm = node.qemu(*BARE, "-S", *producer("run", "events=off"))
    vm.qmp("cont")
    vm.checkpoint()
    vm.qmp("stop")
    names = [event.name for event in vm.events() if event.name in ("STOP", "RESUME")]
    assert names == ["RESUME", "STOP"]


def tpm(node, name, device="tpm-crb", version="2.0"):
    (node.folder / name).mkdir()
    options = ("--tpmstate", f"dir={name}", "--ctrl", f"type=unixio,path={name}.sock")
    node.spawn("swtpm", "socket", *options, *(["--tpm2"] if version == "2.0" else []))
    wait_until((node.folder / f"{name}.sock").exists, "swtpm listens")
    backend = ("-chardev", f"socket,id=swtpm,path={name}.sock")
    return (*backend, "-tpmdev", "emulator,id=tpm,chardev=swtpm", "-device", f"{device},tpmdev=tpm")


# TPM2_PCR_Event on register 16, with an empty password and one byte to measure.
EXTEND = "8002 0000001e 0000013c 00000010 00000009 40000009 0000 00 0000 0001 2a"


def extend_register(vm):
    escaped = "".join(f"\\{byte:03o}" for byte in bytes.fromhex(EXTEND))
    vm.run(f"{{ printf '{escaped}' >/tmp/command; cat /tmp/command >&3; }} 3<>/dev/tpm0")
    return register(vm)


def register(vm):
    return vm.run("cat /sys/class/tpm/tpm0/pcr-sha256/16")


@pytest.mark.parametrize("device", ["tpm-crb", pytest.param("tpm-tis", marks=pytest.mark.long)])
def test_a_tpm_is_restored_and_rewound(node, dir_store, device):
    vm = node.boot(*tpm(node, "tpm", device), *producer("run", "interval=50ms"))
    once = extend_register(vm)
    snapshot = vm.checkpoint()
    twice = extend_register(vm)
    assert once != twice
    vm.rewind(snapshot)
    assert register(vm) == once
    assert vm.quit() == 0

    copy = node.restore(snapshot, "--series", "copy", via=["setsid", "--wait"])
    assert extend_register(copy) == twice
    os.killpg(os.getpgid(copy.pid), signal.SIGTERM)
    copy.wait()
    assert register(node.restore("copy@latest")) == twice

    node.cpstore("export", "copy@latest", "bundle", "--format", "qemu")
    exported = node.qemu_program(node.folder / "bundle/run")
    wait_until(lambda: run_state(exported) == "running", "it has been loaded")
    assert register(exported) == twice
    assert exported.quit() == 0


def test_a_tpm_of_another_version_is_refused_and_a_missing_swtpm_is_named(node, dir_store):
    machine = (*BARE, *firmware(node, HALT))
    snapshot = node.qemu(*machine, *tpm(node, "old", "tpm-tis", "1.2"), *producer("a")).checkpoint()
    assert node.restore(snapshot, "--series", "b").checkpoint() == "b@1"

    vm = node.qemu(*machine, *tpm(node, "new", "tpm-tis"), *incoming(snapshot))
    assert vm.wait() == 1
    assert "the TPM's version is 1.2 in the checkpoint" in vm.stderr.text
    assert_fails(node.restore(snapshot, env={"PATH": "/none"}), 1, "swtpm must be installed")


def ram(backend):
    return ("-object", f"memory-backend-{backend},id=ram,size=256M", "-M", "memory-backend=ram")


@pytest.mark.parametrize(
    ("backend", "is_protected", "is_lazy"),
    [
        ("memfd", True, True),
        pytest.param("ram,share=on", True, True, marks=pytest.mark.long),
        pytest.param("file,mem-path=/dev/shm", True, True, marks=pytest.mark.long),
        pytest.param("file,mem-path=.", False, True, marks=pytest.mark.long),
        pytest.param("file,mem-path=.,share=on", False, False, marks=pytest.mark.long),
    ],
)
def test_ram_in_a_file_is_protected_and_loaded_lazily(
    node, dir_store, backend, is_protected, is_lazy
):
    vm = node.boot(*ram(backend), *producer("run"))
    start_busy(vm, disk_mib=0)
    vm.checkpoint()
    snapshot = reference_checkpoint(vm)
    assert vm.qmp("query-sbckpt")["producer"]["copy-on-write"] == is_protected
    vm.kill()

    copy = node.start(*ram(backend), *incoming(snapshot), *producer("copy", "interval=20ms"))
    assert_stays_sound(copy)
    restore = copy.qmp("query-sbckpt")["restore"]
    assert (restore["absent-pages"] > 0) == is_lazy
    rewind_and_compare(copy, node, snapshot)
    assert_stays_sound(copy)
    copy.kill()
    restore_and_compare(node, snapshot, *ram(backend))


@pytest.mark.long
@pytest.mark.parametrize("share", ["on", "off"])
def test_huge_pages_are_protected_and_loaded_lazily(kvm_host, share):
    """In a machine of our own, since that needs a pool of them."""
    backend = f"memory-backend-memfd,id=ram,size=128M,hugetlb=on,share={share}"
    output = kvm_host.run(
        f"""
        cpstore init
        echo 140 >/proc/sys/vm/nr_hugepages
        machine="-object {backend} -M memory-backend=ram"
        checks=x-reference=2:3:4,x-reference-dir=reference
        check() {{
            for number in 1 2 3 4; do cpstore commit $1; done
            for number in 2 3 4; do
                cpstore export $1@$number ram --force --volume ram/ram
                cmp ram reference/$1@$number/ram%2Fram
            done
        }}
        mkfifo monitor.in monitor.out
        guest vm 'workload busy 8 0 0' $machine -object sbckpt,id=ck,series=run,$checks
        await vm 'busy: round 1'
        check run
        kill -9 "$(cat vm.pid)"

        guest copy 'workload busy 8 0 0' $machine -object sbckpt,id=ck,series=copy,$checks \\
            -incoming sbckpt:run@4,load=lazy -qmp pipe:monitor
        cat monitor.out >answers &
        await copy 'busy: round'
        check copy
        printf '{{"execute": "%s"}}' qmp_capabilities query-sbckpt >monitor.in
        until grep absent-pages answers; do sleep 1; done
        cpstore rewind copy run@2
        rounds=$(grep -c 'busy: round' copy.log)
        until [ "$(grep -c 'busy: round' copy.log)" -gt $((rounds + 1)) ]; do sleep 1; done
        kill -9 "$(cat copy.pid)"
        cat copy.log
        """,
        timeout_s=1200,
    )
    assert "CORRUPT" not in output
    assert '"copy-on-write": true' in output
    assert re.search('"store-faults": [1-9]', output)
