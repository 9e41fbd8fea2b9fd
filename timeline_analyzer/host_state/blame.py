"""Finds the fewest faults that explain which paths between hosts are slow, and which are not.

A host's own link slows all paths from it, all paths to it, or both. So one fast path clears a host in that direction.
Say that a ring sends from a to b to c to d and back to a, and that only the paths a-b and b-c are slow.
Host b has no fast path, and it explains both. A fault of a and another of c would too, but those are two faults.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass

from msgspec import Struct

HostPath = tuple[str, str]  # the sender, and the receiver


class Between(Struct, frozen=True):
    """No single host explains why the paths between these two sides are slow."""

    hosts: tuple[str, ...]
    other_hosts: tuple[str, ...]


@dataclass(frozen=True)
class Blame:
    hosts: tuple[str, ...] = ()  # whose own link is slow
    between: tuple[Between, ...] = ()
    doubtful: tuple[str, ...] = ()  # of `hosts`, those with one peer only: the way to that peer may be what is slow
    unchecked: tuple[str, ...] = ()  # they have no peers but `hosts`, so they may be slow too

    @property
    def all_hosts(self) -> list[str]:
        sides = (side for between in self.between for side in (between.hosts, between.other_hosts))
        return sorted({*self.hosts, *(host for side in sides for host in side)})


def blame(slow: Collection[HostPath], fast: Collection[HostPath]) -> Blame:
    explained = _explained_by_each(slow, fast)
    of_several = {host: paths for host, paths in explained.items() if len(_hosts_of(paths)) > 2}
    # A host between two bad ones has only slow paths too. So a host counts only for a path that no other explains.
    hosts = {host for host, paths in of_several.items() if not all(_is_shared(path, of_several) for path in paths)}
    rest = {path for path in slow if not any(path in explained[host] for host in hosts.intersection(path))}

    doubtful, between = set[str](), list[Between]()
    for paths, sides in _cuts(rest, fast):
        suspects = [host for host in _hosts_of(paths) if paths <= explained.get(host, set())]
        if len(suspects) == 1:
            doubtful.update(suspects)
        else:
            between += sides
    hosts |= doubtful
    others = _hosts_of(slow) - _hosts_of(fast) - hosts - _hosts_of(rest)
    return Blame(tuple(sorted(hosts)), tuple(between), tuple(sorted(doubtful)), tuple(sorted(others)))


def _hosts_of(paths: Iterable[HostPath]) -> set[str]:
    return {host for path in paths for host in path}


def _explained_by_each(slow: Collection[HostPath], fast: Collection[HostPath]) -> dict[str, set[HostPath]]:
    """The slow paths that a fault of each host would explain."""
    cleared = {(end, path[end]) for path in fast for end in (0, 1)}
    explained: dict[str, set[HostPath]] = defaultdict(set)
    for path in slow:
        for end, host in enumerate(path):
            if (end, host) not in cleared:
                explained[host].add(path)
    return explained


def _is_shared(path: HostPath, explained: dict[str, set[HostPath]]) -> bool:
    return all(path in explained.get(host, ()) for host in path)


def _cuts(slow: set[HostPath], fast: Collection[HostPath]) -> Iterator[tuple[set[HostPath], list[Between]]]:
    """Hosts that fast paths join are one island. Slow paths between two sides of islands are one fault."""
    island = _islands(_hosts_of([*slow, *fast]), fast)
    crossing = {path for path in slow if island[path[0]] != island[path[1]]}
    for pair in sorted({tuple(sorted(path)) for path in slow - crossing}):
        yield slow & {(pair[0], pair[1]), (pair[1], pair[0])}, [Between(pair[:1], pair[1:])]

    neighbours: dict[str, set[str]] = defaultdict(set)
    for sender, receiver in crossing:
        neighbours[island[sender]].add(island[receiver])
        neighbours[island[receiver]].add(island[sender])
    seen: set[str] = set()
    for start in sorted(neighbours):
        if start in seen:
            continue
        distance = _distances(start, neighbours)
        seen.update(distance)
        paths = {path for path in crossing if island[path[0]] in distance}
        yield paths, _sides(paths, island, distance)


def _sides(paths: set[HostPath], island: dict[str, str], distance: dict[str, int]) -> list[Between]:
    def hosts_on(islands: Collection[str]) -> tuple[str, ...]:
        return tuple(sorted(host for host, own in island.items() if own in islands))

    pairs = sorted({tuple(sorted((island[sender], island[receiver]))) for sender, receiver in paths})
    if any(distance[first] == distance[second] for first, second in pairs):  # three islands or more, as racks are
        return [Between(hosts_on([first]), hosts_on([second])) for first, second in pairs]
    return [Between(*(hosts_on({own for own, steps in distance.items() if steps % 2 == side}) for side in (0, 1)))]


def _islands(hosts: set[str], fast: Collection[HostPath]) -> dict[str, str]:
    """For each host, the first host of its island."""
    neighbours: dict[str, set[str]] = defaultdict(set)
    for sender, receiver in fast:
        neighbours[sender].add(receiver)
        neighbours[receiver].add(sender)
    island: dict[str, str] = {}
    for host in sorted(hosts):
        if host not in island:
            island.update(dict.fromkeys(_distances(host, neighbours), host))
    return island


def _distances(start: str, neighbours: dict[str, set[str]]) -> dict[str, int]:
    distance, reached = {start: 0}, [start]
    for node in reached:
        for neighbour in neighbours[node] - distance.keys():
            distance[neighbour] = distance[node] + 1
            reached.append(neighbour)
    return distance
