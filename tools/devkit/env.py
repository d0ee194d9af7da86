# SPDX-License-Identifier: LGPL-2.1-or-later
"""Prints the shell commands that put this checkout's programs and Python packages first."""

import argparse
import shlex

from devkit import paths
from devkit.process import DevkitError, run_main


def main() -> None:
    argparse.ArgumentParser(prog="tools/env", description=__doc__).parse_args()
    if not paths.QEMU.exists():
        raise DevkitError("nothing is built yet; run tools/setup first")
    print(f'export PATH={shlex.quote(str(paths.BIN))}:"$PATH"')
    packages = shlex.quote(str(paths.PYTHON_PACKAGES))
    print(f'export PYTHONPATH={packages}"${{PYTHONPATH:+:$PYTHONPATH}}"')


if __name__ == "__main__":
    run_main("env", main)
