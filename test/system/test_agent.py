# SPDX-License-Identifier: LGPL-2.1-or-later
"""cpstore prefetch and cpstore agent fill the node cache."""

import json
import random
import signal

import pytest

from devkit.harness.agent import Agent
from devkit.harness.network import private_network

MIB = 1 << 20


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


def test_agents_follow_a_series_by_multicast(node):
    with private_network(node) as network:
        network.hub.run("cpstore", "init")
        receivers = [Agent(network, network.add_host(), "s") for _ in range(2)]
        sender = Agent(network, network.add_host(), "s", "--send", "--send-rate=10M")
        for number in (1, 2):
            network.hub.run("cpstore", "import", image_write(node, number), "s")
            sent = sender.metrics_at(number)
            for receiver in receivers:  # one that is slow to start would begin with the next
                receiver.metrics_at(number)
        assert sent["sent_bytes_total"] > 12 * MIB

        for receiver in receivers:
            got = receiver.metrics_at(2)
            assert got["received_packs_total"] == sent["sent_packs_total"]
            assert (got["snapshots_total"], got["failures_total"]) == (2, 0)
            assert got["store_bytes_total"] < sent["store_bytes_total"] / 2
            receiver.child.send_signal(signal.SIGTERM)
            assert receiver.child.wait() == 0
            again = receiver.host.run("cpstore", "prefetch", "s@2", "--json")
            assert json.loads(again)["fetched_bytes"] == 0
