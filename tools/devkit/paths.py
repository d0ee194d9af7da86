# SPDX-License-Identifier: LGPL-2.1-or-later
"""Where things are: in the checkout, and in the cache that all of a user's checkouts share."""

import os
from pathlib import Path


def _cache() -> Path:
    if chosen := os.environ.get("SBCKPT_BUILD_CACHE"):
        return Path(chosen).resolve()
    return (
        Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache").resolve() / "sbckpt-build"
    )


ROOT = Path(__file__).resolve().parents[2]
PATCHES = ROOT / "kvm-patches"
DRIVER = ROOT / "qemu-blockdriver"
GUEST_SOURCE = ROOT / "test/guest"
LOCAL_CLUSTER = ROOT / "ceph-conf/local-cluster"

BUILD = ROOT / "build"
CMAKE_BUILD = BUILD / "cmake"
GUEST = BUILD / "guest"
PREFIX = BUILD / "prefix"
BIN = PREFIX / "bin"
PYTHON_PACKAGES = PREFIX / "lib/python"
CPSTORE = BIN / "cpstore"
QEMU = BIN / "qemu-system-x86_64"
QEMU_PLUGINS = PREFIX / "lib/qemu/plugins"

CACHE = _cache()
CCACHE = CACHE / "ccache"
VENV = CACHE / "venv"
VENV_BIN = VENV / "bin"
QEMU_CACHE = CACHE / "qemu"
QEMU_PRISTINE = QEMU_CACHE / "pristine"
QEMU_SOURCE = QEMU_CACHE / "source"
QEMU_BUILD = QEMU_CACHE / "build"
