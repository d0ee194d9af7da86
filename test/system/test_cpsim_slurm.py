# SPDX-License-Identifier: LGPL-2.1-or-later
"""`cpsim run --slurm` and the example job script, on a real SLURM."""

import signal

from devkit import paths
from simulations import (
    AWKWARD,
    await_text,
    column,
    ending,
    import_sector,
    record,
    results,
    simulate,
    tries,
)


def test_exact_intervals_join_through_slurm_on_ceph(node, rados_store, slurm):
    listening = node.run("ss", "--no-header", "--listening", "--tcp", "--numeric").stdout.split()
    for port in slurm.ports:
        assert [word for word in listening if word.endswith(f":{port}")] == [f"127.0.0.1:{port}"]

    import_sector(node)
    record(node, "s", 3, "--exact")
    options = ("--plugin", "hotpages", "--slurm", "--sbatch", "--time=5")
    found = simulate(node, "s", *options, out=AWKWARD + "\\n")
    assert column(found, "matches_next") == [True] * 3
    assert not (node.folder / "ran").exists()

    example = paths.ROOT / "examples/interval.sbatch"
    node.run("sbatch", "--wait", "--array=2-3", example, "s", "--exact")
    for number in (2, 3):
        assert "data misses" in (node.folder / f"s@{number}.cache").read_text()

    refused = ("run", "s", "--out=refused", "--slurm", "--sbatch", "-p absent")
    assert "partition" in node.run("cpsim", *refused, status=1).stderr


def test_slurm_jobs_are_retried_cancelled_and_taken_over(node, dir_store, slurm):
    def start():
        command = """echo "job $SLURM_JOB_ID"
        test "$CPSIM_ID" = s@2 && exit
        echo "$SLURM_JOB_ID $$" >job
        until test -e go; do sleep 0.2; done"""
        return node.spawn("cpsim", "run", "s", "--out", AWKWARD, "--slurm", "--command", command)

    def next_job():
        words = await_text(node.folder / "job").split()
        (node.folder / "job").unlink()
        return words

    import_sector(node)
    record(node, "s", 2)
    run = start()
    cancelled, _ = next_job()
    node.run("scancel", cancelled)
    run.stderr.expect("s@1: killed")
    with ending(next_job()[1]):
        run.send_signal(signal.SIGINT)
        assert run.wait() == 128 + signal.SIGINT
    slurm.await_no_jobs()

    run = start()
    survivor, _ = next_job()
    run.kill()
    assert slurm.jobs() == [survivor]
    run = start()
    run.stderr.expect("taking over")
    (node.folder / "go").touch()
    assert run.wait() == 0

    found = results(node, AWKWARD)
    assert tries(found) == [["killed", "cancelled", "ok"], ["ok"]]
    log = (node.folder / AWKWARD / found["intervals"][0]["attempts"][0]["log"]).read_text()
    assert f"job {cancelled}\n" in log
    assert "CANCELLED" in log
