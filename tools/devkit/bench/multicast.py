# SPDX-License-Identifier: LGPL-2.1-or-later
"""Network traffic when eight nodes follow a series by multicast, against one."""

import filecmp
import json
import random

from devkit.bench.context import Bench
from devkit.bench.table import Cell, Table
from devkit.harness.agent import Agent
from devkit.harness.network import Host, private_network
from devkit.harness.node import Node
from devkit.process import DevkitError

MIB = 1 << 20
SNAPSHOT_BYTES = 8 * MIB
METHOD = """\
Each node is a network namespace with a cold cache and a link shaped to 1 Gbit/s. {count} snapshots
of 8 MiB of new, incompressible data are committed one after another. The bytes are the link
counters of Ceph's namespace and of the sender's, so they include headers, polling and leases. At
the end, each node must have the last snapshot in its cache, equal to its source."""


def _check(node: Node, host: Host) -> None:
    if json.loads(host.run("cpstore", "prefetch", "s@latest", "--json"))["fetched_bytes"]:
        raise DevkitError(f"the cache of {host.address} is not complete")
    copy = node.folder / "copy.raw"
    host.run("qemu-img", "convert", "-O", "raw", "sbckpt:s@latest", copy)
    if not filecmp.cmp(copy, node.folder / "image.raw", shallow=False):
        raise DevkitError(f"{host.address} has read wrong data")


def _follow(node: Node, nodes: int, loss_percent: int, count: int) -> dict[str, Cell]:
    with private_network(node) as network:
        network.hub.run("cpstore", "init")
        sender = Agent(network, network.add_host("1gbit"), "s", "--send")
        receivers = [Agent(network, network.add_host("1gbit"), "s") for _ in range(nodes)]
        for receiver in receivers if loss_percent else ():
            receiver.host.lose_multicast(loss_percent)

        before = network.hub.sent_bytes(), sender.host.sent_bytes()
        for number in range(1, count + 1):
            (node.folder / "image.raw").write_bytes(random.Random(number).randbytes(SNAPSHOT_BYTES))
            network.hub.run("cpstore", "import", "image.raw", "s")
            sender.metrics_at(number)
        repaired = sum(receiver.metrics_at(count)["repaired_bytes_total"] for receiver in receivers)
        from_store = network.hub.sent_bytes() - before[0]
        from_sender = sender.host.sent_bytes() - before[1]
        for receiver in receivers:
            _check(node, receiver.host)
    return {
        "Nodes": nodes,
        "Loss, %": loss_percent,
        "From the store, MiB": from_store / MIB,
        "From the sender, MiB": from_sender / MIB,
        "Repaired, MiB": repaired / MIB,
        "Total, MiB": (from_store + from_sender) / MIB,
    }


def run(bench: Bench) -> list[Table]:
    count = 2 if bench.quick else 10
    table = Table("Multicast", METHOD.format(count=count))
    for nodes, loss_percent in ((1, 0), (8, 0), (8, 5)):
        if bench.wants(f"{nodes} nodes, {loss_percent}% loss"):
            with bench.node() as node:
                table.rows.append(_follow(node, nodes, loss_percent, count))
    for row in table.rows:
        total, first = row["Total, MiB"], table.rows[0]["Total, MiB"]
        if isinstance(total, float) and isinstance(first, float):
            row["Against the first"] = total / first
    return [table]
