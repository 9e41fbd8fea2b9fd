"""A report as blocks of plain text. Only the renderers know any markup, so users' text stays text."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields, replace
from typing import TYPE_CHECKING, Any

from ...core.findings import Severity

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@dataclass(frozen=True)
class Heading:
    text: str


@dataclass(frozen=True)
class Paragraph:
    text: str
    strong: bool = False


@dataclass(frozen=True)
class Code:
    """Lines to copy or to read as they are: never wrapped on a terminal."""

    text: str


@dataclass(frozen=True)
class Table:
    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    numeric: Sequence[int] = ()  # the columns to align right


@dataclass(frozen=True)
class Callout:
    """A finding, or a cause with its effects."""

    severity: Severity
    title: str
    lines: Sequence[str] = ()
    evidence: Sequence[str] = ()
    advice: str = ""
    options: str = ""  # settings, spelt for the user's launcher


@dataclass(frozen=True)
class Picture:
    """Shown in HTML and written by --plots; text and Markdown leave it out."""

    name: str  # of the PNG file, without its ending
    title: str
    draw: Callable[[Figure], None] | None  # None: there is no data, and `caption` says how to record it
    caption: str = ""
    height_in: float = 3.2
    redact: Callable[[str], str] = str  # for each label


Block = Heading | Paragraph | Code | Table | Callout | Picture


@dataclass(frozen=True)
class Document:
    title: str
    blocks: Sequence[Block]

    def rewritten(self, change: Callable[[Any, str], Any]) -> Document:
        """`change` gets the value and the name of each field of each block, and of the title."""
        blocks = []
        for block in self.blocks:
            names = [field.name for field in fields(block) if field.name != "name"]  # that of a picture's file is ours
            blocks.append(replace(block, **{name: change(getattr(block, name), name) for name in names}))
        return Document(change(self.title, "title"), blocks)


# Control characters, the marks that reorder text, and the halves of surrogate pairs that undecodable names leave.
_UNPRINTABLE = re.compile("[\x00-\x08\x0a-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(text: str) -> str:
    """One line of text that cannot steer a terminal."""
    return _UNPRINTABLE.sub(lambda match: match[0].encode("unicode_escape").decode(), text.replace("\t", " "))


def printable_lines(text: str) -> str:
    return "\n".join(printable(line) for line in text.split("\n"))


def split_code(text: str, is_advice: bool = False) -> list[str]:
    """Plain text and code in turn. Advice is all ours. Elsewhere backticks may be the user's, unless we are named."""
    return re.split(r"`([^`]+)`" if is_advice else r"`((?:hvd-timeline|analyze|doctor|run)\b[^`]*)`", text)
