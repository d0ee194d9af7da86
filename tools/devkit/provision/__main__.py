# SPDX-License-Identifier: LGPL-2.1-or-later
"""Installs and builds whatever is missing: packages, libsbckpt, cpstore, QEMU and a guest."""

import argparse

from devkit.process import run_main
from devkit.provision import provision


def main() -> None:
    argparse.ArgumentParser(prog="tools/setup", description=__doc__).parse_args()
    provision()


run_main("setup", main)
