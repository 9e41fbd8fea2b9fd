"""The longest paths through a graph whose edges stay the same, while their lengths change."""

from __future__ import annotations

import numpy as np

from ..recording.columns import Array, changes


class _Level:
    """Its edges are in the order of the nodes that they lead to. `firsts` has the first edge of each node."""

    def __init__(self, edges: slice, source: Array, firsts: Array, nodes: Array) -> None:
        self.edges, self.source, self.nodes = edges, source, nodes
        fan_in = np.diff(firsts, append=len(source))
        # With one or two edges for each node, their two ends are several times as quick to compare as to reduce.
        self._firsts, self._lasts = firsts, firsts + fan_in - 1 if fan_in.max() <= 2 else None

    def latest_us(self, arrival_us: Array) -> Array:
        """From a time for each edge, the latest for each node."""
        if self._lasts is None:
            return np.maximum.reduceat(arrival_us, self._firsts)
        latest_us: Array = np.maximum(arrival_us.take(self._firsts), arrival_us.take(self._lasts))
        return latest_us


class LongestPaths:
    """The nodes are sorted into levels once. Those of one level do not depend on each other, so they run together.

    A wrong clock can make a circle of edges. It is cut before the node that comes first by `recorded_at_us`.
    """

    def __init__(self, source: Array, target: Array, recorded_at_us: Array) -> None:
        self._count = len(recorded_at_us)
        level = _levels(source, target, recorded_at_us)
        kept = np.flatnonzero(level[source] < level[target])
        self._edges = kept[np.lexsort((target[kept], level[target[kept]]))]
        self._source, self._target = source[self._edges], target[self._edges]
        firsts = np.flatnonzero(changes(self._target))
        starts = np.flatnonzero(changes(level[self._target]))
        self._levels = [
            _Level(slice(start, stop), self._source[start:stop], own - start, self._target[own])
            for start, stop, own in zip(
                starts.tolist(),
                [*starts[1:].tolist(), len(self._edges)],
                np.split(firsts, np.searchsorted(firsts, starts[1:])),
                strict=True,
            )
        ]

    def times_us(self, length_us: Array, begin_us: Array) -> Array:
        """When each node is reached. `begin_us` has the times of the first nodes, which no edge leads to."""
        times_us = np.full(self._count, begin_us.min(), np.float64)
        times_us[: len(begin_us)] = begin_us
        length_us = length_us.take(self._edges)
        for level in self._levels:
            times_us[level.nodes] = level.latest_us(times_us.take(level.source) + length_us[level.edges])
        return times_us

    def path_to(self, node: int, length_us: Array, times_us: Array) -> list[tuple[int, int, int]]:
        """The longest path that ends there. Each of its edges comes with the node before it and the one after it."""
        is_tight = times_us[self._source] + length_us[self._edges] >= times_us[self._target]
        last_edge = np.full(self._count, -1)
        last_edge[self._target[is_tight]] = np.flatnonzero(is_tight)
        path = []
        while (edge := last_edge[node]) >= 0:
            path.append((int(self._edges[edge]), int(self._source[edge]), int(node)))
            node = self._source[edge]
        return path[::-1]


def _levels(source: Array, target: Array, recorded_at_us: Array) -> Array:
    """Kahn's algorithm, for all nodes of a level at once."""
    count = len(recorded_at_us)
    successors = target[np.argsort(source, kind="stable")]
    fan_out = np.bincount(source, minlength=count)
    first_successor = np.cumsum(fan_out) - fan_out
    missing, level = np.bincount(target, minlength=count), np.full(count, -1, np.int32)
    by_time, place = np.zeros(0, np.int64), 0
    nodes, done = np.flatnonzero(missing == 0), 0
    for number in range(count):
        if not len(nodes) and done < count and not len(by_time):  # only a circle needs this order
            by_time = np.argsort(recorded_at_us, kind="stable")
        while not len(nodes) and done < count:
            nodes, place = by_time[place : place + 1][level[by_time[place : place + 1]] < 0], place + 1
        if not len(nodes):
            break
        level[nodes], done = number, done + len(nodes)
        counts = fan_out[nodes]
        edges = np.repeat(first_successor[nodes] - np.cumsum(counts) + counts, counts) + np.arange(counts.sum())
        reached, times = np.unique(successors[edges], return_counts=True)
        missing[reached] -= times
        nodes = reached[(missing[reached] == 0) & (level[reached] < 0)]
    return level
