# SPDX-License-Identifier: LGPL-2.1-or-later
"""Starting the benchmark guest, and following its progress."""

import re
import time
from pathlib import Path

from devkit.bench import host, image
from devkit.bench.context import Bench
from devkit.harness.node import GUEST_READY, Node
from devkit.harness.store import RadosStore
from devkit.harness.vm import VM
from devkit.process import DevkitError

WORKLOADS = ("idle", "compile", "database", "stream", "rewrite", "files")
SBCKPT_DRIVE = "driver=sbckpt,image=root@1"
TIMEOUT_S = 300

_REPORT = re.compile(r"^work (\d+) (\d+)\n", re.MULTILINE)


def new_store(bench: Bench) -> RadosStore:
    """A store that holds the guest's disk."""
    store = bench.new_store()
    with bench.node(store) as node:
        node.run("cpstore", "import", image.ensure(), "root", timeout_s=TIMEOUT_S)
    return store


def qcow2_drive(file: Path) -> str:
    return f"driver=qcow2,file.filename={file}"


class Guest:
    def __init__(
        self,
        node: Node,
        *arguments: str,
        drive: str = SBCKPT_DRIVE,
        memory: str = "2G",
        env: dict[str, str] | None = None,
        by_id: str | None = None,
    ) -> None:
        """Starts QEMU, or `cpstore restore` of the checkpoint `by_id`, and returns at once."""
        self.started_s = time.time()
        machine = ("-m", memory, "-drive", f"{drive},if=virtio")
        self.vm: VM = (
            node.restore(by_id, qemu=arguments, env=env)
            if by_id
            else node.start(*machine, *arguments, env=env)
        )

    def work(self, workload: str, ballast_mib: int = 0) -> None:
        """Waits for the boot and for the first unit of work.

        The ballast is incompressible data in RAM that the workload never touches.
        """
        self.vm.expect(GUEST_READY, TIMEOUT_S)
        if ballast_mib:
            self.vm.run(f"workload fill /ram/ballast {ballast_mib} 1", TIMEOUT_S)
        self.vm.send(f"PATH=/usr/bin /bin/chroot /mnt /work {workload}")
        self.await_units(1)

    def units(self) -> int:
        """The count in the guest's next report."""
        self.vm.console.skip()
        return int(self.vm.expect(_REPORT.pattern, TIMEOUT_S)[1])

    def units_per_s(self, duration_s: float) -> float:
        units, start_s = self.units(), time.monotonic()
        time.sleep(duration_s)
        return (self.units() - units) / (time.monotonic() - start_s)

    def reported_units(self) -> int:
        """The count in its last report, or 0. Fails if QEMU has exited."""
        if not self.vm.process.running():
            raise DevkitError(self.vm.process.report())
        reports = _REPORT.findall(self.vm.console.text[-256:])
        return int(reports[-1][0]) if reports else 0

    def await_units(self, units: int) -> float:
        """Returns the time of the report that reached them."""
        while int(self.vm.expect(_REPORT.pattern, TIMEOUT_S)[1]) < units:
            pass
        return time.time()

    def produce(self, series: str, interval: str, **options: object) -> None:
        options |= {"qom_type": "sbckpt", "id": "ck", "series": series, "interval": interval}
        with host.new_threads_confined(self.vm):
            self.vm.qmp("object-add", **options)

    def set_interval(self, interval: str) -> None:
        self.vm.qmp("qom-set", path="/objects/ck", property="interval", value=interval)

    def await_stable(self, count: int = 1) -> None:
        """Waits for that many more checkpoints. A benchmark with a failed one is worthless."""
        for _ in range(count):
            event = self.vm.wait_event("SBCKPT_STABLE|SBCKPT_FAILED", TIMEOUT_S)
            if event.name == "SBCKPT_FAILED":
                raise DevkitError(f"a checkpoint failed: {event.data}")

    def stop_producing(self) -> None:
        self.vm.qmp("object-del", id="ck")
        if failures := self.vm.events("SBCKPT_FAILED"):
            raise DevkitError(f"a checkpoint failed: {failures[0].data}")


class Window:
    """What happens to a guest from now on."""

    def __init__(self, guest: Guest) -> None:
        guest.units()  # drops the report that covers the time before
        self._guest = guest
        self._position = len(guest.vm.console.text)
        self._pauses = len(guest.vm.pauses_ms())

    def pauses_ms(self) -> list[float]:
        self._guest.vm.qmp("query-status")  # by its answer, the events before it are on record
        return self._guest.vm.pauses_ms()[self._pauses :]

    def longest_gap_ms(self) -> float:
        """As the guest saw it, on a clock that stands still in a pause."""
        self._guest.units()
        reports = _REPORT.findall(self._guest.vm.console.text, self._position)
        return max(int(gap_us) for _, gap_us in reports) / 1000
