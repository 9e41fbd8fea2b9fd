"""A document for a terminal."""

from __future__ import annotations

import io

from rich.console import Console
from rich.table import Table as RichTable
from rich.text import Text

from .document import Block, Callout, Code, Document, Heading, Paragraph, Table, printable, printable_lines

_SEVERITY_STYLES = {"critical": "bold red", "warning": "bold yellow", "note": "bold cyan"}


def render_text(document: Document, width: int = 100, colour: bool = False) -> str:
    buffer = io.StringIO()
    console = Console(file=buffer, width=width, force_terminal=colour, color_system="standard" if colour else None)
    previous: Block | None = None
    for block in document.blocks:
        if not isinstance(block, (Heading, Paragraph, Code, Table, Callout)):
            continue
        if previous and not _belongs_to(previous, block):
            console.print()
        _print(console, block)
        previous = block
    return "".join(line.rstrip() + "\n" for line in buffer.getvalue().split("\n")[:-1])


def _belongs_to(previous: Block, block: Block) -> bool:
    if isinstance(previous, Callout) and isinstance(block, Callout):
        return previous.severity == block.severity == "note"
    return isinstance(previous, Heading) or (isinstance(previous, Paragraph) and isinstance(block, (Paragraph, Code)))


def _print(console: Console, block: Heading | Paragraph | Code | Table | Callout) -> None:
    if isinstance(block, Heading):
        console.print(Text(printable(block.text), "bold"))
    elif isinstance(block, Paragraph):
        console.print(Text(printable(block.text), "bold" if block.strong else ""))
    elif isinstance(block, Code):
        for line in printable_lines(block.text).split("\n"):
            console.print(Text(f"  {line}"), soft_wrap=True)
    elif isinstance(block, Table):
        table = RichTable(box=None, pad_edge=False, header_style="dim")
        for column, name in enumerate(block.header):
            table.add_column(
                Text(printable(name)), justify="right" if column in block.numeric else "left", overflow="fold"
            )
        for row in block.rows:
            table.add_row(*(Text(printable(cell)) for cell in row))
        console.print(table)
    else:
        _print_callout(console, block)


def _print_callout(console: Console, block: Callout) -> None:
    label = (block.severity.upper(), _SEVERITY_STYLES[block.severity])
    _hang(console, Text.assemble(label, " "), Text(printable(block.title), "" if block.severity == "note" else "bold"))
    for line in block.lines:
        _hang(console, Text("  "), Text(printable(line)))
    for line in block.evidence:
        _hang(console, Text("  - "), Text(printable(line)))
    if block.advice:
        _hang(console, Text.assemble("  ", ("Do: ", "bold green")), Text(printable(block.advice)))
    if block.options:
        console.print(Text(f"      {printable(block.options)}"), soft_wrap=True)


def _hang(console: Console, lead: Text, body: Text) -> None:
    for number, line in enumerate(body.wrap(console, max(20, console.width - len(lead)), overflow="fold")):
        console.print((Text(" " * len(lead)) if number else lead) + line, soft_wrap=True)
