# SPDX-License-Identifier: LGPL-2.1-or-later
"""Installs and builds whatever is missing: packages, libsbckpt, cpstore, QEMU and a guest."""

import argparse
from pathlib import Path

from devkit.process import run_main
from devkit.provision import provision


def main() -> None:
    parser = argparse.ArgumentParser(prog="tools/setup", description=__doc__)
    parser.add_argument(
        "--no-tests",
        action="store_true",
        help="build the product alone: no Ceph daemons, linters or test guest are installed",
    )
    parser.add_argument(
        "--qemu-source",
        type=Path,
        metavar="DIR",
        help="from now on build this unpacked QEMU 10.0 release, and not Debian's source package;"
        " this needs no APT",
    )
    given = parser.parse_args()
    provision(not given.no_tests, given.qemu_source)


run_main("setup", main)
