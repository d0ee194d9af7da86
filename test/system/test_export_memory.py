# SPDX-License-Identifier: LGPL-2.1-or-later
"""export --format flat and elf, against what QEMU itself says of the guest's memory."""

import re
import struct

import pytest

from guests import producer
from images import MIB, PAGE, allocated, read_at

PT_LOAD, PT_NOTE = 1, 4


def segments(core, kind):
    """Each is an offset in the file, a physical address and a length."""
    table, count = struct.unpack("<32xQ16xH", read_at(core, 0, 58))
    rows = struct.iter_unpack("<IIQQQQQQ", read_at(core, table, 56 * count))
    return [(row[2], row[4], row[5]) for row in rows if row[0] == kind]


def notes(core):
    [(offset, _, length)] = segments(core, PT_NOTE)
    return read_at(core, offset, length)


def gdb(node, *commands):
    flags = [word for command in commands for word in ("-ex", command)]
    return node.run("gdb", "-nx", "-batch", "-c", "core", *flags).stdout


def test_gdb_finds_the_memory_and_registers_of_a_guest(node, dir_store):
    vm = node.boot("-smp", "2", "-m", "128M", *producer("job"))
    vm.qmp("stop")
    snapshot = vm.checkpoint()
    vm.qmp("pmemsave", val=0, size=128 * MIB, filename="reference")
    vm.qmp("dump-guest-memory", paging=False, protocol="file:reference.core")

    node.cpstore("export", snapshot, "core", "--format", "elf")
    assert notes(node.folder / "core") == notes(node.folder / "reference.core")
    output = gdb(node, "thread 2", "print/x $rip", f"dump memory seen 0 {128 * MIB}")
    second_rip = re.findall(r"RIP=(\w+)", vm.hmp("info registers -a"))[1]
    assert f"= {int(second_rip, 16):#x}\n" in output

    node.run("sh", "-c", f"cpstore export {snapshot} - --format flat | cmp - seen")
    # Between these, the guest sees video memory and ROM in front of its RAM.
    node.run("cmp", "--bytes=640K", "seen", "reference")
    node.run("cmp", "--ignore-initial=1M", "seen", "reference")


BACKENDS = """-object memory-backend-ram,id=a,size=32M -object memory-backend-memfd,id=b,size=48M
    -object memory-backend-ram,id=c,size=32M,x-use-canonical-path-for-ramblock-id=on
    -numa node,memdev=b -numa node,memdev=c -numa node,memdev=a"""
DIMMS = """-m 112M,slots=2,maxmem=8G
    -object memory-backend-ram,id=one,size=128M -device pc-dimm,memdev=one
    -object memory-backend-ram,id=two,size=128M -device pc-dimm,memdev=two,addr=0x200000000"""
MACHINES = {
    "pc, all below the hole": "-m 3400M",
    "pc, split": "-m 3584M",
    "q35, split": "-machine q35 -m 2816M",
    "a lower hole": "-machine q35,max-ram-below-4g=64M -m 256M",
    "nodes and DIMMs": f"-machine max-ram-below-4g=64M {BACKENDS} {DIMMS}",
    "past AMD's hole": "-machine q35 -cpu qemu64,phys-bits=42 -m 3G,slots=1,maxmem=977G",
    "short of AMD's hole": "-machine q35 -cpu qemu64,phys-bits=42 -m 3G,slots=1,maxmem=976G",
    "before AMD's hole": "-machine pc-q35-7.0 -cpu qemu64,phys-bits=42 -m 3G,slots=1,maxmem=1T",
}


def mapped_ram(vm):
    """The start and end of each range of back ends, by QEMU's flat view of memory."""
    view = next(part for part in vm.hmp("info mtree -f").split("FlatView") if '"memory"' in part)
    found = re.findall(r"(\w+)-(\w+) \(prio \d+, ram\): (?:pc\.ram|\S*\b(?:[abc]|one|two))\b", view)
    return [(int(start, 16), int(last, 16) + 1) for start, last in found]


@pytest.mark.parametrize("machine", MACHINES)
def test_each_byte_is_at_its_physical_address(node, dir_store, machine):
    qtest = ("-qtest", "pipe:qtest", "-qtest-log", "none", "-accel", "tcg")
    node.run("mkfifo", "qtest.in", "qtest.out")
    vm = node.qemu("-nodefaults", "-S", *qtest, *MACHINES[machine].split(), *producer("job"))
    ranges = [(max(start, MIB), end) for start, end in mapped_ram(vm) if end > MIB]
    marked = [at for start, end in ranges for at in (start, end - 8)]
    with (node.folder / "qtest.in").open("w", 1) as ask, (node.folder / "qtest.out").open() as say:
        for address in marked:
            ask.write(f"writeq {address} {address}\n")
            assert say.readline() == "OK\n"
    snapshot = vm.checkpoint()

    core, flat = node.folder / "core", node.folder / "flat"
    node.cpstore("export", snapshot, core, "--format", "elf")
    loads = segments(core, PT_LOAD)
    assert [(max(start, MIB), start + length) for _, start, length in loads] == ranges
    for offset, start, length in loads:
        for address in (max(start, MIB), start + length - 8):
            assert read_at(core, offset + address - start, 8) == struct.pack("<Q", address)

    node.cpstore("export", snapshot, flat, "--format", "flat")
    assert flat.stat().st_size == ranges[-1][1]
    assert all(read_at(flat, at, 8) == struct.pack("<Q", at) for at in marked)
    assert allocated(flat) + allocated(core) < 100 * PAGE
