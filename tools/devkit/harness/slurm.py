# SPDX-License-Identifier: LGPL-2.1-or-later
"""A real SLURM of one node, on free loopback ports, with a MUNGE key of its own."""

import getpass
import os
import secrets
import socket
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from devkit.harness import DEFAULT_TIMEOUT_S
from devkit.harness.child import Child
from devkit.harness.node import Node
from devkit.process import DevkitError, run

_CONFIGURATION = """\
ClusterName=test
SlurmctldHost=localhost(127.0.0.1)
SlurmctldPort={ports[0]}
SlurmdPort={ports[1]}
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
SlurmUser={user}
SlurmdUser={user}
AuthInfo=socket={folder}/munge.socket
StateSaveLocation={folder}/state
SlurmdSpoolDir={folder}/spool
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/slurmd.pid
MailProg=/bin/true
MpiDefault=none
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SchedulerParameters=batch_sched_delay=0,sched_interval=1,sched_min_interval=0
SlurmdParameters=config_overrides
KillWait=2
NodeName=localhost NodeAddr=127.0.0.1 CPUs={cpus} State=UNKNOWN
PartitionName=all Nodes=localhost Default=YES State=UP
"""


def _free_ports(count: int) -> list[int]:
    with ExitStack() as stack:
        listeners = [
            stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)
        ]
        return [listener.getsockname()[1] for listener in listeners]


def _is_listening(port: int) -> bool:
    return bool(run("ss", "--no-header", "--listening", "--tcp", f"sport = {port}"))


def _as_localhost() -> list[str]:
    """SLURM listens on the address of the host's name, so its daemons get a name of their own."""
    unshare = ["unshare", "--uts"] + ([] if os.geteuid() == 0 else ["-c", "--keep-caps"])
    return [*unshare, "sh", "-c", 'echo localhost >/proc/sys/kernel/hostname && exec "$@"', "sh"]


class Slurm:
    def __init__(self, folder: Path, cpus: int) -> None:
        self._node = Node(folder)
        self._daemons: list[Child] = []
        self.ports = _free_ports(2)
        self.env = {"SLURM_CONF": str(folder / "slurm.conf")}
        self._node.env |= self.env
        text = _CONFIGURATION.format(
            folder=folder, ports=self.ports, user=getpass.getuser(), cpus=cpus
        )
        (folder / "slurm.conf").write_text(text)
        (folder / "munge.key").touch(0o600)
        (folder / "munge.key").write_bytes(secrets.token_bytes(128))

    def up(self) -> None:
        folder = self._node.folder
        files = {"socket": "socket", "key-file": "key", "pid-file": "pid", "seed-file": "seed"}
        options = [f"--{option}={folder}/munge.{suffix}" for option, suffix in files.items()]
        munged = self._node.spawn("/usr/sbin/munged", "--foreground", *options)
        munged.stderr.expect(r"Created \d+ work thread")
        self._daemons.append(munged)
        self._start("/usr/sbin/slurmctld", lambda: _is_listening(self.ports[0]))
        self._start("/usr/sbin/slurmd", self._is_idle)

    def _start(self, program: str, is_ready: Callable[[], bool]) -> None:
        self._daemons.append(self._node.spawn(*_as_localhost(), program, "-D"))
        self._await(is_ready, f"{program} did not start")

    def _await(self, condition: Callable[[], bool], complaint: str) -> None:
        deadline = time.monotonic() + DEFAULT_TIMEOUT_S
        while not condition():
            if time.monotonic() > deadline or not all(each.running() for each in self._daemons):
                raise DevkitError("\n\n".join([complaint, *map(Child.report, self._daemons)]))
            time.sleep(0.1)

    def _is_idle(self) -> bool:
        return self._node.run("sinfo", "--noheader", "--format=%t").stdout == "idle\n"

    def jobs(self) -> list[str]:
        """The ids of those that have not ended."""
        return self._node.run("squeue", "--noheader", "--format=%i").stdout.split()

    def await_no_jobs(self) -> None:
        self._await(lambda: not self.jobs(), "jobs are left")

    def down(self) -> None:
        """A job is not the daemons' child, and would outlive them."""
        try:
            if len(self._daemons) == 3 and all(each.running() for each in self._daemons):
                self._node.run("scancel", f"--user={os.getuid()}")
                self.await_no_jobs()
        finally:
            self._node.close()


@contextmanager
def temporary_slurm(folder: Path, cpus: int) -> Iterator[Slurm]:
    """`folder` is made here. The node claims to have `cpus`, whatever the machine has."""
    slurm = Slurm(folder, cpus)
    try:
        slurm.up()
        yield slurm
    finally:
        slurm.down()
