# SPDX-License-Identifier: LGPL-2.1-or-later
"""A network of its own, in namespaces, from which no packet can leave. It needs no root.

The hub has a bridge and a Ceph cluster. The cluster listens on loopback only, so each host does
without a loopback device and routes 127.0.0.1 to the hub.
"""

import json
from collections.abc import Iterator
from contextlib import contextmanager

from devkit import paths
from devkit.harness.child import Child
from devkit.harness.node import Node
from devkit.process import Arg

HUB_ADDRESS = "10.77.0.1"
ROUTE_LOOPBACK = "echo 1 >/proc/sys/net/ipv4/conf/all/route_localnet"


class Host:
    """A network namespace, with a node cache of its own."""

    def __init__(self, node: Node, unshare: list[str], address: str) -> None:
        self.node = node
        self.address = address
        self.env = {"SBCKPT_CACHE": str(node.folder / f"cache-{address}")}
        holder = node.spawn(*unshare, "sh", "-c", "echo unshared && exec sleep infinity")
        holder.stdout.expect("unshared")
        self.pid = holder.pid
        self.enter = ["nsenter", f"--target={self.pid}", "--user", "--preserve-credentials", "-n"]

    def spawn(self, *argv: Arg) -> Child:
        return self.node.spawn(*self.enter, *argv, env=self.env)

    def run(self, *argv: Arg) -> str:
        return self.node.run(*self.enter, *argv, env=self.env, timeout_s=180).stdout

    def shell(self, *lines: str) -> None:
        self.run("sh", "-ec", "\n".join(["PATH=$PATH:/usr/sbin", *lines]))

    def sent_bytes(self) -> int:
        """All that has left through its link, headers included."""
        (link,) = json.loads(self.run("ip", "--json", "-s", "link", "show", "net0"))
        return int(link["stats64"]["tx"]["bytes"])

    def lose_multicast(self, percent: int) -> None:
        self.shell(
            "nft add table ip loss",
            "nft 'add chain ip loss input { type filter hook input priority 0; }'",
            "nft 'add rule ip loss input ip daddr 224.0.0.0/4 ip protocol udp"
            f" numgen random mod 100 < {percent} drop'",
        )


class Network:
    def __init__(self, node: Node) -> None:
        self.hub = Host(node, ["unshare", "--map-root-user", "--net"], HUB_ADDRESS)
        self._count = 1
        self.hub.shell(
            "ip link set lo up",
            "ip link add net0 type bridge mcast_snooping 0",
            f"ip address add {HUB_ADDRESS}/24 dev net0",
            "ip link set net0 up",
            ROUTE_LOOPBACK,
        )

    def add_host(self, rate: str | None = None) -> Host:
        """`rate`, such as "1gbit", shapes its link in both directions."""
        self._count += 1
        port = f"port{self._count}"
        host = Host(self.hub.node, [*self.hub.enter, "unshare", "--net"], f"10.77.0.{self._count}")
        self.hub.shell(
            f"ip link add {port} type veth peer name net0 netns {host.pid}",
            f"ip link set {port} master net0 up",
        )
        host.shell(
            f"ip address add {host.address}/24 dev net0",
            "ip link set net0 up",
            ROUTE_LOOPBACK,
            f"ip route add 127.0.0.1 via {HUB_ADDRESS}",
        )
        for side, device in ((self.hub, port), (host, "net0")) if rate else ():
            side.shell(f"tc qdisc add dev {device} root tbf rate {rate} burst 256k latency 50ms")
        return host


@contextmanager
def private_network(node: Node) -> Iterator[Network]:
    """Also points the node at a store on the hub's cluster, for `cpstore init` to create."""
    network = Network(node)
    folder = node.folder / "ceph"
    node.env |= {"CEPH_CONF": str(folder / "ceph.conf"), "SBCKPT_STORE": "rados:ckpt"}
    try:
        network.hub.run(paths.LOCAL_CLUSTER, "up", folder, "--osds", "1")
        yield network
    finally:
        if (folder / "ceph.conf").exists():
            network.hub.run(paths.LOCAL_CLUSTER, "down", folder)
