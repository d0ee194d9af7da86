# SPDX-License-Identifier: LGPL-2.1-or-later
"""What tools/setup, tools/check, tools/demo and the system tests are made of.

A tool starts under Debian's Python, before the virtual environment may exist. Until it has called
`provision_and_enter`, it can import the standard library alone.
"""
