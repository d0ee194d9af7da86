# SPDX-License-Identifier: LGPL-2.1-or-later
"""How soon a restored guest starts and finishes, against -loadvm and mapped-ram."""

from devkit.bench import guest
from devkit.bench.context import Bench
from devkit.bench.restore import depth, interval, start
from devkit.bench.table import Table


def run(bench: Bench) -> list[Table]:
    store = guest.new_store(bench)
    return [table for part in (start, interval, depth) for table in part.measure(bench, store)]
