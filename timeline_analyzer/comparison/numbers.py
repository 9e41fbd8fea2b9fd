"""Numbers as spreadsheets of any locale write them. What could be read two ways is refused, not guessed."""

from __future__ import annotations

import re
from collections.abc import Iterable

_NUMBER_THEN_UNIT = re.compile(r"(\+?[\d.,' \u2019]*\d\.?(?:[eE][-+]?\d{1,2})?) *([^\W\d][^\d]*)?", re.ASCII)
_GROUPED = r"[1-9]\d{{0,2}}(?:{0}\d{{3}})+"


def split_unit(cell: str) -> tuple[str, str]:
    match = _NUMBER_THEN_UNIT.fullmatch(cell.lstrip("'"))
    return (match[1].lstrip("+"), match[2] or "") if match else (cell, "")


def _own_mark(text: str) -> str | None:
    """The decimal mark that this number can only be read with."""
    marks = re.findall(r"[.,]", text)
    if not marks:
        return None
    if len(marks) > 1 and len(set(marks)) == 1:
        return "," if marks[0] == "." else "."
    return None if re.fullmatch(_GROUPED.format("[.,]"), text) and len(marks) == 1 else marks[-1]


def decimal_mark(numbers: Iterable[str]) -> str | None:
    """The mark that a table's unambiguous numbers agree on."""
    marks = {_own_mark(text) for text in numbers} - {None}
    return marks.pop() if len(marks) == 1 else None


def read_number(text: str, mark: str | None, *, whole: bool, plain: bool) -> float:
    """A number above 0. `plain` says that the file is comma-separated, where a point is the decimal mark."""
    mark = _own_mark(text) or mark
    if mark is None and re.search(r"[.,]", text):
        if whole:
            mark = "," if "." in text and not text.endswith(".000") else "."
        elif plain and "." in text:
            mark = "."
        else:
            raise ValueError("can be read two ways: write it without a thousands separator, or with one more decimal")
    digits, _, fraction = text.partition(mark or ".")
    if re.fullmatch(_GROUPED.format("[.,' \u2019]"), digits):
        digits = re.sub(r"\D", "", digits)
    number = f"{digits}.{fraction}" if fraction else digits
    if not re.fullmatch(r"\d{0,18}(\.\d{1,30})?([eE][-+]?\d+)?", number) or not number or not float(number) > 0:
        raise ValueError("is not a number above 0")
    return float(number)
