# SPDX-License-Identifier: LGPL-2.1-or-later
"""What is said on standard error: messages, and how far a run has come."""

import math
import shutil
import sys
import time
from contextlib import suppress

from cpsim import units

_CLEAR_LINE = "\r\x1b[K"
_LOG_EVERY_S = 10


def _write(text: str) -> None:
    with suppress(OSError):  # a terminal that has hung up must not keep jobs from being cancelled
        print(_CLEAR_LINE if sys.stderr.isatty() else "", text, sep="", end="", file=sys.stderr)
        sys.stderr.flush()


def say(message: str) -> None:
    _write(f"cpsim: {message}\n")


class Progress:
    """Counts the intervals that this run has to do. A terminal has one line that is redrawn."""

    def __init__(self) -> None:
        self.total = self.ok = self.failed = 0
        self.more_may_come = False
        self.running: dict[int, float] = {}
        """The fraction that is done of each, by number."""
        self._began_s = 0.0
        self._logged_s = 0.0

    def _remaining_s(self) -> float | None:
        done = self.ok + self.failed + sum(self.running.values())
        return (time.monotonic() - self._began_s) * (self.total - done) / done if done else None

    def _line(self) -> str:
        parts = [f"{self.ok} of {self.total}{'+' if self.more_may_come else ''} done"]
        parts += [f"{self.failed} failed"] if self.failed else []
        parts += [f"{len(self.running)} running"]
        if remaining_s := self._remaining_s():
            bound = "at least" if self.more_may_come else "about"
            parts += [f"{bound} {units.duration(math.ceil(remaining_s))} left"]
        return ", ".join(parts)

    def show(self) -> None:
        now_s = time.monotonic()
        if not self.running and not self.ok + self.failed:
            self._began_s = now_s  # a wait for the queue or the producer says nothing of speed
        if sys.stderr.isatty():
            _write(self._line()[: shutil.get_terminal_size().columns - 1])
        elif self._remaining_s() and now_s - self._logged_s >= _LOG_EVERY_S:
            self._logged_s = now_s
            say(self._line())
