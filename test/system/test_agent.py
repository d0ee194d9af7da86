# SPDX-License-Identifier: LGPL-2.1-or-later
"""cpstore prefetch and cpstore agent fill the node cache."""

import json
import random
import re
import signal
import time

import pytest

from devkit import paths

MIB = 1 << 20
GROUP = "239.255.77.1:7700"


def image_write(node, seed):
    path = node.folder / "image.raw"
    path.write_bytes(random.Random(seed).randbytes(6 * MIB))
    return path


def test_a_prefetched_disk_is_read_without_its_packs(node, rados_store):
    image = image_write(node, 1)
    node.cpstore("import", image, "golden")
    assert node.cpstore_json("prefetch", "golden@1", "--hinted")["pages"] == 0
    first = node.cpstore_json("prefetch", "golden@latest")
    assert (first["id"], first["pages"]) == ("golden@1", 6 * MIB // 4096)
    assert first["fetched_bytes"] > 5 * MIB
    assert node.cpstore_json("prefetch", "golden@1")["fetched_bytes"] == 0

    rados_store.rados("rm", *rados_store.objects("pack."))
    node.run("qemu-img", "compare", "-f", "raw", image, "sbckpt:golden@1")


def test_prefetching_a_local_store_does_nothing_and_says_so(node, dir_store):
    node.cpstore("import", image_write(node, 1), "golden")
    assert "without a node cache" in node.run("cpstore", "prefetch", "golden@1").stderr
    node.run("cpstore", "prefetch", "golden@2", status=3)


@pytest.mark.parametrize(
    "options",
    [["--send"], ["--multicast", "127.0.0.1:7700"], ["--multicast", "239.1"], ["--rate", "fast"]],
    ids=" ".join,
)
def test_the_agent_refuses_options_that_make_no_sense(node, options):
    assert options[-1].lstrip("-") in node.run("cpstore", "agent", "s", *options, status=2).stderr


@pytest.fixture
def enter(node):
    """The words that run a command in a private network, which has a Ceph of its own."""
    script = "ip link set lo up multicast on && echo up && exec sleep infinity"
    holder = node.spawn("unshare", "--map-root-user", "--net", "sh", "-c", script)
    holder.stdout.expect("up")
    words = ["nsenter", f"--target={holder.pid}", "--user", "--preserve-credentials", "--net"]
    folder = node.folder / "ceph"
    node.env |= {"CEPH_CONF": str(folder / "ceph.conf"), "SBCKPT_STORE": "rados:ckpt"}
    try:
        node.run(*words, paths.LOCAL_CLUSTER, "up", folder, "--osds", "1", timeout_s=180)
        yield words
    finally:
        node.run(*words, paths.LOCAL_CLUSTER, "down", folder, status=None)


class Agent:
    def __init__(self, node, enter, name, *options):
        self.node, self.enter = node, enter
        self.env = {"SBCKPT_CACHE": str(node.folder / name)}
        arguments = ["s", "--metrics=127.0.0.1:0", f"--multicast={GROUP}", "--interface=lo"]
        self.child = node.spawn(*enter, "cpstore", "agent", *arguments, *options, env=self.env)
        self.url = self.child.stderr.expect(r"(http://\S+)\n")[1]

    def metrics_at(self, number):
        """Waits until the agent has dealt with a snapshot."""
        script = (
            "import sys, urllib.request as r;"
            "print(r.build_opener(r.ProxyHandler({})).open(sys.argv[1]).read().decode())"
        )
        deadline = time.monotonic() + 60
        while time.monotonic() < deadline:
            text = self.node.run(*self.enter, "/usr/bin/python3", "-c", script, self.url).stdout
            found = dict(re.findall(r"^sbckpt_agent_(\w+)\S* (\d+)$", text, re.M))
            if int(found["number"]) == number:
                return {name: int(value) for name, value in found.items()}
        pytest.fail(self.child.report())


def test_agents_follow_a_series_by_multicast(node, enter):
    node.run(*enter, "cpstore", "init")
    receivers = [Agent(node, enter, f"receiver{n}") for n in range(2)]
    sender = Agent(node, enter, "sender", "--send", "--send-rate=10M")
    for number in (1, 2):
        node.run(*enter, "cpstore", "import", image_write(node, number), "s")
        sent = sender.metrics_at(number)
    assert sent["sent_bytes_total"] > 12 * MIB

    for receiver in receivers:
        got = receiver.metrics_at(2)
        assert got["received_packs_total"] == sent["sent_packs_total"]
        assert (got["snapshots_total"], got["failures_total"]) == (2, 0)
        assert got["store_bytes_total"] < sent["store_bytes_total"] / 2
        receiver.child.send_signal(signal.SIGTERM)
        assert receiver.child.wait() == 0
        again = node.run(*enter, "cpstore", "prefetch", "s@2", "--json", env=receiver.env)
        assert json.loads(again.stdout)["fetched_bytes"] == 0
