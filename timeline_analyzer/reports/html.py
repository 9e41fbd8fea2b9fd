"""A document as one page that needs no network."""

from __future__ import annotations

import base64

from jinja2 import Environment, PackageLoader, StrictUndefined

from .document import Document, Picture, printable_lines
from .pictures import render_png

# Keeps the page small when a sweep has thousands of configurations.
_MOST_TABLE_ROWS = 600


def render_html(document: Document) -> str:
    environment = Environment(
        loader=PackageLoader("timeline_analyzer.reports"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=lambda value: printable_lines(str(value)),
    )
    return environment.get_template("page.html").render(
        title=document.title,
        blocks=[(type(block).__name__, block) for block in document.blocks],
        embed=_embed,
        most_rows=_MOST_TABLE_ROWS,
    )


def _embed(picture: Picture, narrow: bool = False) -> str:
    return "data:image/png;base64," + base64.b64encode(render_png(picture, narrow=narrow)).decode()
