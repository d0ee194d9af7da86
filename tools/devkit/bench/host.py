# SPDX-License-Identifier: LGPL-2.1-or-later
"""Arranging and observing processes on the host."""

import ctypes
import json
import os
import re
import socket
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from devkit.harness.cluster import Cluster
from devkit.harness.vm import VM
from devkit.process import DevkitError

MIB = 1 << 20

_CPUS = os.sched_getaffinity(0)
GUEST_CPU = max(_CPUS)
_PR_SET_THP_DISABLE = 41


@contextmanager
def guest_cpu_reserved() -> Iterator[None]:
    """Keeps this thread, and all that it starts meanwhile, off GUEST_CPU."""
    if len(_CPUS) < 2:
        raise DevkitError("this benchmark needs two CPUs")
    os.sched_setaffinity(0, _CPUS - {GUEST_CPU})
    try:
        yield
    finally:
        os.sched_setaffinity(0, _CPUS)


def unpin(pids: Iterable[int]) -> None:
    """Lets processes that were started under guest_cpu_reserved() use every CPU."""
    for pid in pids:
        for thread in Path(f"/proc/{pid}/task").iterdir():
            os.sched_setaffinity(int(thread.name), _CPUS)


def pin_vcpu(vm: VM) -> None:
    """QEMU's main loop, which runs the devices and the pauses, may then use any CPU."""
    [vcpu] = vm.qmp("query-cpus-fast")
    os.sched_setaffinity(vcpu["thread-id"], {GUEST_CPU})
    os.sched_setaffinity(vm.pid, _CPUS)


@contextmanager
def new_threads_confined(vm: VM) -> Iterator[None]:
    """Threads that the main loop starts meanwhile are kept to the CPUs that we are."""
    pid = vm.pid
    before = os.sched_getaffinity(pid)
    os.sched_setaffinity(pid, os.sched_getaffinity(0))
    try:
        yield
    finally:
        os.sched_setaffinity(pid, before)


@contextmanager
def huge_pages(allowed: bool) -> Iterator[None]:
    """Applies to the programs that are started meanwhile."""

    def disable(flag: bool) -> None:
        arguments = map(ctypes.c_ulong, (flag, 0, 0, 0))
        if ctypes.CDLL(None).prctl(_PR_SET_THP_DISABLE, *arguments) != 0:
            raise DevkitError("cannot switch transparent huge pages")

    disable(not allowed)
    try:
        yield
    finally:
        disable(False)


@dataclass
class Resident:
    """The resident memory of a QEMU whose guest has 2 GiB, in MiB."""

    guest: float = 0
    code: float = 0  # the program, its libraries and TCG's translations
    other: float = 0


def resident(pid: int, field: str = "Rss") -> Resident:
    """`field` is one of /proc/PID/smaps."""
    found = Resident()
    mapping = rf"^(\w+)-\w+ (\S+) (?s:.*?)^Size: +(\d+) (?s:.*?)^{field}: +(\d+)"
    smaps = Path(f"/proc/{pid}/smaps").read_text()
    # A mapping that grows while the file is read can be listed twice.
    by_start = {start: rest for start, *rest in re.findall(mapping, smaps, re.MULTILINE)}
    for access, size_kib, rss_kib in by_start.values():
        if "x" in access:
            found.code += int(rss_kib) / 1024
        elif int(size_kib) == 2 * MIB:
            found.guest += int(rss_kib) / 1024
        else:
            found.other += int(rss_kib) / 1024
    return found


def ceph_reads(cluster: Cluster) -> tuple[int, int]:
    """The read operations and the bytes that the OSDs have served so far."""
    operations = served_bytes = 0
    for path in cluster.folder.glob("run/*osd.*.asok"):
        with socket.socket(socket.AF_UNIX) as admin, admin.makefile("rb") as answer:
            admin.connect(str(path))
            admin.sendall(b'{"prefix": "perf dump", "logger": "osd"}\0')
            counters = json.loads(answer.read(int.from_bytes(answer.read(4), "big")))["osd"]
        operations += counters["op_r"]
        served_bytes += counters["op_out_bytes"]
    return operations, served_bytes
