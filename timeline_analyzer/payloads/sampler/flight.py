"""Reduces Flight Recorder's entries to what a hang needs. It serves running ranks and their dump files alike."""

from __future__ import annotations

import collections
import re
from typing import Any

_TRANSFER = re.compile(r"(send|recv) \d+(?:->|<-)(\d+)")
# Later ones only queue behind these.
_MOST_OF_A_GROUP = 8
# This many finished entries show what the rank usually does.
_LATEST = 200


def reduce_entries(entries: list[dict[str, Any]]) -> dict[str, Any]:
    """The unfinished operations, oldest first, and the number of each group's last collective.

    Raises KeyError, TypeError or ValueError for entries of another form.
    """
    counter = "collective_seq_id" if entries and "collective_seq_id" in entries[0] else "seq_id"  # the older name
    last = {entry["process_group"][0]: entry[counter] for entry in entries if not entry.get("is_p2p")}
    unfinished = [entry for entry in entries if not entry.get("retired") and entry.get("state") != "completed"]
    latest = entries[-len(unfinished) - _LATEST :] if unfinished else []
    repeats = collections.Counter(map(_form_of, latest))
    repeats.subtract(map(_form_of, unfinished))
    operations = []
    of_group: collections.Counter[str] = collections.Counter()
    for entry in unfinished:
        group, name, _ = form = _form_of(entry)
        of_group[group] += 1
        if of_group[group] <= _MOST_OF_A_GROUP:
            number = None if entry.get("is_p2p") else int(entry[counter])
            operation = _operation(name, group, number, entry.get("input_sizes") or [])
            operations.append({**operation, "repeats": max(repeats[form], 0)})
    return {"operations": operations, "last_numbers": {str(group): int(number) for group, number in last.items()}}


def _form_of(entry: dict[str, Any]) -> tuple[str, str, str]:
    return str(entry["process_group"][0]), entry["profiling_name"], str(entry.get("input_sizes"))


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
