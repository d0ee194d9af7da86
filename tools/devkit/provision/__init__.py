# SPDX-License-Identifier: LGPL-2.1-or-later
"""tools/setup: one module for each thing that it installs or builds.

Every step does nothing when its result is up to date.
"""

import os
import sys

from devkit import paths
from devkit.provision import apt, cmake, guest, qemu_build, qemu_source, venv
from devkit.provision.files import locked


def provision() -> None:
    with locked(paths.BUILD / "setup.lock"):
        apt.install_missing()
        venv.ensure()
        qemu_source.fetch()
        cmake.install()
        qemu_build.install()
        guest.build()


def provision_and_enter() -> None:
    """Sets up, then starts the calling tool again in the virtual environment, where it returns."""
    if sys.prefix != str(paths.VENV):
        provision()
        python = str(paths.VENV_BIN / "python3")
        os.execv(python, [python, *sys.orig_argv[1:]])
