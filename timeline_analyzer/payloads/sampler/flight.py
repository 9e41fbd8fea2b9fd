"""Reduces Flight Recorder's entries to what a hang needs. It serves running ranks and their dump files alike."""

from __future__ import annotations

import collections
import re
from typing import Any

_TRANSFER = re.compile(r"(send|recv) \d+(?:->|<-)(\d+)")
# Later ones only queue behind these.
_MOST_OF_A_GROUP = 8


def reduce_entries(entries: list[dict[str, Any]]) -> dict[str, Any]:
    """The unfinished operations, oldest first, and the number of each group's last collective.

    Raises KeyError, TypeError or ValueError for entries of another form.
    """
    unfinished, last = [], {}
    of_group: collections.Counter[str] = collections.Counter()
    finished: collections.Counter[tuple[str, str, str]] = collections.Counter()
    for entry in entries:
        group, name = str(entry["process_group"][0]), entry["profiling_name"]
        is_transfer = bool(entry.get("is_p2p"))
        if not is_transfer:
            last[group] = int(entry["collective_seq_id"] if "collective_seq_id" in entry else entry["seq_id"])
        form = group, name, str(entry.get("input_sizes"))
        if entry.get("retired") or entry.get("state") == "completed":
            finished[form] += 1
        elif of_group[group] < _MOST_OF_A_GROUP:
            of_group[group] += 1
            operation = _operation(name, group, None if is_transfer else last[group], entry.get("input_sizes") or [])
            unfinished.append({**operation, "repeats": finished[form]})
    return {"operations": unfinished, "last_numbers": last}


def _operation(name: str, group: str, number: int | None, shapes: list[list[int]]) -> dict[str, Any]:
    backend, _, kind = name.rpartition(":")
    operation = {"kind": kind.strip("_"), "group": group, "number": number, "is_on_gpu": backend not in ("gloo", "mpi")}
    if transfer := _TRANSFER.match(kind):
        return {**operation, "kind": transfer[1], "number": None, "peer": int(transfer[2])}
    return {**operation, "elements": sum(map(_elements, shapes))}


def _elements(shape: list[int]) -> int:
    count = 1
    for length in shape[:64]:
        count = min(count * int(length), 1 << 62)
    return count
