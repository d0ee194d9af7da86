# SPDX-License-Identifier: LGPL-2.1-or-later
"""A store that the first release wrote stays whole, restores, and takes new commits.

test/fixtures/make_guests_v1.py says what is in it.
"""

import hashlib
import json
from pathlib import Path

import pytest

from collisions import colliding_pages
from conftest import POOL
from devkit import paths
from devkit.harness.store import DirStore, RadosStore
from guests import PAGE_BYTES, ids, wait_until
from recordings import assert_each_interval_matches
from simulations import type_into

PAGES = colliding_pages(range(16))


@pytest.fixture(params=["dir", "rados"])
def snapshots(request, node):
    """Makes the store the node's. Gives what the release listed and exported, by id."""
    node.run("tar", "--no-same-owner", "-xf", paths.ROOT / "test/fixtures/guests-v1.tar.xz")
    if request.param == "dir":
        node.use(DirStore(node.folder / "store"))
    else:
        node.use(store := RadosStore(request.getfixturevalue("cluster"), POOL))
        loader = Path(__file__).with_name("folder_to_rados.py")
        node.run("/usr/bin/python3", "-I", loader, "store", store.pool, store.namespace)
    found = json.loads((node.folder / "snapshots.json").read_text())
    return {each["listed"]["id"]: each for each in found}


def exported(node, snapshot, volume="disk/disk0"):
    node.cpstore("export", snapshot, "out.raw", "--force", "--volume", volume)
    return (node.folder / "out.raw").read_bytes()


def assert_exports_as_before(node, snapshots, *chosen):
    for snapshot in chosen:
        for volume, expected in snapshots[snapshot]["sha256"].items():
            found = hashlib.sha256(exported(node, snapshot, volume)).hexdigest()
            assert found == expected, f"{volume} of {snapshot}"


def assert_remembers(vm, *lines):
    """The guest runs, and adds all that is typed to a byte of its RAM, as it has from the start."""
    vm.send("more")
    expected = sum("".join(f"{line}\n" for line in (*lines, "more")).encode()) % 256
    vm.expect("more\n")
    wait_until(lambda: vm.hmp("xp /1bx 0x8002").split()[-1] == f"{expected:#04x}", "it adds up")


def test_it_opens_whole(node, snapshots):
    node.cpstore("verify", "--deep")
    names = [series["name"] for series in node.cpstore_json("ls")]
    listed = {each["id"]: each for name in names for each in node.cpstore_json("ls", name)}
    assert listed.keys() == snapshots.keys()
    for snapshot in listed.keys() - {"orphan@1"}:
        assert listed[snapshot].items() >= snapshots[snapshot]["listed"].items()
    assert_exports_as_before(node, snapshots, *snapshots)


def test_its_checkpoints_restore_and_go_on(node, snapshots):
    vm = node.restore("run@ready", "--series", "next")
    assert_remembers(vm, "first", "second")
    type_into(vm, "third")
    following = vm.checkpoint()
    vm.kill()
    info = node.cpstore_json("info", following)
    assert info["parent"] == "run@2"
    assert info["stats"]["whole_pages"] < 100
    assert_remembers(node.restore(following), "first", "second", "more", "third")

    members = {name: node.restore("job@1", "--member", name) for name in ("left", "right")}
    for name, member in members.items():
        assert_remembers(member, "first", "second", name)


def test_its_recording_replays(node, snapshots):
    assert len(assert_each_interval_matches(node, "exact")) == 2


def test_its_guests_keep_their_list_of_firmware_files(node, snapshots):
    """A guest knows a file by its place in the list, and a QEMU with TPM support lists one more."""

    def files(vm):
        vm.qmp("stop")
        vm.hmp("o /h 0x510 0x19")  # selects the list, which starts with its length
        return [int(vm.hmp("i /b 0x511").split()[-1], 16) for _ in range(4)][-1]

    old = node.restore("run@ready", "--series", "next")
    following = old.checkpoint()
    assert files(old) == files(node.restore(following))
    node.cpstore("export", following, "machine.json", "--volume", "machine")
    assert json.loads((node.folder / "machine.json").read_text())["tpm-log"] is False


def test_it_takes_commits_and_is_collected(node, snapshots):
    flushed = bytearray(PAGES)
    flushed[PAGE_BYTES : 3 * PAGE_BYTES] = bytes([7]) * 2 * PAGE_BYTES
    flushed[2 * PAGE_BYTES : 2 * PAGE_BYTES + 512] = bytes([9]) * 512
    for name in ("job", "left", "run", "exact", "reused"):
        node.cpstore("rm", name, "--force")
    node.cpstore("gc", "--thorough")

    node.cpstore("import", "--volume", "other", paths.ROOT / "test/system/sector.s", "journal")
    assert len(ids(node, "journal")) == 3
    assert exported(node, "journal@latest") == flushed

    node.cpstore("verify", "--deep")
    assert_exports_as_before(node, snapshots, "right@2", "orphan@1")


def test_its_pages_are_shared_with_equal_ones_and_not_with_colliding_ones(node, snapshots):
    """Of each kind, some are in their old places and some have moved."""
    image = colliding_pages(range(4)) + colliding_pages(range(4, 8), twisted=True)
    image += colliding_pages(range(12, 16)) + colliding_pages(range(8, 12), twisted=True)
    (node.folder / "new.raw").write_bytes(image)
    assert node.cpstore("import", "new.raw", "pages") == "pages@2"
    assert exported(node, "pages@2") == image
    assert node.cpstore_json("info", "pages@2")["stats"]["duplicate_pages"] == 8
    node.cpstore("verify", "--deep", "pages")
