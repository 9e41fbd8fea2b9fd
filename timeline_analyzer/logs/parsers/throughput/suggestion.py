"""Finds a line that looks like a rate, and a --metric pattern that would read it."""

from __future__ import annotations

import re
from collections import Counter

from ...facts import Kind, LogFacts
from ...figures import FIGURE, figure_of
from ...line import Line
from ...parser import Parser
from ...steps.frames import MOST_STEPS_A_SECOND

_NUMBER = rf"(?P<figure>{FIGURE})"
_THINGS = r"(?:samples?|examples?|images?|imgs?|tokens?|toks?|words?|sequences?|seqs?|sentences?|frames?|items?)"
_UNIT = rf"{_THINGS}[ _]?(?:/|per[ _]?)s(?:ec(?:ond)?)?(?![a-z])"
# Each has the text that stands before the number, or after it. The more telling come first.
_FORMS = (
    re.compile(rf"(?i)(?P<before>(?<![\w/])\w{{0,30}}{_UNIT}[\w/]{{0,20}}['\"\])]?\s?[:=]\s?){_NUMBER}"),
    re.compile(rf"(?i)(?<![\w.]){_NUMBER}(?P<after> ?{_UNIT}[\w/]{{0,20}})"),
    re.compile(rf"(?i)(?P<before>(?<![\w/])\w{{0,30}}(?:{_UNIT}|throughput)[^\d,|]{{0,30}}?[:= ] ?){_NUMBER}"),
    re.compile(rf"(?<![\w.]){_NUMBER}(?P<after> ?(?:it|steps?|batch(?:es)?)/s(?:ec)?\b)"),
)
_NOT_TRAINING = re.compile(r"(?i)eval|valid|download|\bmap\b|loading|tokeniz")
_MOST_LINES = 2000


class SuggestionParser(Parser):
    WORDS = (*(f"/s{after}" for after in " :=,])/'\"\n"), "/sec", "per_s", "per s", "PerSec", "hroughput")

    def __init__(self, facts: LogFacts) -> None:
        super().__init__(facts)
        self._counts: Counter[tuple[int, str]] = Counter()
        self._examples: dict[str, Line] = {}
        self._lines_read = 0

    def read(self, line: Line) -> None:
        self._lines_read += 1
        if self._lines_read > _MOST_LINES:
            self.words = ()
        elif not _NOT_TRAINING.search(line.text):
            for place, form in enumerate(_FORMS):
                if match := form.search(line.text):
                    if form is _FORMS[-1] and figure_of(match["figure"]) > MOST_STEPS_A_SECOND:
                        return
                    pattern = _pattern(match)
                    self._counts[place, pattern] += 1
                    self._examples.setdefault(pattern, line)
                    return

    def finish(self) -> None:
        if self._counts:
            _, pattern = min(self._counts, key=lambda key: (key[0], -self._counts[key]))
            self.facts.note(Kind.RATE_LINE, self._examples[pattern], value=pattern)


def _pattern(match: re.Match[str]) -> str:
    parts = match.groupdict()
    before, after = (re.escape(parts.get(name, "")).replace("\\ ", " ") for name in ("before", "after"))
    # A figure that has a K on one line may lack it on the next, and the other way round.
    figure = "([0-9.,]+(?:e[+-]?[0-9]+|[kKMG]\\b)?)"
    if before:
        return f"{before.rstrip()} *{figure}"
    if match.re is not _FORMS[-1]:
        return f"{figure}{after}"
    # Every progress bar counts in it/s. Its title tells this one from the others, or else its total does.
    if title := re.match(r"[A-Za-z]+", match.string):
        return f"^{title[0]}.* {figure}{after}"
    total = re.search(r"/\d+ (?=\[)", match.string)
    return f"{total[0]}.* {figure}{after}" if total else f"{figure}{after}"
