# SPDX-License-Identifier: LGPL-2.1-or-later
"""cpsim on exact recordings: the intervals join, and so do the plugins' results."""

import json
import os
import re
import signal
import time
from pathlib import Path

import pytest

from devkit import paths
from devkit.harness import DEFAULT_TIMEOUT_S
from guests import drive, import_base
from recordings import append_altered
from simulations import (
    GREETING,
    Report,
    column,
    record_once,
    record_sector,
    results,
    simulate,
    start_recording,
    tries,
    use_copy,
)

BLOCKS = paths.QEMU_PLUGINS / "libblocks.so"


@pytest.fixture(scope="module")
def original():
    yield from record_once(record_sector, "s", 5, "--exact")


@pytest.fixture
def recording(node, original):
    """s, whose intervals 1 to 5 are exact."""
    use_copy(node, original)


def assert_joined(node, found, count):
    """Every interval ends as the next begins, and together they are one serial replay."""
    assert column(found, "status") == ["ok"] * count
    assert column(found, "matches_next") == [True] * count
    first, last = found["intervals"][0]["id"], found["intervals"][-1]["next"]
    replay = ("restore", first, "--exact", "--until", last, "--report", "serial.json")
    node.run("cpstore", *replay, "--", "-serial", "null", timeout_s=600)
    serial = json.loads((node.folder / "serial.json").read_text())
    assert column(found, "instructions") == column(serial, "instructions")
    assert found["totals"]["instructions"] == sum(column(serial, "instructions")) > 0


def test_workers_keep_their_qemu_and_count_the_same(node, recording):
    """A QEMU argument, even an idle one, may carry something over, and so rules that out."""
    wrapper = node.folder / "counted-qemu"
    wrapper.write_text(
        f'#!/bin/sh\necho >>starts\nexec {node.prefix}/bin/qemu-system-x86_64 "$@"\n'
    )
    wrapper.chmod(0o755)
    node.env["SBCKPT_QEMU"] = str(wrapper)

    def outputs(out, *more):
        found = simulate(node, "s", "--plugin", str(BLOCKS), "--jobs", "2", *more, out=out)
        folders = [node.folder / out / each for each in column(found, "folder")]
        logs = [sorted((each / "plugin.log").read_text().split("\n")) for each in folders]
        return (
            logs,
            [(each / "console").read_text() for each in folders],
            found["totals"]["instructions"],
        )

    kept = outputs("kept")
    assert (node.folder / "starts").read_text().count("\n") == 2
    assert outputs("fresh", "--", "-name", "fresh") == kept
    assert (node.folder / "starts").read_text().count("\n") == 2 + 5


def test_intervals_join_and_the_guests_output_stays_text(node, recording):
    found = simulate(node, "s", "--plugin", "hotpages", "--warmup", "1")
    assert_joined(node, found, 5)
    consoles = [(node.folder / "out" / each / "console") for each in column(found, "folder")]
    assert "line 1\nline 2\nline 3\nline 4\nq" in "".join(
        console.read_text() for console in consoles
    )

    def writes(metrics):
        return sum(page["writes"] for page in metrics["pages"] if page["address"] == "0x20000")

    each = [writes(metrics) for metrics in column(found, "metrics")]
    assert each[1] > 0
    assert each[1] % 64 == 0  # for each sweep of that page
    assert writes(found["totals"]["metrics"]) in (0, sum(each))

    report = Report(node)
    assert "5 of 5 intervals ended byte-identical" in report.text
    assert GREETING in report.text
    assert "\x1b" not in report.text
    assert "script" not in report.tags


def test_a_warmup_fills_the_cache_and_is_not_counted(node, recording):
    third = ("--intervals", "3", "--plugin", "cache,dcachesize=1048576")
    [cold] = simulate(node, "s", *third, out="cold")["intervals"]
    [warm] = simulate(node, "s", *third, "--warmup", "1", out="warm")["intervals"]
    assert (warm["start"], warm["matches_next"]) == ("s@2", True)
    assert warm["instructions"] == cold["instructions"]
    assert warm["metrics"]["data_accesses"] == cold["metrics"]["data_accesses"]
    # The guest sweeps 1,024 lines, and the cache holds them all.
    assert cold["metrics"]["data_misses"] - warm["metrics"]["data_misses"] >= 1024


def test_the_defaults_that_are_reported_are_the_plugins_own(node, recording):
    plain = simulate(node, "s", "--intervals=1", "--plugin=cache,l2=on")
    settings = ",".join(f"{name}={value}" for name, value in plain["plugin_defaults"].items())
    spelled = simulate(node, "s", "--intervals=1", f"--plugin=cache,l2=on,{settings}", out="all")
    assert spelled["plugin_defaults"] == {}
    for name in ("data_misses", "instruction_misses", "l2_accesses"):
        assert spelled["totals"]["metrics"][name] == plain["totals"]["metrics"][name]


def test_basic_block_vectors_cover_the_interval(node, recording):
    found = simulate(node, "s", "--intervals", "2", "--plugin", "bbv,interval=100", out="a,b")
    [interval] = found["intervals"]
    metrics = interval["metrics"]
    assert metrics["vectors"] == pytest.approx(metrics["instructions"] / 100, abs=1)
    assert metrics["instructions"] == pytest.approx(interval["instructions"], rel=0.2)


def test_an_altered_checkpoint_spoils_only_the_intervals_that_touch_it(node, recording):
    timer_vector = 8 * 4
    changes = {2: {"disk/virtio0": {9000: b"\1"}}, 5: {"ram/pc.ram": {timer_vector: b"\x55\x55"}}}
    for number in range(1, 7):
        append_altered(node.store, f"s@{number}", "t", changes.get(number))

    said = node.run("cpsim", "run", "t", "--out=out", status=1).stderr
    found = results(node)
    assert tries(found) == [["mismatch"], ["mismatch"], ["ok"], ["mismatch"], ["diverged"]]
    assert column(found, "matches_next") == [False, False, True, False, None]
    difference = {"volume": "disk/virtio0", "pages": 1, "first_offset": 8192}
    assert found["intervals"][0]["differences"] == [difference]
    assert found["totals"]["instructions"] is found["speedup"] is None
    assert re.search("t@5: diverged: .*/5/attempt-1/log", said)
    assert "t@1: mismatch" in Report(node).text

    [warm] = simulate(node, "t", "--intervals=3", "--warmup=1", out="warm", status=1)["intervals"]
    assert (warm["status"], warm["matches_next"]) == ("diverged", None)
    assert "in the warm-up" in warm["error"]


def qemu_of(cpsim_pid):
    """The QEMU of a run's only job, once there is one."""
    deadline = time.monotonic() + DEFAULT_TIMEOUT_S
    while True:
        pids = [cpsim_pid]
        for pid in pids:
            try:
                if Path(f"/proc/{pid}/comm").read_text().startswith("qemu"):
                    return pid
                pids += map(int, Path(f"/proc/{pid}/task/{pid}/children").read_text().split())
            except OSError:
                continue
        assert time.monotonic() < deadline
        time.sleep(0.01)


def test_a_qemu_that_is_killed_or_frozen_is_tried_again(node, recording):
    options = ("--out=out", "--jobs=1", "--stall=4s", "--intervals=1", "--plugin=cache")
    run = node.spawn("cpsim", "run", "s", *options)
    os.kill(qemu_of(run.pid), signal.SIGKILL)
    run.stderr.expect(r"s@1: killed: .*attempt-1/log; trying again")
    os.kill(qemu_of(run.pid), signal.SIGSTOP)
    run.stderr.expect(r"s@1: hung: .*attempt-2/log; trying again")
    assert run.wait() == 0
    assert tries(results(node)) == [["killed", "hung", "ok"]]


def test_plan_suggests_an_interval_from_a_trial(node, recording):
    plan = json.loads(node.run("cpsim", "plan", "s", "--plugin", "cache", "--json").stdout)
    assert plan["serial_ns"] == pytest.approx(plan["workload_ns"] * plan["slowdown"])
    assert plan["startup_ns"] > 0
    assert plan["workers"] >= 1
    assert plan["interval_ns"] in [choice["interval_ns"] for choice in plan["choices"]]


def record_linux(node, series, intervals):
    """Linux checks and rewrites its RAM and disk, and is typed to in every interval."""
    import_base(node)
    machine = (*node.guest_arguments(), *drive())
    vm = start_recording(node, series, "--exact", "--interval=1h", machine=machine)
    vm.expect("guest: ready")
    vm.send("workload busy 4 1 100 >/dev/null &")
    for number in range(1, intervals):
        vm.run(f"echo line {number} >>/mnt/typed && sync")
        vm.checkpoint()
    assert vm.power_off() == 0, vm.stderr.text


@pytest.mark.long
def test_fifty_intervals_of_linux_join_here_and_through_slurm(node, rados_store, slurm):
    record_linux(node, "s", 50)
    here = simulate(node, "s", timeout_s=900)
    assert_joined(node, here, 50)
    queued = simulate(node, "s", "--slurm", out="slurm", timeout_s=900)
    for name in ("status", "matches_next", "instructions"):
        assert column(queued, name) == column(here, name)
