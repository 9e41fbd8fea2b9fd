"""Horovod's own messages: stall warnings in their four forms, and what it was built with."""

from __future__ import annotations

import re

from ..facts import Kind, LogFacts
from ..line import Line
from ..parser import Parser

_STALL = re.compile(r"waiting for remainder of ranks for more than (\d+) seconds")
_LISTED_BY_TENSOR = re.compile(r"\[(missing|ready) ranks: ([\d, ]+)\]")
_LISTED_BY_RANK = re.compile(r"\s*(\d{1,7})!?: \[([^\]]*)\]\s*$")
_VERSION = re.compile(r"Horovod v(\d+\.\d+\.\d+):")
# Without a launcher's tags, other ranks' lines can come between the entries of a list.
_STRANGERS_IN_A_LIST = 3
# With tags, any number can. This many are read in search of the next entry.
_OTHER_STREAMS_LINES = 1000
_MOST_GROUPS = 100


class HorovodParser(Parser):
    """Of several stall warnings, the last one's lists count: the job got past the others."""

    WORDS = ("ranks:", "of ranks", "Horovod v", "Horovod Timeline", "[ ] NCCL", "is stalled")

    def __init__(self, facts: LogFacts) -> None:
        super().__init__(facts)
        self._list_stream, self._patience = "", 0
        # The ranks that are ready for the same tensors, or that lack the same ones.
        self._groups: dict[tuple[Kind, str], tuple[set[int], Line]] = {}

    def read(self, line: Line) -> None:
        text, note = line.text, self.facts.note
        if self._patience and line.stream == self._list_stream:
            if match := _LISTED_BY_RANK.match(text):
                self._add(Kind.STALL_MISSING, match[2], {int(match[1])}, line)
                self._patience, self.lines_wanted = _STRANGERS_IN_A_LIST, _OTHER_STREAMS_LINES
                return
            self._patience -= 1
        if "ranks" in text:
            self._read_warning(line)
        if "is stalled for longer than" in text:
            note(Kind.STALL_SHUTDOWN, line)
        elif "Error opening the Horovod Timeline file" in text:
            note(Kind.TIMELINE_UNWRITABLE, line)
        elif "Error writing to the Horovod Timeline" in text:
            note(Kind.TIMELINE_STOPPED, line)
        elif text.strip() == "[ ] NCCL":
            note(Kind.WITHOUT_NCCL, line)
        elif "Horovod v" in text and (match := _VERSION.search(text)):
            note(Kind.VERSION, line, value=f"horovod={match[1]}")

    def _read_warning(self, line: Line) -> None:
        if match := _STALL.search(line.text):
            self.facts.note(Kind.STALL, line.with_text(f"... {match[0]}"), value=match[1])
            self._groups = {}
        if line.text.rstrip().endswith(("Missing ranks:", "Stalled ranks:")):
            self._list_stream, self._patience = line.stream, _STRANGERS_IN_A_LIST
            self.lines_wanted = _OTHER_STREAMS_LINES
        for state, listed in _LISTED_BY_TENSOR.findall(line.text):
            ranks = set(map(int, re.findall(r"\d{1,7}", listed)))
            self._add(Kind.STALL_READY if state == "ready" else Kind.STALL_MISSING, str(sorted(ranks)), ranks, line)

    def _add(self, kind: Kind, name: str, ranks: set[int], line: Line) -> None:
        key = (kind, name if len(self._groups) < _MOST_GROUPS or (kind, name) in self._groups else "")
        self._groups.setdefault(key, (set(), line))[0].update(ranks)

    def finish(self) -> None:
        for (kind, _), (ranks, line) in self._groups.items():
            self.facts.note(kind, line)
            self.facts.stall_groups.append((kind, frozenset(ranks)))
