"""The step times that the recorder writes on this host. A file's name gives its rank and its process."""

from __future__ import annotations

import contextlib
import glob
import os
import re

from ..probe import host_name

_MOST_BYTES = 1 << 18
_TRACES = ("*.json", "*.xplane.pb")


class StepLogs:
    def __init__(self, folder: str | None) -> None:
        self._pattern = folder and os.path.join(glob.escape(folder), "rank-*.steps")
        host = re.escape(re.sub(r"[^A-Za-z0-9_.-]", "_", host_name()))
        self._name = re.compile(rf"rank-(\d+)\.{host}\.(\d+)\.steps$")
        self._of_rank_0: dict[str, str] = {}
        self.ranks: dict[int, int] = {}  # by process
        self.stems: dict[int, str] = {}  # each process's files without their endings

    def refresh(self) -> None:
        for path in glob.glob(self._pattern) if self._pattern else []:
            found = self._name.search(path)
            if found:
                self.ranks[int(found[2])] = int(found[1])
                self.stems[int(found[2])] = os.path.splitext(path)[0]
            if found and found[1] == "0":
                self._of_rank_0[found[0]] = path

    def count_traces(self) -> int:
        """Those of this host's ranks. A trace gets its name when it is whole."""
        return sum(len(glob.glob(glob.escape(stem) + ending)) for stem in self.stems.values() for ending in _TRACES)

    def stepped_at(self) -> float:
        """When rank 0 last wrote a row of phases. In an old job, its step times come much less often."""
        times = [0.0]
        for path in self._of_rank_0.values():
            with contextlib.suppress(OSError):
                times.append(os.path.getmtime(os.path.splitext(path)[0] + ".recent"))
        return max(times)

    def read_on(self, offsets: dict[str, int]) -> dict[str, str]:
        """What rank 0's files have gained, by name. It moves the offsets on."""
        gained = {}
        for name, path in self._of_rank_0.items():
            with contextlib.suppress(OSError), open(path, "rb") as file:
                offset = file.seek(offsets.get(name, 0))
                text = file.read(_MOST_BYTES).decode("latin-1")
                if text:
                    gained[name], offsets[name] = text, offset + len(text)
        return gained
