"""The report of `scale`."""

from __future__ import annotations

from dataclasses import asdict, replace
from functools import partial
from typing import TYPE_CHECKING, Any

from ..comparison.results_table import RUNS_A_SECOND
from ..core.units import format_duration, format_figure, format_names
from ..experiments.ladder import Scaling
from ..launchers.quoting import quote
from .analysis.findings import finding_callout
from .analysis.report import SCHEMA, analysis_json, describe_transport, group_callouts, verdict
from .rendering.document import Block, Document, Heading, Paragraph, Picture, Table
from .rendering.pictures import ACCENT, FAINT, INK, label

if TYPE_CHECKING:
    from matplotlib.figure import Figure


def scaling_json(scaling: Scaling) -> dict[str, Any]:
    return {
        "schema": SCHEMA,
        "unit": scaling.unit,
        "points": list(map(asdict, scaling.reading.points)),
        "findings": list(map(asdict, scaling.findings)),
        "diagnosis": scaling.diagnosed and analysis_json(scaling.diagnosed),
    }


def scaling_document(scaling: Scaling) -> Document:
    points, callouts = scaling.reading.points, list(map(finding_callout, scaling.findings))
    alarms = [callout for callout in callouts if callout.severity != "note"]
    blocks: list[Block] = [*alarms]
    if not alarms and len(points) > 1:
        largest = points[-1]
        summary = f"{largest.ranks:,} ranks are {largest.speedup:.2f} times as fast as {points[0].ranks:,}."
        if scaling.condition:
            summary = f"If {scaling.condition}: {summary}"
        blocks.append(Paragraph(f"{summary} The efficiency is {largest.efficiency:.0%}.", strong=True))
    if points:
        blocks.append(_table(scaling))
    draw = partial(_against_ideal, scaling) if len(points) > 1 else None
    blocks.append(
        Picture("scaling", "Measured against ideal", draw, "" if draw else "This picture needs figures for two sizes.")
    )
    blocks += callouts[len(alarms) :]
    if diagnosed := scaling.diagnosed:
        analysis = diagnosed.analysis
        groups = [c for c in group_callouts(analysis, diagnosed.context.spelling, False) if c.severity != "note"]
        blocks.append(Heading(f"Diagnosis of {scaling.reading.worst}"))
        blocks += groups or [Paragraph(verdict(analysis))]
        blocks.append(
            Paragraph(
                f"Transport: {describe_transport(analysis.transport)}. "
                f"For the full report: `hvd-timeline analyze {quote(diagnosed.name)}`"
            )
        )
    return Document(f"hvd-timeline: scaling of {scaling.name}", blocks)


def _table(scaling: Scaling) -> Table:
    """A rate that was only made from the times is not shown."""
    points = scaling.reading.points
    columns = {
        "hosts": [format_names(point.host_names, 2) or str(point.hosts) for point in points],
        "ranks": [str(point.ranks) for point in points],
    }
    if not all(point.hosts for point in points):
        del columns["hosts"]
    if all(point.seconds for point in points):
        columns["time"] = [format_duration(point.seconds or 0) for point in points]
    if scaling.unit != RUNS_A_SECOND:
        columns[scaling.unit or "throughput"] = [format_figure(point.throughput) for point in points]
    columns["speed-up"] = [f"{point.speedup:.2f}x" for point in points]
    columns["efficiency"] = [f"{point.efficiency:.0%}" for point in points]
    shares = [point.efficiency_vs_previous for point in points]
    columns["efficiency vs previous size"] = ["" if share is None else f"{share:.0%}" for share in shares]
    return Table(list(columns), list(zip(*columns.values(), strict=True)), range(1, len(columns)))


def _against_ideal(scaling: Scaling, figure: Figure) -> None:
    axes, points = figure.subplots(), scaling.reading.points
    if scaling.unit == RUNS_A_SECOND:
        points = [replace(point, throughput=point.speedup) for point in points]
    best = {point.ranks: point for point in sorted(points, key=lambda point: point.throughput)}
    line = [best[ranks] for ranks in sorted(best)]
    per_rank = points[0].throughput / points[0].ranks
    axes.plot([0, line[-1].ranks], [0, line[-1].ranks * per_rank], "--", color=FAINT, label="ideal")
    axes.plot([point.ranks for point in line], [point.throughput for point in line], color=INK, linewidth=1)
    kinds = ((0, "o", INK, "measured"), (1, "o", INK, "one host"), (2, "s", ACCENT, "several hosts"))
    for hosts, marker, colour, name in kinds:
        if chosen := [point for point in points if min(point.hosts or 0, 2) == hosts]:
            axes.plot([p.ranks for p in chosen], [p.throughput for p in chosen], marker, color=colour, label=name)
    for point in line[1:][-4:]:
        axes.annotate(f"{point.efficiency:.0%}", (point.ranks, point.throughput), (4, -14), textcoords="offset points")
    unit = label(scaling.unit) or "the job's own unit"
    quantity = "speed-up (smallest size = 1)" if scaling.unit == RUNS_A_SECOND else f"throughput ({unit})"
    axes.set(xlabel="ranks (number)", ylabel=quantity, xlim=(0, line[-1].ranks * 1.1), ylim=(0, None))
    axes.locator_params(axis="x", integer=True)
    axes.legend(loc="upper left")
