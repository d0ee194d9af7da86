# SPDX-License-Identifier: LGPL-2.1-or-later
"""A session daemon of the system's libvirt, for one node alone."""

import os
import signal
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from devkit.harness import DEFAULT_TIMEOUT_S
from devkit.harness.node import Node
from devkit.process import Arg, DevkitError

_URI = "qemu:///session"
_QEMU_CONF = 'stdio_handler = "file"\nmax_core = 0\n'


class Libvirt:
    def __init__(self, node: Node) -> None:
        """The node must not be root's, for whom libvirt has no sessions."""
        self.node = node
        self.runtime = node.folder / "run"
        node.env |= {
            "XDG_RUNTIME_DIR": str(self.runtime),
            "XDG_CONFIG_HOME": str(node.folder / "c"),  # short, as it holds sockets
            "LIBVIRT_DEFAULT_URI": _URI,
            "LIBVIRT_AUTOSTART": "0",
        }
        # With an id of its own it passes for another host, to which domains can migrate.
        script = """mkdir -p run c/libvirt; printf %s "$1" >c/libvirt/qemu.conf
            echo "$2" >c/libvirt/libvirtd.conf"""
        node.run("sh", "-ec", script, "sh", _QEMU_CONF, f'host_uuid = "{uuid.uuid4()}"')
        self.daemon = node.spawn("/usr/sbin/libvirtd")
        deadline = time.monotonic() + DEFAULT_TIMEOUT_S
        while node.run("virsh", "uri", status=None).status != 0:
            if time.monotonic() > deadline or not self.daemon.running():
                raise DevkitError(self.daemon.report())
            time.sleep(0.1)

    def virsh(self, *arguments: Arg) -> str:
        return self.node.run("virsh", "--quiet", *arguments).stdout.strip()

    def log(self, domain: str) -> str:
        """The command lines of its QEMUs, and all that they have printed."""
        return (self.node.folder / f".cache/libvirt/qemu/log/{domain}.log").read_text()

    def end_domains(self) -> None:
        """They are daemons, and so are their TPMs."""
        for file in (self.runtime / "libvirt/qemu/run").rglob("*.pid"):
            with suppress(OSError, ValueError):
                pid = int(file.read_text())
                if os.fsencode(self.node.folder) in Path(f"/proc/{pid}/cmdline").read_bytes():
                    os.kill(pid, signal.SIGKILL)


@contextmanager
def temporary_libvirt(node: Node) -> Iterator[Libvirt]:
    libvirt = Libvirt(node)
    try:
        yield libvirt
    finally:
        libvirt.daemon.kill()
        libvirt.end_domains()
        for log in node.folder.glob(".cache/libvirt/qemu/log/*.log"):
            print(log.read_text()[-3000:])  # shown if a test fails
