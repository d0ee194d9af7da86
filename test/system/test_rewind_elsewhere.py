# SPDX-License-Identifier: LGPL-2.1-or-later
"""Rewinding and sharing under real KVM, and in stock Debian."""

import random
import re

import pytest

from devkit.harness import debian
from guests import producer, reference_checkpoint, rewind_and_compare

pytestmark = [pytest.mark.long, pytest.mark.timeout(1800)]

# As the tests on the host do it, but from inside the machine that has KVM. Any load has KVM
# fill in the 12 bytes of the guest's paravirtual wall clock.
KVM_REWINDS = """
import json, os, pathlib, random, shutil, socket, time
monitor = socket.socket(socket.AF_UNIX)
monitor.connect("qmp")
lines = monitor.makefile("rw")
def qmp(command, **arguments):
    print(json.dumps({"execute": command, "arguments": arguments}), file=lines, flush=True)
    answers = (json.loads(line) for line in lines)
    return next(each for each in answers if "return" in each or "error" in each)["return"]
def differences(*files):
    a, b = (pathlib.Path(file).read_bytes() for file in files)
    assert len(a) == len(b)
    pages = [at for at in range(0, len(a), 4096) if a[at : at + 4096] != b[at : at + 4096]]
    return [at for page in pages for at in range(page, min(page + 4096, len(a))) if a[at] != b[at]]
qmp("qmp_capabilities")
choices = random.Random(1)
for _ in range(20):
    target = f"run@{choices.randint(1, 3)}"
    qmp("sbckpt-load", **{"id": target, "x-dump": "dump"})
    for name in os.listdir(f"reference/{target}"):
        found = differences(f"dump/{name}", f"reference/{target}/{name}")
        is_clock = found and name == "ram%2Fpc.ram" and found[-1] - found[0] < 12
        assert not found or is_clock, (target, name, found[:20])
    shutil.rmtree("dump")
    print("exact")
    time.sleep(choices.random())
"""


@pytest.mark.parametrize("machine", ["pc", "q35"])
def test_rewinds_are_exact_under_kvm(kvm_host, machine):
    output = kvm_host.run(
        f"""
        cpstore init
        cpstore import /mnt/guest/disk.img base
        guest vm "workload busy 2 1 20" -machine {machine} -qmp unix:qmp,server=on,wait=off \\
            -drive driver=sbckpt,image=base@1,if=virtio \\
            -object sbckpt,id=ck,series=run,x-reference=1:2:3,x-reference-dir=reference
        for round in 1 2 3; do await vm "busy: round $round"; cpstore commit run; done
        cat >rewinds.py <<'END'\n{KVM_REWINDS}END
        /usr/bin/python3 rewinds.py
        cpstore rewind run run@3
        await vm 'busy: round 9|CORRUPT'
        kill "$(cat vm.pid)"
        cat vm.log
        """,
        timeout_s=1500,
    )
    assert output.count("exact") == 20
    assert "CORRUPT" not in output


def test_copies_share_memory_under_kvm(kvm_host):
    output = kvm_host.run(
        """
        cpstore init
        echo 'workload fill /ram/data 32 1; echo filled; sleep 5' >job
        echo 'while workload verify /ram/data 32 1; do echo verified; sleep 1; done' >>job
        guest vm "sh -c \\"$(tr '\\n' ';' <job)\\"" -object sbckpt,id=ck,series=run
        await vm filled
        cpstore commit run --stop
        for name in one two; do
            : >$name.log
            cpstore restore run@1 -- -serial file:$name.log & echo $! >$name.pid
            await $name 'verified|CORRUPT'
        done
        for pid in $(pidof qemu-system-x86_64); do grep RssShmem /proc/$pid/status; done
        cat one.log two.log
        kill "$(cat one.pid)" "$(cat two.pid)"
        """,
        timeout_s=900,
    )
    assert "CORRUPT" not in output
    shared_kib = [int(size) for size in re.findall(r"RssShmem:\s*(\d+)", output)]
    assert len(shared_kib) == 2
    assert min(shared_kib) > 24 << 10


@pytest.mark.parametrize(
    "machine",
    [debian.VIRTIO, (*debian.DEFAULT_DEVICES, "-machine", "q35", "-smp", "2")],
    ids=["virtio", "q35"],
)
def test_debian_is_rewound_while_it_works(node, rados_store, machine):
    debian.import_disk(node)
    vm = node.qemu(*machine, *producer("work"))
    debian.await_shell(vm)
    vm.run("dmesg --clear")  # of its probing the empty floppy drive
    vm.run("tar cf /root/files /usr/include && sha1sum /root/files >/root/sum")
    vm.run("(while cp /root/files /root/copy; do sync; xz -1 </root/copy; done >/dev/null &)")
    snapshots = []
    for number in range(3):
        vm.run(f"echo {number} >/root/number")
        snapshots.append(reference_checkpoint(vm))
    choices = random.Random(1)
    for _ in range(25):
        number = choices.randrange(3)
        rewind_and_compare(vm, node, snapshots[number])
        vm.console.skip()
        assert vm.run("cat /root/number; rm /root/number").strip() == str(number)
    vm.run("sync; echo 3 >/proc/sys/vm/drop_caches; sha1sum -c /root/sum")
    assert not re.search("BUG|Oops|I/O error|EXT4-fs error|exception Emask", vm.run("dmesg"))
