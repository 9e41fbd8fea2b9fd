"""Compares what `analyze` says of a pair of hybrid jobs with what the jobs' own clocks measured."""

from __future__ import annotations

import statistics
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from timeline_analyzer import analyze

from .hybrid_pairs import HybridPair
from .judge import own_ms
from .record import recording_of

_RIGHT_GOAL, _MEDIAN_ERROR_GOAL = 0.95, 0.03
# A pipeline's bubble is no false alarm: the twins with few micro-batches have one.
_NO_FAULT = "pipeline-bubble"


@dataclass(frozen=True)
class HybridVerdict:
    pair: HybridPair
    step_ms: float
    true_ms: float
    cost_ms: float
    first: str | None  # the first finding that has a cost
    has_right_place: bool
    twin_alarms: list[str]
    twin_blames: list[int]  # in any finding, also in a note

    @property
    def is_right(self) -> bool:
        return self.first == self.pair.finding and self.has_right_place

    @property
    def error(self) -> float:
        return abs(self.cost_ms - self.true_ms) / self.step_ms


def judge_hybrid(pair: HybridPair, root: Path) -> HybridVerdict:
    analysis, twin = (analyze(recording_of(job, root)) for job in (pair.faulty, pair.twin))
    priced = [finding for finding in analysis.findings if finding.cost_ms_per_step is not None]
    found = next((finding for finding in priced if finding.id == pair.finding), None)
    blamed = sorted({rank for finding in analysis.findings for rank in finding.ranks})
    has_right_place = blamed == pair.ranks
    if pair.host is not None and found and analysis.profile:  # each host has one rank
        has_right_place = has_right_place and found.hosts == [analysis.profile.ranks[pair.host].host]
    step_ms = own_ms(pair.faulty, root)
    return HybridVerdict(
        pair=pair,
        step_ms=step_ms,
        true_ms=step_ms - own_ms(pair.twin, root),
        cost_ms=(found.cost_ms_per_step or 0) if found else 0,
        first=priced[0].id if priced else None,
        has_right_place=has_right_place,
        twin_alarms=[found.id for found in twin.findings if found.severity != "note" and found.id != _NO_FAULT],
        twin_blames=sorted({rank for finding in twin.findings for rank in finding.ranks}),
    )


def _line(verdict: HybridVerdict) -> str:
    remarks = []
    if verdict.first != verdict.pair.finding:
        remarks.append(f"WRONG CAUSE: {verdict.first}")
    if not verdict.has_right_place:
        remarks.append("WRONG RANKS")
    if verdict.twin_alarms or verdict.twin_blames:
        remarks.append(f"twin: {', '.join(verdict.twin_alarms)} {verdict.twin_blames or ''}")
    figures = f"step {verdict.step_ms:5.0f}  true {verdict.true_ms:5.0f}  said {verdict.cost_ms:5.0f}"
    return f"{verdict.pair.name:<40}{figures}  error {verdict.error:5.1%}  {'; '.join(remarks)}"


def judge_hybrids(pairs: Iterable[HybridPair], root: Path) -> bool:
    """Prints the figures, and says whether they meet the goals."""
    verdicts = []
    for pair in pairs:
        verdicts.append(judge_hybrid(pair, root))
        print(_line(verdicts[-1]), flush=True)
    right, errors = [verdict.is_right for verdict in verdicts], [verdict.error for verdict in verdicts]
    twins = {verdict.pair.twin: verdict for verdict in verdicts}.values()
    blaming, alarmed = (sum(bool(getattr(twin, name)) for twin in twins) for name in ("twin_blames", "twin_alarms"))
    print(f"\nRight cause and ranks: {sum(right)} of {len(right)}")
    print(f"Cost error, of the step: median {statistics.median(errors):.1%}, worst {max(errors):.1%}")
    print(f"Of {len(twins)} twins, {blaming} have a rank blamed, and {alarmed} have an alarm other than their bubble")
    return statistics.mean(right) >= _RIGHT_GOAL and statistics.median(errors) < _MEDIAN_ERROR_GOAL and not blaming
