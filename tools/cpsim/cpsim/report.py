# SPDX-License-Identifier: LGPL-2.1-or-later
"""report.html: results.json for people, in one file that loads nothing and runs nothing."""

import shlex
from collections.abc import Iterator
from pathlib import Path

from cpsim import charts, files, plugins, units
from cpsim.charts import Bar, Point
from cpsim.markup import Markup, join, table, tag
from cpsim.results import Json
from cpsim.units import SECOND_NS

_HEAD = Markup(
    '<meta charset="utf-8"><meta name="viewport" content="width=device-width">'
    '<meta http-equiv="Content-Security-Policy" '
    "content=\"default-src 'none'; style-src 'unsafe-inline'\">"
)
_KEY = {
    "queued": "waiting",
    "early": "restoring and warming up",
    "counted": "simulating",
    "failed": "failed or cancelled",
}
_CONSOLE_BYTES = 500


def _number(row: Json) -> int:
    return int(row["id"].rpartition("@")[2])


def _time(ns: int | None) -> str:
    return "" if ns is None else units.duration(ns / SECOND_NS)


def _times(ratio: float) -> str:
    return f"{units.number(ratio)}\N{MULTIPLICATION SIGN}"


def _title(metric: str) -> str:
    return metric.replace("_", " ").capitalize()


def _metric(name: str, value: float | None) -> str:
    if value is None:
        return ""
    return f"{units.number(100.0 * value)}%" if name.endswith("_rate") else units.number(value)


def _facts(facts: dict[str, str]) -> Markup:
    return tag("dl", *(tag("div", tag("dt", name), tag("dd", facts[name])) for name in facts))


def _numeric(found: Json) -> Json:
    totals = found["totals"]["metrics"]
    return {name: value for name, value in totals.items() if not isinstance(value, list)}


def _verdict(found: Json) -> Iterator[Markup]:
    totals = found["totals"]
    if missing := totals["intervals"] - totals["ok"]:
        text = f"{missing} of {totals['intervals']} intervals did not succeed."
        yield tag("p", text, " The totals leave them out.", class_="verdict bad")
    if not found["exact"]:
        text = (
            "The joins are approximate. Each interval ended by guest time, and a guest that is "
            "slowed down does less in that time than it did when it was recorded."
        )
        yield tag("p", text, class_="verdict approximate")
    elif found["command"] is not None:
        yield tag("p", "The joins were left to the command.", class_="verdict approximate")
    else:
        matched = sum(bool(row["matches_next"]) for row in found["intervals"])
        text = f"{matched} of {totals['intervals']} intervals ended byte-identical to the next"
        yield tag("p", text, " checkpoint.", class_="verdict")


def _summary(found: Json) -> Iterator[Markup]:
    plugin, totals = found["plugin"], found["totals"]
    words = ["cpsim", "run", found["series"]]
    words += ["--plugin", plugin["name"] + plugin["arguments"]] if plugin else []
    words += ["--command", found["command"]] if found["command"] else []
    words += ["--warmup", str(found["warmup"])] if found["warmup"] else []
    words += ["--", *found["qemu_arguments"]] if found["qemu_arguments"] else []
    yield tag("h1", found["series"])
    yield tag("p", tag("code", shlex.join(words)), class_="note")
    yield from _verdict(found)
    facts = {"Intervals": f"{totals['ok']:,} of {totals['intervals']:,}"}
    facts["Guest time"] = _time(sum(row["guest_time_ns"] for row in found["intervals"]))
    if totals["instructions"] is not None:
        facts["Instructions"] = units.number(totals["instructions"])
    yield _facts(facts)


def _failures(found: Json, folder: Path) -> Iterator[Markup]:
    failed = [row for row in found["intervals"] if row["status"] not in ("ok", "pending")]
    if failed:
        yield tag("h2", "Failures")
    for row in failed:
        yield tag("h3", row["id"], ": ", tag("span", row["status"], class_="bad"))
        yield tag("p", row["error"] or "", " (", tag("a", row["log"], href=row["log"]), ")")
        if row["differences"]:
            rows = (
                (each["volume"], f"{each['pages']:,}", hex(each["first_offset"]))
                for each in row["differences"]
            )
            yield table(("Volume", "Pages that differ", "First at"), rows)
        if text := files.tail(folder / row["log"]):
            yield tag("pre", text)


def _results(found: Json) -> Iterator[Markup]:
    if not (numeric := _numeric(found)):
        return
    plugin = found["plugin"] and plugins.Plugin(**found["plugin"])
    reader = plugins.reader(plugin)
    yield tag(
        "h2", f"Results of {plugin.name if plugin else 'the command'}, in all and by interval"
    )
    yield _facts({_title(name): _metric(name, value) for name, value in numeric.items()})
    if reader.note:
        yield tag("p", reader.note, class_="note")
    curves = []
    for name in reader.charted(numeric):
        scale, unit = (100, ", %") if name.endswith("_rate") else (1, "")
        rows = (row for row in found["intervals"] if name in row["metrics"])
        points = [Point(_number(row), scale * row["metrics"][name], row["id"]) for row in rows]
        curves.append(charts.curve(_title(name) + unit, "interval", points))
    yield tag("div", *curves, class_="figures")
    if isinstance(pages := found["totals"]["metrics"].get("pages"), list):
        cells = ((each["address"], f"{each['reads']:,}", f"{each['writes']:,}") for each in pages)
        yield table(("Hottest pages", "Reads", "Writes"), cells)


def _speedup(speedup: Json | None) -> Iterator[Markup]:
    if not speedup:
        return
    yield tag("h2", "Speedup")
    workers, needed = (units.counted(speedup[k], "worker") for k in ("workers", "workers_needed"))
    yield _facts(
        {
            f"Measured, on {workers}": _times(speedup["measured"]),
            f"The model, on {workers}": _times(speedup["model"]),
            f"The model, following the producer on {needed}": _times(speedup["model_unlimited"]),
        }
    )
    text = (
        f"The jobs took {_time(speedup['wall_ns'])}. One serial simulation is estimated as the sum "
        f"of their simulation times, {_time(speedup['serial_ns'])}; that is too much if they "
        f"slowed each other down. The model has this run's costs: simulation that takes "
        f"{_times(speedup['slowdown'])} the recording's time, {_time(speedup['startup_ns'])} more "
        f"for each job, and pauses of {_time(speedup['pause_ns'])}."
    )
    yield tag("p", text, class_="note")


def _run_origins_ns(attempts: list[Json]) -> dict[int, int]:
    """For each run, the time that stands for zero if it is drawn right after the one before."""
    origins, drawn_ns = {}, 0
    for run in sorted({attempt["run"] for attempt in attempts}):
        own = [attempt for attempt in attempts if attempt["run"] == run]
        origins[run] = min(attempt["submitted_unix_ns"] for attempt in own) - drawn_ns
        drawn_ns = max(attempt["ended_unix_ns"] for attempt in own) - origins[run]
    return origins


def _bars(row: Json, attempt: Json, origin_ns: int) -> Iterator[Bar]:
    start, end = attempt["started_unix_ns"], attempt["ended_unix_ns"]
    spans = [(attempt["submitted_unix_ns"], start, "queued")]
    if attempt["status"] == "ok":
        counted = start + (row["restore_ns"] or 0) + (row["warmup_ns"] or 0)
        spans += [(start, counted, "early"), (counted, end, "counted")]
    else:
        spans += [(start, end, "failed")]
    label = f"{row['id']}: {attempt['status']}, {_time(max(0, end - start))}"
    label += f" on {attempt['host']}" if attempt["host"] else ""
    for begin_ns, end_ns, style in spans:
        begin_s, end_s = ((each - origin_ns) / SECOND_NS for each in (begin_ns, end_ns))
        yield Bar(begin_s, end_s, _number(row), style, label)


def _jobs(found: Json) -> Iterator[Markup]:
    timed = [
        (row, attempt)
        for row in found["intervals"]
        for attempt in row["attempts"]
        if attempt["started_unix_ns"] and attempt["ended_unix_ns"]
    ]
    origins = _run_origins_ns([attempt for _, attempt in timed])
    bars = [bar for row, attempt in timed for bar in _bars(row, attempt, origins[attempt["run"]])]
    yield tag("h2", "Jobs")
    yield charts.timeline("Jobs over time, by interval", bars)
    yield tag("p", *(tag("span", _KEY[style], class_=f"key {style}") for style in _KEY))


def _costs(found: Json) -> Iterator[Markup]:
    def curve(title: str, x_name: str, rows: list[Json], name: str, scale: int) -> Markup:
        points = [Point(_number(row), row[name] / scale, row["id"]) for row in rows if row[name]]
        return charts.curve(title, x_name, points)

    checkpoints, intervals = found["checkpoints"], found["intervals"]
    yield tag("h2", "Costs")
    yield tag(
        "div",
        curve("Pause, ms", "checkpoint", checkpoints, "pause_ns", 10**6),
        curve("Size in the store, MiB", "checkpoint", checkpoints, "stored_bytes", 2**20),
        curve("Restore time, ms", "interval", intervals, "restore_ns", 10**6),
        curve("Simulation time, s", "interval", intervals, "simulate_ns", SECOND_NS),
        class_="figures",
    )
    stored = units.size(sum(row["stored_bytes"] for row in checkpoints))
    text = f"The checkpoints added {stored} to the store. A restore runs from the job's start"
    yield tag("p", text, " to the guest's first instruction.", class_="note")


def _cells(row: Json, metrics: list[str], folder: Path) -> list[str]:
    console = files.tail(folder / row["folder"] / "console", _CONSOLE_BYTES) if row["log"] else ""
    return [
        tag("a", row["id"], href=row["log"]) if row["log"] else row["id"],
        tag("span", row["status"], class_="" if row["status"] == "ok" else "bad"),
        {True: "yes", False: "no", None: ""}[row.get("matches_next")],
        str(len(row["attempts"])),
        _metric("", row["instructions"]),
        *(_metric(name, row["metrics"].get(name)) for name in metrics),
        tag("details", tag("summary", "show"), tag("pre", console)) if console else "",
    ]


def _intervals(found: Json, folder: Path) -> Iterator[Markup]:
    metrics = [name for name in _numeric(found) if not name.endswith("_accesses")]
    headings = ["Log", "Status", "Matches", "Tries", "Executed", *map(_title, metrics), "Console"]
    rows = [_cells(row, metrics, folder) for row in found["intervals"]]
    kept = [column for column in range(len(headings)) if any(row[column] for row in rows)]
    yield tag("h2", "Intervals")
    yield table([headings[at] for at in kept], ([row[at] for at in kept] for row in rows))


def render(found: Json, folder: Path) -> str:
    style = Markup(Path(__file__).with_name("report.css").read_text())
    head = tag("head", _HEAD, tag("title", f"cpsim: {found['series']}"), tag("style", style))
    sections = (
        _summary(found),
        _failures(found, folder),
        _results(found),
        _speedup(found["speedup"]),
        _jobs(found),
        _costs(found),
        _intervals(found, folder),
    )
    body = tag("body", *(join([part, "\n"]) for section in sections for part in section))
    return f"<!doctype html>\n{tag('html', head, body, lang='en')}\n"
