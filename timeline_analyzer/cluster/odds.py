"""How much better a bad host explains its runs than a sound one does.

Say that a job's runs are late on host a three times in three. A bad host does that with a chance of about a quarter.
What a sound one does depends on the job's other runs:

    with another host in a's place, 20 runs were healthy    1 in 50,000, so a is bad
    no run had another host there                           1 in 150, as a program can make one rank late in every run
    with other hosts there, the runs were late too          nearly sure, so these runs say nothing of a

So each trouble is weighed against the same job's runs without that host, and against the whole cluster's.
"""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass

from ..store.host_summary import HostSummary, Kind, Trouble

SPEED: tuple[Kind, ...] = ("link", "compute", "late", "set-up")
FAILURE: tuple[Kind, ...] = ("hang", "death")

# Before any run is seen, one host in 25 is taken to be bad.
PRIOR_ODDS = 1 / 25
# A bad host spoils one of these shares of its runs.
_SPOILT_SHARES = (0.1, 0.3, 0.6, 0.9)
# It may have turned bad lately. So this many of its latest runs are judged together, each with that weight.
_LATEST_RUNS = {4: 0.05, 16: 0.15, 64: 0.3, 256: 0.5}
# The chance that a sound host is named, before other runs tell more.
_CHANCE = {"proved": 0.0003, "host": 0.005, "rank": 0.02, "among": 0.1}
# Runs that no other run can be compared with only repeat each other. This many of them count.
_MOST_WITHOUT_COMPARISON = 5
_LARGEST_LOG = 300


@dataclass(frozen=True)
class Hit:
    run: int  # its place among all
    trouble: Trouble


@dataclass(frozen=True)
class Weighed:
    odds: float  # that the host is bad
    hits: list[Hit]  # that count, the latest first


class Ledger:
    """The runs that can show one family of troubles. `bad` holds the hosts that are known to explain theirs."""

    def __init__(self, summaries: Sequence[HostSummary], kinds: Sequence[Kind], bad: frozenset[str]) -> None:
        self._summaries = summaries
        self.runs_of: dict[str, list[int]] = defaultdict(list)
        self._troubles: dict[int, list[Trouble]] = {}
        self._runs, self._hits = Counter[Hashable](), Counter[Hashable]()
        self._is_explained: set[int] = set()
        for run, summary in enumerate(summaries):
            troubles = [trouble for trouble in summary.troubles if trouble.kind in kinds]
            if not troubles and (summary.is_check if kinds == FAILURE else not summary.shows_speed):
                continue
            if any(trouble.basis == "among" and not bad.isdisjoint(trouble.hosts) for trouble in troubles):
                self._is_explained.add(run)
                troubles = [
                    trouble for trouble in troubles if trouble.basis != "among" or bad.isdisjoint(trouble.hosts)
                ]
            for host in summary.hosts:
                self.runs_of[host].append(run)
            if troubles:
                self._troubles[run] = troubles
            if run not in self._is_explained:
                self._runs.update(_classes(summary))
                self._count(self._hits, summary, troubles, without=bad)

    @property
    def involved(self) -> set[str]:
        return {host for troubles in self._troubles.values() for trouble in troubles for host in trouble.hosts}

    def weigh(self, host: str, with_among: bool = True) -> Weighed:
        runs = self.runs_of[host]
        own_runs, own_hits = self._own_counts(host)
        seen_runs, seen_hits = Counter[Hashable](), Counter[Hashable]()
        logs, odds, hits, counted = [0.0] * len(_SPOILT_SHARES), 0.0, [], 0
        for run in reversed(runs[-max(_LATEST_RUNS) :]):
            summary = self._summaries[run]
            troubles = [trouble for trouble in self._troubles.get(run, ()) if host in trouble.hosts]
            job = _job_of(summary)
            weighed = [
                (chances, trouble)
                for trouble in troubles
                if (with_among or trouble.basis != "among")
                and (chances := self._chances(host, summary, trouble, (own_runs, own_hits), (seen_runs, seen_hits)))
            ]
            if weighed:
                (alone, with_its_past), trouble = min(weighed, key=lambda entry: entry[0][1])
                hits.append(Hit(run, trouble))
                factors = [(alone + share * (1 - alone)) / with_its_past for share in _SPOILT_SHARES]
            elif troubles or run in self._is_explained:
                continue
            else:
                factors = [1 - share for share in _SPOILT_SHARES]
            seen_runs.update([job, (job, summary.hosts.index(host))])
            seen_hits.update(_key(host, summary, trouble) for trouble in troubles)
            logs, counted = [log + math.log(factor) for log, factor in zip(logs, factors, strict=True)], counted + 1
            odds += _LATEST_RUNS.get(counted, 0) * _mean_of_exp(logs)
        odds += sum(weight for count, weight in _LATEST_RUNS.items() if count > counted) * _mean_of_exp(logs)
        return Weighed(PRIOR_ODDS * odds if hits else 0, hits)

    def _own_counts(self, host: str) -> tuple[Counter[Hashable], Counter[Hashable]]:
        """The host's share of the ledger's counts. It is taken out, so that no host is compared with itself."""
        runs, hits = Counter[Hashable](), Counter[Hashable]()
        for run in self.runs_of[host]:
            summary = self._summaries[run]
            if run not in self._is_explained:
                runs.update([*_classes(summary), (_job_of(summary), summary.hosts.index(host))])
                for trouble in self._troubles.get(run, ()):
                    if host in trouble.hosts:
                        hits.update(_keys(host, summary, trouble))
        return runs, hits

    @staticmethod
    def _count(hits: Counter[Hashable], summary: HostSummary, troubles: list[Trouble], without: frozenset[str]) -> None:
        for trouble in troubles:
            for host in trouble.hosts[:1] if trouble.basis == "among" else set(trouble.hosts) - without:
                hits.update(_keys(host, summary, trouble))

    def _chances(
        self,
        host: str,
        summary: HostSummary,
        trouble: Trouble,
        own: tuple[Counter[Hashable], Counter[Hashable]],
        seen: tuple[Counter[Hashable], Counter[Hashable]],
    ) -> tuple[float, float] | None:
        """Of this trouble on a sound host: by the other runs alone, and given what its own runs of this job showed.

        None if the trouble says nothing of the host.
        """
        (own_runs, own_hits), (seen_runs, seen_hits), least = own, seen, _CHANCE[trouble.basis]
        if trouble.basis == "proved":
            return least, least
        job, size = _classes(summary)
        key, *wider_keys = _keys(host, summary, trouble)
        is_among, place = trouble.basis == "among", summary.hosts.index(host)
        wider = 0.0
        for wide_key, runs in zip(wider_keys, (job, size), strict=True):
            chances = self._runs[runs] * (1 if is_among else len(summary.hosts)) - own_runs[runs]
            wider = max(wider, (self._hits[wide_key] - own_hits[wide_key]) / (chances + 1))
        if trouble.basis == "host":
            return max(least, wider), max(least, wider)

        alike = job if is_among else (job, place)
        others, their_hits = self._runs[job] - own_runs[alike], max(self._hits[key] - own_hits[key], 0)
        # Many jobs are slow on any hosts. Rank 0 has more to do in most, and a cluster often gives it the same host.
        if not others and (is_among or place == 0 or seen_runs[alike] >= _MOST_WITHOUT_COMPARISON):
            return None
        alone = (least + their_hits) / (least + 1 + others)
        with_its_past = (least + their_hits + seen_hits[key]) / (least + 1 + others + seen_runs[alike])
        floor = max(wider, _CHANCE["host"])
        return min(max(alone, floor), 1), min(max(with_its_past, floor), 1)


def _job_of(summary: HostSummary) -> Hashable:
    """A job on more hosts has more of each trouble."""
    return summary.job, len(summary.hosts)


def _classes(summary: HostSummary) -> tuple[Hashable, Hashable]:
    """The runs that are like this one: those of its job, and those of about its size."""
    return _job_of(summary), len(summary.hosts).bit_length()


def _key(host: str, summary: HostSummary, trouble: Trouble) -> Hashable:
    place = None if trouble.basis == "among" else summary.hosts.index(host)
    return "alike", trouble.kind, _job_of(summary), place


def _keys(host: str, summary: HostSummary, trouble: Trouble) -> list[Hashable]:
    """Under which a trouble is counted: in its place of its job, and in each of the run's classes."""
    return [_key(host, summary, trouble), *((trouble.kind, trouble.basis, runs) for runs in _classes(summary))]


def _mean_of_exp(logs: Iterable[float]) -> float:
    return sum(math.exp(min(log, _LARGEST_LOG)) for log in logs) / len(_SPOILT_SHARES)
