# SPDX-License-Identifier: LGPL-2.1-or-later
"""The commands that look at, name and wait for snapshots."""

import csv
import json
import os
import re
import signal
from datetime import UTC, datetime

import pytest

PAGE = 4096


@pytest.fixture
def disk(node):
    path = node.folder / "disk.raw"
    path.write_bytes(os.urandom(64 * PAGE))
    return path


def change_page(path, number):
    with path.open("r+b") as file:
        file.seek(number * PAGE)
        file.write(os.urandom(PAGE))


def test_listings_report_what_was_committed(node, store, disk):
    assert node.cpstore_json("ls") == []
    assert node.cpstore("import", disk, "base") == "base@1"
    change_page(disk, 3)
    assert node.cpstore_json("import", disk, "base") == {"id": "base@2"}
    assert node.cpstore("tag", "base@1", "clean") == ""
    assert node.cpstore("clone", "base@clean", "copy") == "copy@1"

    first, second = node.cpstore_json("ls", "base")
    assert re.fullmatch(r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d\.\d{6}Z", first["time"])
    assert abs(datetime.now(UTC) - datetime.fromisoformat(first.pop("time"))).seconds < 600
    assert first == {
        "id": "base@1",
        "kind": "image",
        "parent": None,
        "guest_time_ns": 0,
        "tags": ["clean"],
        "final": False,
        "exact": False,
        "instructions": None,
    }
    assert (second["id"], second["parent"], second["tags"]) == ("base@2", "base@1", [])
    assert node.cpstore_json("ls") == [
        {"name": "base", "snapshots": 2, "latest": "base@2", "writer": None},
        {"name": "copy", "snapshots": 1, "latest": "copy@1", "writer": None},
    ]
    assert re.search(r"^base@1 +image .* clean$", node.cpstore("ls", "base"), re.M)

    info = node.cpstore_json("info", "copy@latest")
    assert (info["id"], info["parent"]) == ("copy@1", "base@1")
    assert info["volumes"] == [{"name": "disk/disk0", "size_bytes": 64 * PAGE}]
    assert "256 KiB  disk/disk0" in node.cpstore("info", "copy@1")

    stats = node.cpstore_json("stats", "base")
    assert [row["whole_pages"] for row in stats] == [64, 1]
    table = csv.DictReader(node.cpstore("stats", "base", "--csv").splitlines())
    assert list(table) == [{key: str(value) for key, value in row.items()} for row in stats]
    assert "2 snapshots" in node.cpstore("stats", "base")


def test_diff_names_the_pages_and_volumes_that_differ(node, dir_store, disk):
    node.cpstore("import", disk, "s")
    change_page(disk, 5)
    node.cpstore("import", disk, "s")
    node.cpstore("import", disk, "s", "--volume", "extra")

    changed, added = node.cpstore_json("diff", "s@1", "s@3", "--extents")
    assert changed == {
        "volume": "disk/disk0",
        "status": "changed",
        "changed_bytes": PAGE,
        "from_size_bytes": 64 * PAGE,
        "to_size_bytes": 64 * PAGE,
        "extents": [{"offset": 5 * PAGE, "length_bytes": PAGE}],
    }
    assert (added["status"], added["from_size_bytes"]) == ("added", None)
    assert [v["status"] for v in node.cpstore_json("diff", "s@3", "s@2")] == ["same", "removed"]
    extents = node.cpstore("diff", "s@3", "s@1", "--volume=disk0", "--extents")
    assert extents == f"{5 * PAGE} {PAGE} disk/disk0"
    node.run("cpstore", "diff", "s@1", "s@2", "--volume", "extra", status=3)


def test_a_tag_moves_or_goes_only_when_told(node, dir_store, disk):
    node.cpstore("import", disk, "s")
    node.cpstore("import", disk, "s")
    node.cpstore("tag", "s@1", "good")
    assert "--force" in node.run("cpstore", "tag", "s@2", "good", status=1).stderr
    assert node.cpstore("resolve", "s@good") == "s@1"
    node.cpstore("tag", "--force", "s@latest", "good")
    node.run("cpstore", "tag", "--delete", "s@1", "good", status=3)
    node.cpstore("tag", "--delete", "--dry-run", "s@good")
    assert node.cpstore("resolve", "s@good") == "s@2"
    assert node.cpstore_json("tag", "--delete", "s@good") == {"id": "s@2", "tag": "good"}
    node.run("cpstore", "resolve", "s@good", status=3)
    for bad in ("latest", "7", "a b"):
        node.run("cpstore", "tag", "s@1", bad, status=2)


def test_waiters_hear_of_a_series_that_has_not_begun(node, store, disk):
    waiter = node.spawn("cpstore", "wait", "s@1")
    watcher = node.spawn("cpstore", "watch", "s", "--json")
    node.run("cpstore", "wait", "s@1", "--limit", "200ms", status=5)
    assert waiter.running()
    assert watcher.running()
    node.cpstore("import", disk, "s")
    assert (waiter.wait(), waiter.stdout.text) == (0, "s@1\n")
    assert (watcher.wait(), json.loads(watcher.stdout.text)["id"]) == (0, "s@1")

    node.run("cpstore", "wait", "s@2", status=3)
    node.cpstore("import", disk, "s")
    assert node.cpstore("watch", "s", "--after", "1") == "s@2"


def test_commit_asks_each_running_guest_and_can_stop_them(node, store):
    guests = [node.qemu("-m", "32M", "-object", f"sbckpt,id=ck,series={name}") for name in "ab"]
    for guest in guests:
        guest.checkpoint()
    assert node.cpstore("commit", "a", "b").split() == ["a@2", "b@2"]
    assert node.cpstore("commit", "--stop", "a") == "a@3"
    assert guests[0].wait() == 0
    partly = node.run("cpstore", "commit", "a", "b", status=1)
    assert partly.stdout == "b@3\n"
    assert "writer" in partly.stderr


def test_options_stand_anywhere(node, dir_store, disk):
    del node.env["SBCKPT_STORE"]
    disk.rename(node.folder / "--disk")
    node.cpstore("--volume", "a", f"--store={dir_store.uri}", "import", "--", "--disk", "s")
    info = json.loads(node.cpstore("--json", "info", "s@1", "--store", dir_store.uri))
    assert info["volumes"][0]["name"] == "disk/a"


def test_init_uses_the_data_folder_and_can_be_repeated(node):
    uri = f"dir:{node.folder}/.local/share/sbckpt"
    assert uri in node.run("cpstore", "ls", status=5).stderr
    assert not (node.folder / ".local").exists()
    made = {"store": uri, "data_pool": None, "created": True, "created_pool": False}
    assert node.cpstore_json("init") == made
    assert node.cpstore_json("init") == made | {"created": False}


def test_output_that_cannot_be_written_is_a_failure(node, dir_store, disk):
    node.cpstore("import", disk, "s")
    for command in ("resolve s@1", "ls s --json", "export s@1 -", "--help"):
        for redirection in (">/dev/full", ">&-"):
            result = node.run("sh", "-c", f"cpstore {command} {redirection}", status=1)
            assert "standard output" in result.stderr
    piped = node.run("bash", "-c", "cpstore export s@1 - | true; echo ${PIPESTATUS[0]}")
    assert (int(piped.stdout), piped.stderr) == (128 + signal.SIGPIPE, "")


def findings(node, *arguments, status=0):
    report = json.loads(node.run("cpstore", "doctor", "--json", *arguments, status=status).stdout)
    assert all(bool(f["remedy"]) == (f["status"] != "ok") for f in report)
    return {finding["check"]: finding for finding in report}


def test_doctor_passes_a_sound_setup(node, store):
    found = findings(node)
    assert {found[check]["status"] for check in ("store", "catalog", "writing", "qemu")} == {"ok"}
    assert {"space", "userfaultfd", "spill", "cache"} < found.keys()
    assert store.uri in node.cpstore("doctor")


def test_doctor_gives_a_remedy_for_each_fault(node, new_node, rados_store):
    assert findings(new_node(rados_store, "read-only"))["writing"]["status"] == "warning"
    node.env["SBCKPT_SPILL"] = "/dev/null/spill"
    found = findings(node, "--store", "dir:nowhere", status=5)
    assert "cpstore init" in found["store"]["remedy"]
    assert found["spill"]["status"] == "failed"
    assert "SBCKPT_SPILL" in found["spill"]["remedy"]
