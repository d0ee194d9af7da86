# SPDX-License-Identifier: LGPL-2.1-or-later
"""tools/check: the linters and the test suites."""

import os

JOBS = len(os.sched_getaffinity(0))
