# SPDX-License-Identifier: LGPL-2.1-or-later
"""`cpsim record`, and cpsim as a package and a command line."""

import json
import os
import re
import signal
from dataclasses import replace

import pytest

from cpsim.model import Model
from cpsim.qemu_arguments import PORTABLE_CPU, for_booting, for_recording
from cpsim.units import parse_duration_ns
from devkit import paths
from sbckpt.errors import Error
from simulations import SECTOR, ending, import_sector, record, simulate, start_recording


@pytest.fixture
def sector(node, dir_store):
    import_sector(node)


def test_a_recording_runs_from_its_first_instruction_to_its_duration(node, sector):
    machine = ("qemu-system-x86_64", *SECTOR, "-display", "none")
    node.run("cpsim", "record", "s", "--interval", "1h", "--duration", "300ms", "--", *machine)
    first, last = node.cpstore_json("ls", "s")
    assert (first["kind"], last["kind"]) == ("checkpoint", "checkpoint")
    assert first["guest_time_ns"] == 0
    assert last["guest_time_ns"] > 0

    cpu = json.loads(node.cpstore("export", "s@1", "-", "--volume", "machine"))["cpu"]
    assert cpu["features"]["sse4.2"]

    assert "s exists" in node.run("cpsim", "record", "s", "--", *machine, status=1).stderr
    assert len(node.cpstore_json("ls", "s")) == 2


def test_a_recording_starts_from_a_checkpoint_on_its_machine(node, sector):
    record(node, "booted", 2)
    _, origin, _ = node.cpstore_json("ls", "booted")
    for series, exact in (("plain", []), ("exact", ["--exact"])):
        node.run("cpsim", "record", series, "--from=booted@2", "--duration=100ms", *exact)
        first, last = node.cpstore_json("ls", series)
        assert (first["parent"], first["guest_time_ns"]) == ("booted@2", origin["guest_time_ns"])
        assert (last["kind"], last["exact"]) == ("checkpoint", bool(exact))
        assert simulate(node, series, out=series)["totals"]["whole"]

    for origin, status in (("booted@3", 1), ("sector@1", 1), ("absent@1", 3)):
        said = node.run("cpsim", "record", "s", "--from", origin, status=status).stderr
        assert said.endswith(f"cannot record from {origin}\n")


def test_ctrl_c_ends_a_recording_with_a_checkpoint(node, sector):
    vm = start_recording(node, "s", "--interval=100ms")
    node.cpstore("wait", "s@3")
    vm.qmp("qom-set", path="/objects/cpsim", property="interval", value="0")
    vm.checkpoint()
    captured = vm.qmp("query-sbckpt")["producer"]["captured"]
    os.killpg(vm.process.pid, signal.SIGINT)
    assert vm.wait() == 128 + signal.SIGINT
    assert len(node.cpstore_json("ls", "s")) == captured + 1


def test_a_recording_that_stops_short_says_so_and_leaves_no_qemu(node, sector):
    vm = start_recording(node, "quit")
    vm.expect("guest")
    assert vm.quit() == 1
    assert "before the guest powered off" in vm.stderr.text

    vm = start_recording(node, "killed")
    with ending(vm.pid):
        vm.process.send_signal(signal.SIGKILL)


def test_the_users_cpu_and_icount_are_kept():
    assert for_booting(["qemu", "-m", "1G"])[3:] == ["-cpu", f"{PORTABLE_CPU},kvm=off"]
    assert for_booting(for_recording(["qemu", "--cpu", "Nehalem", "-icount", "3"], True)) == [
        *("qemu", "--cpu", "Nehalem,kvm=off", "-icount", "3,rr=record")
    ]


def test_each_mistake_has_its_status_and_one_message(node, sector):
    run = ("run", "s", "--out", "out")
    mistakes = [
        (["rnu"], 2, 'did you mean "run"'),
        (["record", "s"], 2, "after --"),
        (["record", "s", "--from", "ready"], 2, "takes an id"),
        ([*run, "--", "-accel", "kvm"], 2, "leave out KVM"),
        ([*run, "--intervals", "1,,3"], 2, "not a range"),
        (["record", "s", "--interval", "0", "--", "-S"], 2, "above zero"),
        (["record", "s", "--interval", "100M", "--", "-S"], 2, "--interval: 100M could be minutes"),
        ([*run, "--time-limit", "30"], 2, "--time-limit: 30 needs a unit"),
        ([*run, "--store", ""], 2, "--store is empty"),
        (["record", "s,store=x", "--", "-S"], 2, "s,store=x"),
        (["record", "s", "--exact", "--", "-M", "q35,accel=kvm:tcg"], 2, "under TCG"),
        (["record", "s", "--", "-object", "sbckpt,id=a,series=b"], 2, "adds the producer"),
        (["record", "s", "--store", "dir:absent", "--", "-S"], 5, "absent"),
        ([*run], 3, "s"),
        (["run", "<b>$(touch ran)", "--out", "out"], 2, "<b>$(touch ran)"),
        (["run", "sector", "--out", "out"], 3, "no intervals"),
        (["run", "s@1", "--out", "out"], 2, "is an id"),
        ([*run, "--intervals", "5-2"], 2, "not a range"),
        ([*run, "--sample", "0"], 2, "from 1 up"),
        ([*run, "--vectors", "v"], 2, "needs --sample"),
        ([*run, "--sample", "2", "--vectors", "./out"], 2, "of its own"),
        ([*run, "--jobs", "0"], 2, "from 1 up"),
        ([*run, "--sbatch", "--mem=1G"], 2, "needs --slurm"),
        ([*run, "--plugin", "cash"], 2, "one of bbv, blocks, cache"),
        ([*run, "--plugin", "cache", "--command", "true"], 2, "not both"),
    ]
    for arguments, status, words in mistakes:
        [line] = node.run("cpsim", *arguments, status=status).stderr.splitlines()
        assert words in line
    assert not (node.folder / "out").exists()

    absent = ("-display", "none", "-drive", "driver=sbckpt,image=absent@1")
    assert "absent" in node.run("cpsim", "record", "s", "--", *absent, status=3).stderr


def test_durations_are_read_as_cpstore_reads_them():
    valid = {"1H30M": 5400e9, "100ms": 1e8, "1h30m": 5400e9, " 1.5 S ": 1.5e9, ".5min": 30e9}
    assert {text: parse_duration_ns(text) for text in valid} == valid
    for text in ("", "soon", "-1s", "1h30", "1e3", "nan", "1,5s", "0s", "99999999w"):
        with pytest.raises(Error):
            parse_duration_ns(text)


def test_the_model_is_the_published_one():
    workload, logging, simulation, pause, startup = 960, 1.1, 31, 0.2, 8
    model = Model(workload * logging, pause, startup, simulation / logging)
    for length in (0.5, 2, 7):
        assert model.speedup(length) == pytest.approx(
            (logging * workload * simulation * length)
            / (
                logging**2 * workload * (pause + length)
                + logging * startup * length
                + simulation * length**2
            )
        )
    assert replace(model, search_slowdown=3).job_s(5) == pytest.approx(model.job_s(5) + 15)
    assert model.best_interval_s() == 5
    assert model.workers_needed(5) == 29
    assert 3.5 < model.speedup(model.best_interval_s(4), 4) < 4


def test_pip_installs_it(node):
    offline = ("--no-index", "--no-deps", "--no-build-isolation", "--target", "site")
    node.run(paths.VENV_BIN / "pip", "install", *offline, paths.ROOT / "tools/cpsim")
    [metadata] = node.folder.glob("site/cpsim-*/METADATA")
    [needed] = re.findall("^Requires-Dist: (sbckpt.*)", metadata.read_text(), re.MULTILINE)
    node.run(paths.VENV_BIN / "pip", "install", *offline, needed)
    site = node.folder / "site"
    assert (
        "cpsim 0." in node.run(site / "bin/cpsim", "--version", env={"PYTHONPATH": "site"}).stdout
    )
    assert {"py.typed", "report.css"} <= {file.name for file in (site / "cpsim").iterdir()}


def test_the_manual_has_every_option_and_example(node):
    manual = (paths.ROOT / "docs/cpsim.md").read_text()
    for command in ("record", "plan", "run"):
        text = node.run("cpsim", command, "--help").stdout
        section = re.search(rf"^## {command}\n(.*?)^##", manual, re.M | re.S)[1]
        options = set(re.findall(r"^  (--[a-z-]+)", text, re.M)) - {"--store"}
        assert set(re.findall(r"^\| `(--[a-z-]+)", section, re.M)) == options
        assert text.split("Example:")[1].strip() in section
