"""The status that NCCL's RAS prints: ranks that lag behind the others, and ranks that do not answer."""

from __future__ import annotations

import re
from dataclasses import dataclass, field, replace

from ...core.snapshot import Absence, Snapshot
from ...core.units import format_ranks
from ..facts import LogFacts
from ..line import Line
from ..parser import Parser

_COMMUNICATOR = re.compile(r"#(\d+)-\d+ \((\w+)\) (MISMATCH|INCOMPLETE)")
_KIND = re.compile(r"ranks have different (\w+) operation counts")
_COUNT = re.compile(
    r"(?:(\d{1,7}) ranks have|Rank (\d{1,7}) has) (?:launched up to operation (\d{1,18})|not launched any)"
)
_RANK = re.compile(r"\s*Rank (\d{1,7})\b.*? -- (?:GPU .* process (\d+) on node (\S+))?")
_JOB = re.compile(r"\s*\d+ +\S+ +\S+ +\d+ +(\d{1,7})\s*$")
_GROUP = re.compile(r"\s*(\d+) +\d+ +\S+ +\S+ +(\d{1,7}) +\d+ +[A-Z]")
_LONGEST_SECTION, _MOST_SECTIONS = 10_000, 200


@dataclass
class _Section:
    line: Line
    communicator: str
    is_whole_job: bool  # only then are its ranks numbered as the job's are
    kind: str | None = None  # of the collectives that it counts; None for ranks that do not answer
    sizes: dict[int, int] = field(default_factory=dict)  # how many ranks have each count
    ranks: dict[int, list[int]] = field(default_factory=dict)  # those that are listed, by their count
    processes: dict[int, str] = field(default_factory=dict)
    count: int = 0  # the latest that was read


class RasParser(Parser):
    WORDS = ("Job summary", "MISMATCH", "INCOMPLETE")

    def __init__(self, facts: LogFacts) -> None:
        super().__init__(facts)
        self._earlier: list[_Section] = []
        self._sections: list[_Section] = []
        self._open: _Section | None = None
        self._world: int | None = None
        self._group_sizes: dict[str, int] = {}

    def read(self, line: Line) -> None:
        text = line.text
        if text.strip() == "Job summary":
            self._earlier, self._sections, self._open = self._sections, [], None
            self._world, self._group_sizes, self.lines_wanted = None, {}, 100
        elif found := _COMMUNICATOR.search(text):
            is_whole_job = self._group_sizes.get(found[1], self._world if found[1] == "0" else -1) == self._world
            self._begin(_Section(line, found[2], is_whole_job), is_read=found[3] == "INCOMPLETE")
            self.lines_wanted = _LONGEST_SECTION
        elif self._open:
            self._read_section(self._open, text)
        elif found := _GROUP.match(text):
            self._group_sizes[found[1]] = int(found[2])
        elif self._world is None and (found := _JOB.match(text)):
            self._world = int(found[1])

    def _begin(self, section: _Section, is_read: bool) -> None:
        self._open = section
        if is_read and len(self._sections) < _MOST_SECTIONS:
            self._sections.append(section)

    def _read_section(self, section: _Section, text: str) -> None:
        if found := _KIND.search(text):
            self._begin(_Section(section.line, section.communicator, section.is_whole_job, found[1]), is_read=True)
            return
        count, rank = _COUNT.search(text), _RANK.match(text)
        if count:
            section.count = int(count[3] or 0)
            section.sizes[section.count] = int(count[1] or 1)
        if rank:
            section.ranks.setdefault(section.count, []).append(int(rank[1]))
            section.processes[int(rank[1])] = f"process {rank[2]} on {rank[3]}" if rank[2] else "an unknown process"
        if not (count or rank or "ranks have" in text or "Missing communicator" in text):
            self._open, self.lines_wanted = None, 0

    def finish(self) -> None:
        absences, remarks = [], []
        earlier = {(section.communicator, section.kind): section.sizes for section in self._earlier}
        for section in self._sections:
            before = earlier.get((section.communicator, section.kind))
            if section.kind and before and min(before) < min(section.sizes, default=0):
                continue  # the slowest ranks have gone on
            if section.is_whole_job and (absence := _absence(section)):
                absences.append(replace(absence, is_certain=not section.kind or before == section.sizes))
            elif lagging := section.ranks.get(min(section.sizes, default=0)):
                where = ", ".join(section.processes[rank] for rank in lagging[:4])
                remarks.append(f"by NCCL's RAS, {where} lags in the communicator {section.communicator}")
        if absences or remarks:
            self.facts.snapshots.append(Snapshot(absences=absences, remarks=remarks[:4], world=self._world))


def _absence(section: _Section) -> Absence | None:
    """RAS lists only the smaller sides. Ranks that are ahead are not at fault."""
    lagging = section.ranks.get(min(section.sizes, default=0), [])
    quotes = [section.line.quote()]
    quotes += [f"rank {rank} is {section.processes[rank]}" for rank in lagging[:2]]
    if section.kind is None:
        return (
            Absence(frozenset(lagging), "a collective", quotes, words="does not answer NCCL's RAS") if lagging else None
        )
    if len(section.sizes) < 2:
        return None
    low, high = min(section.sizes), max(section.sizes)
    ahead = section.ranks.get(high)
    leaders = format_ranks(ahead) if ahead else f"{section.sizes[high]:,} ranks"
    quotes.append(f"ahead, at {high:,}: {leaders}; behind, at {low:,}: {section.sizes[low]:,} of the ranks")
    words = f"is behind the others, at {section.kind} {low:,} against {high:,}"
    return Absence(frozenset(lagging), f"{section.kind} {low + 1:,}", quotes, words=words)
