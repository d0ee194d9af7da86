# SPDX-License-Identifier: LGPL-2.1-or-later
"""A `cpstore agent` that takes part in multicast on a private network."""

import re
import time

from devkit.harness import DEFAULT_TIMEOUT_S
from devkit.harness.network import Host, Network
from devkit.process import DevkitError

GROUP = "239.255.77.1:7700"


class Agent:
    def __init__(self, network: Network, host: Host, series: str, *options: str) -> None:
        self.host = host
        self._hub = network.hub
        wiring = [f"--metrics={host.address}:0", f"--multicast={GROUP}", "--interface=net0"]
        self.child = host.spawn("cpstore", "agent", series, *wiring, *options)
        self._url = self.child.stderr.expect(r"(http://\S+)\n")[1]

    def metrics(self) -> dict[str, int]:
        text = self._hub.run("busybox", "wget", "-q", "-Y", "off", "-O", "-", self._url)
        found = re.findall(r"^sbckpt_agent_(\w+)\S* (\d+)$", text, re.MULTILINE)
        return {name: int(value) for name, value in found}

    def metrics_at(self, number: int) -> dict[str, int]:
        """Waits until the agent has dealt with a snapshot."""
        deadline = time.monotonic() + DEFAULT_TIMEOUT_S
        while (metrics := self.metrics())["number"] < number:
            if time.monotonic() > deadline:
                raise DevkitError(f"the agent never got to number {number}: {self.child.report()}")
            time.sleep(0.05)
        return metrics
