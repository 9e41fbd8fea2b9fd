"""Each host's verdict, with its evidence in words."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from ..core.units import counted, format_names
from ..store.host_summary import HostSummary, Kind
from .collecting import Collection
from .odds import Hit
from .verdicts import VERDICTS, Judged, Verdict, judge_hosts

TROUBLE_WORDS: dict[Kind, str] = {
    "link": "a slow link",
    "compute": "slow compute",
    "late": "a late rank",
    "set-up": "a fault of its set-up",
    "hang": "a hang",
    "death": "a death",
}


@dataclass(frozen=True)
class HostVerdict:
    """These are also the fields of `hosts` in JSON."""

    name: str
    runs: int  # a saved check counts as one
    verdict: Verdict
    evidence: list[str]
    latest_trouble: str | None  # the path of that run


@dataclass(frozen=True)
class Review:
    verdicts: list[HostVerdict]  # the worst come first
    collection: Collection

    @property
    def exclude(self) -> list[str]:
        return sorted(host.name for host in self.verdicts if host.verdict == "bad")


def review_hosts(collection: Collection) -> Review:
    summaries = collection.summaries
    judged = judge_hosts(summaries)
    words = _Words(summaries, judged)
    verdicts = [
        HostVerdict(
            name=host,
            runs=len(words.runs_of[host]),
            verdict=found.verdict,
            evidence=list(words.evidence(host)),
            latest_trouble=collection.paths[summaries[found.hits[0].run].id] if found.hits else None,
        )
        for host, found in judged.items()
    ]
    verdicts.sort(key=lambda host: (VERDICTS.index(host.verdict), -len(judged[host.name].hits), host.name))
    return Review(verdicts, collection)


class _Words:
    def __init__(self, summaries: Sequence[HostSummary], judged: dict[str, Judged]) -> None:
        self._summaries, self._judged = summaries, judged
        self._bad = {host for host, found in judged.items() if found.verdict == "bad"}
        self._good = sorted(host for host, found in judged.items() if found.verdict == "good" and not found.hits)
        self.runs_of: dict[str, list[int]] = {host: [] for host in judged}
        self._runs_of_job: dict[str, list[HostSummary]] = defaultdict(list)
        for run, summary in enumerate(summaries):
            if _can_be_judged(summary):
                self._runs_of_job[summary.job].append(summary)
            for host in summary.hosts:
                self.runs_of[host].append(run)

    def evidence(self, host: str) -> Iterator[str]:
        found = self._judged[host]
        if not found.hits:
            yield from self._without_a_case(host)
            return
        yield from self._troubles(host, found.hits)
        if found.healthy_since:
            yield f"its latest {found.healthy_since:,} runs are healthy, so it seems to be mended"
            return
        yield from self._comparison(host, found.hits)
        if found.verdict != "bad":
            yield self._what_would_decide(host, found)

    def _troubles(self, host: str, hits: list[Hit]) -> Iterator[str]:
        runs = [run for run in self.runs_of[host] if not self._summaries[run].is_check]
        counts = Counter(
            (hit.trouble.kind, hit.trouble.basis == "among", self._summaries[hit.run].is_check) for hit in hits
        )
        for (kind, is_among, is_check), count in counts.most_common():
            total = len(self.runs_of[host]) - len(runs) if is_check else len(runs)
            where = f"{count:,} of its {counted(total, 'check' if is_check else 'run')}" + " by doctor" * is_check
            yield f"{TROUBLE_WORDS[kind]} in {where}" + ", though not placed on one host" * is_among

    def _comparison(self, host: str, hits: list[Hit]) -> Iterator[str]:
        jobs = {self._summaries[hit.run].job for hit in hits if not self._summaries[hit.run].is_check}
        others = [one for job in jobs for one in self._runs_of_job[job] if host not in one.hosts]
        kinds = {hit.trouble.kind for hit in hits}
        alike = sum(any(trouble.kind in kinds for trouble in summary.troubles) for summary in others)
        if others and not any(summary.troubles for summary in others):
            yield f"the {len(others):,} runs without it are healthy" if others[1:] else "the run without it is healthy"
        elif others:
            yield f"{alike:,} of the same jobs' {counted(len(others), 'run')} without it had such a trouble too"
        elif jobs:
            yield "these jobs never ran without it"

    def _what_would_decide(self, host: str, found: Judged) -> str:
        partner = next((name for name in self._good if name not in found.rivals), None)
        if found.rivals and all(hit.trouble.basis == "among" for hit in found.hits):
            example = f", such as one on {host} and {partner}" if partner else ""
            rivals = format_names(found.rivals)
            return f"the runs cannot tell it from {rivals}; a run with it and without {rivals} would decide{example}"
        if all(hit.trouble.basis in ("rank", "among") for hit in found.hits):
            other = partner or "another host"
            return f"the same job with {other} in its place would show whether the program is the cause"
        return "one more run, or `hvd-timeline doctor` on it and three other hosts, would decide"

    def _without_a_case(self, host: str) -> Iterator[str]:
        own = [self._summaries[run] for run in self.runs_of[host]]
        involved = [(one, trouble) for one in own for trouble in one.troubles if host in trouble.hosts]
        troubled = {summary.id for summary, _ in involved}
        healthy = sum(summary.shows_speed and summary.id not in troubled for summary in own)
        if healthy:
            yield f"no trouble of its own in {healthy:,} of its {counted(len(own), 'run')}"
        elif not involved:
            yield "none of its runs has steps on two hosts or more, so its speed was never compared"
        company = sorted({other for _, one in involved if one.basis == "among" for other in self._bad & set(one.hosts)})
        if company:
            yield f"it was in troubled runs with {format_names(company)}, which explains them"
        rest = [(run, one) for run, one in involved if one.basis != "among" or self._bad.isdisjoint(one.hosts)]
        if rest:
            what = " or ".join(dict.fromkeys(TROUBLE_WORDS[trouble.kind] for _, trouble in rest))
            runs = counted(len({summary.id for summary, _ in rest}), "run")
            is_rank_0 = all(trouble.basis == "rank" and summary.hosts[0] == host for summary, trouble in rest)
            why = (
                "it had rank 0 there, which has more to do"
                if is_rank_0
                else "the job itself, or chance, may explain that"
            )
            yield f"{what} in {runs}, but {why}"


def _can_be_judged(summary: HostSummary) -> bool:
    return summary.shows_speed or bool(summary.troubles)
