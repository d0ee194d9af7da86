# SPDX-License-Identifier: LGPL-2.1-or-later
"""Each thing that goes wrong gives one line and the right exit status, and loses nothing."""

import os
import re
import socket
import time

import pytest

from devkit.harness import DEFAULT_TIMEOUT_S
from devkit.harness.store import DirStore, RadosStore

MIB = 1 << 20


@pytest.fixture
def disk(node):
    path = node.folder / "disk.raw"
    path.write_bytes(os.urandom(MIB))
    return path


def complaint(node, status, *arguments, env=None):
    result = node.run("cpstore", *arguments, status=status, env=env)
    assert result.stdout == ""
    assert re.fullmatch("cpstore: .+\n", result.stderr)
    return result.stderr


def assert_holds(node, snapshot, disk):
    node.cpstore("export", snapshot, "check.raw", "--force")
    assert (node.folder / "check.raw").read_bytes() == disk.read_bytes()


def test_bad_usage_is_status_2_even_with_no_store(node):
    for arguments, hint in [
        ([], "--help"),
        (["improt"], 'did you mean "import"'),
        (["ls", "--jsno"], 'did you mean "--json"'),
        (["ls", "--json=yes"], "no value"),
        (["ls", "--store"], "needs a value"),
        (["ls", "--store", ""], "needs a value"),
        (["ls", "--store", "ckpt"], "rados:POOL"),
        (["ls", "--timeout", "soon"], "--timeout"),
        (["ls", "build@"], "build@"),
        (["ls", "a", "b"], "too many"),
        (["clone", "a@1"], "ID SERIES"),
        (["init", "--ec", "4"], "K+M"),
        (["init", "--replicas", "0"], "1 to 10"),
        (["init", "--replicas", "2"], "no pools"),
        (["restore", "a@1", "-m", "1G"], 'after "--"'),
    ]:
        assert hint in complaint(node, 2, *arguments)


def test_a_wrong_id(node, store, disk):
    node.cpstore("import", disk, "build")
    assert "build@2" in complaint(node, 3, "resolve", "build@2")
    assert "nightly" in complaint(node, 3, "info", "build@nightly")
    assert 'did you mean "build"' in complaint(node, 3, "export", "biuld@1", "out")
    assert 'did you mean "build"' in complaint(node, 3, "ls", "Build", "--json")
    assert "did you mean" not in complaint(node, 3, "stats", "other")
    for malformed in ("build@", "build@0", "build"):
        complaint(node, 2, "resolve", malformed)
    assert "build" in complaint(node, 1, "clone", "build@1", "build")
    assert not (node.folder / "out").exists()


def test_a_missing_store(node, rados_store):
    for uri in (f"dir:{node.folder}/absent", "rados:absent", f"{rados_store.uri}-absent"):
        message = complaint(node, 5, "ls", "--store", uri)
        assert uri in message
        assert "cpstore init" in message
    assert not (node.folder / "absent").exists()


def test_an_unreachable_cluster(node):
    node.env["SBCKPT_STORE"] = "rados:pool"
    assert "absent.conf" in complaint(node, 5, "ls", env={"CEPH_CONF": "absent.conf"})
    with socket.create_server(("127.0.0.1", 0)) as silent:
        address = f"127.0.0.1:{silent.getsockname()[1]}"
        (node.folder / "own.conf").write_text(
            f"[global]\nmon host = v2:{address}\nauth client required = none\n"
        )
        message = complaint(node, 5, "ls", "--timeout=300ms", env={"CEPH_ARGS": "-c own.conf"})
    assert "no Ceph monitor answered" in message
    assert address in message


def test_a_wrong_or_missing_key(node, rados_store):
    node.run("ceph-authtool", "-C", "wrong", "--gen-key", "-n", "client.admin")
    wrong = {"CEPH_ARGS": "--keyring wrong"}
    assert "refuse the key of client.admin" in complaint(node, 5, "ls", env=wrong)
    assert "no usable key for client.stranger" in complaint(node, 5, "ls", "--id", "stranger")


def test_caps_for_one_namespace_are_enough_and_no_more(node, new_node, rados_store, disk):
    own = RadosStore(rados_store.cluster, rados_store.pool)
    user = new_node(own, "producer")
    assert user.cpstore_json("init")["created"]
    user.cpstore("import", disk, "s")
    assert "caps" in complaint(user, 1, "ls", "--store", rados_store.uri)
    assert "administrator" in complaint(user, 1, "init", "--store", "rados:absent")
    reader = new_node(own, "read-only")
    assert "caps" in complaint(reader, 1, "import", disk, "s")
    assert_holds(reader, "s@latest", disk)


def test_a_second_writer(node, store, disk):
    os.mkfifo(node.folder / "fifo")
    first = node.spawn("cpstore", "import", "fifo", "s", env={"SBCKPT_LEASE": "2s"})
    with (node.folder / "fifo").open("wb") as fifo:
        fifo.write(2 * disk.read_bytes())  # more than a pipe holds, so the first has the series
        fifo.flush()
        assert f"pid {first.pid}" in complaint(node, 6, "import", disk, "s")
    assert (first.wait(), first.stdout.text) == (0, "s@1\n")


@pytest.mark.parametrize("harm", ["flip", "remove"])
def test_a_damaged_object(node, new_node, store, disk, harm):
    node.cpstore("import", disk, "s")
    if isinstance(store, DirStore):
        pack = max(store.path.glob("objects/pack.*"), key=lambda path: path.stat().st_size)
    else:
        for name in store.objects("pack."):
            store.rados("get", name, node.folder / name)
        pack = max(node.folder.glob("pack.*"), key=lambda path: path.stat().st_size)
    data = bytearray(pack.read_bytes())
    data[len(data) // 2] ^= 1
    pack.write_bytes(data)
    if isinstance(store, RadosStore):
        store.rados(*(("put", pack.name, pack) if harm == "flip" else ("rm", pack.name)))
    elif harm == "remove":
        pack.unlink()

    cold = new_node(store)
    assert pack.name.removeprefix("pack.") in complaint(cold, 4, "export", "s@1", "out")
    assert not (cold.folder / "out").exists()
    assert cold.cpstore("resolve", "s@latest") == "s@1"


def test_a_frozen_a_full_and_a_blocklisting_cluster(node, new_cluster, disk):
    cluster = new_cluster("--osds", "1", "--osd-size", "512M")
    node.use(RadosStore(cluster, "new"))
    assert "one copy" in node.run("cpstore", "init").stderr
    assert "one copy" not in node.run("cpstore", "init").stderr
    assert "sbckpt" in cluster.ceph("osd", "pool", "application", "get", "new")
    node.cpstore("import", disk, "s")

    with cluster.frozen():
        assert "did not answer" in complaint(node, 5, "ls", "--timeout", "500ms")

    for level in ("nearfull", "backfillfull", "full"):  # each is at least the one before
        cluster.ceph("osd", f"set-{level}-ratio", "0.0001")
    deadline = time.monotonic() + DEFAULT_TIMEOUT_S
    while "is full" not in node.run("cpstore", "doctor", status=None).stdout:
        assert time.monotonic() < deadline, "the OSD never noticed that it is full"
    assert "is full" in complaint(node, 1, "import", disk, "other")
    assert_holds(node, "s@latest", disk)

    # Every client of this machine, since a process's own address is not easily had.
    cluster.ceph("osd", "blocklist", "add", "127.0.0.1:0/0")
    assert "start the program again" in complaint(node, 5, "ls")


def test_an_erasure_coded_store_outlives_an_osd(node, new_node, new_cluster, disk):
    store = RadosStore(new_cluster("--osds", "3"), "new")
    node.use(store)
    assert "needs 6 OSDs" in complaint(node, 1, "init", "--ec", "4+2")
    assert node.cpstore_json("init", "--ec", "2+1")["data_pool"] == "new-data"
    assert "goes on with 1 OSD lost" in node.run("cpstore", "doctor", status=None).stdout
    node.cpstore("import", disk, "s")
    store.cluster.kill_osd(0)
    assert_holds(new_node(store), "s@latest", disk)
