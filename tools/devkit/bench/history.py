# SPDX-License-Identifier: LGPL-2.1-or-later
"""Looking inside a checkpoint, finding one, and stepping backwards."""

import json
import os
import random
import socket
import time
from collections.abc import Callable
from contextlib import ExitStack, closing
from functools import partial
from statistics import mean, median
from unittest.mock import patch

import sbckpt
from devkit.bench import scale
from devkit.bench.context import Bench
from devkit.bench.guest import TIMEOUT_S
from devkit.bench.rewind import CHANGE, timed_ms
from devkit.bench.table import Table
from devkit.harness import debian
from devkit.harness.node import AGENT_CHANNEL, Node
from devkit.harness.store import RadosStore
from devkit.harness.vm import VM
from sbckpt.pytest_plugin import GuestKeeper

EXEC_METHOD = """\
Times are in ms from the command's start, with a warm node cache and recorded hints, and medians of
alternating runs. A restore's first output is its shell's answer to `echo`. `exec ID -- true` is
timed to its exit."""
TIME_METHOD = """\
Times are in ms, of `cpstore resolve` with the time of a random snapshot. They are medians, with the
two stores taking turns."""
STEP_METHOD = """\
Times are in ms, as gdb's protocol shows them. The interval is 2 s of a guest that rewrites 16 MiB
of memory and 4 MiB of its disk, and the steps go back from just before its end."""
RESET_METHOD = "Times are in ms, after the guest has changed about 1,000 pages. Medians, in turns."


def _producer(series: str) -> tuple[str, str]:
    return "-object", f"sbckpt,id=ck,series={series},on-exit=off"


def _alternate(rounds: int, *works: Callable[[], float]) -> list[float]:
    """The first round only warms up."""
    times = [[work() for work in works] for _ in range(rounds + 1)][1:]
    return [median(column) for column in zip(*times, strict=True)]


def _first_output_ms(node: Node, checkpoint: str) -> float:
    start_s = time.perf_counter()
    vm = node.restore(checkpoint)
    vm.qmp("query-status")
    vm.run("echo")
    taken_ms = 1000 * (time.perf_counter() - start_s)
    vm.quit()
    return taken_ms


def _exec(bench: Bench, store: RadosStore) -> Table:
    table = Table("exec", EXEC_METHOD)
    with bench.node(store) as node:
        source = node.boot_with_agent(*_producer("small"))
        checkpoints = {"the test guest": source.checkpoint()}
        source.quit()
        if not bench.quick:
            debian.import_disk(node)
            checkpoints["Debian"] = debian.make_checkpoint(
                node, "stock", *debian.VIRTIO, *AGENT_CHANNEL
            )
        for name, checkpoint in checkpoints.items():
            ours, theirs = _alternate(
                1 if bench.quick else 9,
                partial(timed_ms, partial(node.cpstore, "exec", checkpoint, "--", "true")),
                partial(_first_output_ms, node, checkpoint),
            )
            table.rows.append(
                {"Guest": name, "exec": ours, "First output": theirs, "Ratio": ours / theirs}
            )
    return table


def _bisect(bench: Bench, store: RadosStore) -> Table:
    count = 10 if bench.quick else 1000
    table = Table("bisect", f"Among {count:,} checkpoints, of which a random one is the first bad.")
    with bench.node(store) as node:
        source, first_bad = node.boot_with_agent(*_producer("long")), random.randint(2, count)
        for number in range(1, count + 1):
            if number == first_bad:
                source.run("touch /ram/broken")
            source.checkpoint()
        source.quit()
        for name, options in (("No", ()), ("Yes", ("--good", "long@1"))):
            command = ("bisect", "long", "--json", *options, "--", "test", "!", "-e", "/ram/broken")
            start_s = time.perf_counter()
            found = json.loads(node.run("cpstore", *command, timeout_s=TIMEOUT_S).stdout)
            assert found["id"] == f"long@{first_bad}"
            taken_s = time.perf_counter() - start_s
            table.rows.append({"--good": name, "Trials": found["trials"], "Seconds": taken_s})
    return table


def _resolve_ms(node: Node, count: int) -> float:
    when = node.cpstore_json("info", f"s@{random.randint(1, count)}")["time"]
    return 1000 * scale.measure(node, "resolve", f"s@{when}")[1]


def _by_time(bench: Bench, _store: RadosStore) -> Table:
    with ExitStack() as stack:
        nodes = scale.filled(bench, stack, 100, 1000 if bench.quick else 100_000)
        works = (partial(_resolve_ms, node, count) for count, node in nodes.items())
        times = _alternate(1 if bench.quick else 31, *works)
    return Table(
        "An id by time", TIME_METHOD, [scale.row("resolve", dict(zip(nodes, times, strict=True)))]
    )


def _step_back(debugger: socket.socket) -> None:
    debugger.sendall(b"$bs#d5")
    reply = b""
    while b"#" not in reply[:-2]:
        reply += debugger.recv(256)
    debugger.sendall(b"+")
    assert b"$T05" in reply, reply


def _record_interval(bench: Bench, node: Node) -> None:
    node.cpstore("import", node.guest / "disk.img", "disk")
    drive = ("-drive", "driver=sbckpt,image=disk@1,if=virtio")
    source = node.boot(
        "-accel", "tcg", "-icount", "shift=auto,rr=record", *drive, *_producer("run")
    )
    source.send("workload busy 16 4 0 &")
    source.expect("busy: round", TIMEOUT_S)
    for _ in range(3):
        source.checkpoint()
        time.sleep(0.2 if bench.quick else 2)
    source.quit()


def _steps(bench: Bench, store: RadosStore) -> Table:
    with bench.node(store) as node, socket.socket(socket.AF_UNIX) as debugger:
        node.accelerator = None
        _record_interval(bench, node)
        gdb = ("-S", "-gdb", "unix:gdb,server=on,wait=off")
        vm = node.restore("run@2", "--exact", "--hold", "--until", "run@4", qemu=gdb)

        def replay_ms() -> float:
            vm.rewind("run@2")
            return timed_ms(lambda: (vm.qmp("cont"), vm.wait_event("SBCKPT_REPLAYED", TIMEOUT_S)))

        while vm.qmp("query-status")["status"] == "inmigrate":
            time.sleep(0.01)
        [interval_ms] = _alternate(1 if bench.quick else 3, replay_ms)
        debugger.connect(str(node.folder / "gdb"))
        first, *rest = (
            timed_ms(partial(_step_back, debugger)) for _ in range(3 if bench.quick else 101)
        )
    figures = {"Interval": interval_ms, "First step": first, "Further steps, mean": mean(rest)}
    return Table("reverse-stepi", STEP_METHOD, [{**figures, "Ratio": mean(rest) / interval_ms}])


def _bare_rewind_ms(vm: VM, checkpoint: str) -> float:
    vm.run(CHANGE)
    return timed_ms(partial(vm.rewind, checkpoint))


def _reset(bench: Bench, store: RadosStore) -> Table:
    with (
        bench.node(store) as node,
        patch.dict(os.environ, node.env),
        closing(GuestKeeper()) as keeper,
    ):
        source = node.boot_with_agent(*_producer("ready"))
        checkpoint = source.checkpoint()
        source.quit()
        reset = partial(keeper.reset, sbckpt.Store(), checkpoint, {})
        guest, bare = reset(), node.restore(checkpoint)

        def reset_ms() -> float:
            guest.run(CHANGE, shell=True, check=True)
            return timed_ms(reset)

        ours, theirs = _alternate(
            1 if bench.quick else 31, reset_ms, partial(_bare_rewind_ms, bare, checkpoint)
        )
    row = {"Reset": ours, "Bare rewind": theirs, "Ratio": ours / theirs}
    return Table("The pytest plugin", RESET_METHOD, [{**row}])


def run(bench: Bench) -> list[Table]:
    store = bench.new_store()
    parts = {"exec": _exec, "bisect": _bisect, "time": _by_time, "steps": _steps, "reset": _reset}
    return [measure(bench, store) for name, measure in parts.items() if bench.wants(name)]
