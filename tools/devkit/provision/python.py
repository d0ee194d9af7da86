# SPDX-License-Identifier: LGPL-2.1-or-later
"""Installs the packages sbckpt and cpsim into the prefix, with no virtual environment."""

import re
import tomllib
from pathlib import Path

from devkit import paths
from devkit.process import run
from devkit.provision.files import digest, mirror, stamp_matches, write_if_changed

_PACKAGE = paths.ROOT / "tools/python"
_LAUNCHER = b"""\
#!/usr/bin/python3
import os
import sys

sys.path[0] = os.path.join(os.path.dirname(os.path.realpath(__file__)), "../lib/python")
from cpsim.cli import main

main()
"""


def _read(root: Path, *patterns: str) -> dict[str, bytes]:
    found = (file for pattern in patterns for file in sorted(root.glob(pattern)))
    return {str(file.relative_to(root)): file.read_bytes() for file in found}


def _distribution() -> dict[str, bytes]:
    """What pytest needs to find the plugin."""
    project = tomllib.loads((_PACKAGE / "pyproject.toml").read_text())["project"]
    [(name, module)] = project["entry-points"]["pytest11"].items()
    [version] = re.findall('__version__ = "(.*)"', (_PACKAGE / "sbckpt/__init__.py").read_text())
    files = {
        "METADATA": f"Metadata-Version: 2.1\nName: sbckpt\nVersion: {version}\n",
        "entry_points.txt": f"[pytest11]\n{name} = {module}\n",
    }
    return {f"sbckpt-{version}.dist-info/{file}": text.encode() for file, text in files.items()}


def install() -> None:
    """Debian 12 has no package of qemu.qmp, so that is copied in too."""
    [packages] = paths.VENV.glob("lib/python3*/site-packages")
    tree = _read(paths.ROOT / "tools/cpsim", "cpsim/*.py", "cpsim/*.css")
    tree |= _read(_PACKAGE, "sbckpt/*.py", "sbckpt/py.typed") | _distribution()
    tree |= _read(packages, "qemu/qmp/*.py", "qemu_qmp-*.dist-info/licenses/*")
    stamp = paths.BUILD / "python.stamp"
    if not (stamp_matches(stamp, digest(tree)) and paths.PYTHON_PACKAGES.exists()):
        mirror(tree, paths.PYTHON_PACKAGES)
        # Every job starts Python anew, and may be unable to write here.
        compileall = (
            "-m",
            "compileall",
            "-qf",
            "--invalidation-mode=checked-hash",
            "-s",
            paths.PYTHON_PACKAGES,
        )
        run("/usr/bin/python3", *compileall, paths.PYTHON_PACKAGES)
        stamp.write_text(digest(tree))
    write_if_changed(paths.BIN / "cpsim", _LAUNCHER, 0o755)
