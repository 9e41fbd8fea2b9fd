"""Gives each host a verdict. The host that explains most goes first, and takes its runs' troubles off its company."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal

from ..store.host_summary import HostSummary, Kind
from .odds import FAILURE, PRIOR_ODDS, SPEED, Hit, Ledger, Weighed

Verdict = Literal["bad", "suspect", "good", "unknown"]
VERDICTS: tuple[Verdict, ...] = ("bad", "suspect", "unknown", "good")

_BAD_CHANCE, _SUSPECT_CHANCE = 0.9, 0.25
# Another host is a rival if it was in this share of the troubles that were placed on no host.
_RIVAL_SHARE = 0.5
# A host has recovered if it would hardly have had so many healthy runs in a row, were it still bad.
_RECOVERED_CHANCE, _FEWEST_HEALTHY_RUNS = 0.002, 3
_MOST_PASSES = 4


@dataclass
class Judged:
    verdict: Verdict
    hits: list[Hit] = field(default_factory=list)  # that count against it
    rivals: list[str] = field(default_factory=list)  # hosts that explain those as well
    healthy_since: int = 0  # for a host that has recovered, its runs since then


def judge_hosts(summaries: Sequence[HostSummary]) -> dict[str, Judged]:
    """`summaries` has the oldest first."""
    judged = {host: Judged("unknown") for summary in summaries for host in summary.hosts}
    for summary in summaries:
        if summary.shows_speed:
            troubled = {host for trouble in summary.troubles for host in trouble.hosts}
            for host in set(summary.hosts) - troubled:
                judged[host].verdict = "good"
    for kinds in (SPEED, FAILURE):
        for host, found in _by_family(summaries, kinds).items():
            earlier = judged[host]
            if not earlier.hits or VERDICTS.index(found.verdict) < VERDICTS.index(earlier.verdict):
                judged[host] = found
    return judged


def _by_family(summaries: Sequence[HostSummary], kinds: Sequence[Kind]) -> dict[str, Judged]:
    """Each bad host that is found clears its company, and makes the other runs a cleaner comparison."""
    bad: dict[str, Judged] = {}
    suspects: dict[str, Judged] = {}
    weighed: dict[str, Weighed] = {}
    for _ in range(_MOST_PASSES):
        ledger = Ledger(summaries, kinds, frozenset(bad))
        weighed = {host: ledger.weigh(host) for host in sorted(ledger.involved - bad.keys())}
        known, suspects, explained = len(bad), {}, set[Hit]()
        for host in sorted(weighed, key=lambda host: -weighed[host].odds):
            own = weighed[host]
            if _chance(own.odds) < _SUSPECT_CHANCE:
                if _was_measured_lately(own.hits, ledger.runs_of[host]):
                    suspects[host] = Judged("suspect", own.hits)
                continue
            if not explained.isdisjoint(own.hits):  # the next pass weighs it without those
                continue
            found = _judged(host, weighed, ledger)
            if found and found.verdict == "suspect":
                suspects[host] = found
            elif found:
                bad[host] = found
                explained.update(hit for hit in own.hits if hit.trouble.basis == "among")
        if len(bad) == known:
            break
    # A host is not good while its runs say more against it than for it.
    in_doubt = {host: Judged("unknown", own.hits) for host, own in weighed.items() if own.odds > PRIOR_ODDS}
    return in_doubt | suspects | bad


def _judged(host: str, weighed: dict[str, Weighed], ledger: Ledger) -> Judged | None:
    own = weighed[host]
    unplaced = [hit for hit in own.hits if hit.trouble.basis == "among"]
    company = Counter(other for hit in unplaced for other in hit.trouble.hosts if other != host and other in weighed)
    rivals = [other for other, count in company.items() if count >= _RIVAL_SHARE * len(unplaced)]
    all_odds = own.odds + sum(weighed[rival].odds for rival in rivals)
    chance = max(own.odds / (1 + all_odds), _chance(ledger.weigh(host, with_among=False).odds) if rivals else 0)
    close = sorted(rival for rival in rivals if weighed[rival].odds >= (1 - _BAD_CHANCE) * own.odds)
    is_among_the_likeliest = all(own.odds >= (1 - _BAD_CHANCE) * weighed[rival].odds for rival in rivals)
    is_tied = is_among_the_likeliest and _chance(own.odds) >= _BAD_CHANCE
    if chance < _SUSPECT_CHANCE and not is_tied and not _was_measured_lately(own.hits, ledger.runs_of[host]):
        return None
    if healthy := _healthy_since(own.hits, ledger.runs_of[host]):
        return Judged("good", own.hits, healthy_since=healthy) if chance >= _BAD_CHANCE else None
    return Judged("bad", own.hits) if chance >= _BAD_CHANCE else Judged("suspect", own.hits, close)


def _was_measured_lately(hits: list[Hit], runs: list[int]) -> bool:
    """Its many healthy runs before do not make a host good whose own fault has just been seen."""
    return any(hit.trouble.basis in ("proved", "host") and hit.run in runs[-_FEWEST_HEALTHY_RUNS:] for hit in hits)


def _healthy_since(hits: list[Hit], runs: list[int]) -> int:
    """The number of its runs since its last trouble, if those show that it was mended. Otherwise 0."""
    first, last = runs.index(hits[-1].run), runs.index(hits[0].run)
    spoilt_share, since = len(hits) / (last - first + 2), len(runs) - last - 1
    return since if since >= _FEWEST_HEALTHY_RUNS and (1 - spoilt_share) ** since < _RECOVERED_CHANCE else 0


def _chance(odds: float) -> float:
    return odds / (1 + odds)
