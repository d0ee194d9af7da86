# SPDX-License-Identifier: LGPL-2.1-or-later
"""The commands of docs/images.md do what it says."""

import signal
import time

from devkit import paths
from devkit.harness import manual
from guests import BARE, producer
from images import MIB, write_sparse

# These run until they are ended, and serve the disk by this name.
SERVERS = {"qemu-nbd": "nbd+unix:///?socket=nbd.sock", "qemu-storage-daemon": "debian.raw"}
GUESTS = {"qemu-system-x86_64": "-display none", "guest/run": ""}


def serve_and_stop(node, server, name):
    compare = ("qemu-img", "compare", "-f", "raw", "-F", "raw", name, "disk")
    while node.run(*compare, status=None).status != 0:
        assert server.running(), server.report()
        time.sleep(0.05)
    server.send_signal(signal.SIGTERM)
    assert server.wait() == 0


def test_every_command_of_the_page_runs(node, rados_store):
    place = f"{rados_store.pool}/{rados_store.namespace}"
    node.run("rbd", "namespace", "create", place)
    disk = write_sparse(node.folder / "disk", 8 * MIB, (MIB, 5000))
    node.run("qemu-img", "convert", "-O", "qcow2", disk, "debian.qcow2")
    vm = node.qemu(*BARE, *producer("build"))
    vm.checkpoint()
    vm.quit()

    terminal = manual.Terminal(node)
    for command in manual.commands(paths.ROOT / "docs/images.md"):
        text = command.text.replace("rbd:vms", f"rbd:{place}").replace("build@42", "build@1")
        program = text.split()[0]
        if program in SERVERS:
            serve_and_stop(node, terminal.start(f"exec {text}"), SERVERS[program])
        elif program in GUESTS:
            monitor = "-chardev file,id=m,path=/dev/null,input-path=<(echo quit) -mon m"
            terminal.run(f"{text} {GUESTS[program]} {monitor}")
        else:
            terminal.run(text)
    for series in ("copy", "web", "lean", "converted"):
        node.run("qemu-img", "compare", f"sbckpt:{series}@latest", disk)
