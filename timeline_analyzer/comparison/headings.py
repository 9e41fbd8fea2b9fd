"""What a column of a scaling table holds, by its heading."""

from __future__ import annotations

import re
from dataclasses import dataclass
from typing import Literal

Role = Literal["hosts", "ranks", "throughput", "seconds", "samples"]
Share = Literal["rank", "host"]

_HOST = r"host|node|machine|server|instance"
_RANK = r"rank|gpu|device|worker|proc|process|card|accelerator|chip"
_STEP = r"step|it|iter|iteration|batch|update"
_TIME_UNIT = r"ms|s|secs?|seconds?|m|mins?|minutes?|h|hrs?|hours?|d|days?"
_PER = r"(?:/|\bper\b|\beach\b) *"
_PER_RANK, _PER_HOST = (re.compile(rf"{_PER}(?:{nouns})\b", re.IGNORECASE) for nouns in (_RANK, _HOST))
_PER_STEP = re.compile(rf"{_PER}(?:{_STEP})\b|\b(?:{_STEP}) +(?:time|duration)\b", re.IGNORECASE)
_RATE = re.compile(rf"((?:[kM] )?[^\W\d]+) *{_PER}(?:{_TIME_UNIT})\b|\b[ifwts]ps\b", re.IGNORECASE)
_STEP_RATE = re.compile(rf"\b(?:{_STEP})(?:e?s)? *{_PER}(?:{_TIME_UNIT})\b", re.IGNORECASE)
# A column with one of these words is derived from the figures, or is about something else.
_DERIVED = re.compile(
    r"ideal|expect|theor|linear|speed ?up|\beff|\bratio\b|%|overhead|\bcomm|\bstd|error|bandwidth|flop|util|cost"
    r"|\b[kmgt]i?b(?:it)?\b|watt|dollar|\$|load|wait|idle|start|stamp|\bdate"
)
_COUNTING_WORDS = {"number", "of", "num", "no", "n", "count", "total"}
_TIME_WORDS = {
    "seconds",
    "secs",
    "minutes",
    "mins",
    "hours",
    "days",
    "time",
    "duration",
    "runtime",
    "walltime",
    "elapsed",
}


@dataclass(frozen=True)
class Column:
    role: Role
    heading: str
    per: Share | None = None  # its figures are those of one rank, or of one host
    is_of_steps: bool = False  # steps a second, or the time of one step
    unit: str = ""


def share_in(text: str) -> Share | None:
    return "rank" if _PER_RANK.search(text) else "host" if _PER_HOST.search(text) else None


def counts_steps(text: str) -> bool:
    return bool(_STEP_RATE.search(text) or _PER_STEP.search(text))


def without_share(unit: str) -> str:
    return _PER_HOST.sub("", _PER_RANK.sub("", unit)).strip()


def column_of(heading: str) -> Column | None:
    """None for a column that is none of ours."""
    spaced = re.sub(r"[_*`-]+", " ", heading).strip()
    text, per = spaced.lower(), share_in(spaced)
    before_brackets = re.sub(r"[(\[].*", "", without_share(text))
    words = [word for word in re.findall(r"[a-z]+", before_brackets) if word not in _COUNTING_WORDS]
    name = " ".join(words)
    if re.fullmatch(rf"n?(?:{_HOST})s?", name) and not per:
        return Column("hosts", heading)
    if re.fullmatch(rf"n?(?:{_RANK})(?:e?s)?|world size|np", name) and per != "rank":
        return Column("ranks", heading, per)
    if name == "throughput" or not _DERIVED.search(text):
        rate = _RATE.search(without_share(spaced))
        if rate or "throughput" in words or name == "speed":
            return Column("throughput", heading, per, counts_steps(text), rate[0] if rate else "")
        if _TIME_WORDS.intersection(words) or re.match(rf"(?:{_TIME_UNIT}) *{_PER}(?:{_STEP}|epoch)\b", text):
            units = re.findall(rf"\b(?:{_TIME_UNIT})\b", text)
            return Column("seconds", heading, None, counts_steps(text), units[-1] if units else "")
    return Column("samples", heading, per) if name == "samples" else None
