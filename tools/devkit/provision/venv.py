# SPDX-License-Identifier: LGPL-2.1-or-later
"""The virtual environment: QEMU's build tools, the linters and the test runner."""

from pathlib import Path

from devkit import paths
from devkit.process import run, say
from devkit.provision.files import digest, locked, stamp_matches

_REQUIREMENTS = Path(__file__).with_name("requirements.txt")


def ensure() -> None:
    stamp = paths.VENV / "requirements.stamp"
    wanted = digest(_REQUIREMENTS.read_text())
    with locked(paths.CACHE / "venv.lock"):
        if stamp_matches(stamp, wanted):
            return
        say("installing Python packages")
        # Ceph's Python bindings and QEMU's build both expect Debian's own interpreter.
        run("/usr/bin/python3", "-m", "venv", paths.VENV)
        run(paths.VENV_BIN / "pip", "install", "--requirement", _REQUIREMENTS)
        stamp.write_text(wanted)
