"""Where results and messages go: results to stdout, everything else to stderr. No secret gets past here."""

from __future__ import annotations

import argparse
import json
import os
import shutil
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, TextIO

from ...core.errors import InputError
from ...options.secrets import known_secrets
from ...reports.rendering.document import Document, Picture, printable_lines

if TYPE_CHECKING:
    from ...reports.redaction.aliases import Redactor

# Longer lines are hard to read, however wide the terminal.
_WIDEST_TEXT = 120


def add_report_arguments(
    parser: argparse.ArgumentParser, formats: Sequence[str] = ("text", "json", "markdown"), pictures: bool = True
) -> None:
    parser.add_argument("--format", choices=formats, default="text", help="what to print (default: text)")
    add_redact_argument(parser)
    if pictures:
        parser.add_argument("--html", type=Path, metavar="FILE", help="also write a self-contained page")
        parser.add_argument("--plots", type=Path, metavar="DIR", help="also write the page's pictures as PNG")


def add_redact_argument(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--redact", action="store_true", help="replace host names, addresses, user names and paths in the report"
    )


def redactor_for(args: argparse.Namespace, *subjects: object) -> Redactor | None:
    """None without --redact. The subjects are what the report is made from."""
    if not args.redact:
        return None
    from ...reports.redaction.aliases import Redactor

    given = [getattr(args, name, None) for name in ("path", "out", "log")] + getattr(args, "paths", [])
    return Redactor(*subjects, *(Path(path) for path in given if isinstance(path, (str, Path))))


def say(message: str) -> None:
    """A message for the user that is no result."""
    try:
        print(f"hvd-timeline: {printable_lines(known_secrets().text(message))}", file=sys.stderr, flush=True)
    except OSError:  # a message is never worth a job
        silence(sys.stderr)


def silence(stream: TextIO) -> None:
    """Sends what a broken stream still holds nowhere. Else Python's flush at exit fails, and changes the exit code."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())


def open_closed_streams() -> None:
    """After `>&-`, the next file that is opened would take that stream's place."""
    for descriptor, (name, mode) in enumerate((("stdin", "r"), ("stdout", "w"), ("stderr", "w"))):
        if getattr(sys, name) is None:
            os.dup2(os.open(os.devnull, os.O_RDWR), descriptor)
            os.set_inheritable(descriptor, True)
            setattr(sys, name, open(descriptor, mode, closefd=False))  # noqa: SIM115


def print_document(document: Document, form: str = "text", stream: TextIO | None = None) -> None:
    stream = stream or sys.stdout
    if form == "markdown":
        from ...reports.rendering.markdown import render_markdown

        stream.write(render_markdown(_without_secrets(document)))
    else:
        stream.write(as_text(document, stream))
    stream.flush()


def as_text(document: Document, stream: TextIO | None = None, width: int = 100) -> str:
    """For that stream, or for standard output. `width` holds where that is no terminal."""
    from ...reports.rendering.text import render_text

    stream = stream or sys.stdout
    if stream.isatty():
        width = min(shutil.get_terminal_size().columns, _WIDEST_TEXT)
    has_colour = is_capable_terminal(stream) and not os.environ.get("NO_COLOR")
    return render_text(_without_secrets(document), width, colour=has_colour)


def _without_secrets(document: Document) -> Document:
    return document.rewritten(known_secrets().data)


def is_capable_terminal(stream: TextIO) -> bool:
    return stream.isatty() and os.environ.get("TERM") != "dumb"


def print_json(report: dict[str, Any], indent: int | None = 2) -> None:
    print(json.dumps(known_secrets().data(report), indent=indent, allow_nan=False), flush=True)


def print_report(
    args: argparse.Namespace,
    subject: object,
    document: Document,
    report: dict[str, Any],
    *,
    page: Document | None = None,
    csv: Callable[[Callable[[str], str]], str] | None = None,
) -> None:
    """Carry out the flags of `add_report_arguments`. `page` is a fuller document, for --html and --plots."""
    page = page or document
    if redactor := redactor_for(args, subject):
        report = redactor.data(report)  # this comes first, so that all formats get the same aliases
        document, page = redactor.document(document), redactor.document(page)
    if args.format == "json":
        print_json(report)
    elif args.format == "csv" and csv:
        redact = redactor.text if redactor else str
        sys.stdout.write(csv(lambda cell: redact(known_secrets().text(cell))))
    else:
        print_document(document, args.format)
    write_pictures(page, getattr(args, "html", None), getattr(args, "plots", None))


def write_pictures(document: Document, html: Path | None, plots: Path | None) -> None:
    """Carry out --html and --plots."""
    document = _without_secrets(document)
    if html:
        from ...reports.rendering.html import render_html

        if html.is_file() and html.stat().st_size and not _is_page(html):
            raise InputError(f"{html} exists and is not an HTML page: give --html another name")
        _write(html, render_html(document).encode())
        say(f"wrote {html}")
    if plots:
        from ...reports.rendering.pictures import render_png

        for picture in (block for block in document.blocks if isinstance(block, Picture)):
            if picture.draw:
                _write(plots / f"{picture.name}.png", render_png(picture, titled=True))
                say(f"wrote {plots / picture.name}.png")
            else:
                say(f"no {picture.name}.png: {picture.caption}")


def _is_page(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(256).lstrip().lower().startswith((b"<!doctype html", b"<html"))


def _write(path: Path, content: bytes) -> None:
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content)
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror}") from error
