# SPDX-License-Identifier: LGPL-2.1-or-later
"""Checkpoints a working Linux guest every second, kills it, and restores several checkpoints.

Each restored guest must finish its job with the checksum of an undisturbed run.
"""

import argparse
import tempfile
from contextlib import ExitStack
from pathlib import Path

from devkit.process import ignore_ending_signals, run_main
from devkit.provision import provision_and_enter


def _dir_store(text: str) -> Path:
    kind, _, path = text.partition(":")
    if kind != "dir" or not path:
        raise argparse.ArgumentTypeError(f"{text} is not dir:PATH")
    return Path(path).absolute()


def main() -> None:
    parser = argparse.ArgumentParser(prog="tools/demo", description=__doc__)
    parser.add_argument(
        "--store",
        metavar="dir:PATH",
        type=_dir_store,
        help="use this store, and keep it, instead of a throwaway Ceph cluster",
    )
    store_path: Path | None = parser.parse_args().store
    provision_and_enter()

    from devkit.demo import story  # needs the virtual environment

    with ExitStack() as stack:
        folder = stack.enter_context(tempfile.TemporaryDirectory(prefix="sbckpt-demo-"))
        try:
            story.tell(stack, Path(folder), store_path)
        finally:
            ignore_ending_signals()


run_main("demo", main)
