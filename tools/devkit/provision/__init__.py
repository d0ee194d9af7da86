# SPDX-License-Identifier: LGPL-2.1-or-later
"""tools/setup: one module for each thing that it installs or builds.

Every step compares content, never times, and does nothing when its result is up to date.
"""
