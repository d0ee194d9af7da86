# SPDX-License-Identifier: LGPL-2.1-or-later
"""How a series falls into intervals."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, Self

from sbckpt.snapshot import Snapshot


@dataclass(frozen=True)
class Interval:
    first: Snapshot
    next: Snapshot
    start: Snapshot
    """What the job restores: `first`, or an earlier checkpoint to warm up from."""

    @classmethod
    def from_json(cls, value: Mapping[str, Any]) -> Self:
        return cls(**{name: Snapshot(**snapshot) for name, snapshot in value.items()})

    @property
    def id(self) -> str:
        return self.first.id

    @property
    def number(self) -> int:
        return self.first.number

    @property
    def exact(self) -> bool:
        return self.first.instructions is not None and self.next.instructions is not None

    @property
    def warms_up(self) -> bool:
        return self.start != self.first

    @property
    def guest_time_ns(self) -> int:
        return self.next.guest_time_ns - self.first.guest_time_ns

    @property
    def recorded_s(self) -> float:
        """How long it took the producer, with one pause."""
        return max(0.0, self.next.time_s - self.first.time_s)


@dataclass(frozen=True)
class Recording:
    intervals: list[Interval]
    gaps: int
    """How often one run ends and another begins. What the guest did there is in no interval."""


def _goes_back(earlier: Snapshot, later: Snapshot) -> bool:
    """Whether the later one descends from a checkpoint of the series before the earlier one."""
    series, _, number = (later.parent or "").rpartition("@")
    return earlier.id.startswith(f"{series}@") and int(number) < earlier.number


def _continues(earlier: Snapshot, later: Snapshot) -> bool:
    """A series that was appended to holds several runs, and no interval spans two."""
    return (
        later.guest_time_ns >= earlier.guest_time_ns
        and not _goes_back(earlier, later)
        and (later.instructions is None) == (earlier.instructions is None)
        and (later.instructions or 0) >= (earlier.instructions or 0)
    )


class Cutter:
    """Takes a series' snapshots in order, and gives each interval as its end comes."""

    def __init__(self, warmup: int) -> None:
        self._warmup = warmup
        self._recent: list[Snapshot] = []
        self.runs = 0

    def add(self, snapshot: Snapshot) -> Interval | None:
        if not snapshot.is_checkpoint and not snapshot.final:
            return None
        if self._recent and not _continues(self._recent[-1], snapshot):
            self._recent = []
        self.runs += not self._recent
        interval = Interval(self._recent[-1], snapshot, self._recent[0]) if self._recent else None
        self._recent = [] if snapshot.final else [*self._recent, snapshot][-self._warmup - 1 :]
        return interval


def cut(snapshots: Iterable[Snapshot], warmup: int = 0) -> Recording:
    cutter = Cutter(warmup)
    found = list(filter(None, map(cutter.add, snapshots)))
    return Recording(found, max(0, cutter.runs - 1))
