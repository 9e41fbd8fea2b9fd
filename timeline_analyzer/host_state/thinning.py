"""Leaves samples out while they are read. Their counters only ever grow, so that loses detail, and no total."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field

import msgspec

# Of all hosts of a run together. In memory, samples take about five times the size of their text.
MOST_SAMPLE_BYTES = 64_000_000


class _Origin(msgspec.Struct, frozen=True):
    """It holds the flags too, so that the first sample with each flag is kept."""

    host: str
    sampler: int
    has_timeline: bool = False
    is_disk_full: bool = False


@dataclass
class _Lines:
    """Those of one origin, each with its number in the file."""

    kept: list[tuple[int, bytes]] = field(default_factory=list)
    last: tuple[int, bytes] = (0, b"")
    count: int = 0


_decode = msgspec.json.Decoder(_Origin).decode


def thin(lines: Iterable[bytes], most_bytes: int) -> list[bytes]:
    """Of each sampler, the first line, the last, and every nth between. n doubles whenever they do not fit."""
    by_origin: dict[_Origin, _Lines] = {}
    stride, kept_bytes, limit_bytes = 1, 0, most_bytes
    for number, line in enumerate(lines):
        try:
            own = by_origin.setdefault(_decode(line), _Lines())
        except (msgspec.DecodeError, UnicodeDecodeError):  # the last line may not be whole
            continue
        own.last = number, line
        if own.count % stride == 0:
            own.kept.append(own.last)
            kept_bytes += len(line)
        own.count += 1
        if kept_bytes > limit_bytes:
            stride *= 2
            for each in by_origin.values():
                each.kept = each.kept[::2]
            kept_bytes = sum(len(text) for each in by_origin.values() for _, text in each.kept)
            limit_bytes = max(most_bytes, kept_bytes * 3 // 2)  # first lines cannot be thinned
    numbered = {entry for own in by_origin.values() for entry in [*own.kept, own.last]}
    return [line for _, line in sorted(numbered)]
