# SPDX-License-Identifier: LGPL-2.1-or-later
"""Fixtures of the system tests. docs/contributing.md shows how to use them."""

import itertools
import os
import shutil
import signal
import tempfile
from contextlib import ExitStack, contextmanager
from pathlib import Path

import pytest

from devkit import paths
from devkit.harness.cluster import Cluster
from devkit.harness.node import NOBODY_UID, Node
from devkit.harness.store import DirStore, RadosStore

POOL = "system"


def pytest_configure():
    # Fixtures are torn down after a KeyboardInterrupt, but not after a plain SIGTERM.
    signal.signal(signal.SIGTERM, signal.default_int_handler)


@contextmanager
def open_folder():
    """Unlike tmp_path, it is open to other users, and short enough to hold sockets."""
    with tempfile.TemporaryDirectory(prefix="sbckpt-test-") as name:
        os.chmod(name, 0o755)
        yield Path(name)


@contextmanager
def running_cluster(*options):
    with open_folder() as folder:
        cluster = Cluster(folder)
        try:
            cluster.up(*options)
            cluster.create_pool(POOL)
            yield cluster
        finally:
            cluster.down()


@pytest.fixture(scope="session")
def cluster():
    """The Ceph cluster that all tests share. To harm one, use `new_cluster`."""
    if folder := os.environ.get("SBCKPT_TEST_CLUSTER"):
        cluster = Cluster(Path(folder).resolve())
        cluster.create_pool(POOL)
        yield cluster
    else:
        with running_cluster() as cluster:
            yield cluster


@pytest.fixture
def new_cluster():
    """Starts a cluster of this test's own, given options of `local-cluster up`."""
    with ExitStack() as stack:
        yield lambda *options: stack.enter_context(running_cluster(*options))


@pytest.fixture
def workdir():
    with open_folder() as folder:
        yield folder


@pytest.fixture(scope="session")
def public_build():
    """A copy of what was built that any user can run, wherever the checkout lies."""
    with open_folder() as folder:
        shutil.copytree(paths.PREFIX, folder / "prefix", symlinks=True)
        shutil.copytree(paths.GUEST, folder / "guest")
        for path in folder.rglob("*"):
            path.chmod(0o755)
        yield folder


@pytest.fixture
def new_node(workdir, request):
    """Makes a node with a cold cache, on `store` if one is given.

    An `unprivileged` one never runs as root, and takes a dir store over. `role` picks Ceph caps.
    """
    numbers = itertools.count()

    def make(store=None, role=None, unprivileged=False):
        folder = workdir / f"node{next(numbers)}"
        if unprivileged and os.geteuid() == 0:
            node = Node(folder, request.getfixturevalue("public_build"), NOBODY_UID)
        else:
            node = Node(folder)
        stack.callback(lambda: print(node.report()))  # shown if the test fails
        stack.callback(node.close)
        if store:
            node.use(store, role)
        return node

    with ExitStack() as stack:
        yield make


@pytest.fixture
def node(new_node):
    """The test's first node. The store fixtures point it at their store."""
    return new_node()


def initialised(node, store):
    node.use(store)
    node.cpstore("init")
    return store


@pytest.fixture
def dir_store(node, workdir):
    return initialised(node, DirStore(workdir / "store"))


@pytest.fixture
def rados_store(node, cluster):
    return initialised(node, RadosStore(cluster, POOL))


@pytest.fixture
def own_rados_store(node, new_cluster):
    """A store on a one-OSD cluster that the test may freeze, kill or stop."""
    return initialised(node, RadosStore(new_cluster("--osds", "1"), POOL))


@pytest.fixture(params=["dir", "rados"])
def store(request):
    """Runs the test once on each kind of store."""
    return request.getfixturevalue(f"{request.param}_store")
