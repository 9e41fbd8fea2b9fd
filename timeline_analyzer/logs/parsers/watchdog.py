"""What PyTorch logs of a collective that timed out: each rank's last work, and the ranks that it found missing."""

from __future__ import annotations

import re
from dataclasses import dataclass

from ...core.snapshot import Absence, Operation, RankState, Snapshot
from ..errors.origin import rank_of
from ..facts import LogFacts
from ..line import Line
from ..parser import Parser

_WORK = re.compile(r"operation timeout: Work\w+\(SeqNum=(\d{1,18}), OpType=(\w+)(?:, NumelIn=(\d{1,18}))?")
_COUNTERS = re.compile(r"(?i)last enqueued (?:\w+ )?work: (-?\d{1,18}), last completed (?:\w+ )?work: (-?\d{1,18})")
_GROUP = re.compile(r"\[PG (?:ID \d+ PG GUID )?(\w+)[^\]]*?Rank (\d{1,7})\]")
_PLACE = re.compile(r"Rank (\d{1,7})\]")
_RANKS = r"(\d{1,7}(?:, \d{1,7})*)"
# Each has the ranks that are missing, and may have the number of the collective.
_ABSENCES = (
    (re.compile(rf"\[{_RANKS}\] finished collective #\d+, but didn't join collective #(\d+)"), "collective {}"),
    (re.compile(rf"ranks \[{_RANKS}\] are the lagging ranks"), "any collective"),
    (re.compile(rf"Ranks? {_RANKS} failed to pass monitoredBarrier"), "the monitored barrier"),
)
_UNFINISHED = re.compile(rf"\[{_RANKS}\] joined but didn't finish collective #(\d+)")
# These are from PyTorch's analyser of Flight Recorder's dumps, torchfrtrace.
_ANALYSED = re.compile(r"[Cc]ollective (?:sequence number: )?(\d+)")
_CULPRIT = re.compile(r"Culprit rank (\d{1,7}); Error type: (\w+)")
_MISSING = re.compile(rf"missing ranks: \{{{_RANKS}\}}")
_MOST_RANKS, _MOST_ABSENCES = 100_000, 20


@dataclass
class _Rank:
    number: int | None = None  # of its oldest unfinished work; None if it has none
    kind: str = "collective"
    elements: int | None = None
    group: str | None = None
    finished: int | None = None
    is_in_a_subgroup: bool = False


class WatchdogParser(Parser):
    WORDS = (
        *("SeqNum=", "ast enqueued ", "t join collective", "t finish collective", "the lagging ranks"),
        *("pass monitoredBarrier", "Culprit rank", " at entry ", "missing ranks: {", "ollective sequence number"),
    )

    def __init__(self, facts: LogFacts) -> None:
        super().__init__(facts)
        self._ranks: dict[int, _Rank] = {}
        self._absences: dict[frozenset[int], Absence] = {}
        self._unfinished: Absence | None = None
        self._analysed = "a collective"

    def read(self, line: Line) -> None:
        text = line.text
        work, counters = _WORK.search(text), _COUNTERS.search(text)
        rank = rank_of(line) if work or counters else None
        if rank is not None and (rank in self._ranks or len(self._ranks) < _MOST_RANKS):
            self._read_work(self._ranks.setdefault(rank, _Rank()), rank, text, work, counters)
        for pattern, operation in _ABSENCES:
            if found := pattern.search(text):
                self._add(Absence(_ranks_in(found[1]), operation.format(found.groups()[-1]), [line.quote()]))
        if found := _UNFINISHED.search(text):
            words = f"has begun collective {found[2]}, and does not finish it"
            self._unfinished = Absence(_ranks_in(found[1]), f"collective {found[2]}", [line.quote()], words=words)
        self._read_the_analyser(line)

    def _read_work(
        self, own: _Rank, rank: int, text: str, work: re.Match[str] | None, counters: re.Match[str] | None
    ) -> None:
        """The line of a timeout says most. The counters of any other line may be those of another group."""
        group, place = _GROUP.search(text), _PLACE.search(text)
        if work:
            own.number, own.kind, own.elements = int(work[1]), work[2], int(work[3]) if work[3] else None
            own.is_in_a_subgroup = bool(place) and int(place[1] if place else 0) != rank
            own.group = group[1] if group else None
        elif counters and own.kind == "collective" and own.number is None:
            enqueued, own.finished = int(counters[1]), max(int(counters[2]), 0)
            own.number, own.group = own.finished + 1 if enqueued > own.finished else None, group[1] if group else None
        elif group and own.group is None and "dump signal" not in text:
            own.group = group[1]

    def _read_the_analyser(self, line: Line) -> None:
        if (" at entry " in line.text or "sequence number" in line.text) and (found := _ANALYSED.search(line.text)):
            self._analysed = f"collective {found[1]}"
        if found := _MISSING.search(line.text):
            self._add(Absence(_ranks_in(found[1]), self._analysed, [line.quote()]))
        if culprits := _CULPRIT.findall(line.text):
            ranks = frozenset(int(rank) for rank, _ in culprits)
            differs = any(kind.startswith(("SIZE", "COLLECTIVE_TYPE", "COLLECTIVE_DTYPE")) for _, kind in culprits)
            words = f"differs from the other ranks in {self._analysed}"
            self._add(Absence(ranks, self._analysed, [line.quote()], words=words, differs=differs))

    def _add(self, absence: Absence) -> None:
        if len(self._absences) < _MOST_ABSENCES:
            self._absences.setdefault(absence.ranks, absence)

    def finish(self) -> None:
        """A rank that has begun a collective lags only if no rank is missing from it."""
        absences = list(self._absences.values()) or list(filter(None, [self._unfinished]))
        groups_of_number: dict[int | None, set[str]] = {}
        for own in self._ranks.values():
            groups_of_number.setdefault(own.number, set()).update(filter(None, [own.group]))
        ranks = [_state(rank, own, groups_of_number[own.number]) for rank, own in self._ranks.items()]
        if ranks or absences:
            self.facts.snapshots.append(Snapshot(ranks=ranks, absences=absences))


def _ranks_in(text: str) -> frozenset[int]:
    return frozenset(map(int, text.split(", ")))


def _state(rank: int, own: _Rank, groups: set[str]) -> RankState:
    """`groups` are those that other lines give for the same number. Older releases name none."""
    group = own.group or (min(groups) if len(groups) == 1 else f"of rank {rank}" if own.is_in_a_subgroup else "0")
    if own.number is None:
        return RankState(rank=rank, operations=[], last_numbers={group: own.finished or 0})
    is_a_transfer = own.kind in ("SEND", "RECV")  # each end counts its own transfers
    number = None if is_a_transfer else own.number
    operation = Operation(kind=own.kind, group=group, number=number, elements=own.elements)
    return RankState(rank=rank, operations=[operation])
