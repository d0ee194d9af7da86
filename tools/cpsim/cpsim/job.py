# SPDX-License-Identifier: LGPL-2.1-or-later
"""The process that a job script runs, on whichever node. It does one attempt and says how."""

import asyncio
import os
import signal
import socket
import sys
import time
from pathlib import Path

from cpsim import command, files, programs, simulation
from cpsim.attempt import Attempt, Outcome
from cpsim.errors import SIGNALLED, CpsimError


def _explain(attempt: Attempt, outcome: Outcome, status: int) -> None:
    if status > SIGNALLED and status - SIGNALLED in signal.valid_signals():
        number = status - SIGNALLED
        outcome.status = "killed"
        outcome.error = f"ended by signal {number} ({signal.strsignal(number)})"
    elif status != 0 and outcome.status == "ok":
        last_line = files.tail(attempt.log, 400).rpartition("\n")[2]
        outcome.status = "failed"
        outcome.error = f"exit status {status}{': ' if last_line else ''}{last_line}"


async def _work(attempt: Attempt, outcome: Outcome) -> int:
    os.chdir(attempt.order.working_folder)
    if attempt.order.store:
        os.environ["SBCKPT_STORE"] = attempt.order.store
    run = simulation.run if attempt.order.recipe.command is None else command.run
    return await run(attempt, outcome)


async def _attend(attempt: Attempt, outcome: Outcome) -> None:
    def signalled(number: int) -> None:
        received.append(number)
        work.cancel()

    received: list[int] = []
    work = asyncio.create_task(_work(attempt, outcome))
    programs.on_ending_signals(signalled)
    try:
        _explain(attempt, outcome, await work)
    except asyncio.CancelledError:
        _explain(attempt, outcome, SIGNALLED + received[0])
    except (CpsimError, OSError) as error:
        outcome.status, outcome.error = "failed", str(error)


def _started_s() -> float:
    """When this process began. Python's own start is a good part of a short job."""
    since_boot_s = int(programs.stat_fields(os.getpid())[19]) / os.sysconf("SC_CLK_TCK")
    return time.time() - (time.clock_gettime(time.CLOCK_BOOTTIME) - since_boot_s)


def main() -> None:
    attempt = Attempt.open(Path(sys.argv[2]))
    if not attempt:
        sys.exit(f"cpsim: there is no job in {sys.argv[2]}; every node must see that folder")
    outcome = Outcome("ok", host=socket.gethostname(), started_s=_started_s())
    asyncio.run(_attend(attempt, outcome))
    outcome.ended_s = time.time()
    attempt.write_outcome(outcome)
    if outcome.status == "killed" and os.getpgrp() == os.getpid():
        os.killpg(0, signal.SIGKILL)  # whatever a command has started, if nobody else is left to
    sys.exit(outcome.status != "ok")
