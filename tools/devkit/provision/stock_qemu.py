# SPDX-License-Identifier: LGPL-2.1-or-later
"""An unpatched QEMU 10.0 for tests: Debian 13's, unpacked in the cache with its own libraries."""

from pathlib import Path

from devkit import paths
from devkit.provision import apt
from devkit.provision.files import write_if_changed

_ROOT = paths.CACHE / "stock-qemu"
_LAUNCHER = """#!/bin/sh
root=$(dirname "$0")
libraries=$root/usr/lib/x86_64-linux-gnu
export QEMU_MODULE_DIR=$libraries/qemu
exec "$libraries/ld-linux-x86-64.so.2" --library-path "$libraries" \\
    "$root/usr/bin/qemu-system-x86_64" -L "$root/usr/share/qemu" -L "$root/usr/share/seabios" "$@"
"""


def ensure() -> Path:
    """Returns a program to run in place of qemu-system-x86_64. The first call downloads it."""
    apt.unpack("trixie", ["qemu-system-x86"], _ROOT)
    launcher = _ROOT / "qemu-system-x86_64"
    write_if_changed(launcher, _LAUNCHER.encode(), 0o755)
    return launcher
