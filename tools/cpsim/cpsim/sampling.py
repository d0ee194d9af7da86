# SPDX-License-Identifier: LGPL-2.1-or-later
"""What lies between the two passes of --sample: from the first one's vectors to a sample."""

import importlib.util
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from cpsim import plugins, simpoint, totals
from cpsim.attempt import Recipe
from cpsim.folder import History
from cpsim.sample import Sample
from sbckpt.errors import Error


def first_recipe(recipe: Recipe) -> Recipe:
    """That of the first pass, which is not to be run in vain."""
    if not importlib.util.find_spec("sklearn"):
        remedy = "install Debian's python3-sklearn, or scikit-learn with pip"
        raise Error(f"--sample needs scikit-learn; {remedy}")
    return replace(recipe, plugin=plugins.find("blocks"), command=None, warmup=0)


def _vectors(first_pass: Sequence[History]) -> Iterator[dict[str, int]]:
    """One at a time, since those of a long recording do not fit in memory."""
    return (plugins.block_counts(each.best[0].folder) for each in first_pass if each.best)


def draw(first_pass: Sequence[History], count: int, folder: Path) -> Sample:
    """Every interval of the first pass is ok. SimPoint's files go to `folder`."""
    from cpsim import clustering

    instructions = [end.instructions or 0 for end in totals.outcomes(first_pass)]
    if not any(instructions):
        raise Error("there is nothing to sample, since the guest executed no instructions")
    sample = clustering.choose(_vectors(first_pass), instructions, count)
    simpoint.write(folder, _vectors(first_pass), sample)
    return sample
