# SPDX-License-Identifier: LGPL-2.1-or-later
"""A snapshot, as `cpstore ls` tells of it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, Self


@dataclass(frozen=True)
class Snapshot:
    id: str
    time: str
    guest_time_ns: int
    instructions: int | None
    """Since the recording began, if that is exact."""
    is_checkpoint: bool
    final: bool
    parent: str | None = field(default=None, compare=False)
    tags: Sequence[str] = field(default=(), compare=False)

    @classmethod
    def from_listing(cls, row: Mapping[str, Any]) -> Self:
        return cls(
            id=row["id"],
            time=row["time"],
            guest_time_ns=row["guest_time_ns"],
            instructions=row["instructions"],
            is_checkpoint=row["kind"] == "checkpoint",
            final=row["final"],
            parent=row["parent"],
            tags=row["tags"],
        )

    @property
    def number(self) -> int:
        return int(self.id.rpartition("@")[2])

    @property
    def time_s(self) -> float:
        return datetime.fromisoformat(self.time).timestamp()
