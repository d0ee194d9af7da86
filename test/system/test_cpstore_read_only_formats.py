# SPDX-License-Identifier: LGPL-2.1-or-later
"""Images that QEMU cannot write: some that these tests lay out, and its samples of other tools'."""

import base64
import bz2
import itertools
import os
import struct
import zlib

import pytest

from devkit import paths
from images import assert_holds, shell

SECTOR = 512
CHUNK = 64 * SECTOR
CHUNKS = [os.urandom(CHUNK // 2).hex().encode() if n % 3 else bytes(CHUNK) for n in range(9)]
DISK = b"".join(CHUNKS)

pytestmark = pytest.mark.usefixtures("dir_store")


def dmg(kind, compress):
    packed = [compress(chunk) for chunk in CHUNKS]
    table = b"mish".ljust(204, b"\0")
    for n, start in enumerate(itertools.accumulate(map(len, packed[:-1]), initial=0)):
        table += struct.pack(">I4xQQQQ", kind, n * 64, 64, start, len(packed[n]))
    data, plist = b"".join(packed), b"<data>" + base64.b64encode(table) + b"</data>"
    trailer = struct.pack(">4sI208xQQ260xQ12x", b"koly", 4, len(data), len(plist), 64 * len(CHUNKS))
    return data + plist + trailer


def cloop():
    packed = [zlib.compress(chunk) for chunk in CHUNKS]
    head = struct.pack(">128sII", b"#!/bin/sh\n#V2.0 Format\n", CHUNK, len(CHUNKS))
    ends = list(itertools.accumulate(map(len, packed), initial=len(head) + 8 * len(packed) + 8))
    return head + struct.pack(f">{len(ends)}Q", *ends) + b"".join(packed)


def bochs():
    used = [chunk for chunk in CHUNKS if any(chunk)]
    catalog = [used.index(chunk) if any(chunk) else -1 for chunk in CHUNKS]
    names = struct.pack("32s16s16s", b"Bochs Virtual HD Image", b"Redolog", b"Growing")
    sizes = struct.pack("<5I4xQ416x", 0x20000, SECTOR, len(catalog), 8, CHUNK, len(DISK))
    extents = b"".join(b"\xff" * SECTOR + chunk for chunk in used)
    return names + sizes + struct.pack(f"<{len(catalog)}i", *catalog) + extents


IMAGES = {
    "zlib.dmg": dmg(0x80000005, zlib.compress),
    "bzip2.dmg": dmg(0x80000006, bz2.compress),
    "in.cloop": cloop(),
    "in.bochs": bochs(),
}


@pytest.mark.parametrize("name", IMAGES)
def test_the_disk_inside_is_stored_unless_it_is_cut_short(node, name):
    kind, image = name.partition(".")[2], node.folder / name
    image.write_bytes(IMAGES[name])
    assert_holds(node, node.cpstore("import", name, "s"), DISK)
    assert_holds(
        node, shell(node, f"cat {name} | cpstore import - t --format {kind}").stdout.strip(), DISK
    )
    assert "cannot write" in shell(node, f"cpstore export s@1 out --format {kind}", 2).stderr

    for size in (len(IMAGES[name]) - 1000, len(IMAGES[name]) // 2, 140):
        os.truncate(image, size)
        assert "truncated" in shell(node, f"cpstore import {name} cut", status=1).stderr
    node.run("cpstore", "ls", "cut", status=3)


def test_a_dmg_is_not_mistaken(node):
    (node.folder / "raw.dmg").write_bytes(DISK)
    assert_holds(node, node.cpstore("import", "raw.dmg", "s"), DISK)

    (node.folder / "zlib.dmg").write_bytes(IMAGES["zlib.dmg"])
    assert "--format dmg" in shell(node, "cat zlib.dmg | cpstore import - t", status=1).stderr
    (node.folder / "lzfse.dmg").write_bytes(dmg(0x80000007, bytes))
    assert "lzfse" in shell(node, "cpstore import lzfse.dmg t", status=1).stderr


def sample(name, length=-1):
    with bz2.open(paths.QEMU_PRISTINE / f"tests/qemu-iotests/sample_images/{name}.bz2") as file:
        return file.read(length)


@pytest.mark.parametrize(
    "name", ["simple-dmg.dmg", "simple-pattern.cloop", "empty.bochs", "test-disk2vhd.vhdx"]
)
def test_an_image_from_the_formats_own_tool_is_stored(node, name):
    (node.folder / "in").write_bytes(sample(name))
    snapshot = node.cpstore("import", "in", "s")
    node.run("qemu-img", "compare", "-f", name.partition(".")[2], "in", f"sbckpt:{snapshot}")


def test_a_vhdx_of_hyper_v_that_has_lost_its_table_of_blocks_is_refused(node):
    """Unlike QEMU, Hyper-V puts that after the metadata."""
    (node.folder / "in").write_bytes(sample("iotest-dynamic-1G.vhdx", 3 << 20))
    assert "truncated" in shell(node, "cpstore import in s", status=1).stderr
