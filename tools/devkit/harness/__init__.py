# SPDX-License-Identifier: LGPL-2.1-or-later
"""Drives the built product from outside, for the system tests, the demo and benchmarks.

A `Node` starts programs and owns them. Every wait is for an event, has a deadline, and raises
DevkitError as soon as the event can no longer come.
"""

DEFAULT_TIMEOUT_S = 120.0
