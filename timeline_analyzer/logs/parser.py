"""What every source's parser has in common."""

from __future__ import annotations

from typing import ClassVar

from .facts import LogFacts
from .line import Line


class Parser:
    """It is shown the lines that hold one of its words, and then as many lines as it asks for."""

    WORDS: ClassVar[tuple[str, ...]] = ()

    def __init__(self, facts: LogFacts) -> None:
        self.facts = facts
        self.words = self.WORDS  # a change takes effect with the next block of the log
        self.lines_wanted = 0  # the reader counts it down

    def begin_block(self, blocks_in_all: int | None) -> None:
        """Called before each block of a file. Their number is not known for a pipe or an archive."""

    def can_skip(self, row: bytes) -> bool:
        """Whether these bytes can add nothing to what it has read. That spares their decoding."""
        return False

    def read(self, line: Line) -> None:
        raise NotImplementedError

    def end_file(self) -> None:
        """Called after each file."""

    def finish(self) -> None:
        """Called once, after the last file."""
