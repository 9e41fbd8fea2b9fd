"""Intel MPI's start-up lines, which I_MPI_DEBUG turns on."""

from __future__ import annotations

import re

from ..facts import Kind
from ..line import Line
from ..parser import Parser

_PROVIDER = re.compile(r"MPI startup\(\): libfabric provider: (\S+)")
_RANK_ROW = re.compile(r"MPI startup\(\): (\d+) +\d+ +([\w.-]+)")


class IntelMpiParser(Parser):
    WORDS = ("MPI startup",)

    def read(self, line: Line) -> None:
        if match := _PROVIDER.search(line.text):
            self.facts.note(Kind.MPI_PROVIDER, line, value=match[1])
        elif match := _RANK_ROW.search(line.text):
            self.facts.note(Kind.HOST, line, match[2])
            self.facts.note(Kind.PLACEMENT, line, match[2], match[1])
            self.facts.note(Kind.WORLD, line, value=str(int(match[1][:7]) + 1))
