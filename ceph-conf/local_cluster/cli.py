# SPDX-License-Identifier: LGPL-2.1-or-later
"""Runs a real Ceph cluster out of one folder, on loopback, without root or systemd."""

import argparse
import fcntl
import os
import re
import signal
import sys
from pathlib import Path
from typing import NoReturn

from local_cluster import ClusterError
from local_cluster.cluster import Cluster

_DEFAULT_OSDS = 3
_DEFAULT_OSD_SIZE_BYTES = 32 << 30
_MIN_OSD_SIZE_BYTES = 256 << 20
_ENDING_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


def _osd_count(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text} is not a number from 1 up")
    return int(text)


def _osd_size(text: str) -> int:
    match = re.fullmatch(r"(\d+)([MGT])", text)
    size = int(match[1]) << {"M": 20, "G": 30, "T": 40}[match[2]] if match else 0
    if size < _MIN_OSD_SIZE_BYTES:
        raise argparse.ArgumentTypeError(f"{text} is not a size of at least 256M, such as 4G")
    return size


def _parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="local-cluster", description=__doc__)
    commands = parser.add_subparsers(dest="command", required=True)

    def command(name: str, summary: str) -> argparse.ArgumentParser:
        subparser = commands.add_parser(name, help=summary, description=summary)
        subparser.add_argument("folder", metavar="DIR", type=lambda text: Path(text).resolve())
        return subparser

    up = command("up", "make a cluster in DIR, or start the stopped daemons of the one there")
    up.add_argument("--osds", metavar="N", type=_osd_count, help="how many OSDs (3)")
    up.add_argument("--osd-size", metavar="SIZE", type=_osd_size, help="what fills an OSD (32G)")
    command("down", "stop every daemon; the data stays in DIR")
    restart = command("restart-osd", "kill one OSD, if it runs, and start it again")
    restart.add_argument("number", metavar="N", type=int)
    return parser.parse_args()


def _up(cluster: Cluster, osds: int | None, osd_size_bytes: int | None) -> None:
    if not cluster.exists():
        cluster.create(osds or _DEFAULT_OSDS, osd_size_bytes or _DEFAULT_OSD_SIZE_BYTES)
    else:
        size_bytes = cluster.osd_size_bytes()
        if osds not in (None, len(cluster.osds)) or osd_size_bytes not in (None, size_bytes):
            raise ClusterError(
                f"{cluster.folder} already holds a cluster, with {len(cluster.osds)} OSDs of "
                f"{size_bytes >> 20}M; leave the options out, or choose another folder"
            )
        cluster.resume()
    print(f"export CEPH_CONF={cluster.conf}")


def _dispatch(arguments: argparse.Namespace) -> None:
    folder: Path = arguments.folder
    if arguments.command == "up":
        folder.mkdir(parents=True, exist_ok=True)
    # One command at a time for each folder. The lock ends with this process.
    fcntl.flock(os.open(folder, os.O_RDONLY | os.O_DIRECTORY), fcntl.LOCK_EX)

    cluster = Cluster(folder)
    if arguments.command == "up":
        _up(cluster, arguments.osds, arguments.osd_size)
    elif not cluster.exists():
        raise ClusterError(f"{folder} holds no cluster")
    elif arguments.command == "down":
        cluster.stop()
    else:
        cluster.restart_osd(arguments.number)


def _unwind(number: int, _frame: object) -> NoReturn:
    """Exits through the clean-up code, which a second signal must not cut short."""
    for each in _ENDING_SIGNALS:
        signal.signal(each, signal.SIG_IGN)
    sys.exit(128 + number)


def main() -> None:
    for number in _ENDING_SIGNALS:
        if signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, _unwind)
    try:
        _dispatch(_parse_arguments())
    except (ClusterError, OSError) as error:
        sys.exit(f"local-cluster: {error}")
