"""Compares the paths between a job's hosts with each other, and says whose link is slow.

TCP's paths are known one by one. Of RDMA, and of runs that did not record their peers, only each host's link is known.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from statistics import median, median_high, median_low
from typing import Literal

from msgspec import Struct

from .blame import Blame, HostPath, blame
from .load import FEWEST_LOST, HostLoad, PeerLoad, links_in_use

# A path is slow if a byte takes this many times as long as on the others, beyond what chance explains.
_SLOW_FACTOR = 2
# A count of polls or of lost packets is taken to be off by up to this many standard deviations.
_DEVIATIONS = 2
# The events of up to this many paths that are alike count together.
_MOST_POOLED = 8
# A path that is busy for less of the time than this costs too little to be named.
_LEAST_BUSY_SHARE = 0.04
# From this share, a host's slow link is worth a warning whatever it costs today.
_GRAVE_BUSY_SHARE = 0.1
# A host drops packets itself if it counts this many times as many as a usual host. One of them can hold many segments.
_DROPS_FACTOR, _SEGMENTS_A_DROP = 10, 45
# A path counts if it carries this share of what the busiest does.
_TELLING_SHARE = 0.05
# A host that carries this many times a usual host's bytes, as a parameter server does, shares its link among its peers.
_CROWDED_FACTOR = 2
# A link that is rated at this share of a usual one's, or less, is slow.
_RATED_SHARE = 0.6
# TCP's own measure of a path is rough. A host stands out if a usual host's is this many times as high.
_DELIVERY_FACTOR = 8
# At its rating, or at that measure, a link's bytes must also take this share of the time.
_LEAST_FILLED_SHARE = 0.05


class Figure(Struct, frozen=True):
    """A rate in Gbit/s, or a share of lost packets."""

    host: str
    peer: str | None  # None where the figure is of the host's whole link
    value: float


@dataclass(frozen=True)
class SlowPaths:
    blame: Blame
    measure: Literal["rate", "loss", "rating", "delivery"]
    slow: Sequence[Figure]  # the worst comes first
    others: Sequence[Figure]
    usual: float
    busy_share: float | None = None  # the longest that one host's slow paths had bytes under way, added up
    dropped: Mapping[str, int] = field(default_factory=dict)  # the packets that blamed hosts have dropped themselves

    @property
    def is_grave(self) -> bool:
        """Whether a host's own link is so slow that only the job's compute, or another fault, can hide it."""
        return bool(self.blame.hosts) and (self.busy_share or 0) >= _GRAVE_BUSY_SHARE

    @property
    def factor(self) -> float | None:
        """How many times as fast the other paths are. None where the measure does not tell."""
        return self.usual / self.slow[0].value if self.measure in ("rate", "rating") else None

    @property
    def ends(self) -> set[str]:
        return {host for figure in self.slow for host in (figure.host, figure.peer) if host}


class _Count(Struct, frozen=True):
    """Events that come by chance, and the amount in which they came: polls in bytes, or losses in packets."""

    path: HostPath
    events: float
    amount: float
    may_be_slow: bool
    crowding: float = 1  # it is in the amount. It may excuse a slow path, but it makes none fast

    @property
    def plain_rate(self) -> float:
        return self.events * self.crowding / self.amount


def find_slow_paths(load: Sequence[HostLoad]) -> SlowPaths | None:
    """None if all paths are alike, whether slow or fast."""
    peers = {(host.host, peer.host): peer for host in load for peer in host.peers}
    most_gbit_s = max((peer.sent_gbit_s for peer in peers.values()), default=0)
    peers = {path: peer for path, peer in peers.items() if peer.sent_gbit_s >= _TELLING_SHARE * most_gbit_s > 0}
    if not peers:
        return _by_rating(load) or _by_delivery(load)
    return _by_loss(peers, load) or _by_rate(peers) or _by_rating(load)


def _by_rate(peers: dict[HostPath, PeerLoad]) -> SlowPaths | None:
    crowding = _crowding(peers)
    polls, busy = sum(peer.busy_polls for peer in peers.values()), sum(peer.busy_share for peer in peers.values())
    counts = [
        # Hosts poll at different rates. So each path's polls are counted at the mean rate, and never higher.
        _Count(
            path,
            min(peer.busy_polls, peer.busy_share * polls / busy) if busy else 0,
            peer.sent_gbit_s * crowding[path],
            peer.busy_share >= _LEAST_BUSY_SHARE,
            crowding[path],
        )
        for path, peer in peers.items()
    ]
    slow, fast = _split(counts)
    if not slow:
        return None
    least_share = busy / polls  # that of one poll

    def gbit_s(paths: Sequence[HostPath]) -> float:
        busy_share = sum(peers[path].busy_share for path in paths)
        return sum(peers[path].sent_gbit_s for path in paths) / max(busy_share, least_share)

    slow_figures, others = ([Figure(*path, gbit_s([path])) for path in paths] for paths in (slow, fast))
    return SlowPaths(blame(slow, fast), "rate", slow_figures, others, gbit_s(fast), _busiest_share(slow, peers))


def _by_loss(peers: dict[HostPath, PeerLoad], load: Sequence[HostLoad]) -> SlowPaths | None:
    counts = [_Count(path, one.lost_packets, one.packets, one.is_lossy) for path, one in peers.items() if one.packets]
    lossy, sound = _split(counts)
    by_rate = _by_rate(peers)
    # A slow link drops packets when its queue is full. Loss is the fault only if no other path is slow.
    if not lossy or (by_rate and not {(figure.host, figure.peer) for figure in by_rate.slow} <= set(lossy)):
        return None

    def share(paths: Sequence[HostPath]) -> float:
        return sum(peers[path].lost_packets for path in paths) / sum(peers[path].packets for path in paths)

    lossy_figures, others = ([Figure(*path, share([path])) for path in paths] for paths in (lossy, sound))
    dropping = _dropping_hosts(lossy, peers, load)
    rest = blame([path for path in lossy if dropping.keys().isdisjoint(path)], sound)
    blamed = replace(rest, hosts=tuple(sorted({*rest.hosts, *dropping})))
    return SlowPaths(blamed, "loss", lossy_figures, others, share(sound), dropped=dropping)


def _dropping_hosts(lossy: list[HostPath], peers: dict[HostPath, PeerLoad], load: Sequence[HostLoad]) -> dict[str, int]:
    """The ends of lossy paths whose own counters show the loss, with their counts. In a ring, nothing else tells."""
    dropped = {host.host: host.discarded_packets + sum(link.drops for link in host.links) for host in load}
    usual = median_low(dropped.values())
    return {
        host: dropped[host]
        for path in lossy
        for host in path
        if dropped.get(host, 0) >= max(FEWEST_LOST, _DROPS_FACTOR * usual, peers[path].lost_packets / _SEGMENTS_A_DROP)
    }


def _split(counts: list[_Count]) -> tuple[list[HostPath], list[HostPath]]:
    """The paths that have far more events for their amount than the rest, and those that have far fewer than these.

    A path with too few events for either is in neither.
    """
    counts = sorted(counts, key=lambda count: -count.events / count.amount)
    events, amount = sum(count.events for count in counts), sum(count.amount for count in counts)
    size = 0
    for place, count in enumerate(counts[:-1]):
        events, amount = max(events - count.events, 0), amount - count.amount
        # It must stand clear of the rest. Together with the paths that are like it, it must be slow beyond chance.
        nearest = counts[max(place + 1 - _MOST_POOLED, 0) : place + 1]
        alike = [one for one in nearest if one.plain_rate <= _SLOW_FACTOR * count.plain_rate]
        fewest = _fewest(sum(one.events for one in alike)) / sum(one.amount for one in alike)
        are_slow = fewest >= _SLOW_FACTOR * _most(events) / amount
        stands_clear = min(_fewest(count.events), count.events / _SLOW_FACTOR) / count.amount >= _most(events) / amount
        if are_slow and stands_clear:
            size = place + 1
    slow = [count for count in counts[:size] if count.may_be_slow]
    if not slow:
        return [], []
    slow_rate = sum(count.events for count in slow) / sum(count.amount for count in slow)
    fast = [
        count.path
        for count in counts[size:]
        if max(_most(count.events), _SLOW_FACTOR * count.events) * count.crowding / count.amount < slow_rate
    ]
    return ([count.path for count in slow], fast) if fast else ([], [])


def _fewest(events: float) -> float:
    return max(math.sqrt(events) - _DEVIATIONS / 2, 0) ** 2


def _most(events: float) -> float:
    return (math.sqrt(events + 1) + _DEVIATIONS / 2) ** 2


def _crowding(peers: dict[HostPath, PeerLoad]) -> dict[HostPath, float]:
    """For each path, by how many times its busier end may share its link out."""
    totals: tuple[Counter[str], ...] = (Counter(), Counter())  # what each host sends, and receives
    for path, peer in peers.items():
        for total, host in zip(totals, path, strict=True):
            total.update({host: peer.sent_gbit_s})
    usual = min(median(total.values()) for total in totals)
    factors = {path: max(totals[0][path[0]], totals[1][path[1]]) / usual for path in peers}
    return {path: factor if factor > _CROWDED_FACTOR else 1 for path, factor in factors.items()}


def _busiest_share(slow: Sequence[HostPath], peers: dict[HostPath, PeerLoad]) -> float:
    shares: Counter[str] = Counter()
    for path in slow:
        shares.update(dict.fromkeys(path, peers[path].busy_share))
    return min(max(shares.values()), 1)


def _by_rating(load: Sequence[HostLoad]) -> SlowPaths | None:
    """As when a port has come up with fewer lanes. One slow port holds up all of a host's ports."""
    links = list(links_in_use(load))
    if all(link.sent_gbit_s < _LEAST_FILLED_SHARE * (link.rated_gbit_s or math.inf) for _, link in links):
        return None
    rated = _least_of_each_host([(host, link.rated_gbit_s) for host, link in links])
    usual = median_high(figure.value for figure in rated)
    return _of_hosts("rating", rated, usual, _RATED_SHARE * usual)


def _by_delivery(load: Sequence[HostLoad]) -> SlowPaths | None:
    """A slow link also lowers the rate of the hosts that send to it, but that of its own host most."""
    links = [(host, link) for host, link in links_in_use(load) if link.path_gbit_s]
    rates = _least_of_each_host([(host, link.path_gbit_s) for host, link in links])
    if len(rates) < 3 or all(link.sent_gbit_s < _LEAST_FILLED_SHARE * (link.path_gbit_s or 0) for _, link in links):
        return None
    usual = median_high(figure.value for figure in rates)
    return _of_hosts("delivery", rates, usual, min(usual / _DELIVERY_FACTOR, _SLOW_FACTOR * rates[0].value))


def _least_of_each_host(values: list[tuple[str, float | None]]) -> list[Figure]:
    """The lowest comes first."""
    figures = sorted((Figure(host, None, value) for host, value in values if value), key=lambda figure: -figure.value)
    return sorted({figure.host: figure for figure in figures}.values(), key=lambda figure: figure.value)


def _of_hosts(
    measure: Literal["rating", "delivery"], figures: list[Figure], usual: float, limit: float
) -> SlowPaths | None:
    slow = [figure for figure in figures if figure.value <= limit]
    if not slow:
        return None
    return SlowPaths(Blame(tuple(sorted(figure.host for figure in slow))), measure, slow, figures[len(slow) :], usual)
