# SPDX-License-Identifier: LGPL-2.1-or-later
"""A program that runs in the background."""

import os
import shlex
import signal
import subprocess
import threading
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import IO

from devkit.harness import DEFAULT_TIMEOUT_S
from devkit.harness.stream import Stream
from devkit.process import Arg, DevkitError

# A program that has forked a daemon leaves its pipes open when it exits.
_DRAIN_TIMEOUT_S = 2


def _collect(pipe: IO[bytes] | None, name: str) -> Stream:
    def read() -> None:
        assert pipe
        with pipe:
            stream.collect(pipe.fileno())

    stream = Stream(name)
    threading.Thread(target=read, daemon=True).start()
    return stream


def _tether() -> list[str]:
    """Has the kernel end a program if we are killed. It goes by the thread that started it."""
    on_main_thread = threading.current_thread() is threading.main_thread()
    return ["/usr/bin/setpriv", "--pdeathsig", "KILL"] if on_main_thread else []


class Child:
    """It has a session of its own, so a Ctrl-C reaches only its owner, who then cleans up."""

    def __init__(
        self, argv: Sequence[Arg], env: Mapping[str, str], cwd: Path, uid: int | None = None
    ) -> None:
        self.name = Path(argv[0]).name
        self.command = shlex.join(map(str, argv))
        self._popen = subprocess.Popen(
            [*_tether(), *argv],
            env=env,
            cwd=cwd,
            user=uid,
            group=uid,
            extra_groups=None if uid is None else [],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            start_new_session=True,
        )
        self.pid = self._popen.pid
        self.stdout = _collect(self._popen.stdout, f"{self.name}'s output")
        self.stderr = _collect(self._popen.stderr, f"{self.name}'s error output")

    def running(self) -> bool:
        return self._popen.poll() is None

    def send_signal(self, number: signal.Signals) -> None:
        self._popen.send_signal(number)

    def wait(self, timeout_s: float = DEFAULT_TIMEOUT_S) -> int:
        """Returns the exit status, or minus the signal. The streams are complete by then."""
        try:
            status = self._popen.wait(timeout_s)
        except subprocess.TimeoutExpired:
            raise DevkitError(f"still running after {timeout_s:g} s: {self.report()}") from None
        self.stdout.wait_end(_DRAIN_TIMEOUT_S)
        self.stderr.wait_end(_DRAIN_TIMEOUT_S)
        return status

    def kill(self) -> None:
        """Sends SIGKILL to the program and its process group, and waits."""
        if self.running():
            with suppress(ProcessLookupError):
                os.killpg(self.pid, signal.SIGKILL)
            self.wait()

    def report(self) -> str:
        parts = [f"$ {self.command}", self.stdout.tail(), self.stderr.tail()]
        if not self.running():
            parts.append(f"(exited with {self._popen.returncode})")
        return "\n".join(filter(None, parts))
