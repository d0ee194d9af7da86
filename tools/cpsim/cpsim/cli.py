# SPDX-License-Identifier: LGPL-2.1-or-later
"""The command line."""

import argparse
import asyncio
import difflib
import os
import re
import shlex
import signal
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NoReturn

from cpsim import __version__, plan, plugins, qemu_arguments, record, run, slurm
from cpsim.attempt import Recipe
from cpsim.progress import say
from cpsim.scheduler import Limits
from cpsim.selection import Numbers
from cpsim.units import parse_duration_ns
from sbckpt.errors import FAILED, SIGNALLED, USAGE, Error

_STALL = "10m"
_ALL = Numbers.parse("1-")
_OPTIONS_OF_OTHERS = ("--sbatch", "--command")
_EXAMPLES = {
    "record": "cpsim record build --from ready@latest -- -accel kvm",
    "plan": "cpsim plan build --plugin cache --workers 64",
    "run": "cpsim run build --out misses --plugin cache,l2=on --warmup 1 --slurm",
}


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        if chosen := re.search(r"invalid choice: '(.*?)'", message):
            guesses = difflib.get_close_matches(chosen[1], _EXAMPLES, n=1)
            message = f'"{chosen[1]}" is not a command'
            message += f' (did you mean "{guesses[0]}"?)' if guesses else ""
        raise Error(f'{message}; see "{self.prog} --help"', USAGE)

    def option(self, name: str, value: str, text: str, default: object = None) -> None:
        suffix = "" if default is None else f" (default: {default})"
        kind = _KINDS.get(name) or _KINDS.get(value, str)
        self.add_argument(name, metavar=value, help=text + suffix, type=kind, default=default)

    def flag(self, name: str, text: str) -> None:
        self.add_argument(name, action="store_true", help=text)


def _count_from(least: int) -> Callable[[str], int]:
    def parse(text: str) -> int:
        if not re.fullmatch(r"[0-9]{1,9}", text) or int(text) < least:
            raise argparse.ArgumentTypeError(f'"{text}" is not a whole number from {least} up')
        return int(text)

    return parse


def _parsed_by(parse: Callable[[str], object]) -> Callable[[str], object]:
    """argparse then names the option in the message."""

    def convert(text: str) -> object:
        try:
            return parse(text)
        except Error as error:
            raise argparse.ArgumentTypeError(str(error)) from None

    return convert


_KINDS: dict[str, Callable[[str], object]] = {
    "DURATION": _parsed_by(parse_duration_ns),
    "N": _count_from(0),
    "--jobs": _count_from(1),
    "--sample": _count_from(1),
    "--workers": _count_from(1),
    "--intervals": _parsed_by(Numbers.parse),
    "--sbatch": shlex.split,
}


def _add_record(parser: _Parser) -> None:
    text = "start from this checkpoint, on its machine (default: boot QEMU-ARGS)"
    parser.add_argument("--from", metavar="ID", dest="origin", help=text)
    parser.option("--interval", "DURATION", "between checkpoints", "2s")
    parser.option("--duration", "DURATION", "stop after this long (default: at power-off)")
    parser.flag("--exact", "record for replay, under TCG and with one vCPU")


def _add_simulation(parser: _Parser) -> None:
    parser.option("--intervals", "LIST", "only these, such as 1,3,7-9 (default: all)")
    text = "a TCG plugin: cache, hotpages, bbv, another of QEMU's, or a file"
    parser.add_argument("--plugin", metavar="NAME[,ARGS]", action="append", help=text)


def _add_plan(parser: _Parser) -> None:
    _add_simulation(parser)
    parser.option("--warmup", "N", "plan for N intervals of warm-up", 0)
    parser.option("--workers", "N", "the most that there are (default: no limit)")
    parser.option("--trial", "DURATION", "simulate each of three intervals this long", "5s")
    parser.flag("--json", "report in JSON")


def _add_run(parser: _Parser) -> None:
    parser.add_argument("--out", metavar="DIR", required=True, help="the folder for the results")
    parser.option("--jobs", "N", "run N jobs at once on this machine (default: one for each CPU)")
    parser.flag("--slurm", "submit the jobs to SLURM")
    parser.option("--sbatch", "ARGS", "more arguments for sbatch, as one word")
    parser.flag("--follow", "start each interval as soon as it is recorded")
    _add_simulation(parser)
    text = "start N intervals early, and count only the last (default: 0, or 1 with --sample)"
    parser.option("--warmup", "N", text)
    parser.option("--sample", "N", "simulate at most N representatives, and estimate the totals")
    parser.option("--vectors", "DIR", "the folder for its first pass (default: vectors in --out)")
    parser.option("--command", "CMD", "run this shell command in place of QEMU")
    parser.option("--retries", "N", "try a failed job N more times", 2)
    parser.option("--stall", "DURATION", "end a job that makes no progress for this long", _STALL)
    parser.option("--time-limit", "DURATION", "end a job that runs for this long (default: never)")


def _parser() -> _Parser:
    summary = "Records a QEMU guest with checkpoints, and simulates its intervals in parallel."
    parser = _Parser(prog="cpsim", description=summary)
    parser.add_argument("--version", action="version", version=f"cpsim {__version__}")
    commands = parser.add_subparsers(dest="action", metavar="COMMAND", required=True)
    for name, arguments, text, add in (
        ("record", "[OPTIONS] [-- QEMU-ARGS]", "Run a guest, with checkpoints", _add_record),
        ("plan", "[OPTIONS] [-- QEMU-ARGS]", "Suggest an interval and workers", _add_plan),
        ("run", "--out DIR [OPTIONS] [-- QEMU-ARGS]", "Simulate each interval", _add_run),
    ):
        command = commands.add_parser(
            name,
            usage=f"cpsim {name} SERIES {arguments}",
            help=text,
            description=f"{text}.",
            epilog=f"Example:\n  {_EXAMPLES[name]}",
            formatter_class=argparse.RawDescriptionHelpFormatter,
            allow_abbrev=False,
        )
        command.add_argument("series", metavar="SERIES", help="the recording's name in the store")
        add(command)
        command.option("--store", "STORE", "as for cpstore (default: SBCKPT_STORE)")
    return parser


def _split(argv: Sequence[str]) -> tuple[list[str], list[str]]:
    """Our arguments and QEMU's. argparse would take the value in `--sbatch --mem=4G` amiss."""
    ours, words = [], iter(argv)
    for word in words:
        if word == "--":
            break
        ours.append(f"{word}={next(words, '')}" if word in _OPTIONS_OF_OTHERS else word)
    return ours, list(words)


def _refuse(mistakes: dict[str, object]) -> None:
    for message, made in mistakes.items():
        if made:
            raise Error(message, USAGE)


def _recipe(given: argparse.Namespace, command: str | None, qemu: list[str]) -> Recipe:
    _refuse(
        {
            "a run has one --plugin": len(given.plugin or []) > 1,
            "a job counts its instructions under TCG; leave out KVM": command is None
            and qemu_arguments.wants_kvm(qemu),
        }
    )
    plugin = plugins.find(given.plugin[0]) if given.plugin else None
    warmup = int(bool(given.sample)) if given.warmup is None else given.warmup
    return Recipe(given.series, plugin, command, warmup, qemu)


def _record_request(given: argparse.Namespace, qemu: list[str]) -> record.Request:
    origin = given.origin
    _refuse(
        {
            "record needs a machine: give --from, or QEMU's arguments after --": origin is None
            and not qemu,
            f'--from takes an id, such as ready@1 or ready@latest, not "{origin}"': origin
            is not None
            and not re.match(r"\w.*@", origin),
        }
    )
    return record.Request(given.series, origin, given.interval, given.duration, given.exact, qemu)


def _run_request(given: argparse.Namespace, qemu: list[str]) -> run.Request:
    _refuse(
        {
            "give --jobs or --slurm, not both": given.jobs and given.slurm,
            "--sbatch needs --slurm": given.sbatch is not None and not given.slurm,
            "give --plugin or --command, not both": given.plugin and given.command,
            "--command is empty": given.command is not None and not given.command.strip(),
            "--out is empty": not given.out,
            "--vectors needs --sample": given.vectors is not None and not given.sample,
            "--vectors is empty": given.vectors == "",
            "--vectors needs a folder of its own, and not that of --out": given.vectors
            and Path(given.vectors).resolve() == Path(given.out).resolve(),
        }
    )
    slurm.check_arguments(given.sbatch or [])
    return run.Request(
        recipe=_recipe(given, given.command, qemu),
        out=Path(given.out),
        jobs=given.jobs or len(os.sched_getaffinity(0)),
        sbatch_arguments=(given.sbatch or []) if given.slurm else None,
        follow=given.follow,
        numbers=given.intervals or _ALL,
        limits=Limits(given.retries, given.stall, given.time_limit),
        sample=given.sample,
        vectors=Path(given.vectors) if given.vectors else None,
    )


async def _dispatch(given: argparse.Namespace, qemu: list[str]) -> int:
    _refuse({f'"{given.series}" is an id; give the name of its series': "@" in given.series})
    _refuse({"--store is empty": given.store == ""})
    if given.store:
        os.environ["SBCKPT_STORE"] = given.store
    if given.action == "run":
        return await run.run(_run_request(given, qemu))
    if given.action == "plan":
        limits = Limits(0, parse_duration_ns(_STALL), trial_ns=given.trial)
        recipe, numbers = _recipe(given, None, qemu), given.intervals or _ALL
        return await plan.plan(plan.Request(recipe, numbers, given.workers, limits, given.json))
    return await record.record(_record_request(given, qemu))


def main() -> NoReturn:
    ours, qemu = _split(sys.argv[1:])
    try:
        status = asyncio.run(_dispatch(_parser().parse_args(ours), qemu))
    except Error as error:
        say(str(error))
        status = error.status
    except OSError as error:
        say(f"{error.filename}: {error.strerror}" if error.filename else str(error))
        status = FAILED
    except KeyboardInterrupt:
        status = SIGNALLED + signal.SIGINT
    sys.exit(status)
