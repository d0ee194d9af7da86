# SPDX-License-Identifier: LGPL-2.1-or-later
"""Durations as cpstore takes them, and quantities as people read them."""

import math
import re
from fractions import Fraction

from sbckpt.errors import USAGE, Error

SECOND_NS = 10**9

_SPELLINGS = {
    "ns": 1,
    "us": 10**3,
    "ms": 10**6,
    "s sec secs second seconds": SECOND_NS,
    "m min mins minute minutes": 60 * SECOND_NS,
    "h hr hour hours": 3600 * SECOND_NS,
    "d day days": 86400 * SECOND_NS,
    "w week weeks": 604800 * SECOND_NS,
}
_UNITS_NS = {name: ns for names, ns in _SPELLINGS.items() for name in names.split()}
_NUMBER = r"(?:[0-9]{1,20}(?:\.[0-9]{0,20})?|\.[0-9]{1,20})"
_TERM = rf"({_NUMBER})\s*([a-z]+)\s*"


def parse_duration_ns(text: str) -> int:
    """The result is above zero. What is commonly meant in two ways is refused."""
    plain = text.strip().lower()
    if re.fullmatch(_NUMBER, plain) and Fraction(plain):
        raise Error(f"{plain} needs a unit, as in {plain}s, {plain}min or {plain}h", USAGE)
    if unclear := re.match(rf"\s*({_NUMBER})\s*M(?![A-Za-z])", text):
        raise Error(
            f"{unclear[1]}M could be minutes, months or millions, and this is a time, not a count"
            f" of instructions: write {unclear[1]}min for minutes",
            USAGE,
        )
    terms = re.findall(_TERM, plain) if re.fullmatch(f"(?:{_TERM})+", plain) else []
    if terms and all(unit in _UNITS_NS for _, unit in terms):
        total = int(sum(Fraction(number) * _UNITS_NS[unit] for number, unit in terms))
        if 0 < total < 2**63:
            return total
    raise Error(f'"{text}" is not a duration above zero, such as 100ms, 2s or 1h30m', USAGE)


def to_ns(seconds: float) -> int:
    return round(seconds * SECOND_NS)


def number(value: float) -> str:
    """A count in full, and anything else to three digits."""
    if isinstance(value, int) or value == 0:
        return f"{int(value):,}"
    return f"{value:,.{max(0, 2 - math.floor(math.log10(abs(value))))}f}"


def percent(share: float) -> str:
    """Only the whole is rounded to 100%."""
    return "100%" if share == 1 else f"{number(100 * (min(share, 0.999) if share < 1 else share))}%"


def duration(seconds: float) -> str:
    if seconds < 1:
        return f"{number(seconds * 1000.0)} ms"
    if seconds < 120:
        return f"{number(seconds)} s"
    minutes, rest = divmod(round(seconds), 60)
    return f"{minutes} min {rest} s" if minutes < 60 else f"{minutes // 60} h {minutes % 60} min"


def size(count_bytes: float) -> str:
    for unit in ("B", "KiB", "MiB", "GiB"):
        if count_bytes < 1024:
            return f"{number(count_bytes)} {unit}"
        count_bytes /= 1024
    return f"{number(count_bytes)} TiB"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
