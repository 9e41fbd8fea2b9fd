"""The latest rows of phase times that the PyTorch recorder has written on this host, in its rings."""

from __future__ import annotations

import base64
import contextlib
import json
from collections.abc import Iterable

# `recorder/rows.py` has the layout. A row's third word is its step.
_ROW_BYTES, _STEP_WORD = 88, 2
# A sample carries at most this many rows of rank 0. The other ranks of the whole job share the second figure.
_OF_RANK_0, _OF_ALL_OTHERS = 256, 8192
_FEWEST, _MOST = 2, 64


class RecentRows:
    def __init__(self) -> None:
        self._sent: dict[str, int] = {}  # the latest step, by the stem of a rank's files
        self._most: dict[str, int] = {}

    def new_rows(self, stems: Iterable[str]) -> str:
        """In base64."""
        rows = []
        for stem in stems:
            with contextlib.suppress(OSError, ValueError, KeyError):
                rows += self._of_a_rank(stem)
        return base64.b64encode(b"".join(rows)).decode()

    def _of_a_rank(self, stem: str) -> list[bytes]:
        with open(stem + ".recent", "rb") as file:
            ring = file.read()
        ring = ring[: len(ring) - len(ring) % _ROW_BYTES]
        steps, sent = memoryview(ring).cast("I")[_STEP_WORD :: _ROW_BYTES // 4].tolist(), self._sent.get(stem, 0)
        new = sorted((step, place) for place, step in enumerate(steps) if step > sent)
        if not new:
            return []
        # Where there are too many, all hosts choose the same steps, in no rhythm.
        one_of = 1 << ((len(new) - 1) // self._most_rows(stem)).bit_length()
        self._sent[stem] = new[-1][0]
        places = [place for step, place in new if step * 2654435761 % (1 << 32) < (1 << 32) // one_of]
        return [ring[place * _ROW_BYTES : (place + 1) * _ROW_BYTES] for place in places]

    def _most_rows(self, stem: str) -> int:
        if stem not in self._most:
            with open(stem + ".steps", "rb") as file:
                header = json.loads(file.readline())
            share = min(max(_OF_ALL_OTHERS // header["world"], _FEWEST), _MOST)
            self._most[stem] = share if header["rank"] else _OF_RANK_0
        return self._most[stem]
