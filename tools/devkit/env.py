# SPDX-License-Identifier: LGPL-2.1-or-later
"""Prints the shell commands that put this checkout's programs first on PATH."""

import argparse
import shlex

from devkit import paths
from devkit.process import DevkitError, run_main


def main() -> None:
    argparse.ArgumentParser(prog="tools/env", description=__doc__).parse_args()
    if not paths.QEMU.exists():
        raise DevkitError("nothing is built yet; run tools/setup first")
    print(f'export PATH={shlex.quote(str(paths.BIN))}:"$PATH"')


if __name__ == "__main__":
    run_main("env", main)
