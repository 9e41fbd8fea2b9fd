"""A document as one page that needs no network."""

from __future__ import annotations

import base64

from jinja2 import Environment, PackageLoader, StrictUndefined

from .document import Document, Heading, Picture, printable_lines, split_code
from .pictures import render_png

# Keeps the page small when a sweep has thousands of configurations.
_MOST_TABLE_ROWS = 600
_PARTS_OF_A_LONG_PAGE = 5


def render_html(document: Document, whole_page: bool = True) -> str:
    """A part of a page, as for a notebook, has no table of contents."""
    environment = Environment(
        loader=PackageLoader("timeline_analyzer.reports.rendering"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=lambda value: value if hasattr(value, "__html__") else printable_lines(str(value)),
    )
    contents = [
        (place, block.text if isinstance(block, Heading) else block.title)
        for place, block in enumerate(document.blocks)
        if isinstance(block, Heading) or (isinstance(block, Picture) and block.draw)
    ]
    return environment.get_template("page.html" if whole_page else "report.html").render(
        title=document.title,
        blocks=[(type(block).__name__, block) for block in document.blocks],
        contents=contents,
        contents_place=contents[0][0] if whole_page and len(contents) >= _PARTS_OF_A_LONG_PAGE else None,
        embed=_embed,
        split_code=split_code,
        most_rows=_MOST_TABLE_ROWS,
    )


def _embed(picture: Picture, narrow: bool = False) -> str:
    return "data:image/png;base64," + base64.b64encode(render_png(picture, narrow=narrow)).decode()
