"""Each swept setting's effect, as a table and a picture."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from typing import TYPE_CHECKING

from ...comparison.effects import Effect, ValueEffect
from ...core.units import format_names
from ...experiments.results.of_a_sweep import Results
from ..rendering.document import Block, Heading, Paragraph, Picture, Table
from ..rendering.pictures import FAINT, INK, is_narrow, label

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_MOST_ROWS, _VALUE_WIDTH = 40, 40
_AS_GIVEN = "as given"


def effect_blocks(results: Results) -> Iterator[Block]:
    """With one setting and no search, the ranking says the same."""
    effects = results.effects
    if not effects:
        return
    rows = [(effect, entry) for effect in effects for entry in effect.values][:_MOST_ROWS]
    caption = "Each value is compared with its setting's first one, averaged over the other settings."
    if len(effects) > 1 or any(row.is_searched for row in results.ranking.rows):
        yield Heading("The effect of each setting")
        yield Table(["setting", "value", "change", "95% interval"], [_cells(*row) for row in rows], [2, 3])
        yield Paragraph(caption)
    draw = partial(_draw, rows, results.lower_is_better)
    yield Picture(
        "effects", "Settings", draw, f"{caption} Bars are 95% intervals.", 1.0 + 0.27 * (len(rows) + len(effects))
    )


def _name(effect: Effect) -> str:
    return effect.name + (f" (with {format_names(effect.together_with, 1)})" if effect.together_with else "")


def _value(entry: ValueEffect, limit: int) -> str:
    return _AS_GIVEN if entry.value is None else label(entry.value, limit)


def _cells(effect: Effect, entry: ValueEffect) -> list[str]:
    if entry is effect.values[0]:
        return [_name(effect), _value(entry, _VALUE_WIDTH), "", ""]
    limits = " to ".join(f"{limit:+.1%}" for limit in entry.interval) if entry.interval else "none"
    return ["", _value(entry, _VALUE_WIDTH), f"{entry.change:+.1%}", limits]


def _draw(rows: list[tuple[Effect, ValueEffect]], lower_is_better: bool, figure: Figure) -> None:
    axes, limit, labels = figure.subplots(), 20 if is_narrow(figure) else 40, list[str]()
    headings = []
    for effect, entry in rows:
        is_first = entry is effect.values[0]
        if is_first:
            headings.append(len(labels))
            labels.append(label(_name(effect), limit))
        place = len(labels)
        labels.append(_value(entry, limit))
        if entry.interval:
            axes.plot([100 * end for end in entry.interval], [place, place], color=INK)
        axes.plot(100 * entry.change, place, "o", color=INK, markerfacecolor="white" if is_first else INK)
    axes.axvline(0, color=FAINT, linestyle=":", zorder=0)
    axes.set_yticks(range(len(labels)), labels)
    for place in headings:
        axes.get_yticklabels()[place].set_fontweight("bold")
    changes = [100 * entry.change for _, entry in rows]
    margin = max(max(changes) - min(changes), 10) / 2
    axes.tick_params(axis="y", length=0)
    axes.set(
        xlabel=f"change (%; {'lower' if lower_is_better else 'higher'} is better)",
        xlim=(max(min(changes) - margin, -100), max(changes) + margin),
        ylim=(len(labels) - 0.5, -0.5),
    )
