# SPDX-License-Identifier: LGPL-2.1-or-later
"""The signals that end a run or a job."""

import asyncio
import signal
from collections.abc import Callable

_ENDING_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


def reset_ending_signals() -> None:
    for number in _ENDING_SIGNALS:
        asyncio.get_running_loop().remove_signal_handler(number)


def on_ending_signals(handler: Callable[[int], object]) -> None:
    """Under nohup, a hang-up stays ignored."""
    for number in _ENDING_SIGNALS:
        if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:
            asyncio.get_running_loop().add_signal_handler(number, handler, int(number))
