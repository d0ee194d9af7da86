# SPDX-License-Identifier: LGPL-2.1-or-later
"""TCG plugins: finding them, and reading the results of those that are known."""

import hashlib
import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from cpsim.qemu_arguments import escaped
from sbckpt import programs
from sbckpt.errors import USAGE, Error

Metrics = dict[str, Any]
"""Numbers by name. Those of hotpages also have a list, "pages"."""

LOG = "plugin.log"
WARMUP_LOG = "warmup.log"
_BLOCKS_HEADING = "block, instructions"


@dataclass(frozen=True)
class Plugin:
    name: str
    path: str
    sha256: str
    arguments: str
    """Empty, or with a leading comma."""

    @property
    def settings(self) -> dict[str, str]:
        """The arguments by name. As in QEMU, ",," is a comma, and a bare name is switched on."""
        members = (each.replace(",,", ",") for each in re.findall(r"(?:,,|[^,])+", self.arguments))
        pairs = (member.partition("=") for member in members)
        return {name: value if equals else "on" for name, equals, value in pairs}

    def option(self, folder: Path) -> str:
        """The value of -plugin for a job."""
        given = self.arguments.replace("{dir}", escaped(folder))
        return f"file={escaped(self.path)}{given}{reader(self).more_arguments(given, folder)}"


def find(text: str) -> Plugin:
    """Takes NAME[,ARGS], where NAME is a file or one of QEMU's own plugins."""
    given, comma, arguments = text.partition(",")
    name = Path(given).name.removesuffix(".so").removeprefix("lib")
    folder = Path(programs.qemu()).resolve().parents[1] / "lib/qemu/plugins"
    is_path = "/" in given or (given.endswith(".so") and Path(given).exists())
    path = Path(given).absolute() if is_path else folder / f"lib{name}.so"
    if not path.is_file():
        names = sorted(each.stem.removeprefix("lib") for each in folder.glob("lib*.so"))
        known = f"; give a path, or one of {', '.join(names)}" if names else f" in {folder}"
        raise Error(f'there is no plugin "{given}"{known}', USAGE)
    if name == "bbv" and "outfile=" in arguments:
        raise Error("each job gives bbv an outfile in its own folder; leave that out", USAGE)
    return Plugin(name, str(path), hashlib.sha256(path.read_bytes()).hexdigest(), comma + arguments)


class Reader:
    """For a plugin that is not known, and so the base of the others."""

    warms_up = True
    """False if what it counts does not depend on what went before."""
    can_subtract = False
    """Whether the difference of two reports is exactly that of a new QEMU."""
    note = ""

    def more_arguments(self, given: str, folder: Path) -> str:
        return ""

    def defaults(self, plugin: Plugin) -> dict[str, str]:
        """The settings that are in force although they were not given."""
        return {}

    def read(self, folder: Path) -> Metrics:
        return {}

    def subtract(self, report: str, earlier: str) -> str:
        raise NotImplementedError

    def nothing(self, folder: Path) -> Metrics:
        """Of a job whose guest powered off as its warm-up ended."""
        return {}

    def total(self, each: Sequence[Metrics]) -> Metrics:
        names = dict.fromkeys(name for metrics in each for name in metrics if name != "pages")
        return {name: sum(metrics.get(name, 0) for metrics in each) for name in names}

    def scaled(self, metrics: Metrics, factor: float) -> Metrics:
        """As if there had been so many times as much of the same work. It is meant for `total`."""
        return {name: value * factor for name, value in metrics.items()}

    def charted(self, names: Sequence[str]) -> list[str]:
        return list(names)


def _table(log: Path, heading: str) -> tuple[str, list[str]]:
    """The heading's line, and the lines from there to the next empty one."""
    match = re.search(f"^({heading}.*)\n((?:.+\n)*)", log.read_text(errors="replace"), re.MULTILINE)
    if not match:
        raise Error(f"the plugin's results are not in {log}")
    return match[1], match[2].splitlines()


class _Cache(Reader):
    _LEVELS = ("data", "instruction", "l2")
    _L1 = "dcachesize=16384 dassoc=8 dblksize=64 icachesize=16384 iassoc=8 iblksize=64 evict=lru"
    _L2 = "l2=on l2cachesize=2097152 l2assoc=16 l2blksize=64"

    def defaults(self, plugin: Plugin) -> dict[str, str]:
        # Each setting of the L2 switches it on, and the last one decides.
        given = plugin.settings
        switches = [value for name, value in given.items() if name.startswith("l2")]
        has_l2 = bool(switches) and switches[-1] not in ("off", "no", "false", "n")
        pairs = (
            each.split("=") for each in f"{self._L1} {self._L2 if has_l2 else 'l2=off'}".split()
        )
        return {name: value for name, value in pairs if name not in given}

    def _counts(self, log: Path) -> Metrics:
        heading, rows = _table(log, "core #, data accesses")
        levels = self._LEVELS if "l2" in heading else self._LEVELS[:2]
        names = [f"{level}_{what}" for level in levels for what in ("accesses", "misses")]
        # The last row is the only core's, or the sum. It leaves out an L2 that never missed.
        numbers = [int(word) for word in rows[-1].split()[1:] if "%" not in word] + [0, 0]
        return dict(zip(names, numbers, strict=False))

    def _with_rates(self, counts: Metrics) -> Metrics:
        levels = [level for level in self._LEVELS if f"{level}_accesses" in counts]
        return counts | {
            f"{level}_miss_rate": counts[f"{level}_misses"] / max(1, counts[f"{level}_accesses"])
            for level in levels
        }

    def read(self, folder: Path) -> Metrics:
        counts = self._counts(folder / LOG)
        if (folder / WARMUP_LOG).exists():
            before = self._counts(folder / WARMUP_LOG)
            counts = {name: count - before[name] for name, count in counts.items()}
        return self._with_rates(counts)

    def nothing(self, folder: Path) -> Metrics:
        return self._with_rates(dict.fromkeys(self._counts(folder / WARMUP_LOG), 0))

    def total(self, each: Sequence[Metrics]) -> Metrics:
        return self._with_rates(super().total(each))

    def charted(self, names: Sequence[str]) -> list[str]:
        return [name for name in names if name.endswith("_rate")]


class _HotPages(Reader):
    warms_up = False
    note = "The plugin lists 50 pages for each interval, and these figures count only those."
    _LISTED = 50

    def _hottest(self, pages: Iterable[Mapping[str, Any]]) -> Metrics:
        reads, writes = Counter[str](), Counter[str]()
        for page in pages:
            reads[page["address"]] += page["reads"]
            writes[page["address"]] += page["writes"]
        listed = [
            {"address": address, "reads": reads[address], "writes": writes[address]}
            for address, _ in (reads + writes).most_common(self._LISTED)
        ]
        return {"reads": reads.total(), "writes": writes.total(), "pages": listed}

    def read(self, folder: Path) -> Metrics:
        rows = (row.split(", ") for row in _table(folder / LOG, "Addr, RCPUs")[1])
        return self._hottest(
            {"address": hex(int(address, 16)), "reads": int(reads), "writes": int(writes)}
            for address, _, reads, _, writes in rows
        )

    def total(self, each: Sequence[Metrics]) -> Metrics:
        return self._hottest(page for metrics in each for page in metrics["pages"])

    def scaled(self, metrics: Metrics, factor: float) -> Metrics:
        return self._hottest(
            page | {kind: round(page[kind] * factor) for kind in ("reads", "writes")}
            for page in metrics["pages"]
        )


class _Bbv(Reader):
    warms_up = False
    note = (
        "The vectors are in each job's folder, as bbv.N.bb. Each job numbers its blocks anew, so "
        "the total counts a block once for each interval that ran it."
    )

    # The plugin drops its last, partial vector, which by default is 100 million instructions.
    _LENGTH = "1000000"

    def defaults(self, plugin: Plugin) -> dict[str, str]:
        return {} if "interval" in plugin.settings else {"interval": self._LENGTH}

    def more_arguments(self, given: str, folder: Path) -> str:
        length = "" if ",interval=" in given else f",interval={self._LENGTH}"
        return f"{length},outfile={escaped(folder / 'bbv')}"

    def read(self, folder: Path) -> Metrics:
        vectors, executed = 0, Counter[str]()
        for path in folder.glob("bbv.*.bb"):
            with path.open() as file:
                for line in file:
                    vectors += 1
                    for block, count in re.findall(r":(\d+):(\d+)", line):
                        executed[block] += int(count)
        return {"vectors": vectors, "blocks": len(executed), "instructions": executed.total()}


def _block_rows(rows: Iterable[str]) -> Counter[str]:
    return Counter({name: int(count) for name, count in (row.split(", ") for row in rows)})


def block_counts(folder: Path) -> dict[str, int]:
    """The instructions that the blocks plugin counted in a job, by the name of their block."""
    return _block_rows(_table(folder / LOG, _BLOCKS_HEADING)[1])


class _Blocks(Reader):
    warms_up = False
    can_subtract = True
    note = "The total counts a block once for each interval that ran it."

    def read(self, folder: Path) -> Metrics:
        return {"blocks": len(block_counts(folder))}

    def subtract(self, report: str, earlier: str) -> str:
        now, before = (_block_rows(text.strip().splitlines()[1:]) for text in (report, earlier))
        rows = "".join(f"{name}, {count}\n" for name, count in (now - before).items())
        return f"{_BLOCKS_HEADING}\n{rows}\n"


_READERS = {"cache": _Cache(), "hotpages": _HotPages(), "bbv": _Bbv(), "blocks": _Blocks()}


def is_known(plugin: Plugin) -> bool:
    return plugin.name in _READERS


def reader(plugin: Plugin | None) -> Reader:
    return _READERS.get(plugin.name if plugin else "", Reader())
