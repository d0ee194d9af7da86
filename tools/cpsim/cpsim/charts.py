# SPDX-License-Identifier: LGPL-2.1-or-later
"""The report's pictures, as SVG that needs no script. A mark's tooltip has its figures."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from cpsim import units
from cpsim.markup import Markup, tag

_LEFT, _RIGHT, _TOP, _BOTTOM = 58, 14, 8, 36
_WIDE, _NARROW, _HEIGHT = 960, 470, 200
_MOST_DOTS = 300


@dataclass(frozen=True)
class Point:
    number: int
    value: float
    label: str


@dataclass(frozen=True)
class Bar:
    start_s: float
    end_s: float
    number: int
    style: str
    label: str


class _Axis:
    def __init__(self, low: float, high: float, start: float, end: float) -> None:
        """Maps values from `low` to `high` onto pixels from `start` to `end`."""
        self._low, self._span = low, (high - low) or 1
        self.start, self.end = start, end

    def at(self, value: float) -> float:
        return self.start + (self.end - self.start) * (value - self._low) / self._span

    def ticks(self, whole: bool = False) -> Iterator[tuple[float, str]]:
        """Round values: their pixels, and their text."""
        power = 10 ** math.floor(math.log10(self._span / 6))
        step = next(power * each for each in (1, 2, 5, 10) if self._span / (power * each) <= 6)
        step = max(step, 1) if whole else step
        last = math.floor((self._low + self._span) / step)
        for value in (n * step for n in range(math.ceil(self._low / step), last + 1)):
            yield self.at(value), f"{value:,.0f}" if whole else _short(value)


def _short(value: float) -> str:
    for scale, suffix in ((1e12, "T"), (1e9, "G"), (1e6, "M"), (1e3, "k")):
        if abs(value) >= scale:
            return f"{value / scale:g}{suffix}"
    return f"{value:g}"


def _figure(
    title: str, x_name: str, x: _Axis, y: _Axis, marks: Sequence[Markup], wide: bool = False
) -> Markup:
    """A wide figure has intervals down its side, and a narrow one has them along its foot."""
    foot = max(y.start, y.end)
    frame = []
    for at, text in y.ticks(whole=wide):
        frame += [tag("text", text, x=_LEFT - 6, y=at + 4, text_anchor="end")]
        frame += [] if wide else [tag("line", x1=x.start, x2=x.end, y1=at, y2=at)]
    for at, text in x.ticks(whole=not wide):
        frame += [tag("text", text, x=at, y=foot + 15, text_anchor="middle")]
        frame += [tag("line", x1=at, x2=at, y1=_TOP, y2=foot)] if wide else []
    frame += [tag("text", x_name, x=(x.start + x.end) / 2, y=foot + 31, text_anchor="middle")]
    box = f"0 0 {x.end + _RIGHT} {foot + _BOTTOM}"
    picture = tag("svg", *frame, *marks, viewBox=box, role="img", aria_label=title)
    return tag("figure", tag("figcaption", title), picture, class_="wide" if wide else "narrow")


def curve(title: str, x_name: str, points: Sequence[Point]) -> Markup:
    if not points:
        return Markup()
    values = [point.value for point in points]
    x = _Axis(points[0].number - 0.5, points[-1].number + 0.5, _LEFT, _NARROW - _RIGHT)
    y = _Axis(min(0, *values), max(0, *values) * 1.08, _HEIGHT - _BOTTOM, _TOP)
    # The line is broken where an interval is missing.
    numbers = {point.number for point in points}
    path = "".join(
        ("L" if each.number - 1 in numbers else "M")
        + f"{x.at(each.number):.1f} {y.at(each.value):.1f}"
        for each in points
    )
    radius = 2.5 if len(points) <= _MOST_DOTS else 1
    dots = [
        tag(
            "circle",
            tag("title", f"{each.label}: {units.number(each.value)}"),
            cx=x.at(each.number),
            cy=y.at(each.value),
            r=radius,
        )
        for each in points
    ]
    return _figure(title, x_name, x, y, [tag("path", d=path), *dots])


def timeline(title: str, bars: Sequence[Bar]) -> Markup:
    """One row for each interval."""
    if not bars:
        return Markup()
    low, high = min(bar.number for bar in bars) - 0.5, max(bar.number for bar in bars) + 0.5
    height = min(440, round(18 * (high - low)))
    x = _Axis(0, max(bar.end_s for bar in bars), _LEFT, _WIDE - _RIGHT)
    y = _Axis(low, high, _TOP, _TOP + height)
    thickness = max(0.8 * height / (high - low), 0.5)
    marks = [
        tag(
            "rect",
            tag("title", bar.label),
            x=x.at(bar.start_s),
            y=y.at(bar.number) - thickness / 2,
            width=max(x.at(bar.end_s) - x.at(bar.start_s), 0.5),
            height=thickness,
            class_=bar.style,
        )
        for bar in bars
    ]
    return _figure(title, "seconds", x, y, marks, wide=True)
