"""What every source's parser has in common."""

from __future__ import annotations

from typing import ClassVar

from ..model import Verdict
from .facts import Line, LogFacts

_RDMA_PROVIDERS = {"efa", "efa-direct", "cxi", "verbs", "mlx", "psm", "psm2", "opx", "gni"}
_TCP_PROVIDERS = {"tcp", "sockets", "net"}


class Parser:
    # A block of the log with none of these words is not shown to the parser.
    WORDS: ClassVar[tuple[str, ...]] = ()

    def __init__(self, facts: LogFacts) -> None:
        self.facts = facts

    def wants(self, block: str) -> bool:
        return any(word in block for word in self.WORDS)

    def read(self, line: Line) -> None:
        raise NotImplementedError

    def finish(self) -> None:
        """Called once, after the last file."""


def provider_verdict(provider: str) -> Verdict:
    """Of a libfabric provider such as `tcp;ofi_rxm`. psm3 can run on either, and so is unknown."""
    core = provider.lower().partition(";")[0]
    return "rdma" if core in _RDMA_PROVIDERS else "tcp" if core in _TCP_PROVIDERS else "unknown"
