# SPDX-License-Identifier: LGPL-2.1-or-later
"""QEMU's own ways to save a guest."""

import time
from pathlib import Path

from devkit.bench import host
from devkit.harness.vm import VM
from devkit.process import DevkitError

MAPPED_RAM = ("mapped-ram", "multifd")
BACKGROUND_SNAPSHOT = ("background-snapshot",)

# A guest that writes faster than it is saved never converges, and has to be stopped.
_CONVERGE_S = 10


def savevm(vm: VM, name: str) -> None:
    if complaint := vm.hmp(f"savevm {name}"):
        raise DevkitError(f"savevm: {complaint}")


def migrate(vm: VM, file: Path, capabilities: tuple[str, ...]) -> None:
    """Saves RAM and devices to a file, as fast as QEMU can."""
    states = [
        {"capability": name, "state": name in capabilities}
        for name in (*MAPPED_RAM, *BACKGROUND_SNAPSHOT)
    ]
    vm.qmp("migrate-set-capabilities", capabilities=states)
    vm.qmp("migrate-set-parameters", max_bandwidth=1 << 40)
    with host.new_threads_confined(vm):
        vm.qmp("migrate", uri=f"file:{file}")
    deadline = time.monotonic() + _CONVERGE_S
    while (state := vm.qmp("query-migrate"))["status"] != "completed":
        if state["status"] == "failed":
            raise DevkitError(f"migrate: {state.get('error-desc')}")
        if capabilities == MAPPED_RAM and time.monotonic() > deadline:
            vm.qmp("stop")
        time.sleep(0.005)


def await_cleanup(vm: VM) -> None:
    """QEMU reports a migration complete before it is ready for another."""
    while {"type": "migration"} in vm.qmp("query-yank"):
        time.sleep(0.005)
