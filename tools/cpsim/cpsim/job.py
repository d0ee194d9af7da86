# SPDX-License-Identifier: LGPL-2.1-or-later
"""The process that a job script runs, on whichever node. It does an attempt and says how.

On the machine of `cpsim run`, one that has kept its QEMU is then given the next.
"""

import asyncio
import os
import signal
import socket
import sys
import time
from contextlib import aclosing, suppress
from pathlib import Path

from cpsim import command, files, signals, simulation, usage
from cpsim.attempt import WORKER_FD, Attempt, Outcome
from cpsim.worker import Worker
from sbckpt.errors import SIGNALLED, Error


def _explain(attempt: Attempt, outcome: Outcome, status: int) -> None:
    if status > SIGNALLED and status - SIGNALLED in signal.valid_signals():
        number = status - SIGNALLED
        outcome.status = "killed"
        outcome.error = f"ended by signal {number} ({signal.strsignal(number)})"
    elif status != 0 and outcome.status == "ok":
        last_line = files.tail(attempt.log, 400).rpartition("\n")[2]
        outcome.status = "failed"
        outcome.error = f"exit status {status}{': ' if last_line else ''}{last_line}"


async def _work(attempt: Attempt, outcome: Outcome, worker: Worker) -> int:
    os.chdir(attempt.order.working_folder)
    if attempt.order.store:
        os.environ["SBCKPT_STORE"] = attempt.order.store
    if attempt.order.last:
        return await worker.run(attempt, outcome)
    await worker.aclose()
    run = simulation.run if attempt.order.recipe.command is None else command.run
    return await run(attempt, outcome)


async def _attend(
    attempt: Attempt, worker: Worker, started_s: float, received: list[int]
) -> Outcome:
    outcome = Outcome("ok", host=socket.gethostname(), started_s=started_s)
    try:
        _explain(attempt, outcome, await _work(attempt, outcome, worker))
    except asyncio.CancelledError:
        _explain(attempt, outcome, SIGNALLED + received[0])
    except (Error, OSError) as error:
        outcome.status, outcome.error = "failed", str(error)
    outcome.ended_s = time.time()
    attempt.write_outcome(outcome)
    return outcome


async def _next_attempt(link: socket.socket) -> Attempt | None:
    """From then on, this process prints to its log."""
    link.sendall(b"\n")
    name = b""
    while not name.endswith(b"\0"):
        if not (part := await asyncio.get_running_loop().sock_recv(link, 4096)):
            return None
        name += part
    if attempt := Attempt.open(Path(os.fsdecode(name[:-1]))):
        with attempt.log.open("ab") as log:
            os.dup2(log.fileno(), sys.stdout.fileno())
            os.dup2(log.fileno(), sys.stderr.fileno())
    return attempt


async def _serve(attempt: Attempt, link: socket.socket | None) -> Outcome:
    """Returns the outcome of the last attempt."""

    def signalled(number: int) -> None:
        received.append(number)
        if task:
            task.cancel()

    received: list[int] = []
    task = asyncio.current_task()
    signals.on_ending_signals(signalled)
    async with aclosing(Worker()) as worker:
        outcome = await _attend(attempt, worker, _started_s(), received)
        with suppress(asyncio.CancelledError, OSError):
            while link and outcome.status == "ok" and worker.has_qemu:
                if not (following := await _next_attempt(link)):
                    break
                outcome = await _attend(following, worker, time.time(), received)
    return outcome


def _take_link() -> socket.socket | None:
    if not (fd := os.environ.pop(WORKER_FD, None)):
        return None
    link = socket.socket(fileno=int(fd))
    link.setblocking(False)
    return link


def _started_s() -> float:
    """When this process began. Python's own start is a good part of a short job."""
    since_boot_s = int(usage.stat_fields(os.getpid())[19]) / os.sysconf("SC_CLK_TCK")
    return time.time() - (time.clock_gettime(time.CLOCK_BOOTTIME) - since_boot_s)


def main() -> None:
    attempt = Attempt.open(Path(sys.argv[2]))
    if not attempt:
        sys.exit(f"cpsim: there is no job in {sys.argv[2]}; every node must see that folder")
    outcome = asyncio.run(_serve(attempt, _take_link()))
    if outcome.status == "killed" and os.getpgrp() == os.getpid():
        os.killpg(0, signal.SIGKILL)  # whatever a command has started, if nobody else is left to
    sys.exit(outcome.status != "ok")
