"""The pictures of a ranking."""

from __future__ import annotations

import re
from collections.abc import Iterator
from functools import partial
from typing import TYPE_CHECKING

from ...comparison.ranking import Row
from ...core.units import format_ms
from ...experiments.results.of_a_sweep import Results
from ...recording.steps import PHASES
from ..analysis.pictures import phase_legend
from ..rendering.document import Picture
from ..rendering.pictures import ACCENT, FAINT, INK, PHASE_COLOURS, is_narrow, label
from .labels import distinct_labels

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_MOST_ROWS = 30
# The axis reaches this far beyond the figures, so that noise does not look like a difference.
_LEAST_MARGIN = 0.1


def ranking_pictures(results: Results) -> Iterator[Picture]:
    ranked = [row for row in results.ranking.rows if row.entry.status == "ok" and row.value]
    challenger = results.ranking.challenger
    rows = [row for place, row in enumerate(ranked) if place < _MOST_ROWS or row.baseline or row is challenger]
    if rows:
        caption = (
            "Bars are 95% intervals. Filled marks are not shown to differ from the best; the line is the baseline."
        )
        caption = caption if results.ranking.confirmed else "Single runs have no intervals; the line is the baseline."
        caption += " The recommended one is coloured."
        if any(row.is_searched for row in rows):
            caption += " Grey marks are from the search, and were not compared."
        if len(names := dict.fromkeys(re.findall(r"(\S+?)=\S*", " ".join(row.entry.name for row in rows)))) > 1:
            caption += f" A short label gives the values that differ, of: {', '.join(names)}."
        if len(ranked) > len(rows):
            caption += f" The first {_MOST_ROWS} of {len(ranked)}."
        yield Picture("ranking", "Configurations", partial(_intervals, results, rows), caption, 1.1 + 0.32 * len(rows))
    else:
        yield Picture("ranking", "Configurations", None, "No configuration has a good run.")
    named = ((results.ranking.baseline.entry.name, results.baseline), (results.challenger_name, results.challenger))
    steps = [(name, study.analysis.steps) for name, study in named if name and study]
    splits = [(name, figures.breakdown_ms) for name, figures in steps if figures and figures.breakdown_ms]
    title = "The baseline's step beside the best other one's"
    if len(splits) == 2:
        yield Picture("before-and-after", title, partial(_before_and_after, splits), "Mean steps, split by phase.", 2.0)
    else:
        yield Picture(
            "before-and-after",
            title,
            None,
            "It needs a timeline of each: record both with hvd-mpirun, and rank the two folders.",
        )


def _labels(names: list[str], figure: Figure) -> list[str]:
    return distinct_labels(names, 18 if is_narrow(figure) else 40)


def _intervals(results: Results, rows: list[Row], figure: Figure) -> None:
    axes = figure.subplots()
    values = [row.value or 0 for row in rows]
    for place, (row, value) in enumerate(zip(rows, values, strict=True)):
        colour = ACCENT if row is results.ranking.recommended else FAINT if row.is_searched else INK
        if row.interval:
            axes.plot(row.interval, [place, place], color=colour)
        axes.plot(value, place, "o", color=colour, markerfacecolor=colour if row.tied_with_best else "white")
        if row.baseline:
            axes.axvline(value, color=FAINT, linestyle=":", zorder=0)
    axes.set_yticks(range(len(rows)), _labels([row.entry.name for row in rows], figure))
    direction = "lower" if results.lower_is_better else "higher"
    axes.set(
        xlabel=f"{label(results.unit) or 'value of --metric'} ({direction} is better)", ylim=(len(rows) - 0.5, -0.5)
    )
    left, right = axes.get_xlim()  # two runs can give an interval that would flatten all the others
    left, right = max(left, min(values) / 2), min(right, max(values) * 2)
    axes.set_xlim(min(left, min(values) * (1 - _LEAST_MARGIN)), max(right, max(values) * (1 + _LEAST_MARGIN)))
    transports = [row.entry.transport + (", fell back" if row.entry.fell_back else "") for row in rows]
    side = axes.secondary_yaxis("right")
    side.set_yticks(range(len(rows)), transports)
    side.tick_params(length=0)
    side.spines["right"].set_visible(False)


def _before_and_after(splits: list[tuple[str, dict[str, float]]], figure: Figure) -> None:
    axes = figure.subplots()
    for place, (_, split) in enumerate(splits):
        left = 0.0
        for phase in PHASES:
            axes.barh(place, split[phase], 0.6, left, color=PHASE_COLOURS[phase])
            left += split[phase]
        axes.annotate(f" {format_ms(left)}", (left, place), va="center")
    axes.set_yticks(range(len(splits)), _labels([name for name, _ in splits], figure))
    axes.set(xlabel="time per step (ms)", xlim=(0, 1.15 * max(sum(split.values()) for _, split in splits)))
    axes.invert_yaxis()
    phase_legend(figure, [phase for phase in PHASES if any(split[phase] for _, split in splits)])
