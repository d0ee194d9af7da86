# SPDX-License-Identifier: LGPL-2.1-or-later
"""One Ceph daemon of a cluster's folder: starting it, finding it again and stopping it."""

import os
import select
import signal
import subprocess
from pathlib import Path

from local_cluster import ClusterError

_EXIT_TIMEOUT_S = 60


def clean_environment() -> dict[str, str]:
    """The environment without whatever points Ceph's programs at another cluster."""
    return {name: value for name, value in os.environ.items() if not name.startswith("CEPH_")}


class Daemon:
    def __init__(self, folder: Path, kind: str, ident: str) -> None:
        self.name = f"{kind}.{ident}"
        self.ident = ident
        self.command = [f"ceph-{kind}", "--conf", f"{folder}/ceph.conf", "--id", ident]
        self._folder = folder
        self._pid_file = folder / f"run/{self.name}.pid"
        self._log = folder / f"log/{self.name}.log"
        self._child: subprocess.Popen[bytes] | None = None

    def pid(self) -> int | None:
        """The running daemon's id. A stale file may name a stranger, so the command must match."""
        try:
            pid = int(self._pid_file.read_text())
            arguments = os.fsdecode(Path(f"/proc/{pid}/cmdline").read_bytes()).split("\0")
        except (OSError, ValueError):
            return None
        return pid if arguments[: len(self.command)] == self.command else None

    def start(self) -> None:
        # The socket's path is relative, because an absolute one may exceed 108 bytes.
        options = ["--foreground", "--admin-socket", f"run/{self.name}.asok"]
        with self._log.open("ab") as log:
            self._child = subprocess.Popen(
                [*self.command, *options],
                cwd=self._folder,
                env=clean_environment(),
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )
        self._pid_file.write_text(f"{self._child.pid}\n")

    def check_alive(self) -> None:
        """Fails, quoting the log, if the daemon that `start` started has exited."""
        if self._child and self._child.poll() is not None:
            tail = "\n".join(self._log.read_text(errors="replace").splitlines()[-15:])
            raise ClusterError(f"{self.name} exited with {self._child.returncode}:\n{tail}")

    def stop(self) -> None:
        """Ceph loses nothing acknowledged to SIGKILL, which also ends a suspended daemon."""
        if self._child:
            self._child.kill()
            self._child.wait()
        elif (pid := self.pid()) is not None:
            self._kill_and_wait(pid)
        self._child = None
        self._pid_file.unlink(missing_ok=True)

    def _kill_and_wait(self, pid: int) -> None:
        try:
            with open(os.pidfd_open(pid), "rb") as handle:
                signal.pidfd_send_signal(handle.fileno(), signal.SIGKILL)
                if not select.select([handle], [], [], _EXIT_TIMEOUT_S)[0]:
                    raise ClusterError(f"{self.name} (process {pid}) does not exit")
        except ProcessLookupError:
            pass
