# SPDX-License-Identifier: LGPL-2.1-or-later
"""examples/mpi.sbatch under a real SLURM, with MPICH in four guests."""

import re
import shutil
import time

import pytest

from devkit import paths
from devkit.bench.image import copy_program
from devkit.harness.lan import Lan
from devkit.harness.network import Network
from devkit.harness.slurm import temporary_slurm
from devkit.process import run

RANKS = 4
STEPS = 40
REST_MS = 500
RESULT = rf"mpi: {RANKS} ranks, result (\w+)"
SOURCE = paths.GUEST_SOURCE / "mpi"
PATIENCE_S = 300


def import_image(node):
    """Makes mpi@1, a disk with the host's MPICH."""
    root, image = node.folder / "root", node.folder / "mpi.img"
    for folder in ("bin", "dev", "proc", "sys", "tmp"):
        (root / folder).mkdir(parents=True)
    run("mpicc.mpich", "-O2", "-o", root / "stencil", SOURCE / "stencil.c")
    for program in (root / "stencil", "/usr/bin/mpiexec.hydra", "/usr/bin/hydra_pmi_proxy"):
        copy_program(root, program)
    shutil.copy(SOURCE / "start", root)
    run("/sbin/mkfs.ext4", "-q", "-d", root, image, "256M")
    node.cpstore("import", image, "mpi")


def undisturbed_result(node, lan):
    """Of the same program, with no guests."""
    output = lan.hub.run(
        *("env", "UCX_TLS=tcp,self", "mpiexec.hydra", "-localhost", "127.0.0.1"),
        *("-hosts", "127.0.0.1", "-n", str(RANKS), node.folder / "root/stencil", str(STEPS), "0"),
    )
    return re.search(RESULT, output)[1]


def qemu_in_namespaces(node, lan):
    """A QEMU that runs on the host of its task, where no multicast can get out."""
    cases = "".join(
        f'{n}) set -- {" ".join(h.enter)} qemu-system-x86_64 "$@";;\n'
        for n, h in enumerate(lan.hosts)
    )
    script = node.folder / "qemu"
    script.write_text(f'#!/bin/sh\ncase $SLURM_PROCID in\n{cases}*) exit 1;;\nesac\nexec "$@"\n')
    script.chmod(0o755)
    return str(script)


def logs(folder):
    files = sorted([*folder.glob("*.out"), *folder.glob("*.log")])
    return "\n".join(f"{file.name}:\n{file.read_text(errors='replace')[-1500:]}" for file in files)


def matches(file, pattern):
    text = file.read_text(errors="replace") if file.exists() else ""
    return re.findall(pattern, text, re.MULTILINE)


def await_match(file, pattern, count=1):
    """Waits for so many matches in all, and returns the last. All logs explain a failure."""
    deadline = time.monotonic() + PATIENCE_S
    while True:
        if len(found := matches(file, pattern)) >= count:
            return found[-1]
        assert time.monotonic() < deadline, f"{file.name} lacks {pattern}\n{logs(file.parent)}"
        time.sleep(0.2)


class Job:
    def __init__(self, node, group):
        self.node, self.group = node, group
        self.output, self.console = node.folder / f"{group}.out", node.folder / f"{group}-0.log"
        self.id = node.run(
            *("sbatch", "--parsable", "--nodes=1", f"--ntasks-per-node={RANKS}"),
            *(f"--output={self.output}", paths.ROOT / "examples/mpi.sbatch", "mpi@1"),
            *node.guest_arguments(f"/mnt/start {RANKS} {STEPS} {REST_MS}"),
            env={"GROUP": group, "INTERVAL": "1"},
        ).stdout.strip()

    def await_cuts(self, count):
        """Of the MPI job itself: it has made progress first."""
        for file, pattern, more in ((self.console, "mpi: step", 1), (self.output, r"@\d+$", count)):
            await_match(file, pattern, len(matches(file, pattern)) + more)

    def await_restart(self, runs):
        """Returns what it resumes from."""
        deadline = time.monotonic() + PATIENCE_S
        while self.node.run("squeue", "--noheader", "--format=%T").stdout != "PENDING\n":
            assert time.monotonic() < deadline, logs(self.node.folder)
            time.sleep(0.5)
        # SLURM would wait for two minutes, and cannot launch it in the second that it ended.
        self.node.run("scontrol", "update", f"JobId={self.id}", "StartTime=now+3")
        return await_match(self.output, "starting from (.*)", runs)

    def result(self):
        await_match(self.console, "Power down")
        result = re.search(RESULT, self.console.read_text())
        assert result, logs(self.node.folder)
        return result[1]


@pytest.mark.long
@pytest.mark.usefixtures("dir_store")
def test_an_mpi_job_survives_preemption_and_swapping(node, workdir):
    import_image(node)
    lan = Lan(Network(node), RANKS)
    expected = undisturbed_result(node, lan)
    with temporary_slurm(workdir / "slurm", RANKS) as slurm:
        node.env |= slurm.env | {"SBCKPT_QEMU": qemu_in_namespaces(node, lan)}
        job = Job(node, "job")
        job.await_cuts(2)
        node.run("scontrol", "requeue", job.id)
        assert job.await_restart(runs=2).startswith("job@")

        job.await_cuts(2)
        node.run("scancel", "--batch", "--signal=USR1", job.id)
        resumed = job.await_restart(runs=3)
        assert matches(job.output, r"^job@\d+$").count(resumed) == 1
        assert job.result() == expected
        slurm.await_no_jobs()

        await_match(Job(node, "job").output, "job has finished")
    assert job.console.read_text().count("guest: ready") == 1
