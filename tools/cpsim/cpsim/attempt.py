# SPDX-License-Identifier: LGPL-2.1-or-later
"""One try at one interval. Its folder is all that `cpsim run` and the job share."""

import shlex
import sys
import time
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, Literal, Self

from cpsim import files, privacy
from cpsim.intervals import Interval
from cpsim.plugins import Metrics, Plugin
from sbckpt.snapshot import Snapshot

Status = Literal["ok", "unjoined", "mismatch", "diverged", "failed", "killed", "hung", "cancelled"]
FINAL: tuple[Status, ...] = ("ok", "unjoined", "mismatch", "diverged")
"""Not worth another try, in which the guest would do the same."""

WORKER_FD = "CPSIM_WORKER_FD"
"""Names a socket. A job says there that it has ended and is still at hand, and gets another."""

_LOST = "the job was killed outright, or could not start"
_BY_GUEST_TIME = "cpsim 0.1.0 ended it by guest time, and not where its work was done"
# Runs this very copy of cpsim, however it was installed, and leaves the environment alone.
_BOOTSTRAP = "import sys; sys.path.insert(0, sys.argv[1]); import cpsim.job; cpsim.job.main()"


@dataclass(frozen=True)
class Recipe:
    """All that bears on an interval's results."""

    series: str
    plugin: Plugin | None
    command: str | None
    warmup: int
    qemu_arguments: list[str]

    @classmethod
    def from_json(cls, value: Mapping[str, Any]) -> Self:
        plugin = value["plugin"] and Plugin(**value["plugin"])
        return cls(**{**value, "plugin": plugin})


@dataclass(frozen=True)
class Order:
    recipe: Recipe
    interval: Interval
    cpstore: str
    store: str | None
    working_folder: str
    has_serial_port: bool
    run: int
    """Which `cpsim run` on the folder gave it, from 1."""
    trial_ns: int | None = None
    """Stop after simulating for so long."""
    last: Snapshot | None = None
    """The end of the intervals that follow without a gap, if the job may keep its QEMU for them."""
    submitted_s: float = field(default_factory=time.time)

    @classmethod
    def from_json(cls, value: Mapping[str, Any]) -> Self:
        recipe, interval = Recipe.from_json(value["recipe"]), Interval.from_json(value["interval"])
        last = value.get("last") and Snapshot(**value["last"])
        return cls(**{**value, "recipe": recipe, "interval": interval, "last": last})


@dataclass
class Outcome:
    status: Status
    error: str | None = None
    host: str | None = None
    started_s: float | None = None
    ended_s: float | None = None
    search_ns: int | None = None
    """For the ends of the interval and of its warm-up."""
    restore_ns: int | None = None
    warmup_ns: int | None = None
    simulate_ns: int | None = None
    fraction: float = 1.0
    """How much of its interval a trial got through."""
    instructions: int | None = None
    likeness: float | None = None
    matches_next: bool | None = None
    differences: list[dict[str, Any]] = field(default_factory=list)
    metrics: Metrics = field(default_factory=dict)


@dataclass(frozen=True)
class Beat:
    """A job that is getting on keeps changing this."""

    fraction: float
    mark: float


class Attempt:
    def __init__(self, folder: Path, order: Order) -> None:
        self.folder = folder
        self.order = order
        self.script = folder / "job.sh"
        self.log = folder / "log"
        self.console = folder / "console"

    @classmethod
    def create(cls, folder: Path, order: Order) -> Self:
        attempt = cls(folder, order)
        privacy.make_folder(folder)
        attempt.log.touch()
        argv = [sys.executable, "-Pc", _BOOTSTRAP, str(Path(__file__).parents[1]), str(folder)]
        script = f"#!/bin/sh\nexec {shlex.join(argv)}\n"
        attempt.script.write_text(script, errors="surrogateescape")
        files.write_json(folder / "job.json", asdict(order))
        return attempt

    @classmethod
    def open(cls, folder: Path) -> Self | None:
        order = files.read_json(folder / "job.json")
        return cls(folder, Order.from_json(order)) if order else None

    def read_outcome(self) -> Outcome:
        # Unlike opening a file, listing the folder makes NFS forget that it was absent.
        there = {path.name for path in self.folder.iterdir()}
        own, ruling = (
            files.read_json(self.folder / name) if name in there else None
            for name in ("outcome.json", "ruling.json")
        )
        outcome = Outcome(**(own or ruling or {"status": "killed", "error": _LOST}))
        if ruling and outcome.status not in FINAL:
            outcome.status, outcome.error = ruling["status"], ruling["error"]
        is_simulated = self.order.recipe.command is None
        if outcome.status == "ok" and is_simulated and outcome.instructions is None:
            outcome.status, outcome.error, outcome.metrics = "unjoined", _BY_GUEST_TIME, {}
        return outcome

    def write_ruling(self, ruling: Outcome) -> None:
        """How the run saw the job end. One that was ended knows only that it got a signal."""
        files.write_json(self.folder / "ruling.json", asdict(ruling))

    def write_outcome(self, outcome: Outcome) -> None:
        files.write_json(self.folder / "outcome.json", asdict(outcome))

    def read_beat(self) -> Beat | None:
        value = files.read_json(self.folder / "progress.json")
        return Beat(**value) if value else None

    def write_beat(self, beat: Beat) -> None:
        files.write_json(self.folder / "progress.json", asdict(beat))
