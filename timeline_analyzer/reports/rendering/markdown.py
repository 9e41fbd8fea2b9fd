"""A document as Markdown, to paste into a bug report."""

from __future__ import annotations

import re
from collections.abc import Iterable

from .document import Block, Callout, Code, Document, Heading, Paragraph, Table, printable, printable_lines, split_code

# An underscore inside a word starts no emphasis, and option names are full of them.
_MARKUP = re.compile(r"[\\`*\[\]<>|$~&#@]|(?<![A-Za-z0-9])_|_(?![A-Za-z0-9])|^[-+=]|(?<=^\d)[.)](?= )|:(?=//)")


def render_markdown(document: Document) -> str:
    parts = [f"## {_escape(document.title)}", *map(_block, document.blocks)]
    return "\n\n".join(filter(None, parts)) + "\n"


def _escape(text: str) -> str:
    return _MARKUP.sub(r"\\\g<0>", printable(text))


def _with_code(text: str, is_advice: bool = False) -> str:
    parts = enumerate(split_code(text, is_advice))
    return "".join(f"`{printable(part)}`" if place % 2 else _escape(part) for place, part in parts)


def _fenced(text: str) -> str:
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    return f"{fence}text\n{printable_lines(text)}\n{fence}"


def _row(cells: Iterable[str]) -> str:
    return f"| {' | '.join(cells)} |"


def _block(block: Block) -> str:
    if isinstance(block, Heading):
        return f"### {_escape(block.text)}"
    if isinstance(block, Paragraph):
        return f"**{_escape(block.text)}**" if block.strong else _with_code(block.text)
    if isinstance(block, Code):
        return _fenced(block.text)
    if isinstance(block, Table):
        rule = ("--:" if column in block.numeric else "---" for column in range(len(block.header)))
        rows = (_row(map(_escape, row)) for row in block.rows)
        return "\n".join([_row(map(_escape, block.header)), _row(rule), *rows])
    if isinstance(block, Callout):
        parts = [
            f"**{block.severity.capitalize()}: {_escape(block.title)}**",
            *map(_escape, block.lines),
            "\n".join(f"- {_escape(line)}" for line in block.evidence),
            block.advice and f"Do: {_with_code(block.advice, is_advice=True)}",
            block.options and _fenced(block.options),
        ]
        return "\n\n".join(filter(None, parts))
    return ""
