"""Numbers as programs print them: 1204.5, 1,204.5, 1.2e+03 and 22.8K."""

from __future__ import annotations

import math

FIGURE = r"(?:\d{1,3}(?:,\d{3}){1,5}(?!\d)|\d{1,18})(?:\.\d{1,20})?(?:[eE][-+]?\d{1,2})?(?:[kKMG]\b)?"
_PREFIXES = {"k": 1e3, "K": 1e3, "M": 1e6, "G": 1e9}


def figure_of(text: str) -> float:
    """Of a text that FIGURE matches."""
    if text[-1] in _PREFIXES:
        return float(text[:-1].replace(",", "")) * _PREFIXES[text[-1]]
    return float(text.replace(",", ""))


def rounding_of(text: str) -> float:
    """The worth of the last digit, as a share of the figure. For 2.50 it is 0.004."""
    digits = text.lower().partition("e")[0].rstrip("kmg").replace(",", "").replace(".", "")
    return 1 / int(digits) if int(digits) else math.inf
