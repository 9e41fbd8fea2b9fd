"""Orders configurations, and recommends one only where it beats the baseline beyond noise."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from statistics import fmean
from typing import Literal

from ..core.settings import Settings
from .racing import ALPHA, BASELINE, score
from .statistics import difference_interval, half_width, paired_p, unpaired_p

Status = Literal["ok", "failed", "timeout", "skipped"]
_STATUS_ORDER = ("ok", "failed", "timeout", "skipped")
# Two runs can give an interval that no float holds.
_LARGEST_LOG = 30


@dataclass(frozen=True, kw_only=True)
class Entry:
    """A configuration and what its runs gave."""

    name: str
    settings: Settings = field(default_factory=Settings)
    command: str | None = None
    status: Status = "ok"
    reason: str | None = None
    values: dict[int, float] = field(default_factory=dict)  # by round
    transport: str = "unknown"
    fell_back: bool = False  # it asked for RDMA, and ran on TCP
    args: dict[str, str] = field(default_factory=dict)  # the program's own flags


@dataclass(frozen=True, kw_only=True)
class Row:
    entry: Entry
    baseline: bool
    value: float | None
    interval: tuple[float, float] | None
    tied_with_best: bool
    change: float | None = None  # of the figure, against the baseline's
    change_interval: tuple[float, float] | None = None
    is_searched: bool = False  # its runs served a search, which favours lucky ones


@dataclass(frozen=True, kw_only=True)
class Ranking:
    rows: list[Row]  # best first
    recommended: Row | None  # None only if the baseline itself failed
    confirmed: bool  # there were repeats to judge noise by

    @property
    def baseline(self) -> Row:
        return next(row for row in self.rows if row.baseline)

    @property
    def challenger(self) -> Row | None:
        """The recommended one, or else the best that was compared with the baseline."""
        if self.recommended and not self.recommended.baseline:
            return self.recommended
        compared = (row for row in self.rows if not row.baseline and not row.is_searched)
        return next((row for row in compared if row.entry.status == "ok" and row.value), None)


def rank(entries: Sequence[Entry], *, lower_is_better: bool, in_rounds: bool) -> Ranking:
    """The first entry is the baseline."""
    scores = [{number: score(value, lower_is_better) for number, value in entry.values.items()} for entry in entries]
    good = [index for index, entry in enumerate(entries) if entry.status == "ok" and entry.values]
    drift = _round_effects([scores[index] for index in good]) if in_rounds else {}
    means = {
        i: fmean(s - drift.get(number, 0) for number, s in scores[i].items()) for i in range(len(entries)) if scores[i]
    }
    order = sorted(
        range(len(entries)), key=lambda i: (_STATUS_ORDER.index(entries[i].status), -means.get(i, -math.inf))
    )
    p_better = paired_p if in_rounds else unpaired_p

    # Picking the best of many and testing it once needs a level divided among all that were tried.
    level = ALPHA / max(1, sum(entry.status != "skipped" for entry in entries) - 1)
    best = order[0] if good else None
    recommended = BASELINE if entries[BASELINE].status == "ok" else None
    if BASELINE in good:
        # One that the race dropped was worse than a leader, and stopped at a moment that its own results chose.
        finalists = [i for i in order if i in good and (not in_rounds or len(scores[i]) >= len(scores[BASELINE]) - 1)]
        recommended = next((i for i in finalists if p_better(scores[i], scores[BASELINE]) < level), BASELINE)

    sign = -1 if lower_is_better else 1

    def change(index: int) -> tuple[float | None, tuple[float, float] | None]:
        if index == BASELINE or index not in means or BASELINE not in means:
            return None, None
        limits = difference_interval(scores[index], scores[BASELINE], paired=in_rounds)
        low, high = sorted(math.expm1(min(sign * limit, _LARGEST_LOG)) for limit in limits or (0, 0))
        return math.expm1(sign * (means[index] - means[BASELINE])), (low, high) if limits else None

    def row(index: int) -> Row:
        value = math.exp(sign * means[index]) if index in means else None
        margin = half_width(list(scores[index].values()))
        tied = (
            best is not None and index in good and p_better(scores[best], scores[index]) >= (ALPHA if index else level)
        )
        interval = (value / math.exp(margin), value * math.exp(margin)) if value and margin is not None else None
        share, limits = change(index)
        return Row(
            entry=entries[index],
            baseline=index == BASELINE,
            value=value,
            interval=interval,
            tied_with_best=tied,
            change=share,
            change_interval=limits,
        )

    rows = {index: row(index) for index in order}
    confirmed = best is not None and all(len(scores[index]) > 1 for index in (best, BASELINE))
    return Ranking(
        rows=list(rows.values()), recommended=None if recommended is None else rows[recommended], confirmed=confirmed
    )


def with_searched(confirmation: Ranking, searched: Sequence[Entry], lower_is_better: bool) -> Ranking:
    """Adds the rows of a search. They take no part in the recommendation, which rests on fresh runs alone."""
    among = rank([confirmation.baseline.entry, *searched], lower_is_better=lower_is_better, in_rounds=False)
    added = [replace(row, tied_with_best=False, is_searched=True) for row in among.rows if not row.baseline]

    def place(row: Row) -> tuple[int, float]:
        return _STATUS_ORDER.index(row.entry.status), -score(row.value, lower_is_better) if row.value else math.inf

    return replace(confirmation, rows=sorted([*confirmation.rows, *added], key=place))


def _round_effects(scores: list[dict[int, float]]) -> dict[int, float]:
    """How much faster than usual each round was, by the configurations that ran in all.

    Without this, a configuration that was dropped early would gain from a cluster that slowed down later.
    """
    most = max(map(len, scores), default=0)
    complete = [by_round for by_round in scores if len(by_round) == most]
    rounds = [number for number in (complete[0] if complete else []) if all(number in other for other in complete)]
    levels = {number: fmean(by_round[number] for by_round in complete) for number in rounds}
    return {number: level - fmean(levels.values()) for number, level in levels.items()}
