# SPDX-License-Identifier: LGPL-2.1-or-later
"""Every build opens test/fixtures/store-v1.tar.gz, which must never be made again.

It is the sample store of test/unit/test_flips.c, as format 1 has it: lz4 and zstd frames, a delta,
a tag, a clone, and a journal that no writer has folded.
"""

from devkit import paths
from devkit.harness.store import DirStore

PAGE = 4096


def content(version):
    data = bytearray(299 * PAGE + 100)
    for i in (*range(2 * PAGE), *range(299 * PAGE, len(data))):
        data[i] = 1 + i % 13 + i // PAGE % 7
    data[5] = version
    return data


def exported(node, name):
    node.cpstore("export", name, "out.raw", "--force")
    return (node.folder / "out.raw").read_bytes()


def test_a_store_of_format_1_is_read_and_written(node):
    node.run("tar", "-xf", paths.ROOT / "test/fixtures/store-v1.tar.gz")
    node.use(DirStore(node.folder / "store-v1"))
    listed = [row for series in "ab" for row in node.cpstore_json("ls", series)]
    fields = ("id", "kind", "parent", "tags", "final", "guest_time_ns")
    assert [tuple(row[field] for field in fields) for row in listed] == [
        ("a@1", "image", None, ["first"], False, 0),
        ("a@2", "checkpoint", "a@1", [], False, 7),
        ("b@1", "checkpoint", "a@2", [], False, 7),
        ("b@2", "image", "b@1", [], True, 0),
    ]
    assert listed[0]["time"] == "2023-11-14T22:13:21.000000Z"
    node.cpstore("verify", "--deep")
    for name, version in {"a@first": 1, "a@2": 2, "b@1": 2, "b@latest": 3}.items():
        assert exported(node, name) == content(version)

    node.cpstore("rm", "a", "--force")
    node.cpstore("gc", "--thorough")
    (node.folder / "next.raw").write_bytes(content(5))
    assert node.cpstore("import", "next.raw", "b") == "b@4"
    for name, version in {"b@1": 2, "b@3": 4, "b@4": 5}.items():
        assert exported(node, name) == content(version)
    node.cpstore("verify", "--deep")
