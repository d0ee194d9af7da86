# SPDX-License-Identifier: LGPL-2.1-or-later
"""tools/setup: one module for each thing that it installs or builds.

Every step does nothing when its result is up to date.
"""

import os
import sys
from pathlib import Path

from devkit import paths
from devkit.provision import apt, cmake, guest, host, python, qemu_build, qemu_source, venv
from devkit.provision.files import locked


def provision(tests: bool = True, qemu_tree: Path | None = None) -> None:
    """Without `tests`, leaves out all that only the tests, the demo and the benchmarks need."""
    with locked(paths.BUILD / "setup.lock"):
        if qemu_tree:
            qemu_source.check(qemu_tree)
        if (qemu_tree or qemu_source.is_adopted()) and not (host.is_debian_12() and host.has_apt()):
            host.check_programs()
            tests = False  # their guest and their cluster are made of Debian's packages
        else:
            apt.install_missing(tests)
        venv.ensure()
        if qemu_tree:
            qemu_source.adopt(qemu_tree)
        qemu_source.fetch()
        cmake.install(tests)
        qemu_build.install()
        python.install()
        if tests:
            guest.build()


def provision_and_enter() -> None:
    """Sets up, then starts the calling tool again in the virtual environment, where it returns."""
    if sys.prefix != str(paths.VENV):
        provision()
        python = str(paths.VENV_BIN / "python3")
        os.execv(python, [python, *sys.orig_argv[1:]])
