"""What a column of a scaling table holds, by its heading."""

from __future__ import annotations

import re
from dataclasses import dataclass
from typing import Literal

Role = Literal["hosts", "ranks", "throughput", "seconds", "samples", "batch", "passes"]
Share = Literal["rank", "host"]

_HOST = r"host|node|machine|server|instance|vm|pod"
_RANK = (
    r"rank|[gctnhxi]pu|gcd|device|worker|proc|process|processor|card|accelerator|chip|replica|task|trainer|learner|tile"
    r"|[avh]\d{2,3}|mi\d{3}x?"
)
# A rank can have many of these, or share one. They count only in a table whose sizes are given in them.
_PART = r"core|thread|socket|vcpu"
_STEP = r"step|it|iter|iteration|batch|update"
_TIME_UNIT = r"ms|s|secs?|seconds?|m|mins?|minutes?|h|hrs?|hours?|d|days?"
_PER = r"(?:/|\bper\b|\beach\b) *"
_PER_RANK, _PER_HOST = (
    re.compile(rf"{_PER}(?:(?:one|1|single) +)?(?:{nouns})s?\b", re.IGNORECASE) for nouns in (f"{_RANK}|{_PART}", _HOST)
)
_PER_STEP = re.compile(
    rf"(?:{_PER}|\b(?:for|of) +)(?:\d[\d,]*k? *)?(?:{_STEP})(?:e?s)?\b|\b(?:{_STEP}) +(?:time|duration|latency)\b",
    re.IGNORECASE,
)
_PER_ANYTHING = re.compile(rf"{_PER}(?:(?:one|1|single) +)?([^\W\d]\w*)", re.IGNORECASE)
_KNOWN_DIVISOR = re.compile(
    rf"(?:{_RANK}|{_HOST}|{_TIME_UNIT}|{_STEP}|epoch|run|job|sample|image|img|token|example|word|sequence)(?:e?s)?"
)
# As in "GPU hours": the time of all of them, added up.
_SUMMED_TIME = re.compile(rf"\b(?:(?P<rank>{_RANK}|{_PART})|{_HOST}) ?(?:hours?|hrs|days|minutes|seconds)\b")
_SIZE = re.compile(
    rf"(?<![\w.])(\d[\d,]*) *[x\u00d7]? *(?:[a-z]+\d+\w* +)?(?:(?P<rank>{_RANK}|{_PART})|{_HOST})(?:e?s)?\b"
    rf"(?P<each> *(?:each|{_PER}(?:{_HOST})))?",
    re.IGNORECASE,
)
_RATE = re.compile(rf"((?:[kM] )?[^\W\d]+) *{_PER}(?:{_TIME_UNIT})\b|\b[ifwts]ps\b|\btgs\b", re.IGNORECASE)
_STEP_RATE = re.compile(rf"\b(?:{_STEP})(?:e?s)? *{_PER}(?:{_TIME_UNIT})\b", re.IGNORECASE)
# A column with one of these words is derived from the figures, or is about something else.
_DERIVED = re.compile(
    r"ideal|expect|theor|linear|speed ?up|\beff|\bratio\b|%|overhead|\bcomm|\bstd|error|bandwidth|flop|util|cost"
    r"|\b[kmgt]i?b(?:it)?\b|watt|dollar|\$|load|wait|idle|start|stamp|\bdate"
)
# A column with one of these words times a part of the training, or other work.
_PART_OF_THE_WORK = re.compile(
    r"\bdata time|forward|backward|\b[fb]wd|compute|all ?(?:reduce|gather)|\bsync|optimi[sz]er|checkpoint|\beval|\bval"
    r"|\btest|infer|saved|set ?up|\binit|compil|warm|preprocess"
)
# A raised digit is a plain one by the time that a heading is read. So 103 is ten to the third.
_MULTIPLES = {
    1e3: r"[kK]|(?i:thousands?)|1,?000s?|10\^?3|1[eE]\+?0?3",
    1e6: r"M|(?i:millions?)|1,?000,?000s?|10\^?6|1[eE]\+?0?6",
    1e9: r"(?i:billions?)|10\^?9|1[eE]\+?0?9",
}
_SO_MANY_STEPS = re.compile(rf"(?:{_PER}|\b(?:for|of) +)([1-9][\d,]{{0,12}})(k?) *(?:{_STEP})(?:e?s)?\b")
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
    per: Share | None = None  # its figures are those of one rank or one host; a time is their sum
    is_of_steps: bool = False  # steps a second, or the time of one step
    unit: str = ""
    is_of_the_job: bool = False  # its heading says so
    is_a_part: bool = False  # as "data time" is
    factor: float = 1  # for its figures, as in "tokens/s (millions)" or "time for 100 steps"


def size_in(text: str) -> tuple[int, int] | None:
    """The hosts and the ranks in "16 GPUs (2 nodes)" or "2 nodes x 8 GPUs". What the words do not give is 0."""
    sizes = list(_SIZE.finditer(text))
    hosts = next((size for size in sizes if not size["rank"]), None)
    ranks = next((size for size in sizes if size["rank"]), None)
    counts = [int(size[1].replace(",", "")[:12]) if size else 0 for size in (hosts, ranks)]
    if hosts and ranks and (ranks["each"] or re.fullmatch(r" *[x\u00d7*] *", text[hosts.end() : ranks.start()])):
        counts[1] *= counts[0]
    return (counts[0], counts[1]) if any(counts) else None


def unknown_divisor(text: str, size_heading: str) -> str | None:
    """The word after a "per" that would change the figure in a way that is not known."""
    for word in _PER_ANYTHING.findall(re.sub(r"[_*`-]+", " ", text).lower()):
        if not _KNOWN_DIVISOR.fullmatch(word) and not (
            re.match(_PART, word) and word.rstrip("s") in size_heading.lower()
        ):
            return str(word)
    return None


def share_in(text: str) -> Share | None:
    is_per_rank = _PER_RANK.search(text) or re.search(r"\btgs\b", text, re.IGNORECASE)  # tokens a GPU and second
    return "rank" if is_per_rank else "host" if _PER_HOST.search(text) else None


def counts_steps(text: str) -> bool:
    return bool(_STEP_RATE.search(text) or _PER_STEP.search(text))


def without_share(unit: str) -> str:
    return _PER_HOST.sub("", _PER_RANK.sub("", unit)).strip()


def _multiple_in(heading: str, unit: str) -> float:
    """It stands alone in brackets, or right before the unit. Other numbers describe the job."""
    before_the_unit = rf"|(?<![\w.,^])(?:[x\u00d7] ?)?(?:<>)(?: of)? +{re.escape(unit)}\b" if unit else ""
    pattern = rf"[(\[,] *(?:in |[x\u00d7] ?)?(?:<>)(?: (?:of )?(?:samples|tokens))? *(?:[)\]]|$){before_the_unit}"
    return next((factor for factor, words in _MULTIPLES.items() if re.search(pattern.replace("<>", words), heading)), 1)


def _steps_in(text: str) -> float:
    found = _SO_MANY_STEPS.search(text)
    return int(found[1].replace(",", "")) * (1000 if found[2] else 1) if found else 1


def column_of(heading: str) -> Column | None:
    """None for a column that is none of ours."""
    spaced = re.sub(r"[_*`-]+", " ", heading).strip()
    text, per = spaced.lower(), share_in(spaced)
    before_brackets = re.sub(r"[(\[].*", "", without_share(text))
    words = [word for word in re.findall(r"[a-z]+(?:\d{2,3}[a-z]*\b)?", before_brackets) if word not in _COUNTING_WORDS]
    name = " ".join(words)
    if re.fullmatch(rf"n?(?:{_HOST})s?", name) and not per:
        return Column("hosts", heading)
    if re.fullmatch(rf"(?:mpi )?n?(?:{_RANK}|{_PART})(?:e?s)?|world size|np|[gt]pus used", name) and per != "rank":
        return Column("ranks", heading, per)
    if re.search(r"accum|\bgas\b", name):
        return Column("passes", heading)
    if re.fullmatch(r"(?:\w+ ){0,2}(?:(?:mini|micro)?batch(?: ?size)?|[gm]?bsz?)", name):
        is_of_the_job = bool(re.search(r"global|total|effective|overall|\bgbs", text))
        is_local = re.search(rf"local|micro|\bmbs|\b(?:{_RANK})\b", text) and not is_of_the_job
        per = per or ("rank" if is_local else None)
        return Column("batch", heading, per, is_of_the_job=is_of_the_job, factor=_multiple_in(spaced, ""))
    if name == "throughput" or not _DERIVED.search(text):
        rate, is_a_part = _RATE.search(without_share(spaced)), bool(_PART_OF_THE_WORK.search(text))
        if rate or "throughput" in words or name == "speed":
            unit = rate[0] if rate else ""
            factor = _multiple_in(without_share(spaced), unit)
            return Column("throughput", heading, per, counts_steps(text), unit, is_a_part=is_a_part, factor=factor)
        is_a_time_for_steps = re.match(rf"(?:{_TIME_UNIT}) *{_PER}(?:[\d,]+k? *)?(?:{_STEP}|epoch)(?:e?s)?\b", text)
        if _TIME_WORDS.intersection(words) or is_a_time_for_steps:
            unit = ["", *re.findall(rf"\b(?:{_TIME_UNIT})\b", text)][-1]
            summed = _SUMMED_TIME.search(text)
            of_each: Share | None = None if summed is None else "rank" if summed["rank"] else "host"
            factor = _multiple_in(text, unit) / _steps_in(text)
            return Column("seconds", heading, of_each, counts_steps(text), unit, is_a_part=is_a_part, factor=factor)
    return Column("samples", heading, per, factor=_multiple_in(spaced, "")) if name == "samples" else None
