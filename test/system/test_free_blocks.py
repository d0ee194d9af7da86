# SPDX-License-Identifier: LGPL-2.1-or-later
"""Which blocks `import --skip-free` leaves out. dumpe2fs says which it should."""

import random
import re

import pytest

from images import MIB, PAGE, assert_holds, patch, read_at, shell, write_sparse

SECTOR = 512


def used_disk(node, size_mib):
    """It has no zeros, so each block that is left out shows."""
    return write_sparse(node.folder / "disk", size_mib * MIB, (0, size_mib * MIB))


def debugfs(node, commands, offset=0):
    (node.folder / "commands").write_text(commands.replace("; ", "\n") + "\n")
    node.run("/sbin/debugfs", "-w", "-f", "commands", f"disk?offset={offset}")


def make_filesystem(node, size_mib, options="-t ext4 -b 4096", offset=0):
    """Every other file is deleted, which leaves short free runs."""
    tree = node.folder / "tree"
    tree.mkdir(exist_ok=True)
    for number in range(20):
        (tree / str(number)).write_bytes(random.Random(number).randbytes(number * 3000 + 1))
    extended = f"nodiscard,lazy_itable_init=1,offset={offset}"
    shell(node, f"/sbin/mke2fs -qF {options} -E {extended} -d tree disk {size_mib}M")
    debugfs(node, "; ".join(f"rm {number}" for number in range(1, 20, 2)), offset)


def without_free_pages(node, *offsets):
    disk = bytearray((node.folder / "disk").read_bytes())
    for offset in offsets:
        dump = node.run("/sbin/dumpe2fs", f"disk?offset={offset}").stdout
        block = int(re.search(r"^Block size: +(\d+)", dump, re.M)[1])
        cluster = int(re.search(r"^(?:Fragment|Cluster) size: +(\d+)", dump, re.M)[1])
        runs = []
        lists = " ".join(re.findall(r"^  Free blocks: (.*)", dump, re.M))
        for first, last in re.findall(r"(\d+)(?:-(\d+))?", lists):
            start, end = offset + int(first) * block, offset + int(last or first) * block + cluster
            runs.append([runs.pop()[0] if runs and runs[-1][1] == start else start, end])
        assert runs
        for start, end in runs:
            for page in range(-(-start // PAGE), end // PAGE):
                disk[page * PAGE : (page + 1) * PAGE] = bytes(PAGE)
    return disk


def assert_skips(node, *offsets, source="cpstore import disk s"):
    """Just the free pages of the file systems at `offsets` are gone. Returns the warnings."""
    warnings = shell(node, f"{source} --skip-free").stderr
    assert_holds(node, "s@latest", without_free_pages(node, *offsets))
    for offset in offsets:
        node.run("/sbin/e2fsck", "-fn", f"check.raw?offset={offset}")
    return warnings


@pytest.mark.parametrize(
    "options",
    [
        "-t ext2 -b 1024",
        "-t ext3 -b 2048 -g 4096",
        "-t ext4 -b 4096 -g 1024",
        "-t ext4 -b 1024 -g 1024 -O meta_bg,^resize_inode,^flex_bg,orphan_file",
        "-t ext4 -b 4096 -O bigalloc -C 16384",
    ],
)
def test_just_the_free_pages_are_left_out(node, dir_store, options):
    used_disk(node, 21)  # the last MiB is past the file system
    make_filesystem(node, 20, options)
    assert assert_skips(node, 0) == ""


def test_they_are_left_out_of_any_source_and_only_on_request(node, dir_store):
    disk = used_disk(node, 8)
    make_filesystem(node, 8)
    node.run("qemu-img", "convert", "-f", "raw", "-O", "qcow2", disk, "disk.qcow2")
    for source in ("cat disk | cpstore import - s", "cpstore import disk.qcow2 s"):
        shell(node, source)
        assert_holds(node, "s@latest", disk.read_bytes())
        assert_skips(node, 0, source=source)


def partition(node, label, *entries):
    patch(node.folder / "disk", 0, bytes(SECTOR))
    (node.folder / "table").write_text("\n".join([f"label: {label}", *entries, ""]))
    shell(node, "/sbin/sfdisk -q --no-tell-kernel disk < table")


def test_mbr_partitions_are_judged_each_by_itself(node, dir_store):
    used_disk(node, 24)
    logicals = ("20480,8192", "30720,8192", "40960,8192")
    partition(node, "dos", "63,8192", "10240,8192,c", "18432,30720,5", *logicals)
    first, logical, mounted, last = (at * SECTOR for at in (63, 20480, 30720, 40960))
    for offset in (first, logical, mounted, last):
        make_filesystem(node, 4, "-t ext4 -b 1024", offset)
    debugfs(node, "feature needs_recovery", mounted)
    [warning] = assert_skips(node, first, logical, last).splitlines()
    assert "every block of partition 6 is kept: the file system is mounted" in warning


@pytest.mark.parametrize("sector", [512, 4096])
def test_gpt_partitions_are_found(node, dir_store, sector):
    patch(used_disk(node, 12), 0, bytes(SECTOR))
    keys = f"g n 1 {6 * MIB // sector} +4M n 9 {MIB // sector} +4M w"
    shell(node, f"printf '%s\\n' {keys} | /sbin/fdisk -b {sector} disk")
    for offset in (MIB, 6 * MIB):
        make_filesystem(node, 4, "-t ext2 -b 4096", offset)
    assert assert_skips(node, MIB, 6 * MIB) == ""


def flip(node, offset):
    disk = node.folder / "disk"
    patch(disk, offset, bytes([read_at(disk, offset, 1)[0] ^ 0x10]))


def assert_keeps_all(node, cause):
    assert cause in assert_skips(node)


def first_group(node, field):
    return int(re.search(rf"{field} (\d+)", node.run("/sbin/dumpe2fs", "disk").stdout)[1])


def test_a_file_system_in_doubt_keeps_every_block(node, dir_store):
    disk = used_disk(node, 4)
    make_filesystem(node, 4, "-t ext2 -b 4096")
    sound = disk.read_bytes()
    in_use = node.run("/sbin/debugfs", "-R", "bmap 18 0", "disk").stdout.strip()
    free, table = first_group(node, "Free blocks: +"), first_group(node, "Inode table at")
    for commands, cause in [
        ("ssv state 0", "not cleanly unmounted"),
        ("ssv state 3", "recorded errors"),
        ("ssv last_orphan 12", "still open"),
        ("feature FEATURE_R30", "not understood"),
        ("ssv blocks_count 1025", "larger than its place"),
        ("ssv log_block_size 31", "damaged"),
        ("ssv blocks_per_group 0", "damaged"),
        ("set_bg 0 block_bitmap 4000000", "damaged"),
        (f"freeb {in_use}", "damaged"),
        (f"freeb {table + 1}; set_bg 0 free_blocks_count {free + 1}", "damaged"),
    ]:
        debugfs(node, commands)
        assert_keeps_all(node, cause)
        disk.write_bytes(sound)

    patch(disk, SECTOR, b"LABELONE")
    assert_keeps_all(node, "something else")

    used_disk(node, 4)
    make_filesystem(node, 4)
    flip(node, PAGE + 0x18)  # the checksum of the block bitmap
    assert_keeps_all(node, "damaged")


def test_a_partition_table_in_doubt_keeps_every_block(node, dir_store):
    disk = used_disk(node, 8)
    assert_keeps_all(node, "no ext2")
    make_filesystem(node, 4, "-t ext2", MIB)

    def entry(offset, kind, start, sectors):
        fields = start.to_bytes(4, "little") + sectors.to_bytes(4, "little")
        patch(disk, offset, bytes([0, 0, 0, 0, kind, 0, 0, 0]) + fields)

    second = 446 + 16
    for label, harm, cause in [
        ("gpt", lambda: flip(node, SECTOR + 60), "table is damaged"),
        ("gpt", lambda: flip(node, 2 * SECTOR + 100), "table is damaged"),
        ("gpt", lambda: entry(second, 0x83, 4096, 100), "both MBR and GPT"),
        ("dos", lambda: entry(second, 0x83, 4096, 100), "overlap"),
        ("dos", lambda: entry(second, 0x83, 12288, 1 << 31), "past the end"),
    ]:
        partition(node, label, "2048,8192")
        assert assert_skips(node, MIB) == ""
        harm()
        assert_keeps_all(node, cause)

    partition(node, "dos", "2048,8192")
    for offset in (PAGE, MIB + PAGE):
        before = read_at(disk, offset, 4)
        patch(disk, offset, (0xA92B4EFC).to_bytes(4, "little"))
        assert_keeps_all(node, "part of a RAID")
        patch(disk, offset, before)

    partition(node, "dos", "2048,8192", "10240,6144,5", "12288,100")
    entry(10240 * SECTOR + second, 0x05, 0, 100)  # the chain of logical partitions is a ring
    assert_keeps_all(node, "every block is kept")

    table = read_at(disk, 0, SECTOR)[: second - SECTOR] + bytes(48) + b"\x55\xaa"
    make_filesystem(node, 8)
    make_filesystem(node, 4, "-t ext2", MIB)
    patch(disk, 0, table)
    assert_keeps_all(node, "both partitions and a file system")
