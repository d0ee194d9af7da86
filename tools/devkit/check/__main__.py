# SPDX-License-Identifier: LGPL-2.1-or-later
"""Sets up, then runs the linters and tests. Every step runs, also after one has failed."""

import argparse
import itertools
import os
import sys
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack

from devkit import paths
from devkit.check import lint
from devkit.check.suites import Suites
from devkit.process import DevkitError, run_main, say
from devkit.provision import provision_and_enter

Step = Callable[[Sequence[str]], None]

_EXAMPLES = """examples:
  tools/check                       every step but `long`
  tools/check lint                  every linter: the steps before `unit`
  tools/check format tidy src/pack  some linters, on some files or folders
  tools/check unit -R pack          arguments for ctest
  tools/check fuzz 600              seconds for each fuzzer
  tools/check system -k restore     arguments for pytest
"""


def _parse_arguments(steps: dict[str, Step]) -> tuple[list[str], list[str]]:
    """Returns the chosen steps, and the arguments that follow them."""
    parser = argparse.ArgumentParser(
        prog="tools/check",
        usage="%(prog)s [STEP... [ARGUMENT...]]",
        description=f"{__doc__}\n\nsteps: {' '.join(steps)}",
        epilog=_EXAMPLES,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    words = sys.argv[1:]
    named = list(itertools.takewhile(lambda word: word == "lint" or word in steps, words))
    if not named:
        parser.parse_args()
        return [name for name in steps if name != "long"], []
    chosen = [name for word in named for name in (lint.LINTERS if word == "lint" else [word])]
    return chosen, words[len(named) :]


def _run_step(name: str, step: Step, arguments: Sequence[str]) -> tuple[bool, float]:
    say(name)
    started, passed = time.monotonic(), True
    try:
        step(arguments)
    except DevkitError as error:
        print(error, file=sys.stderr)
        passed = False
    return passed, time.monotonic() - started


def main() -> None:
    with ExitStack() as stack:
        suites = Suites(stack)
        tests = {
            test.__name__: test
            for test in (suites.unit, suites.threads, suites.fuzz, suites.system, suites.long)
        }
        steps: dict[str, Step] = {**lint.LINTERS, **tests}
        chosen, arguments = _parse_arguments(steps)
        provision_and_enter()
        os.chdir(paths.ROOT)
        results = {name: _run_step(name, steps[name], arguments) for name in chosen}

    print()
    for name, (passed, seconds) in results.items():
        print(f"{name:<12}{'ok' if passed else 'FAILED':<8}{seconds:4.0f} s")
    if failed := [name for name, (passed, _) in results.items() if not passed]:
        raise DevkitError(f"failed: {' '.join(failed)}")


run_main("check", main)
