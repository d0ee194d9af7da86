# SPDX-License-Identifier: LGPL-2.1-or-later
"""Results, as people and programs read them."""

import math
from dataclasses import dataclass, field

Cell = str | int | float | None


def _cell_text(cell: Cell) -> str:
    """Three significant digits are more than any of these measurements has."""
    if isinstance(cell, float) and cell and math.isfinite(cell):
        return f"{cell:,.{max(0, 2 - math.floor(math.log10(abs(cell))))}f}"
    if isinstance(cell, int) and not isinstance(cell, bool):
        return f"{cell:,}"
    return "" if cell is None else str(cell)


@dataclass
class Table:
    """Rows map column headings to cells. `samples` holds raw figures, for the JSON only."""

    title: str
    method: str = ""
    rows: list[dict[str, Cell]] = field(default_factory=list)
    samples: dict[str, list[float]] = field(default_factory=dict)

    def markdown(self) -> str:
        headings = list(dict.fromkeys(heading for row in self.rows for heading in row))
        columns = [self._column(heading) for heading in headings]
        lines = [f"| {' | '.join(cells)} |" for cells in zip(*columns, strict=True)]
        return "\n\n".join(filter(None, [f"## {self.title}", "\n".join(lines), self.method]))

    def _column(self, heading: str) -> list[str]:
        cells = [row.get(heading) for row in self.rows]
        texts = [heading, *map(_cell_text, cells)]
        width = max(3, *map(len, texts))
        if any(isinstance(cell, str) for cell in cells):
            padded, rule = [text.ljust(width) for text in texts], "-" * width
        else:
            padded, rule = [text.rjust(width) for text in texts], ":".rjust(width, "-")
        return [padded[0], rule, *padded[1:]]
