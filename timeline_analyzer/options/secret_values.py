"""Finds a known secret in a text: whole, in each way that programs spell it, or cut in two."""

from __future__ import annotations

import json
import os
import re
import shlex
from collections.abc import Iterator
from functools import lru_cache
from urllib.parse import quote, quote_plus, unquote

from .secret_names import STEMS

# A value of this length is removed wherever it stands. A shorter one only as a whole word, and only if it mixes letters
# with other characters: "admin" or 1234 can be on any line of a log.
LONG_VALUE, _SHORTEST_VALUE = 8, 5
_ORDINARY = re.compile(r"[\W\d_]*|[\W_]*[A-Za-z][a-z\W_]*|[A-Z\W_]*")


def spellings(value: str) -> list[str]:
    """In a URL, in JSON, by Python's repr, with and without a shell's escapes, and line by line."""
    if re.search(r"\$\{\w+\}", value) or not _has_bytes(value):
        return []
    raw = os.fsencode(value)
    in_urls = [quote(raw, safe=""), quote(raw), quote_plus(raw), unquote(value, errors="surrogateescape")]
    escaped = [json.dumps(value)[1:-1], repr(value)[1:-1], value.replace("'", "'\\''"), shlex.quote(value).strip("'")]
    unescaped = [value.replace("'\"'\"'", "'").replace("'\\''", "'"), re.sub(r"\\(.)", r"\1", value)]
    lines = [line.strip() for line in value.splitlines() if len(line.strip()) >= LONG_VALUE]
    return list(filter(_can_be_searched, [value, *in_urls, *escaped, *unescaped, *lines]))


@lru_cache(maxsize=4096)
def needles(value: str) -> tuple[str, ...]:
    """A text that holds the value, or a part that `spans_of` would find, holds one of these.

    A launcher can cut a line anywhere, and put another rank's output between the halves. So the two ends of a long
    value are searched too, unless they could be ordinary text.
    """
    ends = [value[:LONG_VALUE], value[-LONG_VALUE:]] if len(value) >= 2 * LONG_VALUE else []
    return (value, *(end for end in ends if not _ORDINARY.fullmatch(end)))


def spans_of(value: str, text: str) -> Iterator[tuple[int, int]]:
    """They may overlap."""
    for needle in needles(value):
        if needle not in text:
            continue
        pattern = re.escape(needle)
        if len(value) < LONG_VALUE or value.isdecimal():
            pattern = rf"(?<![A-Za-z\d.]){pattern}(?![A-Za-z\d])"
        for found in re.finditer(pattern, text):
            start, end = found.span()
            if value.startswith(needle):
                yield start, start + _common_length(value, text[start : start + len(value)])
            else:
                yield end - _common_length(value[::-1], text[max(end - len(value), 0) : end][::-1]), end


def _common_length(one: str, other: str) -> int:
    differing = (place for place, (a, b) in enumerate(zip(one, other, strict=False)) if a != b)
    return next(differing, min(len(one), len(other)))


def _has_bytes(value: str) -> bool:
    try:
        os.fsencode(value)
    except UnicodeEncodeError:
        return False
    return True


def _can_be_searched(value: str) -> bool:
    """Many a test system's password is "password"."""
    if not _has_bytes(value) or value.lower() in STEMS:
        return False
    is_mixed = not value.isalpha() and any(map(str.isalpha, value))
    return len(value) >= (_SHORTEST_VALUE if is_mixed else LONG_VALUE)
