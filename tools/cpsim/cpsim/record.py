# SPDX-License-Identifier: LGPL-2.1-or-later
"""cpsim record: runs QEMU as a producer, with a checkpoint at the start and one at the end.

A guest that boots is our own child. One that starts from a checkpoint runs under `cpstore restore`,
which builds its machine and adds the producer.
"""

import math
import signal
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass

from cpsim import intervals, qemu_arguments, signals, units
from cpsim.progress import say
from sbckpt import cpstore, programs
from sbckpt.errors import FAILED, SIGNALLED, Error
from sbckpt.monitor import GoneError, Monitor, monitored

_PRODUCER, _RESTORED_PRODUCER = "cpsim", "sbckpt"
_TICK_S = 0.1


@dataclass(frozen=True)
class Request:
    series: str
    origin: str | None
    """The checkpoint to start from, or None to boot."""
    interval_ns: int
    duration_ns: int | None
    exact: bool
    qemu_arguments: Sequence[str]


class _Recorder:
    def __init__(self, request: Request, process: programs.Process, monitor: Monitor) -> None:
        self._request = request
        self._process = process
        self._monitor = monitor
        self.signal = 0
        self.has_begun = self.has_end = self._is_terminated = False
        signals.on_ending_signals(self._signalled)

    def _signalled(self, number: int) -> None:
        if not self.signal:
            self.signal = number
            say("taking the last checkpoint; a second signal gives that up")
        elif self._process.returncode is None:
            self._process.kill()

    async def _set(self, option: str, value: str) -> None:
        path = f"/objects/{_RESTORED_PRODUCER if self._request.origin else _PRODUCER}"
        await self._monitor.call("qom-set", path=path, property=option, value=value)

    async def _begin(self) -> None:
        await self._monitor.connect()
        await self._monitor.await_restore()
        await self._monitor.call("sbckpt-save")
        self.has_begun = True
        if not qemu_arguments.has(self._request.qemu_arguments, "-S"):
            await self._monitor.call("cont")
        await self._set("interval", f"{self._request.interval_ns}ns")

    async def _run_until(self, deadline_s: float) -> None:
        while not self.signal and not self.has_end and (left := deadline_s - time.monotonic()) > 0:
            event = await self._monitor.next_event(min(left, _TICK_S))
            if event and event.name == "SHUTDOWN":
                self.has_end = event.data["reason"] == "guest-shutdown"

    async def record(self) -> None:
        await self._begin()
        end_s = time.monotonic() + (self._request.duration_ns or math.inf) / units.SECOND_NS
        # A timed checkpoint just before the last one would leave a sliver of an interval.
        await self._run_until(end_s - self._request.interval_ns / units.SECOND_NS / 2)
        await self._set("interval", "0")
        await self._run_until(end_s)
        if not self.has_end:
            await self._monitor.call("sbckpt-save")
            await self._set("on-exit", "off")  # or a sliver of an interval would follow
            self.has_end = True
        if self._request.origin:
            # To cpstore, a `quit` is a job that has failed.
            self._is_terminated = True
            await programs.end(self._process)
        else:
            await self._monitor.call("quit")

    async def exit_status(self) -> int:
        status = await programs.exit_status(self._process)
        return 0 if self._is_terminated and status == SIGNALLED + signal.SIGTERM else status


def _command(request: Request) -> Callable[[list[str]], list[str]]:
    """Makes the command line from our monitor's arguments."""
    arguments = qemu_arguments.for_recording(request.qemu_arguments, request.exact)
    if request.origin:
        head = [programs.cpstore(), "restore", request.origin, f"--series={request.series}", "--"]
    else:
        program, *arguments = qemu_arguments.for_booting(arguments)
        series = qemu_arguments.escaped(request.series)
        head = [program, "-object", f"sbckpt,id={_PRODUCER},series={series}"]
    return lambda wiring: [*head, *wiring, "-S", *arguments]


async def record(request: Request) -> int:
    command, series = _command(request), request.series
    if await cpstore.snapshots(series, must_exist=False):
        raise Error(f'{series} exists; record under another name, or "cpstore rm {series}"')

    # In a session of its own QEMU still reads the terminal, but a Ctrl-C does not end it.
    async with monitored(command, start_new_session=True) as (process, monitor):
        recorder = _Recorder(request, process, monitor)
        with suppress(GoneError):
            await recorder.record()
        status = await recorder.exit_status()
    if request.origin and not recorder.has_begun:
        raise Error(f"cannot record from {request.origin}", status or FAILED)
    if status:
        program = "cpstore restore" if request.origin else "QEMU"
        raise Error(f"{program} exited with status {status}", status)

    found = intervals.cut(await cpstore.snapshots(series, must_exist=False)).intervals
    span = f", from {found[0].id} to {found[-1].next.id}" if found else ""
    say(f"recorded {units.counted(len(found), 'interval')}{span}")
    if recorder.signal:
        return SIGNALLED + recorder.signal
    if not recorder.has_end and not (found and found[-1].next.final):
        say("QEMU exited before the guest powered off, so the recording stops short of that")
        return FAILED
    return 0
