"""What the words for a fault may draw on, beside that fault's own facts."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from ..core.context import JobContext
from ..core.units import format_names, format_ranks


@dataclass(frozen=True)
class Job:
    context: JobContext = field(default_factory=JobContext)
    host_of_rank: Mapping[int, str] = field(default_factory=dict)
    is_one_step: bool = False  # only one step was measured
    first_unknown_step: int | None = None  # from it on, steps have no known numbers, so times of day stand for them
    shows_collections: bool = False  # Python's garbage collection was timed
    has_only_logged_steps: bool = False

    @property
    def in_each_step(self) -> str:
        return "in the measured step" if self.is_one_step else "in each step"

    def hosts_of(self, ranks: Sequence[int]) -> list[str]:
        return list(dict.fromkeys(filter(None, map(self.host_of_rank.get, ranks))))

    def with_hosts(self, ranks: Sequence[int], begins_sentence: bool = False) -> str:
        """As in "rank 1 on node-b". The hosts are left out where they are not known."""
        words = format_ranks(ranks).capitalize() if begins_sentence else format_ranks(ranks)
        return f"{words} on {format_names(hosts)}" if (hosts := self.hosts_of(ranks)) else words

    def is_numbered(self, step: int | None) -> bool:
        return step is None or self.first_unknown_step is None or step < self.first_unknown_step
