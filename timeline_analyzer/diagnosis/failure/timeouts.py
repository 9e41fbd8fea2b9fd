"""What the watchdog's lines of all ranks together say of a collective that timed out."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass, field

from ...core.units import format_ms, format_ranks
from ...logs.errors.record import LoggedError

_WORK = re.compile(r"SeqNum=(\d+), OpType=(\w+)")
_TIMEOUT = re.compile(r"Timeout\(ms\)=(\d+)|waiting (\d+)ms")
# PyTorch counts collectives from 1. DDP's own start takes the first few.
_FIRST_COLLECTIVES = 2


@dataclass(frozen=True)
class Timeouts:
    remarks: list[str] = field(default_factory=list)
    suspects: list[int] = field(default_factory=list)
    is_at_start: bool = False


def read_timeouts(errors: Sequence[LoggedError], world: int | None) -> Timeouts:
    remarks = []
    if limit := _TIMEOUT.search(errors[0].words):
        remarks.append(f"the timeout was {format_ms(int(limit[1] or limit[2]))}")
    waiting: dict[tuple[int, str], list[int]] = {}
    for error in errors:
        if (work := _WORK.search(error.words)) and error.origin.rank is not None:
            waiting.setdefault((int(work[1]), work[2]), []).append(error.origin.rank)
    groups = sorted(waiting.items(), key=lambda entry: -len(entry[1]))
    remarks += [f"{format_ranks(sorted(ranks))} waited in collective {n} ({kind})" for (n, kind), ranks in groups[:3]]
    seen = {rank for ranks in waiting.values() for rank in ranks}
    silent = sorted(set(range(world or max(seen, default=0))) - seen)
    suspects: list[int] = []
    # If many are silent, the log is an excerpt, or the launcher ended them before their own timeout.
    if silent and 2 * len(silent) < len(seen):
        suspects = silent
        remarks.append(f"{format_ranks(silent)} logged no timeout, and so may be the one that did not arrive")
    elif len(groups) == 2 and len(groups[1][1]) < len(groups[0][1]):
        suspects = sorted(groups[1][1])
        remarks.append(f"{format_ranks(suspects)} waited in another collective than the rest")
    is_at_start = bool(waiting) and max(number for number, _ in waiting) <= _FIRST_COLLECTIVES
    return Timeouts(remarks, suspects, is_at_start)
