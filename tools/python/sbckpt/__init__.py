# SPDX-License-Identifier: LGPL-2.1-or-later
"""Version control for running virtual machines.

    store = sbckpt.Store()
    with store.restore("debian@ready", series="try") as vm:
        before = vm.checkpoint()
        vm.run(["make", "test"])
        vm.rewind(before)

The names here are the interface. The modules behind them may change in any release.
"""

from sbckpt.errors import (
    DamagedError,
    Error,
    InUseError,
    NotFoundError,
    UnreachableError,
    UsageError,
)
from sbckpt.guest import Guest, Guests
from sbckpt.snapshot import Snapshot
from sbckpt.store import Store

__all__ = [
    "DamagedError",
    "Error",
    "Guest",
    "Guests",
    "InUseError",
    "NotFoundError",
    "Snapshot",
    "Store",
    "UnreachableError",
    "UsageError",
]
__version__ = "0.1.0"
