# SPDX-License-Identifier: LGPL-2.1-or-later
"""The folder of --out. Whatever a later run must know is in it, and nothing is overwritten.

run.json                  the recipe
intervals/N/attempt-K/    see attempt.py
vectors/                  the first pass of --sample, which is such a folder itself
"""

import fcntl
import secrets
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field
from pathlib import Path

from cpsim import files, privacy
from cpsim.attempt import Attempt, Order, Outcome, Recipe
from cpsim.intervals import Interval
from sbckpt.errors import IN_USE, Error

_VERSION = 1
_LOCK = ".lock"


@dataclass
class History:
    """An interval and its attempts, oldest first."""

    interval: Interval
    attempts: list[tuple[Attempt, Outcome]] = field(default_factory=list)

    @property
    def best(self) -> tuple[Attempt, Outcome] | None:
        """The one that succeeded, or else the last."""
        good = [each for each in self.attempts if each[1].status == "ok"]
        return (good or self.attempts)[-1] if self.attempts else None

    @property
    def status(self) -> str:
        return self.best[1].status if self.best else "pending"


def _differences(old: Recipe, new: Recipe) -> Iterator[str]:
    if old.series != new.series:
        yield f"from the series {old.series}"
    before, now = (each.plugin and each.plugin.name + each.plugin.arguments for each in (old, new))
    if before != now:
        yield f"with --plugin {before}" if before else "without --plugin"
    elif old.plugin and new.plugin and old.plugin.sha256 != new.plugin.sha256:
        yield f"with another build of the plugin {old.plugin.name}"
    if old.command != new.command:
        yield f"with --command {old.command!r}" if old.command else "without --command"
    if old.warmup != new.warmup:
        yield f"with --warmup {old.warmup}"
    if old.qemu_arguments != new.qemu_arguments:
        yield f"with the QEMU arguments {old.qemu_arguments}"


class Folder:
    def __init__(self, path: Path, recipe: Recipe, remedy: str) -> None:
        self._remedy = remedy
        self.path = path
        self.recipe = recipe
        self.token = self._claim()
        """Tells this folder's jobs from all others."""
        self.histories: dict[int, History] = {}
        attempts = list(filter(None, map(Attempt.open, path.glob("intervals/*/attempt-*"))))
        for attempt in sorted(attempts, key=lambda each: each.order.submitted_s):
            self.history(attempt.order.interval).attempts.append((attempt, attempt.read_outcome()))
        self.run = 1 + max((attempt.order.run for attempt in attempts), default=0)

    def _refusal(self, how: str) -> Error:
        return Error(f"{self.path} was made {how}; {self._remedy}")

    def _claim(self) -> str:
        marker = self.path / "run.json"
        if not marker.exists():
            token, recipe = secrets.token_hex(4), asdict(self.recipe)
            files.write_json(marker, {"cpsim": _VERSION, "token": token, "recipe": recipe})
        value = files.read_json(marker)
        if not isinstance(value, dict) or value.get("cpsim") != _VERSION:
            raise Error(f"{marker} is not of this version of cpsim; {self._remedy}")
        if found := list(_differences(Recipe.from_json(value["recipe"]), self.recipe)):
            raise self._refusal(" and ".join(found))
        return str(value["token"])

    def history(self, interval: Interval) -> History:
        return self.histories.setdefault(interval.number, History(interval))

    def check_recording(self, current: Sequence[Interval]) -> None:
        """A name can be used again, so recordings are told apart by their checkpoints' times."""
        pairs = [
            (self.histories[interval.number].interval, interval)
            for interval in current
            if interval.number in self.histories
        ]
        if self.histories and (not pairs or any(old.first != new.first for old, new in pairs)):
            raise self._refusal(f"from another recording of {self.recipe.series}")
        if pruned := [old for old, new in pairs if old.next != new.next]:
            raise self._refusal(f"before {pruned[0].next.id} went")

    def new_attempt(self, order: Order) -> Attempt:
        parent = self.path / f"intervals/{order.interval.number}"
        taken = (each.name.removeprefix("attempt-") for each in parent.glob("attempt-*"))
        number = 1 + max(map(int, filter(str.isdecimal, taken)), default=0)
        return Attempt.create(parent / f"attempt-{number}", order)


@contextmanager
def opened(path: Path, recipe: Recipe, option: str = "--out") -> Iterator[Folder]:
    """Makes the folder that the option names if need be, and keeps other runs out of it."""
    path, remedy = path.absolute(), f"give another {option}"
    privacy.make_folder(path)
    names = {each.name for each in path.iterdir()}
    if names and _LOCK not in names and "run.json" not in names:
        raise Error(f"{path} holds files that are not cpsim's; {remedy}")
    with (path / _LOCK).open("w") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise Error(f"another cpsim run is using {path}", IN_USE) from None
        yield Folder(path, recipe, remedy)
