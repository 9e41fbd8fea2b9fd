"""Which BTL each host uses towards each other one. A job of 1,000 hosts logs a million such pairs."""

from __future__ import annotations

from collections.abc import Iterator

from ..line import Line

RDMA_BTLS = {"openib", "usnic", "ugni", "uct", "portals4", "ofi"}


class BtlPeers:
    """A host's peers are kept as the bits of one number."""

    def __init__(self) -> None:
        self._bits: dict[str, int] = {}
        self._peers: dict[tuple[str, str], int] = {}
        self._examples: dict[tuple[str, str], tuple[str, Line]] = {}
        self._reached_by_tcp: dict[str, tuple[str, Line]] = {}

    def add(self, host: str, btl: str, peer: str, line: Line) -> None:
        self._peers[host, btl] = self._peers.get((host, btl), 0) | self._bit(peer)
        self._examples.setdefault((host, btl), (peer, line))
        if btl == "tcp":
            self._reached_by_tcp.setdefault(peer, (host, line))

    def in_use(self) -> Iterator[tuple[str, str, str, Line]]:
        """Host, BTL, one of its peers, and a line that shows it.

        Every host reaches a host without RDMA by TCP. That counts only against the host without RDMA.
        """
        by_rdma: dict[str, int] = {}
        with_rdma = 0
        for (host, btl), peers in self._peers.items():
            if btl in RDMA_BTLS:
                by_rdma[host] = by_rdma.get(host, 0) | peers
                with_rdma |= peers | self._bit(host)
        for (host, btl), peers in self._peers.items():
            is_others_fault = host in by_rdma and not peers & with_rdma & ~by_rdma[host]
            if btl != "tcp" or not is_others_fault:
                yield host, btl, *self._examples[host, btl]
        for peer, (host, line) in self._reached_by_tcp.items():
            if with_rdma and not self._bit(peer) & with_rdma and (peer, "tcp") not in self._peers:
                yield peer, "tcp", host, line  # its own lines are not in the log

    def _bit(self, host: str) -> int:
        return 1 << self._bits.setdefault(host, len(self._bits))
