"""Numbers as spreadsheets of any locale write them. What could be read two ways is refused, not guessed."""

from __future__ import annotations

import re
from collections.abc import Iterable

import pytimeparse2

_NUMBER_THEN_UNIT = re.compile(r"(\+?[\d.,' \u2019]*\d\.?(?:[eE][-+]?\d{1,2})?) *([^\W\d][^\d]*)?", re.ASCII)
_GROUPED = r"[1-9]\d{{0,2}}(?:{0}\d{{3}})+"


def bare(cell: str) -> str:
    """Without Markdown's emphasis, a sign for "about", a spread after it, or a remark in brackets."""
    cell = re.sub(r"[*`]", "", cell).lstrip("'")
    cell = re.sub(r"^(?:[~\u2248]|(?:about|approx\.?|ca\.) )\s*", "", cell, flags=re.IGNORECASE)
    cell = re.sub(r"\s*(?:\u00b1|\+/?-)\s*[\d.,]+%?", "", cell) if not cell.startswith("+") else cell
    return re.sub(r"\s+\((?:[\d.,]+ ?[x%\u00d7]|baseline)\)$", "", cell, flags=re.IGNORECASE).strip()


def split_unit(cell: str) -> tuple[str, str]:
    match = _NUMBER_THEN_UNIT.fullmatch(cell)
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


def is_a_duration(text: str) -> bool:
    """A number alone is none."""
    try:
        return bool(re.search(r"[:a-z]", text)) and seconds_in(text.partition(" per ")[0].strip()) > 0
    except ValueError:
        return False


def seconds_in(duration: str) -> float:
    """Of a time such as `1h 20 mins`, `0m51.772s` or `1:02:03`. Slurm's `1-02:00:00` has days first."""
    spelt = re.sub(r"^(\d+)-(?=\d+:\d+:)", r"\1 days, ", duration).replace(" and ", " ")
    spelt = re.sub(r"(?<=\d),(?=\d{1,2}\D)", ".", spelt)
    seconds = pytimeparse2.parse(spelt) if len(spelt) < 60 and not re.search(r"\d,\d", spelt) else None
    if not isinstance(seconds, (int, float)) or not 0 < seconds < 1e18:
        raise ValueError("is not a time above 0: write it as in 90 s, 1h 20 min or 1:20:00")
    return float(seconds)
