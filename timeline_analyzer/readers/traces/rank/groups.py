"""The process groups that one trace names, and which of them an event belongs to."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

MOST_RANKS = 1 << 20
# The profiler shortens a list of over 30 ranks, and such a list does not match.
_LIST = re.compile(r"\[\d{1,7}(?:, ?\d{1,7})*\]")


@dataclass(frozen=True)
class ProcessGroup:
    """Siblings can share a name, so the ranks tell groups apart too."""

    name: str
    ranks: Sequence[int]  # in the group's own order; empty where the trace does not list them
    size: int = field(compare=False)
    description: str = field(default="", compare=False)


class Groups:
    def __init__(self, world: int, distributed_info: Any = None, threads: Any = None) -> None:
        """The last two are fields of a PyTorch trace."""
        self._world = world
        self._configured: dict[str, ProcessGroup] = {}
        match distributed_info:
            case {"pg_config": [*entries]}:
                self._configured = {group.name: group for group in map(self._from_config, entries) if group}
        self._name_of_thread: dict[str, Any] = threads if isinstance(threads, dict) else {}
        self._seen: dict[tuple[str, str], ProcessGroup] = {}

    @property
    def configured(self) -> list[ProcessGroup]:
        """Those of two ranks or more that this rank is in."""
        return [group for group in self._configured.values() if group.size > 1]

    def named(self, name: str) -> ProcessGroup:
        return self._configured.get(name) or ProcessGroup(name, (), 0)

    def of_thread(self, thread: int | str) -> ProcessGroup | None:
        """Only the recorder notes Gloo's threads."""
        name = self._name_of_thread.get(str(thread))
        return self.named(name) if isinstance(name, str) else None

    def of_arguments(self, arguments: dict[str, Any]) -> ProcessGroup | None:
        name, listed = arguments.get("Process Group Name"), str(arguments.get("Process Group Ranks"))
        if not isinstance(name, str) or not name:
            return None
        if (name, listed) not in self._seen:
            known = self.named(name)
            ranks = compact(list(map(int, listed[1:-1].split(",")))) if _LIST.fullmatch(listed) else known.ranks
            size = len(ranks) or _size(arguments.get("Group size"))
            description = known.description or str(arguments.get("Process Group Description") or "")
            self._seen[name, listed] = ProcessGroup(name, ranks or _strided(arguments, size), size, description)
        return self._seen[name, listed]

    def _from_config(self, entry: Any) -> ProcessGroup | None:
        match entry:
            case {"pg_name": str(name), "ranks": [*ranks]} if all(_is_rank(rank) for rank in ranks):
                # Some releases list no rank for a group of all ranks.
                members = compact(ranks) or range(self._world)
                return ProcessGroup(name, members, len(members), str(entry.get("pg_desc") or ""))
        return None


def _is_rank(value: Any) -> bool:
    return isinstance(value, int) and 0 <= value < MOST_RANKS


def _size(value: Any) -> int:
    return value if isinstance(value, int) and 0 < value <= MOST_RANKS else 0


def compact(ranks: list[int]) -> Sequence[int]:
    """Most groups are evenly spaced. As a range, such a group takes no memory, although each of its ranks has it."""
    if not ranks:
        return ()
    stride = max(ranks[1] - ranks[0], 1) if len(ranks) > 1 else 1
    spaced = range(ranks[0], ranks[0] + stride * len(ranks), stride)
    return spaced if list(spaced) == ranks else tuple(ranks)


def _strided(arguments: dict[str, Any], size: int) -> Sequence[int]:
    first, stride = arguments.get("Global rank start"), _size(arguments.get("Global rank stride"))
    if not isinstance(first, int) or not size or not stride or not _is_rank(first + stride * (size - 1)) or first < 0:
        return ()
    return range(first, first + stride * size, stride)
