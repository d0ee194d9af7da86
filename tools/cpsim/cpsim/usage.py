# SPDX-License-Identifier: LGPL-2.1-or-later
"""What processes have used, by /proc."""

from contextlib import suppress
from pathlib import Path


def stat_fields(pid: int) -> list[bytes]:
    """Those of /proc/PID/stat that follow the name."""
    return Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()


def cpu_ticks_below(pid: int) -> int:
    """What a process's descendants have used, including those that have ended."""
    ticks = 0
    with suppress(OSError):
        ticks += sum(map(int, stat_fields(pid)[13:15]))
        for children in Path(f"/proc/{pid}/task").glob("*/children"):
            ticks += sum(cpu_ticks(int(child)) for child in children.read_bytes().split())
    return ticks


def cpu_ticks(pid: int) -> int:
    """The same with the process's own."""
    with suppress(OSError):
        return sum(map(int, stat_fields(pid)[11:13])) + cpu_ticks_below(pid)
    return 0
