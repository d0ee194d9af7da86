# SPDX-License-Identifier: LGPL-2.1-or-later
"""Installs cpsim into the prefix, for Debian's Python and with no virtual environment."""

from pathlib import Path

from devkit import paths
from devkit.process import run
from devkit.provision.files import digest, mirror, stamp_matches, write_if_changed

_FOLDER = paths.PREFIX / "lib/cpsim"
_LAUNCHER = b"""\
#!/usr/bin/python3
import os
import sys

sys.path[0] = os.path.join(os.path.dirname(os.path.realpath(__file__)), "../lib/cpsim")
from cpsim.cli import main

main()
"""


def _read(root: Path, *patterns: str) -> dict[str, bytes]:
    found = (file for pattern in patterns for file in sorted(root.glob(pattern)))
    return {str(file.relative_to(root)): file.read_bytes() for file in found}


def install() -> None:
    """Debian 12 has no package of qemu.qmp, so that is copied in too."""
    [packages] = paths.VENV.glob("lib/python3*/site-packages")
    tree = _read(paths.ROOT / "tools/cpsim", "cpsim/*.py", "cpsim/*.css")
    tree |= _read(packages, "qemu/qmp/*.py", "qemu_qmp-*.dist-info/licenses/*")
    stamp = paths.BUILD / "cpsim.stamp"
    if not (stamp_matches(stamp, digest(tree)) and _FOLDER.exists()):
        mirror(tree, _FOLDER)
        # Every job starts Python anew, and may be unable to write here.
        compileall = ("-m", "compileall", "-qf", "--invalidation-mode=checked-hash", "-s", _FOLDER)
        run("/usr/bin/python3", *compileall, _FOLDER)
        stamp.write_text(digest(tree))
    write_if_changed(paths.BIN / "cpsim", _LAUNCHER, 0o755)
