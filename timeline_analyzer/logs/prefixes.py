"""Turns a log's rows into the lines that the ranks wrote."""

from __future__ import annotations

import re
from collections.abc import Iterator

from ahocorasick_rs import BytesAhoCorasick, MatchKind

from ..streams import text_of
from .line import Line

# No message that matters is longer. Of a longer line only the two ends are read, which bounds every pattern's work.
LONGEST_LINE = 4096
_MOST_OPEN_STREAMS = 4096

# Open MPI's and Gloo's tag. Open MPI 4 writes one for each chunk that it reads, so also in mid-line.
_TAG = re.compile(r"\[((?:[\w@.-]{1,80},)?\d{1,7})\](?:\[[\w.-]{1,80}:\d{1,10}\])?<std(out|err|diag)>:")
_TAG_SEARCHER = BytesAhoCorasick([b"<std"], MatchKind.LeftmostFirst)
_TWO_TAGS = re.compile(rb"<std[^\n\r]*<std")
_ALL_BUT_MARKS = bytes(set(range(256)) - set(b"<\n\r"))
_TIME = (
    r"\[?(?:\d{4}-\d\d-\d\d[T ]\d\d:\d\d:\d\d(?:[.,]\d{1,9})?(?:Z|[+-]\d\d:?\d\d)?"
    r"|[A-Z][a-z]{2} [A-Z][a-z]{2} [ \d]\d \d\d:\d\d:\d\d \d{4})\]?"
)
_TIME_BEFORE_TAG = re.compile(_TIME + r" ?\Z")
# Hydra's, torchrun's and Slurm's prefixes. Horovod's `3: [tensors]` looks like Slurm's, but is not one.
_LABEL = r"\[\d{1,7}\] |\[(?:rank|default)\d{1,7}\]: ?| {0,6}\d{1,7}: (?!\[[^\]]*\]\s*$)"
# torchrun's label can follow the launcher's.
_PREFIX = re.compile(
    r"(?=[\[\d ]|[A-Z][a-z]{2} )"  # most lines have none, and this refuses them at once
    rf"(?:(?P<before>{_TIME})[ \t])?(?P<label>{_LABEL})?(?:\[default\d{{1,7}}\]:)?(?P<rank>\[rank\d{{1,7}}\]: ?)?"
    rf"(?:(?P<after>{_TIME})[ \t])?"
)


class Splitter:
    """Takes the launchers' prefixes off a file's rows, and rebuilds the lines that tags have cut up."""

    def __init__(self, file: str) -> None:
        self._file = file
        self._open: dict[str, Line] = {}

    def may_rejoin(self, block: bytes) -> bool:
        """Whether the block's lines can hold words that its bytes do not, as a tag has cut them in two."""
        if self._open:
            return True
        if not _has_a_tag(block):
            return False
        has_two_marks = b"<<" in block.translate(None, _ALL_BUT_MARKS)  # far quicker than the pattern
        return has_two_marks and bool(_TWO_TAGS.search(block))

    def lines_of_block(self, block: bytes, first_number: int) -> Iterator[Line]:
        """Lines are numbered as `grep -n` does it."""
        for number, row in enumerate(text_of(block).split("\n"), first_number):
            for part in row.split("\r"):
                yield from self.lines_of_row(part, number)

    def lines_of_row(self, row: str, number: int) -> list[Line]:
        if "<std" in row:
            tag = _TAG.match(row)
            if tag and tag[1] + tag[2] not in self._open and "<std" not in row[tag.end() :]:  # as nearly all rows are
                return _without_prefix(Line(self._file, number, row[tag.end() :], tag[1] + tag[2]))
            return list(self._untag(row, number))
        return _without_prefix(Line(self._file, number, row)) if row else []

    def finish(self) -> Iterator[Line]:
        for line in self._open.values():
            yield from _without_prefix(line)

    def _untag(self, row: str, number: int) -> Iterator[Line]:
        before, *parts = _TAG.split(row)
        before, stamp = _split_off_time(before) if parts else (before, "")
        if before:
            yield from _without_prefix(Line(self._file, number, before))
        for index in range(0, len(parts), 3):
            stream, text = f"{parts[index]}{parts[index + 1]}", parts[index + 2]
            start = self._open.pop(stream, None) or Line(self._file, number, "", stream, stamp)
            if index + 3 < len(parts) and len(self._open) < _MOST_OPEN_STREAMS:
                text, stamp = _split_off_time(text)
                self._open[stream] = start.with_text((start.text + text)[-LONGEST_LINE:])
            else:
                yield from _without_prefix(start.with_text(start.text + text))


def _has_a_tag(block: bytes) -> bool:
    """`in` ends at the first tag. Where there is none, the searcher is seven times as fast."""
    return b"<std" in block[:LONGEST_LINE] or bool(_TAG_SEARCHER.find_matches_as_indexes(block))


def _split_off_time(text: str) -> tuple[str, str]:
    stamp = _TIME_BEFORE_TAG.search(text, max(0, len(text) - 40))
    return (text[: stamp.start()], stamp[0]) if stamp else (text, "")


def _without_prefix(line: Line) -> list[Line]:
    text = line.text
    if len(text) > LONGEST_LINE:
        # Cut at a space, so that no number is shortened.
        head = _without_prefix(line.with_text(text[:LONGEST_LINE].rpartition(" ")[0]))
        return [*head, line.with_text(text[-LONGEST_LINE:])]
    prefix = _PREFIX.match(text)
    if not prefix or not prefix.end():
        return [line]
    stream = (prefix["rank"] or line.stream or prefix["label"] or "").strip()
    stamp = line.stamp or prefix["before"] or prefix["after"] or ""
    return [Line(line.file, line.number, text[prefix.end() :], stream, stamp)]
