# SPDX-License-Identifier: LGPL-2.1-or-later
"""How tools/setup lays a checkout over QEMU's source, shown on a miniature of both."""

import os

import pytest

from devkit import paths
from devkit.process import DevkitError
from devkit.provision import qemu_source
from devkit.provision.files import mirror, read_tree

PRISTINE = {"a.c": b"a\n", "dir/b.c": b"b\n"}


def patch(name, old, new):
    return f"--- a/{name}\n+++ b/{name}\n@@ -1 +1 @@\n-{old}\n+{new}\n".encode()


@pytest.fixture(autouse=True)
def miniature(tmp_path, monkeypatch):
    for name in ("BUILD", "PATCHES", "DRIVER", "QEMU_CACHE", "QEMU_PRISTINE", "QEMU_SOURCE"):
        monkeypatch.setattr(paths, name, tmp_path / name)
    mirror(PRISTINE, paths.QEMU_PRISTINE)


def sync(patches, driver):
    """Returns the files of QEMU's tree that a build would take for changed."""
    mirror({**patches, "series": "\n".join(["# a comment", *patches]).encode()}, paths.PATCHES)
    mirror(driver, paths.DRIVER)
    for name in read_tree(paths.QEMU_SOURCE):
        os.utime(paths.QEMU_SOURCE / name, (0, 0))
    qemu_source.apply(qemu_source.overlay())
    tree = read_tree(paths.QEMU_SOURCE)
    return {name: tree[name] for name in tree if (paths.QEMU_SOURCE / name).stat().st_mtime > 0}


def test_only_files_whose_bytes_change_are_written():
    patches = {"1": patch("a.c", "a", "one"), "2": patch("dir/b.c", "b", "two")}
    driver = {"x.c": b"x", "y.json": b"y"}
    assert sync(patches, driver) == {
        "a.c": b"one\n",
        "dir/b.c": b"two\n",
        "sbckpt/x.c": b"x",
        "qapi/y.json": b"y",
    }
    assert sync(patches, driver) == {}
    assert sync(patches, driver | {"x.c": b"new"}) == {"sbckpt/x.c": b"new"}
    assert sync(patches | {"3": patch("a.c", "one", "three")}, {}) == {"a.c": b"three\n"}


def test_what_another_checkout_changed_is_undone():
    sync({"1": patch("a.c", "a", "one")}, {"x.c": b"x"})
    assert sync({}, {}) == {"a.c": b"a\n"}
    assert read_tree(paths.QEMU_SOURCE) == PRISTINE


def test_a_patch_that_does_not_apply_is_named_and_changes_nothing():
    sync({}, {})
    with pytest.raises(DevkitError, match=r"(?s)stale\.patch.*FAILED"):
        sync({"good": patch("a.c", "a", "one"), "stale.patch": patch("dir/b.c", "z", "two")}, {})
    assert read_tree(paths.QEMU_SOURCE) == PRISTINE


def test_a_users_tree_is_built_from_until_it_changes(tmp_path):
    tree, patches = tmp_path / "release", {"1": patch("a.c", "a", "one")}
    sync(patches, {})
    mirror({"a.c": b"a\n", "new.c": b"1", "roms/large": b"unused"}, tree)
    qemu_source.adopt(tree)
    assert sync(patches, {}) == {"a.c": b"one\n", "new.c": b"1"}
    first = qemu_source.version()

    qemu_source.adopt(tree)
    assert sync(patches, {}) == {}
    (tree / "new.c").write_bytes(b"2")
    qemu_source.adopt(tree)
    assert sync(patches, {})["new.c"] == b"2"
    assert qemu_source.version() != first
    assert (tree / "a.c").read_bytes() == b"a\n"


def test_a_users_tree_that_the_patches_do_not_fit_replaces_nothing(tmp_path):
    sync({"1": patch("a.c", "a", "one")}, {})
    mirror({"a.c": b"other\n"}, tmp_path / "release")
    with pytest.raises(DevkitError, match="does not apply"):
        qemu_source.adopt(tmp_path / "release")
    assert read_tree(paths.QEMU_PRISTINE) == PRISTINE
