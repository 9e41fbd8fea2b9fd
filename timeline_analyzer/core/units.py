"""Rates, times, sizes and lists, as users write and read them."""

from __future__ import annotations

import re
from collections.abc import Sequence

from .errors import InputError

_RATE = re.compile(r"(\d+(?:\.\d*)?|\.\d+)\s*([kmgt])(bit|bps|b|)(?:/s(?:ec)?|ps|e)?", re.IGNORECASE)
_GBIT_PER_UNIT = {"k": 1e-6, "m": 1e-3, "g": 1.0, "t": 1e3}


def names_ethernet(rate: str) -> bool:
    return rate.strip().upper().endswith("BE")


def parse_gbit_s(text: str) -> float:
    """Read a rate such as `100Gb/s`, `100G`, `200mbit` or `12.5GB/s`. A capital B means bytes, but for `GbE`."""
    match = _RATE.fullmatch(text.strip())
    if not match or float(match[1]) == 0:
        raise InputError(f"{text!r} is not a link rate: write it with its unit, such as 100Gb/s or 12.5GB/s")
    in_bytes = match[3] in ("B", "Bps") and not names_ethernet(text)
    return float(match[1]) * _GBIT_PER_UNIT[match[2].lower()] * (8 if in_bytes else 1)


def _three_digits(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 99.95 else f"{value:.3g}"


def format_figure(value: float) -> str:
    """A job's own figure, to four digits."""
    return f"{value:,.0f}" if abs(value) >= 999.95 else f"{value:.4g}"


def format_gbit_s(gbit_s: float) -> str:
    return f"{_three_digits(gbit_s)} Gbit/s" if gbit_s >= 1 else f"{_three_digits(gbit_s * 1000)} Mbit/s"


def format_ms(ms: float) -> str:
    if abs(ms) >= 10_000:
        return f"{_three_digits(ms / 1000)} s"
    return f"{_three_digits(round(ms, 2))} ms"


def format_range_ms(low_ms: float, high_ms: float) -> str:
    low, high = format_ms(low_ms), format_ms(high_ms)
    unit = " " + high.rpartition(" ")[2]
    return high if low == high else f"{low.removesuffix(unit)} to {high}"


def format_bytes(count: float) -> str:
    for unit, size in (("GB", 1e9), ("MB", 1e6), ("kB", 1e3)):
        if count >= size:
            return f"{_three_digits(count / size)} {unit}"
    return f"{count:.0f} B"


def format_names(names: Sequence[object], most: int = 4) -> str:
    return ", ".join(map(str, names[:most])) + (f" and {len(names) - most} more" if len(names) > most else "")


def format_ranks(ranks: Sequence[int]) -> str:
    return f"{'rank' if len(ranks) == 1 else 'ranks'} {format_names(ranks, 8)}"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}" if count == 1 else f"{count:,} {noun}s"


def format_duration(seconds: float) -> str:
    """A job's time, as in "51.8 s" or "1 h 20 min"."""
    if seconds < 120:
        return format_ms(1000 * seconds) if seconds < 10 else f"{_three_digits(seconds)} s"
    if seconds >= 2 * 86_400:
        large, large_s, small, small_s = "d", 86_400, "h", 3_600
    elif seconds >= 3_600:
        large, large_s, small, small_s = "h", 3_600, "min", 60
    else:
        large, large_s, small, small_s = "min", 60, "s", 1
    wholes, rest = divmod(round(seconds / small_s), large_s // small_s)
    return f"{wholes:,} {large}" + (f" {rest} {small}" if rest else "")


def natural_order(name: str) -> str:
    """A key by which node2 comes before node10."""
    return re.sub(r"\d+", lambda number: number[0].zfill(12), name)
