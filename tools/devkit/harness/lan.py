# SPDX-License-Identifier: LGPL-2.1-or-later
"""Test guests that share an Ethernet, each on a host of its own in a private network."""

import shutil
from collections.abc import Sequence

from devkit.harness.network import Host, Network
from devkit.harness.node import GUEST_READY
from devkit.harness.vm import VM
from devkit.process import Arg

GROUP = "net"


def series(rank: int) -> str:
    return f"rank{rank}"


def card(rank: int) -> list[str]:
    return ["-device", f"virtio-net-pci,netdev=lan,mac=52:54:00:00:00:{rank + 1:02x},romfile="]


class Lan:
    """The Ethernet is QEMU's multicast socket or, with `taps`, the kernel's bridges."""

    def __init__(self, network: Network, count: int, taps: bool = False) -> None:
        self.hub = network.hub
        self.hosts = [network.add_host() for _ in range(count)]
        self.taps = taps
        self.vms: list[VM] = []
        self._bridge = f"lan{self.hosts[0].pid}"
        if taps:
            self.hub.shell(f"ip link add {self._bridge} up type bridge")
        for host in self.hosts:
            self._wire(host)

    def _wire(self, host: Host) -> None:
        if not self.taps:
            host.shell("ip route add 224.0.0.0/4 dev net0")
            return
        self.hub.shell(
            f"ip link add to{host.pid} type veth peer name uplink netns {host.pid}",
            f"ip link set to{host.pid} up master {self._bridge}",
        )
        host.shell(
            "ip link add lan up type bridge",
            "ip tuntap add tap0 mode tap",
            "ip link set tap0 up master lan",
            "ip link set uplink up master lan",
        )

    @property
    def backend(self) -> list[str]:
        tap, socket = "tap,ifname=tap0,script=no,downscript=no", "socket,mcast=239.77.0.1:7700"
        return ["-netdev", f"{tap if self.taps else socket},id=lan"]

    def start(self, rank: int, *arguments: Arg) -> VM:
        """Starts one test guest, and returns at once."""
        host = self.hosts[rank]
        machine = [*host.node.guest_arguments(), *self.backend, *card(rank), *arguments]
        return host.node.qemu(*machine, env=host.env, via=host.enter)

    def boot(self, *arguments: Arg) -> None:
        """Starts every guest with a producer, and waits for their shells."""
        self.vms = [
            self.start(rank, "-object", f"sbckpt,id=ck,series={series(rank)}", *arguments)
            for rank in range(len(self.hosts))
        ]
        for rank, vm in enumerate(self.vms):
            vm.expect(GUEST_READY)
            vm.run(f"ip address add 10.0.0.{rank + 1}/24 dev eth0 && ip link set eth0 up")

    def start_ring(self) -> None:
        for rank, vm in enumerate(self.vms):
            vm.send(f"workload ring {rank} {len(self.vms)} &")
        for vm in self.vms:
            vm.expect("^ring: lap")

    def commit(self, *options: str) -> str:
        """Runs `cpstore commit` for all, and returns what it printed."""
        names = map(series, range(len(self.hosts)))
        return self.hub.run("cpstore", "commit", *names, *options).strip()

    def empty_caches(self) -> None:
        for host in self.hosts:
            shutil.rmtree(host.env["SBCKPT_CACHE"], ignore_errors=True)

    def restore(
        self, group: str, *options: str, produce: bool = False, qemu: Sequence[Arg] = ()
    ) -> None:
        """Starts every member with an empty cache, and returns at once."""
        self.empty_caches()
        self.vms = []
        for rank, host in enumerate(self.hosts):
            own = ["--member", series(rank), *(["--series", series(rank)] if produce else [])]
            self.vms.append(
                host.node.restore(
                    group, *own, *options, qemu=[*self.backend, *qemu], env=host.env, via=host.enter
                )
            )

    def kill(self) -> None:
        for vm in self.vms:
            vm.kill()
