"""What a PyTorch rank waits for: its collectives by Flight Recorder, and its sends and receives on Gloo."""

from __future__ import annotations

import os
import sys
from _weakref import ref

from .transfers import follow_transfers

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

# Gloo and NCCL each have a buffer of their own. Both functions are private, and builds lack one or the other.
_DUMPS = ("_dump_fr_trace_json", "_dump_nccl_trace_json")
_DUMP_FILES = ("TORCH_FR_DUMP_TEMP_FILE", "TORCH_NCCL_DEBUG_INFO_TEMP_FILE")
_BUFFER_SIZES = ("TORCH_FR_BUFFER_SIZE", "TORCH_NCCL_TRACE_BUFFER_SIZE")
# PyTorch's own default, in the releases that turn Flight Recorder on.
_ENTRIES = "2000"
_MOST_TRANSFERS = 256


def keep_nccls_dumps(folder: str) -> None:
    """After a timeout, PyTorch then writes each rank's dump into the folder. What the user has set stays."""
    if not any(name in os.environ for name in _BUFFER_SIZES):
        os.environ[_BUFFER_SIZES[1]] = _ENTRIES
    if not any(name in os.environ for name in _DUMP_FILES):
        os.environ.update(dict.fromkeys(_DUMP_FILES, os.path.join(folder, "rank-dump-")))
    os.environ.setdefault("TORCH_NCCL_DUMP_ON_TIMEOUT", "1")


class TorchWaits:
    def __init__(self, torch: Any) -> None:
        self._bindings = torch._C._distributed_c10d
        self._c10d = sys.modules["torch.distributed.distributed_c10d"]
        self._transfers: list[tuple[Any, str, Any, int | None]] = []
        self._steps, self._counters = 0, 0
        self._last_rank: int | None = None
        follow_transfers(torch, self._note)

    def _note(self, work: Any, kind: str, group: Any, peer: int | None, _tag: int) -> None:
        """A weak reference keeps neither the transfer nor its tensors alive."""
        self._transfers.append((ref(work), kind, ref(group), peer))
        del self._transfers[:-_MOST_TRANSFERS]

    def rank(self) -> int | None:
        group = self._c10d._world.default_pg
        if group is not None:
            self._last_rank = group.rank()
        return self._last_rank

    def status(self, steps: int) -> dict[str, Any]:
        """Its `count` changes with any progress. Flight Recorder is asked only while no step ends."""
        group = self._c10d._world.default_pg
        if group is not None and steps == self._steps:
            self._counters = hash(tuple(self._dumps(with_entries=False)))
        self._steps = steps
        world = None if group is None else group.size()
        return {"rank": self.rank(), "world": world, "count": hash((steps, self._counters)) if world else steps}

    def collectives(self) -> dict[str, Any]:
        members = {
            group.group_name: sorted(ranks, key=ranks.get)
            for group, ranks in list(self._c10d._world.pg_group_ranks.items())
            if hasattr(group, "group_name")  # the groups of other ranks stand under a number
        }
        return {"dumps": self._dumps(with_entries=True), "groups": members}

    def transfers(self) -> list[tuple[str, str, int | None]]:
        """Each unfinished one's kind, its group's name, and its peer's place in that group."""
        alive = [(work(), kind, group(), peer) for work, kind, group, peer in list(self._transfers)]
        return [
            (kind, group.group_name, peer)
            for work, kind, group, peer in alive
            if work is not None and group is not None and not work.is_completed()
        ]

    def _dumps(self, with_entries: bool) -> list[bytes]:
        return [getattr(self._bindings, name)(with_entries, False) for name in _DUMPS if hasattr(self._bindings, name)]
