"""The report of `forecast`."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import asdict
from functools import partial
from typing import TYPE_CHECKING, Any

from ..core.units import format_ms, format_range_ms
from ..forecasts.answers import Answer, Forecast
from .analysis.report import SCHEMA
from .rendering.document import Block, Document, Heading, Paragraph, Picture, Table
from .rendering.pictures import ACCENT, FAINT, INK, PHASE_COLOURS, is_narrow, label

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_COLUMNS = ["step", "range", "throughput"]


def forecast_json(forecast: Forecast) -> dict[str, Any]:
    return {"schema": SCHEMA, **asdict(forecast)}


def forecast_document(name: str, forecast: Forecast) -> Document:
    answers = forecast.scenarios
    by_hosts = [answer for answer in answers if answer.hosts] if len(answers) > 1 else []
    changes = [answer for answer in answers if answer not in by_hosts]
    blocks: list[Block] = [Paragraph(_headline(forecast), strong=True), *map(Paragraph, forecast.notes)]
    blocks.append(Table(["change", *_COLUMNS], [[answer.name, *_cells(answer)] for answer in changes], [1, 2, 3]))
    height_in = 1.6 + 0.3 * len(changes)
    draw = partial(_changes, changes)
    blocks.append(Picture("changes", "Throughput after each change", draw, "The lines show the ranges.", height_in))
    if by_hosts:
        blocks.append(Heading("More hosts"))
        rows = [[f"{answer.hosts:,}", *_cells(answer), f"{_efficiency(answer, forecast):.0%}"] for answer in by_hosts]
        blocks.append(Table(["hosts", *_COLUMNS, "throughput per host"], rows, [0, 1, 2, 3, 4]))
        caption = "The band is the range. Congestion and new stragglers are not modelled."
        blocks.append(Picture("hosts", "Throughput by number of hosts", partial(_hosts, forecast, by_hosts), caption))
    blocks.append(Heading("Assumptions"))
    blocks += _assumptions(answers)
    return Document(f"hvd-timeline: forecast for {name}", blocks)


def _headline(forecast: Forecast) -> str:
    measured = format_ms(forecast.measured_ms)
    if len(forecast.scenarios) > 1:
        return f"The recorded step takes {measured}. Throughput is given against that recording."
    [answer] = forecast.scenarios
    return (
        f"With {answer.name}, a step would take about {format_ms(answer.step_ms)}. The recorded one takes {measured}."
    )


def _cells(answer: Answer) -> list[str]:
    ratio = answer.throughput_ratio
    throughput = f"{ratio:,.0f}x" if ratio >= 99.5 else f"{ratio:.2f}x" if ratio >= 0.1 else f"{ratio:.2g}x"
    return [format_ms(answer.step_ms), format_range_ms(*answer.range_ms), throughput]


def _efficiency(answer: Answer, forecast: Forecast) -> float:
    return forecast.measured_ms / answer.step_ms


def _assumptions(answers: list[Answer]) -> Iterator[Block]:
    """Answers with the same assumptions share a paragraph."""
    shared: dict[str, list[Answer]] = {}
    for answer in answers:
        shared.setdefault(" ".join(answer.assumptions), []).append(answer)
    for text, group in shared.items():
        if len(answers) == 1:
            yield Paragraph(text)
        else:
            subject = "more hosts" if group[0].hosts else " or ".join(answer.name for answer in group)
            yield Paragraph(f"With {subject}: {text}")


def _changes(answers: list[Answer], figure: Figure) -> None:
    axes = figure.subplots()
    places = range(len(answers))
    axes.barh(places, [answer.throughput_ratio for answer in answers], 0.6, color=PHASE_COLOURS["copy"])
    axes.hlines(places, *zip(*(answer.throughput_range for answer in answers), strict=True), color=INK)
    axes.axvline(1, color=FAINT, linestyle="--")
    axes.set_yticks(places, [label(answer.name, 24 if is_narrow(figure) else 44) for answer in answers])
    axes.set(xlabel="throughput (recording = 1)", xlim=(0, None))
    axes.invert_yaxis()


def _hosts(forecast: Forecast, answers: list[Answer], figure: Figure) -> None:
    from matplotlib.ticker import FuncFormatter, NullFormatter

    axes = figure.subplots()
    hosts, recorded = [answer.hosts or 0 for answer in answers], forecast.recorded_hosts or 1
    lows, highs = zip(*(answer.throughput_range for answer in answers), strict=True)
    axes.loglog(hosts, [count / recorded for count in hosts], "--", color=FAINT, label="ideal")
    axes.fill_between(hosts, lows, highs, color=PHASE_COLOURS["copy"], alpha=0.4, linewidth=0)
    axes.plot(hosts, [answer.throughput_ratio for answer in answers], "o-", color=INK, markersize=4, label="forecast")
    axes.plot([recorded], [1], "s", color=ACCENT, label="recorded")
    ticks = hosts[1::2] if is_narrow(figure) else hosts
    axes.set_xticks(ticks, [f"{count:,}" for count in ticks])
    axes.set_xticks([], minor=True)
    axes.yaxis.set_major_formatter(FuncFormatter(lambda ratio, _: f"{ratio:g}"))
    axes.yaxis.set_minor_formatter(NullFormatter())
    axes.set(xlabel="hosts (number)", ylabel="throughput (recording = 1)")
    axes.legend(loc="upper left")
