"""Turns a log as people have it into the lines that the ranks wrote."""

from __future__ import annotations

import codecs
import re
from collections.abc import Iterator

from ..streams import Source
from .facts import Line

_BLOCK_BYTES = 1 << 18
# No message that matters is longer. Of a longer line only the two ends are read, which bounds every pattern's work.
_LONGEST_LINE = 4096
_MOST_OPEN_STREAMS = 4096

_ANSI = re.compile(r"\x1b(?:\[[0-?]{0,40}[ -/]{0,4}[@-~]|\][^\x07\x1b\n]{0,400}(?:\x07|\x1b\\))")
# Open MPI's and Gloo's tag. Open MPI 4 writes one for each chunk that it reads, so also in mid-line.
_TAG = re.compile(r"\[((?:[\w@.-]{1,80},)?\d{1,7})\](?:\[[\w.-]{1,80}:\d{1,10}\])?<std(out|err|diag)>:")
_TWO_TAGS = re.compile(r"<std[^\n\r]*<std")
_TIME = (
    r"\[?(?:\d{4}-\d\d-\d\d[T ]\d\d:\d\d:\d\d(?:[.,]\d{1,9})?(?:Z|[+-]\d\d:?\d\d)?"
    r"|[A-Z][a-z]{2} [A-Z][a-z]{2} [ \d]\d \d\d:\d\d:\d\d \d{4})\]?"
)
_TIME_BEFORE_TAG = re.compile(_TIME + r" ?\Z")
# Hydra's, torchrun's and Slurm's prefixes. Horovod's `3: [tensors]` looks like Slurm's, but is not one.
_LABEL = r"\[\d{1,7}\] |\[(?:rank|default)\d{1,7}\]: ?| {0,6}\d{1,7}: (?!\[[^\]]*\]\s*$)"
_PREFIX = re.compile(rf"(?:{_TIME}[ \t])?(?P<label>{_LABEL})?(?:{_TIME}[ \t])?")


def text_blocks(source: Source) -> Iterator[str]:
    """Blocks without colours that end at the end of a line; the middle of a very long line is dropped."""
    decoder = codecs.getincrementaldecoder("utf-8")("replace")
    held = ""
    for block in source.blocks(_BLOCK_BYTES):
        held += decoder.decode(block)
        cut = max(held.rfind("\n"), held.rfind("\r", 0, -1)) + 1
        if cut:
            yield _ANSI.sub("", held[:cut])
        held = held[cut:]
        if len(held) > 4 * _LONGEST_LINE:
            held = held[: 2 * _LONGEST_LINE] + " " + held[-2 * _LONGEST_LINE :]
    yield _ANSI.sub("", held + decoder.decode(b"", final=True))


class Splitter:
    """Numbers lines as `grep -n` does, and rebuilds those that tags have cut up."""

    def __init__(self, file: str) -> None:
        self._file = file
        self._number = 1
        self._open: dict[str, Line] = {}

    def may_rejoin(self, block: str) -> bool:
        """Whether the block's lines can hold words that its text does not, as a tag has cut them in two."""
        return bool(self._open or _TWO_TAGS.search(block))

    def skip(self, block: str) -> None:
        self._number += block.count("\n")

    def split(self, block: str) -> Iterator[Line]:
        tagged = "<std" in block
        rows = block.split("\n")
        for offset, row in enumerate(rows):
            number = self._number + offset
            for part in row.split("\r") if "\r" in row else (row,):
                if tagged and "<std" in part:
                    yield from self._untag(part, number)
                elif part:
                    yield from _without_prefix(Line(self._file, number, part))
        self._number += len(rows) - 1

    def finish(self) -> Iterator[Line]:
        for line in self._open.values():
            yield from _without_prefix(line)

    def _untag(self, row: str, number: int) -> Iterator[Line]:
        before, *parts = _TAG.split(row)
        if not parts or (before := _without_time(before)):
            yield from _without_prefix(Line(self._file, number, before))
        for index in range(0, len(parts), 3):
            stream, text = f"{parts[index]}{parts[index + 1]}", parts[index + 2]
            start = self._open.pop(stream, Line(self._file, number, "", stream))
            if index + 3 < len(parts) and len(self._open) < _MOST_OPEN_STREAMS:
                self._open[stream] = start._replace(text=(start.text + _without_time(text))[-_LONGEST_LINE:])
            else:
                yield from _without_prefix(start._replace(text=start.text + text))


def _without_time(text: str) -> str:
    stamp = _TIME_BEFORE_TAG.search(text, max(0, len(text) - 40))
    return text[: stamp.start()] if stamp else text


def _without_prefix(line: Line) -> Iterator[Line]:
    text = line.text
    if len(text) > _LONGEST_LINE:
        # Cut at a space, so that no number is shortened.
        yield from _without_prefix(line._replace(text=text[:_LONGEST_LINE].rpartition(" ")[0]))
        yield line._replace(text=text[-_LONGEST_LINE:])
        return
    prefix = _PREFIX.match(text)
    if prefix and prefix.end():
        line = Line(line.file, line.number, text[prefix.end() :], line.stream or (prefix["label"] or "").strip())
    yield line
