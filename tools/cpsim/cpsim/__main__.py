# SPDX-License-Identifier: LGPL-2.1-or-later
"""python -m cpsim"""

from cpsim.cli import main

main()
