# SPDX-License-Identifier: LGPL-2.1-or-later
"""Runs the jobs of some intervals as these come, shows how far they are, and heeds a Ctrl-C."""

import asyncio
from collections.abc import AsyncGenerator
from contextlib import aclosing

from cpsim import signals
from cpsim.executor import Executor
from cpsim.intervals import Interval
from cpsim.progress import Progress, say
from cpsim.scheduler import Scheduler
from sbckpt.errors import SIGNALLED

_SHOW_S = 0.5


async def _show(progress: Progress) -> None:
    while True:
        progress.show()
        await asyncio.sleep(_SHOW_S)


async def run(
    scheduler: Scheduler, executor: Executor, source: AsyncGenerator[Interval, None]
) -> int:
    """Returns 0 once every job has ended, or 128 + the signal that cancelled them."""

    async def feed() -> None:
        try:
            async with asyncio.TaskGroup() as tasks, aclosing(source):
                async for interval in source:
                    await scheduler.add(interval, tasks)
                scheduler.progress.more_may_come = False
        except ExceptionGroup as group:
            raise group.exceptions[0] from None

    def signalled(number: int) -> None:
        if not received:
            say("cancelling the jobs")
            work.cancel()
        received.append(number)

    received: list[int] = []
    work, showing = asyncio.create_task(feed()), asyncio.create_task(_show(scheduler.progress))
    signals.on_ending_signals(signalled)
    try:
        await work
    except asyncio.CancelledError:
        return SIGNALLED + received[0]
    finally:
        showing.cancel()
        await executor.close()
    signals.reset_ending_signals()
    return 0
