# SPDX-License-Identifier: LGPL-2.1-or-later
"""The intervals that a command was asked for: which they are, and when each is there."""

import re
import sys
from collections.abc import AsyncGenerator, Sequence
from contextlib import aclosing
from dataclasses import dataclass
from typing import Self

from cpsim import intervals
from cpsim.intervals import Interval
from sbckpt import cpstore
from sbckpt.errors import NOT_FOUND, USAGE, Error
from sbckpt.snapshot import Snapshot


def _range(text: str) -> range:
    if match := re.fullmatch(r"([0-9]{1,18})?(-)?([0-9]{1,18})?", text):
        first = int(match[1] or 1)
        last = int(match[3] or sys.maxsize - 1) if match[2] else first
        if (match[1] or match[3]) and 1 <= first <= last:
            return range(first, last + 1)
    raise Error(f'"{text}" is not a range, such as 3-7, 3- or 3', USAGE)


@dataclass(frozen=True)
class Numbers:
    """The value of --intervals."""

    parts: dict[str, range]

    @classmethod
    def parse(cls, text: str) -> Self:
        return cls({part: _range(part) for part in map(str.strip, text.split(","))})

    def __contains__(self, number: int) -> bool:
        return any(number in part for part in self.parts.values())

    @property
    def stop(self) -> int:
        return max(part.stop for part in self.parts.values())

    def pick(self, series: str, listed: Sequence[Interval]) -> list[Interval]:
        """Refuses a part that names no interval, since totals without it would mislead."""
        if not listed:
            raise Error(f"{series} has no intervals: each takes two checkpoints", NOT_FOUND)
        for text, part in self.parts.items():
            if not any(interval.number in part for interval in listed):
                span = f"its first is {listed[0].number}, and its last {listed[-1].number}"
                raise Error(f"{series} has no interval {text}; {span}", NOT_FOUND)
        return [interval for interval in listed if interval.number in self]


async def each(listed: Sequence[Interval]) -> AsyncGenerator[Interval, None]:
    for interval in listed:
        yield interval


class Selection:
    def __init__(self, series: str, numbers: Numbers, follow: bool) -> None:
        self._series = series
        self._numbers = numbers
        self.follow = follow
        self.snapshots: list[Snapshot] = []
        """All of the series that are known."""
        self.failure: Error | None = None
        """What ended the following. The intervals that there are can still be done."""

    async def open(self) -> None:
        self.snapshots = await cpstore.snapshots(self._series, must_exist=not self.follow)
        if not self.follow:
            self.check()

    def check(self) -> None:
        self._numbers.pick(self._series, intervals.cut(self.snapshots).intervals)

    def asked(self, warmup: int = 0) -> list[Interval]:
        listed = intervals.cut(self.snapshots, warmup).intervals
        return [interval for interval in listed if interval.number in self._numbers]

    async def _follow(self, warmup: int) -> AsyncGenerator[Interval, None]:
        cutter = intervals.Cutter(warmup)
        try:
            async with aclosing(cpstore.watch(self._series)) as snapshots:
                async for snapshot in snapshots:
                    if not self.snapshots or snapshot.number > self.snapshots[-1].number:
                        self.snapshots.append(snapshot)
                    if (interval := cutter.add(snapshot)) and interval.number in self._numbers:
                        yield interval
                    is_boundary = snapshot.is_checkpoint or snapshot.final
                    if is_boundary and snapshot.number >= self._numbers.stop:
                        return
        except Error as error:
            self.failure = error

    def intervals(self, warmup: int) -> AsyncGenerator[Interval, None]:
        return self._follow(warmup) if self.follow else each(self.asked(warmup))
