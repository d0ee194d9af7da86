# SPDX-License-Identifier: LGPL-2.1-or-later
"""A running QEMU: its monitor, its serial console and its process."""

import os
import re
import select
import signal
import socket
import struct
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from devkit.harness import DEFAULT_TIMEOUT_S
from devkit.harness.child import Child
from devkit.harness.monitor import CommandError, Event, Monitor
from devkit.harness.stream import Stream
from devkit.process import DevkitError

_LIVENESS_CHECK_S = 0.2


def _listen(path: Path) -> socket.socket:
    listener = socket.socket(socket.AF_UNIX)
    listener.bind(str(path))
    path.chmod(0o666)
    listener.listen()
    return listener


class VM:
    """QEMU connects to us, so nothing that it prints is lost and no socket is polled for.

    QEMU sends no events until the monitor is connected; start it with -S to see them all.
    """

    def __init__(self, sockets: Path, start: Callable[[list[str]], Child]) -> None:
        """`start` runs QEMU with the given arguments added. `sockets` prefixes two file names."""
        qmp_path, console_path = sockets.with_suffix(".qmp"), sockets.with_suffix(".console")
        qmp, console = _listen(qmp_path), _listen(console_path)
        self.console = Stream("the guest's console")
        self._monitor = Monitor()
        self._console_socket: socket.socket | None = None
        self._console_accepted = threading.Event()
        self._qemu_pid: int | None = None

        self.process = start(
            [
                *("-display", "none"),
                *("-qmp", f"unix:{qmp_path}"),
                *("-chardev", f"socket,id=console,path={console_path}"),
                *("-serial", "chardev:console"),
            ]
        )
        self.stderr = self.process.stderr
        threading.Thread(target=self._serve_monitor, args=(qmp,), daemon=True).start()
        threading.Thread(target=self._serve_console, args=(console,), daemon=True).start()

    def _accept(self, listener: socket.socket) -> socket.socket | None:
        with listener:
            while True:
                running = self.process.running()
                if select.select([listener], [], [], _LIVENESS_CHECK_S if running else 0)[0]:
                    return listener.accept()[0]
                if not running:
                    return None

    def _serve_monitor(self, listener: socket.socket) -> None:
        if connection := self._accept(listener):
            with connection:
                peer = connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12)
                self._qemu_pid = struct.unpack("iII", peer)[0]
                self._monitor.serve(connection)
                self._qemu_pid = None
        self._monitor.end()

    def _serve_console(self, listener: socket.socket) -> None:
        self._console_socket = self._accept(listener)
        self._console_accepted.set()
        if self._console_socket:
            with self._console_socket:
                self.console.collect(self._console_socket.fileno())
        self.console.end()

    @contextmanager
    def _explained(self) -> Iterator[None]:
        """Adds QEMU's own words to a failed wait."""
        try:
            yield
        except CommandError:
            raise
        except DevkitError as error:
            self.stderr.wait_end(0.5)
            raise DevkitError(f"{error}\n{self.process.report()}") from None

    @property
    def pid(self) -> int:
        """QEMU's own process, also behind `cpstore restore` or -daemonize."""
        self.qmp("query-status")
        assert self._qemu_pid
        return self._qemu_pid

    def qmp(self, command: str, /, **arguments: object) -> Any:
        """Runs a command; a_b= stands for "a-b". Raises CommandError if QEMU refuses."""
        with self._explained():
            dashed = {name.replace("_", "-"): value for name, value in arguments.items()}
            return self._monitor.execute(command, dashed)

    def hmp(self, line: str) -> str:
        return str(self.qmp("human-monitor-command", command_line=line)).replace("\r", "")

    def events(self, name: str | None = None) -> list[Event]:
        """The events so far."""
        return [event for event in self._monitor.events if name in (None, event.name)]

    def wait_event(self, name: str, timeout_s: float = DEFAULT_TIMEOUT_S, **data: object) -> Event:
        """Waits for an event whose data includes `data`. Each event is returned once only.

        "A|B" waits for either.
        """
        with self._explained():
            return self._monitor.wait_event(name, data, timeout_s)

    def pauses_ms(self) -> list[float]:
        """The time from each STOP so far to the RESUME that followed it."""
        pauses, stopped = [], None
        for event in self.events():
            if event.name == "STOP":
                stopped = event
            elif event.name == "RESUME" and stopped:
                pauses.append((event.time_s - stopped.time_s) * 1000)
                stopped = None
        return pauses

    def floor_ms(self) -> float:
        """Stops a running guest, saves its devices alone and resumes it. Returns the pause."""
        self.qmp("xen-save-devices-state", filename=os.devnull, live=False)
        self.qmp("query-status")  # by its answer, the events before it are on record
        return self.pauses_ms()[-1]

    def checkpoint(self, **arguments: object) -> str:
        """Takes a checkpoint, waits until it is stable and returns its id."""
        snapshot = str(self.qmp("sbckpt-save", **arguments)["id"])
        event = self.wait_event("SBCKPT_STABLE|SBCKPT_FAILED", id=snapshot)
        if event.name == "SBCKPT_FAILED":
            raise DevkitError(f"{snapshot} failed: {event.data}\n{self.stderr.tail()}")
        return snapshot

    def rewind(self, snapshot: str, **arguments: object) -> Any:
        """Returns QEMU's answer. Nothing that the guest has printed so far is matched later."""
        loaded = self.qmp("sbckpt-load", id=snapshot, **arguments)
        self.console.skip()
        return loaded

    def expect(self, pattern: str, timeout_s: float = DEFAULT_TIMEOUT_S) -> re.Match[str]:
        """Waits for the console's next match of a regular expression."""
        with self._explained():
            return self.console.expect(pattern, timeout_s)

    def send(self, line: str) -> None:
        """Types a line on the console."""
        self._console_accepted.wait(DEFAULT_TIMEOUT_S)
        try:
            if not self._console_socket:
                raise BrokenPipeError
            self._console_socket.sendall(f"{line}\n".encode())
        except OSError:
            raise DevkitError(f"the console is not connected\n{self.process.report()}") from None

    def run(self, command: str, timeout_s: float = DEFAULT_TIMEOUT_S) -> str:
        """Runs a line in the test guest's shell, and returns what it printed if it succeeded."""
        self.send(f"echo '<<<'; {{ {command}\n}}; echo \">>> $?\"")
        match = self.expect(r"<<<\n((?s:.*?))>>> (\d+)\n", timeout_s)
        if match[2] != "0":
            raise DevkitError(f"in the guest, `{command}` exited with {match[2]}:\n{match[1]}")
        return match[1]

    def wait(self, timeout_s: float = DEFAULT_TIMEOUT_S) -> int:
        """Waits for the exit status. The console and the events are complete by then."""
        status = self.process.wait(timeout_s)
        self.console.wait_end(timeout_s)
        self._monitor.wait_end(timeout_s)
        return status

    def power_off(self) -> int:
        """Has the test guest's shell unmount the disk and power off."""
        self.send("exit")
        return self.wait()

    def quit(self) -> int:
        with suppress(DevkitError):  # QEMU may hang up before it answers
            self._monitor.execute("quit", {})
        return self.wait()

    def kill(self) -> None:
        """kill -9, and wait."""
        if pid := self._qemu_pid:
            with suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)
        self.process.kill()
        self.wait()
