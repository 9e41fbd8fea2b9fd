"""Findings about measured links: a slow host, a slow pair, a link far below its port's rate."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from ...core.finding_ids import FindingId
from ...core.findings import Finding
from ...core.units import format_gbit_s, format_names
from ...hosts.facts import HostFacts

# Shares of the best link measured, and of the port's rate. One TCP stream often gets only a third of a fast port.
_SLOW_SHARE, _FAR_BELOW_RATE_SHARE = 0.5, 0.2
# Another interface is faster from this factor.
FASTER_FACTOR = 2


@dataclass(frozen=True)
class Link:
    source: str
    target: str
    gbit_s: float
    latency_us: float
    interfaces: list[str]  # those whose counters grew; none for RDMA, which bypasses them

    def __str__(self) -> str:
        return f"{self.source} to {self.target}: {format_gbit_s(self.gbit_s)}"


def link_findings(links: Sequence[Link], hosts: Sequence[HostFacts]) -> Iterator[Finding]:
    if not links:
        return
    best = max(links, key=lambda link: link.gbit_s)
    slow = [link for link in links if link.gbit_s < _SLOW_SHARE * best.gbit_s]
    names = {link.source for link in links}
    # With two hosts, a slow host and a slow link are the same thing.
    culprits = [name for name in sorted(names) if len(names) > 2 and _all_slow(name, links, slow)]
    comparison = f"the best: {best}"
    if culprits:
        yield Finding(
            id=FindingId.SLOW_HOST,
            severity="warning",
            summary=f"Every link to or from {format_names(culprits)} is slow.",
            evidence=[*[*(str(link) for link in slow if {link.source, link.target} & set(culprits))][:4], comparison],
            advice="Check its cable, port rate and PCIe link, and what else runs on it; or leave it out of the job.",
        )
    if rest := [link for link in slow if not {link.source, link.target} & set(culprits)]:
        yield Finding(
            id=FindingId.SLOW_LINK,
            severity="warning",
            summary=f"The link from {rest[0].source} to {rest[0].target} is slow"
            + (f", and so are {len(rest) - 1} more." if len(rest) > 1 else "."),
            evidence=[*map(str, rest[:4]), comparison],
            advice="Run the check again to rule out other traffic, then look at the switches between these hosts.",
        )
    rated = _rate_of(best, hosts)
    if rated and best.gbit_s < _FAR_BELOW_RATE_SHARE * rated:
        yield Finding(
            id=FindingId.LINK_BELOW_RATE,
            severity="warning",
            summary=f"No link reaches more than {best.gbit_s / rated:.0%} of the port's {format_gbit_s(rated)}.",
            evidence=[comparison],
            advice="Check which transport and interface MPI chose, and look for a slower switch or a rate "
            "limit on the way.",
        )


def _all_slow(name: str, links: Sequence[Link], slow: list[Link]) -> bool:
    sending, receiving = (
        [link for link in links if link.source == name],
        [link for link in links if link.target == name],
    )
    return any(len(side) > 1 and all(link in slow for link in side) for side in (sending, receiving))


def _rate_of(link: Link, hosts: Sequence[HostFacts]) -> float | None:
    """Of the slower end: its RDMA port's, or else that of the interfaces that carried the bytes."""
    rates = [
        host.rdma_gbit_s or max((i.gbit_s or 0 for i in host.interfaces or [] if i.name in link.interfaces), default=0)
        for host in hosts
        if host.name in (link.source, link.target)
    ]
    return min(rates, default=0) or None
