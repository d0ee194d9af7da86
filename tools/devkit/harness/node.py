# SPDX-License-Identifier: LGPL-2.1-or-later
"""One user on one machine: a private home, cache and spill folder, and the programs started."""

import json
import os
import secrets
import shutil
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from devkit import paths
from devkit.harness import DEFAULT_TIMEOUT_S
from devkit.harness.child import Child
from devkit.harness.cluster import Role
from devkit.harness.store import RadosStore, Store
from devkit.harness.vm import VM
from devkit.process import Arg, DevkitError, run

NOBODY_UID = 65534
GUEST_READY = r"^guest: ready\n"

AGENT_CHANNEL = (
    *("-device", "virtio-serial"),
    *("-device", "virtserialport,name=org.qemu.guest_agent.0"),
)

# no_timer_check: on a busy host, the kernel would take a late tick for a broken timer.
KERNEL_ARGUMENTS = "console=ttyS0 quiet panic=-1 no_timer_check mitigations=off cryptomgr.notests"


@dataclass(frozen=True)
class Result:
    status: int
    stdout: str
    stderr: str


class Node:
    def __init__(self, folder: Path, build: Path = paths.BUILD, uid: int | None = None) -> None:
        """`folder` is made here, and its path must be short enough for a socket's.

        `build` holds prefix/ and guest/. Programs run as `uid`, which needs root.
        """
        self.folder = folder
        self.prefix = build / "prefix"
        self.guest = build / "guest"
        self.uid = uid
        self.store: Store | None = None
        self.accelerator: str | None = None  # of the test guest; QEMU's default is TCG
        self._children: list[Child] = []
        self._vms: list[VM] = []

        folder.mkdir()
        self._give(folder)
        ours = ("SBCKPT_", "CEPH_", "XDG_")
        self.env = {name: value for name, value in os.environ.items() if not name.startswith(ours)}
        self.env |= {
            "PATH": f"{self.prefix}/bin:{os.environ['PATH']}",
            "HOME": str(folder),
            "SBCKPT_CACHE": str(folder / "cache"),
            "SBCKPT_SPILL": str(folder / "spill"),
        }

    def _give(self, path: Path) -> None:
        if self.uid is not None:
            run("chown", "--recursive", f"{self.uid}:{self.uid}", path)

    def use(self, store: Store, role: Role | None = None) -> None:
        """Makes `store` the default. On RADOS, acts in `role`, or else as the administrator."""
        self.store = store
        self.env["SBCKPT_STORE"] = store.uri
        if not isinstance(store, RadosStore):
            if store.path.exists():
                self._give(store.path)
        elif role is None and self.uid is None:
            self.env |= store.cluster.env
        else:
            name = secrets.token_hex(6)
            keyring = store.cluster.add_user(name, role or "producer", store.pool, store.namespace)
            self.env["CEPH_CONF"] = str(self.copy_in(store.cluster.conf))
            self.env["CEPH_ARGS"] = f"--id {name} --keyring {self.copy_in(keyring)}"

    def copy_in(self, file: Path, name: str | None = None) -> Path:
        """Gives the node its own copy of a file, holes kept."""
        copy = self.folder / (name or file.name)
        run("cp", "--sparse=always", file, copy)
        self._give(copy)
        return copy

    def spawn(self, program: Arg, *arguments: Arg, env: dict[str, str] | None = None) -> Child:
        """Starts a program in the node's folder. The built ones come first on PATH."""
        built = self.prefix / "bin" / program
        path = built if built.exists() else shutil.which(program)
        if not path:
            raise DevkitError(f"{program} is missing; run tools/setup")
        child = Child([path, *arguments], self.env | (env or {}), self.folder, self.uid)
        self._children.append(child)
        return child

    def run(
        self,
        program: Arg,
        *arguments: Arg,
        status: int | None = 0,
        env: dict[str, str] | None = None,
        timeout_s: float = DEFAULT_TIMEOUT_S,
    ) -> Result:
        """Runs a program to its end. It must exit with `status`, unless that is None."""
        child = self.spawn(program, *arguments, env=env)
        actual = child.wait(timeout_s)
        if status not in (None, actual):
            raise DevkitError(f"expected exit status {status}: {child.report()}")
        return Result(actual, child.stdout.text, child.stderr.text)

    def cpstore(self, *arguments: Arg) -> str:
        """Runs a cpstore command that must succeed, and returns its output, stripped."""
        return self.run("cpstore", *arguments).stdout.strip()

    def cpstore_json(self, *arguments: Arg) -> Any:
        return json.loads(self.cpstore(*arguments, "--json"))

    def _start_vm(self, argv: Sequence[Arg], env: dict[str, str] | None) -> VM:
        sockets = self.folder / f"vm{len(self._vms)}"
        self._vms.append(VM(sockets, lambda wiring: self.spawn(*argv, *wiring, env=env)))
        return self._vms[-1]

    def qemu(
        self, *arguments: Arg, env: dict[str, str] | None = None, via: Sequence[Arg] = ()
    ) -> VM:
        """Starts QEMU with no guest, and returns at once. `via` is a command that runs it."""
        return self._start_vm([*via, "qemu-system-x86_64", *arguments], env)

    def qemu_program(self, program: Path, *arguments: Arg, env: dict[str, str] | None = None) -> VM:
        """The same with another QEMU, or a script that runs one."""
        return self._start_vm([program, *arguments], env)

    def guest_arguments(self, command: str | None = None) -> list[str]:
        """Boots the test guest into its shell, or to run `command` and power off.

        Later arguments may set -m and -machine again.
        """
        return [
            *("-nodefaults", "-m", "256M"),
            *(("-accel", self.accelerator) if self.accelerator else ()),
            *("-kernel", str(self.guest / "vmlinuz")),
            *("-initrd", str(self.guest / "initramfs.cpio")),
            *("-append", f"{KERNEL_ARGUMENTS} -- {command}" if command else KERNEL_ARGUMENTS),
        ]

    def start(
        self, *arguments: Arg, command: str | None = None, env: dict[str, str] | None = None
    ) -> VM:
        """Starts QEMU with the test guest, and returns at once: for -incoming, -S or a failure."""
        return self.qemu(*self.guest_arguments(command), *arguments, env=env)

    def boot(
        self, *arguments: Arg, command: str | None = None, env: dict[str, str] | None = None
    ) -> VM:
        """Starts the test guest and waits until it is up."""
        vm = self.start(*arguments, command=command, env=env)
        vm.expect(GUEST_READY)
        return vm

    def boot_with_agent(self, *arguments: Arg) -> VM:
        """The same with a guest agent, which has opened its port by then."""
        vm = self.boot("-initrd", self.guest / "agent.cpio", *AGENT_CHANNEL, *arguments)
        vm.run("until ls -l /proc/$(pidof qemu-ga)/fd | grep -q vport; do usleep 10000; done")
        return vm

    def restore(
        self,
        *arguments: Arg,
        qemu: Sequence[Arg] = (),
        env: dict[str, str] | None = None,
        via: Sequence[Arg] = (),
    ) -> VM:
        """Starts `cpstore restore ARGUMENTS -- QEMU`, and returns at once."""
        return self._start_vm([*via, "cpstore", "restore", *arguments, "--", *qemu], env)

    def close(self) -> None:
        """Kills whatever still runs."""
        for vm in self._vms:
            vm.kill()
        for child in self._children:
            child.kill()

    def report(self) -> str:
        """The last words of the latest programs and guests."""
        consoles = [f"console of vm{n}:\n{vm.console.tail()}" for n, vm in enumerate(self._vms)]
        return "\n\n".join([child.report() for child in self._children[-12:]] + consoles[-6:])
