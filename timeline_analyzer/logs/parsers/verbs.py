"""libibverbs' own warnings, which it prints under any library. They name no host."""

from __future__ import annotations

import re

from ..facts import Kind
from ..line import Line
from ..parser import Parser

_DRIVER = re.compile(r"couldn'?t load driver '(?:[^']*/)?(?:lib)?(\w+?)(?:verbs)?(?:-rdmav\d+\.so)?'")


class VerbsParser(Parser):
    WORDS = ("libibverbs",)

    def read(self, line: Line) -> None:
        if "libibverbs" not in line.text:
            return
        if "no userspace device-specific driver found" in line.text:
            self.facts.note(Kind.PROVIDER_MISSING, line)
        elif driver := _DRIVER.search(line.text):
            self.facts.note(Kind.DRIVER_NOT_LOADED, line, value=driver[1])
        elif "unable to open mca_" in line.text and "libibverbs.so.1: cannot open" in line.text:
            self.facts.note(Kind.VERBS_MISSING, line, value="mpi")
