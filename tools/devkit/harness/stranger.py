# SPDX-License-Identifier: LGPL-2.1-or-later
"""A user who has an installed sbckpt and nothing else: no root, no checkout, no build cache."""

import os
import shlex
from pathlib import Path

from devkit import paths
from devkit.harness.child import Child
from devkit.harness.node import NOBODY_UID, Node
from devkit.process import Arg

SYSTEM_PATH = "/usr/bin:/bin"


def _line(*argv: Arg) -> str:
    return shlex.join(map(str, argv))


class Stranger(Node):
    """Each program runs in a mount namespace of its own, so the machine is left as it is."""

    def __init__(self, folder: Path, root: Path | None = None) -> None:
        """`root` holds another system to run in, which needs root."""
        super().__init__(folder, uid=NOBODY_UID if os.geteuid() == 0 else None)
        self.env["PATH"] = SYSTEM_PATH
        self.groups = [NOBODY_UID]
        self._root = root
        for name in ("vmlinuz", "initramfs.cpio"):
            self.copy_in(self.guest / name)
        self.guest = folder

    def _entry(self) -> list[str]:
        """Shell lines, of which the last is the start of a command."""
        if not self._root:
            hidden = (paths.CACHE, paths.ROOT)
            return [*(_line("mount", "-t", "tmpfs", "none", each) for each in hidden), "exec"]
        return [
            _line("mount", "--mkdir", "--bind", self.folder, f"{self._root}{self.folder}"),
            _line("mount", "-t", "proc", "proc", self._root / "proc"),
            _line("exec", "/usr/sbin/chroot", self._root, "env", "-C", self.folder),
        ]

    def spawn(self, program: Arg, *arguments: Arg, env: dict[str, str] | None = None) -> Child:
        if self.uid is None:
            unshare = ["unshare", "--mount", "--map-root-user"]
            drop = ["unshare", f"--map-user={os.getuid()}"]
        else:
            unshare = ["unshare", "--mount"]
            drop = ["setpriv", f"--reuid={self.uid}", f"--regid={self.uid}", "--pdeathsig=KILL"]
            drop.append(f"--groups={','.join(map(str, self.groups))}")
        script = "\n".join(self._entry()) + f" {_line(*drop, program, *arguments)}"
        child = Child([*unshare, "sh", "-ec", script], self.env | (env or {}), self.folder)
        self._children.append(child)
        return child
