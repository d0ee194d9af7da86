# SPDX-License-Identifier: LGPL-2.1-or-later
"""Installs and builds whatever is missing: packages, libsbckpt, cpstore, QEMU and a guest."""

import argparse

from devkit import paths
from devkit.process import run_main
from devkit.provision import apt, cmake, guest, qemu_build, qemu_source, venv
from devkit.provision.files import locked


def main() -> None:
    argparse.ArgumentParser(prog="tools/setup", description=__doc__).parse_args()
    with locked(paths.BUILD / "setup.lock"):
        apt.install_missing()
        venv.ensure()
        qemu_source.fetch()
        cmake.install()
        qemu_build.install()
        guest.build()


run_main("setup", main)
