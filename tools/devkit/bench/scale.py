# SPDX-License-Identifier: LGPL-2.1-or-later
"""One snapshot's cost in a small and a huge series, and how gc and verify grow."""

import os
import subprocess
import time
from contextlib import ExitStack
from statistics import median

from devkit import paths
from devkit.bench.context import Bench
from devkit.bench.table import Cell, Table
from devkit.harness.node import Node
from devkit.process import DevkitError, say

_HELPER = paths.CMAKE_BUILD / "scale_helper"
_FILL_TIMEOUT_S = 1800


def measure(node: Node, *arguments: str) -> tuple[float, float, float, float]:
    """Seconds to cpstore's first output and to its end, its peak MiB, and its CPU seconds."""
    start = time.perf_counter()
    argv = [str(paths.CPSTORE), *arguments]
    with subprocess.Popen(argv, env=node.env, stdout=subprocess.PIPE) as child:
        assert child.stdout
        child.stdout.read(1)
        first = time.perf_counter() - start
        while child.stdout.read(1 << 16):
            pass
        _, status, usage = os.wait4(child.pid, 0)
    if status != 0:
        raise DevkitError(f"cpstore {' '.join(arguments)} failed")
    cpu_s = usage.ru_utime + usage.ru_stime
    return first, time.perf_counter() - start, usage.ru_maxrss / 1024, cpu_s


def row(name: str, figures: dict[int, float]) -> dict[str, Cell]:
    small, large = figures.values()
    columns = {f"{count:,} snapshots": figure for count, figure in figures.items()}
    return {"": name, **columns, "Ratio": large / small}


def _one_snapshot(nodes: dict[int, Node], rounds: int) -> Table:
    table = Table(
        "One snapshot",
        "Medians, with the two stores taking turns. `info` is the whole command. The other two are "
        "library calls with empty caches, and leave out connecting: opening and closing a random "
        "snapshot; and opening a writer, committing one page and closing it. `ls` is run once.",
    )
    cases = ("cpstore info, ms", "Open, ms", "Commit, ms")
    for _ in range(rounds):
        for count, node in nodes.items():
            lines = node.run(_HELPER, "time", "3").stdout.splitlines()
            seconds = [[measure(node, "info", f"s@{count // 2}")[1]]]
            seconds += [[float(word) for word in line.split()] for line in lines]
            for case, values in zip(cases, seconds, strict=True):
                table.samples.setdefault(f"{case} {count}", []).extend(1000 * s for s in values)
    table.rows = [row(c, {n: median(table.samples[f"{c} {n}"]) for n in nodes}) for c in cases]
    runs = {count: measure(node, "ls", "s") for count, node in nodes.items()}
    for column, name in enumerate(("ls, s to the first row", "ls, s", "ls, MiB")):
        table.rows.append(row(name, {count: run[column] for count, run in runs.items()}))
    return table


def _whole_store(nodes: dict[int, Node]) -> Table:
    table = Table(
        "The whole store",
        "One run of each command, in this order. Memory is the peak resident size. Before `gc`, "
        "`prune` keeps one snapshot in ten.",
    )
    for command in ("verify", "verify --deep", "du", "prune s --keep-every 10", "gc"):
        say(command)
        runs = {count: measure(node, *command.split()) for count, node in nodes.items()}
        name = command.split(" s")[0]
        for column, unit in ((1, "s"), (3, "CPU s"), (2, "MiB")):
            table.rows.append(row(f"{name}, {unit}", {n: r[column] for n, r in runs.items()}))
    return table


def filled(bench: Bench, stack: ExitStack, *counts: int) -> dict[int, Node]:
    nodes = {count: stack.enter_context(bench.node(bench.new_store())) for count in counts}
    for count, node in nodes.items():
        say(f"Making {count:,} snapshots")
        node.env["SBCKPT_CACHE_SIZE"] = "0"
        node.run(_HELPER, "fill", str(count), timeout_s=_FILL_TIMEOUT_S)
    return nodes


def run(bench: Bench) -> list[Table]:
    tables = []
    with ExitStack() as stack:
        if bench.wants("one snapshot"):
            nodes = filled(bench, stack, 100, 1000 if bench.quick else 100_000)
            tables.append(_one_snapshot(nodes, 2 if bench.quick else 11))
        if bench.wants("whole store"):
            count = 50 if bench.quick else 2000
            tables.append(_whole_store(filled(bench, stack, count, 10 * count)))
    return tables
