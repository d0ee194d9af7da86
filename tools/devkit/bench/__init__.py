# SPDX-License-Identifier: LGPL-2.1-or-later
"""tools/bench. Each module or package here with a `run(bench: Bench) -> list[Table]` is one
benchmark, and the first line of its docstring describes it.
"""
