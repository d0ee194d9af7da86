# SPDX-License-Identifier: LGPL-2.1-or-later
"""A Ceph cluster made by ceph-conf/local-cluster, and the faults that can be done to it."""

import os
import signal
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Literal

from devkit import paths
from devkit.process import Arg, run

Role = Literal["producer", "consumer", "read-only"]

_REPORT_LINES = 30


class Cluster:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.conf = folder / "ceph.conf"
        self.env = {"CEPH_CONF": str(self.conf), "CEPH_ARGS": ""}

    def up(self, *options: str) -> None:
        """Makes the cluster, or starts again whichever of its daemons have stopped."""
        run(paths.LOCAL_CLUSTER, "up", self.folder, *options)

    def down(self) -> None:
        if self.conf.exists():
            run(paths.LOCAL_CLUSTER, "down", self.folder)

    def ceph(self, *arguments: Arg) -> str:
        return run("ceph", "--connect-timeout=60", *arguments, env=self.env)

    def create_pool(self, name: str) -> None:
        """A pool with one copy. It may exist already."""
        self.ceph("osd", "pool", "create", name)

    def add_user(self, name: str, role: Role, pool: str, namespace: str) -> Path:
        """Makes client.NAME with the caps that ceph-conf/ ships, and returns its keyring."""
        keyring, caps = (self.folder / f"client.{name}.{kind}" for kind in ("keyring", "caps"))
        template = (paths.ROOT / f"ceph-conf/{role}.caps").read_text()
        caps.write_text(template.replace("POOL", pool).replace("NAMESPACE", namespace))
        run("ceph-authtool", "-C", keyring, "--gen-key", "-n", f"client.{name}", "--caps", caps)
        self.ceph("auth", "import", "-i", keyring)
        return keyring

    def osd_pids(self) -> dict[int, int]:
        files = self.folder.glob("run/osd.*.pid")
        return {int(file.name.split(".")[1]): int(file.read_text()) for file in files}

    def kill_osd(self, number: int) -> None:
        os.kill(self.osd_pids()[number], signal.SIGKILL)
        (self.folder / f"run/osd.{number}.pid").unlink()

    def restart_osd(self, number: int) -> None:
        run(paths.LOCAL_CLUSTER, "restart-osd", self.folder, str(number))

    def report(self) -> str:
        """How the daemons' logs end."""
        tails = {
            log.name: log.read_text(errors="replace").splitlines()[-_REPORT_LINES:]
            for log in sorted(self.folder.glob("log/*.log"))
        }
        return "\n".join(f"{name}: {line}" for name, lines in tails.items() for line in lines)

    @contextmanager
    def frozen(self) -> Iterator[None]:
        """Suspends every OSD: requests are neither answered nor refused."""
        pids = self.osd_pids().values()
        try:
            for pid in pids:
                os.kill(pid, signal.SIGSTOP)
            yield
        finally:
            for pid in pids:
                os.kill(pid, signal.SIGCONT)


@contextmanager
def temporary_cluster(*options: str) -> Iterator[Cluster]:
    """A cluster that is stopped and deleted afterwards. It takes options of `local-cluster up`."""
    with tempfile.TemporaryDirectory(prefix="sbckpt-ceph-") as folder:
        cluster = Cluster(Path(folder))
        try:
            cluster.up(*options)
            yield cluster
        finally:
            cluster.down()


@contextmanager
def shared_cluster() -> Iterator[Cluster]:
    """The running cluster in $SBCKPT_TEST_CLUSTER, or else a temporary one."""
    if folder := os.environ.get("SBCKPT_TEST_CLUSTER"):
        yield Cluster(Path(folder).resolve())
    else:
        with temporary_cluster() as cluster:
            yield cluster
