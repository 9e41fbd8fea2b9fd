"""Writes the hosts' samples, one line of JSON each, and keeps that file within a size."""

from __future__ import annotations

import json
from pathlib import Path
from typing import Any

import msgspec

from .files import replace_content

# When the file is full, this share of its lines stays whole. The older ones are thinned to the second share.
_LATEST_SHARE, _OLDER_SHARE = 0.25, 0.35


class _Origin(msgspec.Struct):
    host: str
    sampler: int
    heard: float


class SampleLog:
    """All counters in a sample only ever grow. So leaving samples out loses detail, and no total."""

    def __init__(self, path: Path, limit_bytes: int) -> None:
        self._path, self._limit_bytes, self._size = path, limit_bytes, 0

    def add(self, sample: dict[str, Any]) -> None:
        """Raises OSError."""
        line = json.dumps(sample, separators=(",", ":")).encode() + b"\n"
        with self._path.open("ab") as file:
            file.truncate(self._size)  # a full disk can have left half a line
            file.write(line)
        self._size += len(line)
        if self._size > self._limit_bytes:
            content = b"".join(_thinned(self._path.read_bytes().splitlines(keepends=True)))
            replace_content(self._path, content)
            self._size = len(content)


def _thinned(lines: list[bytes]) -> list[bytes]:
    """The older samples end up evenly spaced in time."""
    older = lines[: int(len(lines) * (1 - _LATEST_SHARE))]
    origins = [msgspec.json.decode(line, type=_Origin) for line in older]
    if not origins:
        return lines
    hosts = {origin.host for origin in origins}
    slots = max(_OLDER_SHARE * len(lines) / len(hosts), 2)
    slot_s = max((origins[-1].heard - origins[0].heard) / slots, 1e-3)
    kept: dict[tuple[str, int, float], bytes] = {}
    for origin, line in zip(origins, older, strict=True):
        kept.setdefault((origin.host, origin.sampler, (origin.heard - origins[0].heard) // slot_s), line)
    return [*kept.values(), *lines[len(older) :]]
