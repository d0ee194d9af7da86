# SPDX-License-Identifier: LGPL-2.1-or-later
"""Fixtures of the system tests. docs/contributing.md shows how to use them."""

import itertools
import os
import shutil
import tempfile
from contextlib import ExitStack, contextmanager
from pathlib import Path

import pytest

from devkit import paths
from devkit.harness.cluster import shared_cluster, temporary_cluster
from devkit.harness.kvm import KvmHost, make_host_disk
from devkit.harness.libvirt import temporary_libvirt
from devkit.harness.node import NOBODY_UID, Node
from devkit.harness.slurm import temporary_slurm
from devkit.harness.store import DirStore, RadosStore
from devkit.process import ignore_ending_signals, on_ending_signals, run

POOL = "system"


def pytest_configure():
    def interrupt(_number, _frame):
        ignore_ending_signals()
        raise KeyboardInterrupt  # after which pytest still tears fixtures down

    on_ending_signals(interrupt)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    return fail_if_skipped((yield))


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report():
    return fail_if_skipped((yield))


def fail_if_skipped(report):
    """A missing component must not pass for a working one."""
    if report.skipped:
        report.outcome = "failed"
        report.longrepr = f"tests may not be skipped or expected to fail: {report.longrepr}"
        vars(report).pop("wasxfail", None)
    return report


@contextmanager
def open_folder():
    """Unlike tmp_path, it is open to other users, and short enough to hold sockets."""
    with tempfile.TemporaryDirectory(prefix="sbckpt-test-") as name:
        os.chmod(name, 0o755)
        yield Path(name)


@pytest.fixture(scope="session")
def cluster():
    """The Ceph cluster that all tests share. To harm one, use `new_cluster`."""
    with shared_cluster() as cluster:
        cluster.create_pool(POOL)
        yield cluster


@pytest.fixture
def new_cluster():
    """Starts a cluster of this test's own, given options of `local-cluster up`."""

    def make(*options):
        cluster = stack.enter_context(temporary_cluster(*options))
        stack.callback(lambda: print(cluster.report()))  # shown if the test fails
        cluster.create_pool(POOL)
        return cluster

    with ExitStack() as stack:
        yield make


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


@pytest.fixture(scope="session")
def installed():
    """A prefix that `cmake --install` has filled, and that has been moved since."""
    with open_folder() as folder:
        run("cmake", "--install", paths.CMAKE_BUILD, "--prefix", folder / "first")
        yield (folder / "first").rename(folder / "prefix")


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


@pytest.fixture(scope="session")
def kvm_disk():
    with open_folder() as folder:
        yield make_host_disk(folder)


@pytest.fixture
def kvm_host(node, kvm_disk):
    """An emulated machine on which KVM works. Its `run` takes a shell script."""
    return KvmHost(node, kvm_disk)


@pytest.fixture
def libvirt(new_node):
    """A session of libvirt, whose `node` is not root's."""
    with temporary_libvirt(new_node(unprivileged=True)) as libvirt:
        yield libvirt


@pytest.fixture
def slurm(node, workdir):
    """A SLURM of this test's own, with two CPUs, to which `node` submits."""
    with temporary_slurm(workdir / "slurm", cpus=2) as slurm:
        node.env |= slurm.env
        yield slurm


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
