# SPDX-License-Identifier: LGPL-2.1-or-later
"""Samples as an SVG picture: one row of dots for each name, on a logarithmic axis."""

import math
from collections.abc import Mapping, Sequence
from html import escape
from pathlib import Path

_LABELS, _AXIS, _ROW, _MARGIN = 340, 560, 22, 40


def _text(x: float, y: float, anchor: str, words: str) -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" text-anchor="{anchor}">{escape(words)}</text>'


def plot(file: Path, title: str, samples: Mapping[str, Sequence[float]]) -> None:
    """Within a row, later samples lie lower, so a trend shows as a slope."""
    values = [value for row in samples.values() for value in row if value > 0]
    if not values:
        return
    low, high = math.floor(math.log10(min(values))), math.floor(math.log10(max(values))) + 1
    bottom = _MARGIN + _ROW * len(samples)

    def x(value: float) -> float:
        return _LABELS + _AXIS * (math.log10(value) - low) / (high - low)

    shapes = [_text(_LABELS, _MARGIN / 2, "start", title)]
    for tick in (step * 10.0**power for power in range(low, high) for step in (1, 2, 5)):
        shapes.append(f'<path d="M{x(tick):.0f} {_MARGIN}V{bottom}" stroke="#ddd"/>')
        shapes.append(_text(x(tick), bottom + _MARGIN / 2, "middle", f"{tick:g}"))
    for number, (name, row) in enumerate(samples.items()):
        top = _MARGIN + _ROW * number
        shapes.append(_text(_LABELS - 10, top + _ROW * 0.7, "end", name))
        shapes += [
            f'<circle cx="{x(value):.1f}" cy="{top + _ROW * (0.2 + 0.6 * i / len(row)):.1f}" '
            'r="2.5" fill="#1f5fa8" opacity=".5"/>'
            for i, value in enumerate(row)
            if value > 0
        ]
    size = f'width="{_LABELS + _AXIS + _MARGIN}" height="{bottom + _MARGIN}"'
    head = (
        f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="12">'
    )
    background = '<rect width="100%" height="100%" fill="white"/>'
    file.write_text("\n".join([head, background, *shapes, "</svg>\n"]))
