"""Findings about measured links: a slow host, a slow pair, a slow uplink, a link far below its port's rate."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass

from ...core.finding_ids import FindingId
from ...core.findings import Finding
from ...core.units import format_gbit_s, format_names
from ...host_state.blame import Between, Blame, blame
from ...host_state.facts import HostFacts
from ...payloads.doctor.rounds import TRIES, Rates
from ..load.path_words import place_in_words
from .speeds import different_hardware

# A share of the port's rate. One TCP stream often gets only a third of a fast port.
_FAR_BELOW_RATE_SHARE = 0.2
# Another interface is faster from this factor.
FASTER_FACTOR = 2
_LINKS_SHOWN = 4


@dataclass(frozen=True)
class Link:
    """One measurement."""

    source: str
    target: str
    gbit_s: float
    latency_us: float
    interfaces: list[str]  # those whose counters grew; none for RDMA, which bypasses them
    is_survey: bool = True  # otherwise it follows a doubt up

    def __str__(self) -> str:
        return f"{self.source} to {self.target}: {format_gbit_s(self.gbit_s)}"


def best_of_each_path(links: Sequence[Link]) -> list[Link]:
    """Other traffic can only lower a rate."""
    best = {(link.source, link.target): link for link in sorted(links, key=lambda link: link.gbit_s)}
    return [best[path] for path in sorted(best)]


class JudgedLinks:
    """`cards` has each host's kind of network cards, in the order of the job's hosts.

    A slow CPU can slow some of its host's paths. Those count only if they point to that host's own link.
    """

    def __init__(
        self, links: Sequence[Link], cards: Mapping[str, str] | None = None, slow_cpus: Collection[str] = ()
    ) -> None:
        self.names = list(dict.fromkeys([*(cards or ()), *(end for one in links for end in (one.source, one.target))]))
        self._number = {name: place for place, name in enumerate(self.names)}
        self.first_half = set(self.names[: (len(self.names) + 1) // 2])
        self._rates = Rates([(cards or {}).get(name, "") for name in self.names])
        for link in links:
            self._rates.add(self._path(link), link.gbit_s, link.is_survey)
        self.standards = self._rates.standards()
        self.best, (slow, fast) = best_of_each_path(links), self._rates.slow_and_fast()
        slow_paths, fast_paths = ([(self.names[a], self.names[b]) for a, b in paths] for paths in (slow, fast))
        culprits = set(blame(slow_paths, fast_paths).hosts)
        kept = {path for path in slow_paths if culprits & set(path) or not set(path).intersection(slow_cpus)}
        self.slow = sorted((one for one in self.best if (one.source, one.target) in kept), key=lambda one: one.gbit_s)
        self.blame = blame(kept, fast_paths)

    def cards_of(self, host: str) -> object:
        return self._rates.kinds[self._number[host]]

    def usual_gbit_s(self, link: Link) -> float:
        return min(self.standards[self.cards_of(host)].usual for host in (link.source, link.target))

    def is_confirmed(self, link: Link) -> bool:
        return self._rates.counts[self._path(link)] >= TRIES

    def crosses_the_halves(self, link: Link) -> bool:
        return (link.source in self.first_half) != (link.target in self.first_half)

    def _path(self, link: Link) -> tuple[int, int]:
        return self._number[link.source], self._number[link.target]


def link_findings(
    links: Sequence[Link],
    hosts: Sequence[HostFacts],
    cards: Mapping[str, str] | None = None,
    slow_cpus: Collection[str] = (),
) -> Iterator[Finding]:
    if not links:
        return
    judged = JudgedLinks(links, cards, slow_cpus)
    culprits = set(judged.blame.hosts)
    if culprits:
        yield _slow_hosts([link for link in judged.slow if culprits & {link.source, link.target}], judged)
    rest = [link for link in judged.slow if not culprits & {link.source, link.target}]
    if rest and judged.blame.between:
        yield _slow_paths(rest, judged)
    by_kind = {
        f"the cards {kind or 'unknown'}": (usual, [name for name in judged.names if judged.cards_of(name) == kind])
        for kind, (usual, _) in judged.standards.items()
    }
    yield from different_hardware("network cards", by_kind, format_gbit_s)
    best = max(links, key=lambda link: link.gbit_s)
    rated = _rate_of(best, hosts)
    if rated and best.gbit_s < _FAR_BELOW_RATE_SHARE * rated:
        yield Finding(
            id=FindingId.LINK_BELOW_RATE,
            severity="warning",
            summary=f"No link reaches more than {max(best.gbit_s / rated, 0.01):.0%} of the port's "
            f"{format_gbit_s(rated)}.",
            evidence=[f"the best: {best}"],
            advice="Check which transport and interface were used, and look for a slower switch or a rate "
            "limit on the way.",
        )


def _slow_hosts(slow: list[Link], judged: JudgedLinks) -> Finding:
    culprits = list(judged.blame.hosts)
    of_each = {name: next(link for link in slow if name in (link.source, link.target)) for name in culprits}
    shown = [*of_each.values(), *(link for link in slow if link not in of_each.values())]
    return Finding(
        id=FindingId.SLOW_HOST,
        severity="warning",
        summary=f"Every link to or from {format_names(culprits)} is slow.",
        evidence=_evidence(shown, judged),
        advice="Check its cable, port rate and PCIe link, and what else runs on it; or leave it out of the job.",
        cause="link",
        hosts=culprits,
    )


def _slow_paths(slow: list[Link], judged: JudgedLinks) -> Finding:
    """A path that was not measured often enough is a note, since other traffic may have slowed it."""
    between, first = judged.blame.between, slow[0]
    pairs = {frozenset((link.source, link.target)) for link in slow}
    if len(between) > 1 and all(map(judged.crosses_the_halves, slow)):
        ends = [name for name in judged.names if any(name in pair for pair in pairs)]
        sides = ([name for name in ends if (name in judged.first_half) == is_first] for is_first in (True, False))
        between = (Between(*map(tuple, sides)),)
    if len(pairs) > 1:
        subject, is_plural = place_in_words(Blame(between=between))
        summary, hosts = f"{subject} {'are' if is_plural else 'is'} slow.", Blame(between=between).all_hosts
    else:
        summary = f"The link from {first.source} to {first.target} is slow{', in both directions' * (len(slow) > 1)}."
        hosts = sorted((first.source, first.target))
    is_confirmed = any(map(judged.is_confirmed, slow))
    advice = "Look at the switches and uplinks between these hosts."
    return Finding(
        id=FindingId.SLOW_LINK,
        severity="warning" if is_confirmed else "note",
        summary=summary,
        evidence=_evidence(slow, judged),
        advice=advice if is_confirmed else f"Run the check again to rule out other traffic. {advice}",
        hosts=hosts,
    )


def _evidence(slow: list[Link], judged: JudgedLinks) -> list[str]:
    lines = [
        f"{link}, or {link.gbit_s / judged.usual_gbit_s(link):.0%} of a usual link" for link in slow[:_LINKS_SHOWN]
    ]
    return [*lines, f"a usual link: {format_gbit_s(judged.usual_gbit_s(slow[0]))}"]


def _rate_of(link: Link, hosts: Sequence[HostFacts]) -> float | None:
    """Of the slower end: its RDMA port's, or else that of the interfaces that carried the bytes."""
    rates = [
        host.rdma_gbit_s or max((i.gbit_s or 0 for i in host.interfaces or [] if i.name in link.interfaces), default=0)
        for host in hosts
        if host.name in (link.source, link.target)
    ]
    return min(rates, default=0) or None
