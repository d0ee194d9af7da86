# SPDX-License-Identifier: LGPL-2.1-or-later
"""Simulates the intervals of a checkpointed QEMU guest in parallel.

cpsim reaches a store and QEMU only through the package sbckpt. Its interface is
its command line and results.json; the modules may change in any release.
"""

__version__ = "0.1.0"
