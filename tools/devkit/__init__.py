# SPDX-License-Identifier: LGPL-2.1-or-later
"""What tools/setup, tools/check, tools/demo and the system tests are made of.

`provision` and the modules that it imports run before the virtual environment exists, and so
use the standard library alone.
"""
