"""Draws a document's pictures, with no display and no global matplotlib state."""

from __future__ import annotations

import io
import warnings
from collections.abc import Callable
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any

from ...options.secrets import known_secrets
from .document import Picture, printable

if TYPE_CHECKING:
    from matplotlib.figure import Figure

# Okabe and Ito's palette, which colour-blind readers can tell apart. A phase has its colour in every picture.
PHASE_COLOURS = {
    "transfer": "#0072B2",
    "copy": "#56B4E9",
    "waiting_for_data": "#009E73",
    "queue": "#D55E00",
    "negotiation": "#E69F00",
    "outside": "#C8C8C8",
}
PHASE_LABELS = {
    "transfer": "transfer",
    "copy": "copy",
    "waiting_for_data": "waiting for data",
    "queue": "queue",
    "negotiation": "negotiation",
    "outside": "outside communication",
}
# For marks that are no phase.
INK, ACCENT, FAINT = "#222222", "#CC79A7", "#888888"

_WIDTH_IN, _NARROW_WIDTH_IN, _DPI = 8.0, 4.4, 130
_STYLE: dict[Any, Any] = {
    "text.parse_math": False,  # a `$` in a tensor's or a configuration's name stays a `$`
    "text.usetex": False,
    "font.size": 10,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.axisbelow": True,
    "grid.color": "#E5E5E5",
    "legend.frameon": False,
}

_redact: ContextVar[Callable[[str], str]] = ContextVar("redact", default=str)


def is_narrow(figure: Figure) -> bool:
    """Whether it is the version for a phone."""
    return figure.get_figwidth() < _WIDTH_IN


def label(text: str, limit: int = 40) -> str:
    """A user's text, short enough for an axis. It is redacted first, since half of a name is not recognised."""
    text = printable(_redact.get()(known_secrets().text(text)))
    return text if len(text) <= limit else f"{text[: limit // 2 - 1]}…{text[-(limit // 2) :]}"


def render_png(picture: Picture, titled: bool = False, narrow: bool = False) -> bytes:
    import matplotlib
    from matplotlib.figure import Figure

    assert picture.draw
    buffer = io.BytesIO()
    size_in = (_NARROW_WIDTH_IN, picture.height_in + 0.3) if narrow else (_WIDTH_IN, picture.height_in)
    with matplotlib.rc_context(_STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        figure = Figure(figsize=size_in, dpi=_DPI, layout="constrained")
        previous = _redact.set(picture.redact)
        try:
            picture.draw(figure)
        finally:
            _redact.reset(previous)
        if titled:
            figure.suptitle(printable(picture.title))
        figure.savefig(buffer, format="png")
    return buffer.getvalue()
