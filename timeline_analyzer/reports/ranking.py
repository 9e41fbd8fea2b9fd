"""The report of `rank` and `sweep`."""

from __future__ import annotations

import csv
import io
from collections.abc import Iterator
from dataclasses import asdict
from typing import Any

from ..analysis import Study
from ..comparison.ranking import Row
from ..experiments.results import Results
from ..launchers.spelling import spell_settings
from ..model import PHASES, counted, format_figure, format_gbit_s, format_ms, format_names
from .analysis import SCHEMA, describe_transport, story_callouts, verdict
from .document import Block, Code, Document, Heading, Paragraph, Table, printable
from .pictures import PHASE_LABELS
from .ranking_pictures import ranking_pictures

_MEASURES = {
    "metric": "--metric",
    "throughput": "the job's own throughput",
    "step-time": "mean step time, from the timeline",
    "step-rate": "optimizer steps a second, counted without the profiler",
}


def _row_json(row: Row) -> dict[str, Any]:
    entry = row.entry
    return {
        "name": entry.name,
        "baseline": row.baseline,
        "settings": asdict(entry.settings),
        "status": entry.status,
        "reason": entry.reason,
        "runs": len(entry.values),
        "value": row.value,
        "interval": row.interval,
        "tied_with_best": row.tied_with_best,
        "transport": entry.transport,
        "fallback": entry.fell_back,
        "command": entry.command,
    }


def ranking_json(results: Results) -> dict[str, Any]:
    ranking = results.ranking
    return {
        "schema": SCHEMA,
        "metric": results.measure,
        "unit": results.unit,
        "lower_is_better": results.lower_is_better,
        "recommended": ranking.recommended and ranking.recommended.entry.name,
        "confirmed": ranking.confirmed,
        "notes": results.notes,
        "configurations": list(map(_row_json, ranking.rows)),
    }


def _as_text_cell(value: object) -> object:
    """A spreadsheet runs a cell that starts like a formula; a leading apostrophe keeps it text."""
    if not isinstance(value, str):
        return value
    text = printable(value)
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text


def ranking_csv(results: Results) -> str:
    records = []
    for row in results.ranking.rows:
        record = _row_json(row)
        low, high = record.pop("interval") or (None, None)
        record["settings"] = spell_settings(row.entry.settings, results.launcher) if row.entry.settings else ""
        record |= {"low": low, "high": high, "unit": results.unit, "recommended": row is results.ranking.recommended}
        records.append({name: _as_text_cell(value) for name, value in record.items()})
    buffer = io.StringIO()
    # Quoted throughout, so that a semicolon starts no new cell where that is the separator.
    writer = csv.DictWriter(buffer, list(records[0]), quoting=csv.QUOTE_NONNUMERIC, lineterminator="\n")
    writer.writeheader()
    writer.writerows(records)
    return buffer.getvalue()


def ranking_document(results: Results) -> Document:
    ranking, baseline = results.ranking, results.baseline
    blocks: list[Block] = []
    if baseline and baseline.analysis.transport.fallback:
        blocks.append(
            Paragraph("The baseline fell back to TCP. Cure that first: no tuning will make up for it.", strong=True)
        )
        summary = next(finding.summary for finding in baseline.analysis.findings if finding.id == "tcp-fallback")
        blocks += [c for c in story_callouts(baseline.analysis, results.launcher, False) if c.title.startswith(summary)]
    blocks.append(Paragraph(_headline(results), strong=True))
    blocks += map(Paragraph, results.notes)
    blocks += _table(results)
    blocks += _not_ranked(ranking.rows)
    blocks += ranking_pictures(results)
    blocks += _what_changed(results)
    if ranking.recommended and ranking.recommended.entry.command:
        blocks += [Heading("Recommended command"), Code(ranking.recommended.entry.command)]
    return Document(f"hvd-timeline: ranking of {results.name}", blocks)


def _against_baseline(row: Row, results: Results) -> str:
    base = results.ranking.baseline.value
    return f"{row.value / base - 1:+.1%}" if row.value and base and not row.baseline else ""


def _headline(results: Results) -> str:
    ranking = results.ranking
    best, recommended = ranking.rows[0], ranking.recommended
    if ranking.baseline.entry.status != "ok":
        return f"Nothing is recommended, since the baseline failed: {ranking.baseline.entry.reason}."
    if not any(row.entry.status == "ok" for row in ranking.rows if not row.baseline):
        return "No other configuration was measured, so keep the baseline."
    if recommended and not recommended.baseline:
        return (
            f"Use {recommended.entry.name}: it beats the baseline beyond noise "
            f"({_against_baseline(recommended, results)})."
        )
    if not ranking.confirmed:
        change = "" if best.baseline else f" ({_against_baseline(best, results)})"
        return (
            f"Unconfirmed: {best.entry.name} came first{change}, but single runs cannot tell a difference from noise."
        )
    if best.baseline:
        return "Keep the baseline: nothing did better."
    return (
        f"Keep the baseline: {best.entry.name} came first ({_against_baseline(best, results)}), but is not "
        "shown to differ from it."
    )


def _table(results: Results) -> Iterator[Block]:
    rows = [row for row in results.ranking.rows if row.entry.status == "ok" and row.value]
    if not rows or not results.measure:
        return
    cells = [
        [
            row.entry.name + " (baseline)" * (row.baseline and row.entry.name != "baseline"),
            format_figure(row.value or 0),
            " to ".join(map(format_figure, row.interval)) if row.interval else "none",
            _against_baseline(row, results),
            str(len(row.entry.values)),
            "best" if row is rows[0] else "tied" if row.tied_with_best and results.ranking.confirmed else "",
            row.entry.transport + " (fell back)" * row.entry.fell_back,
        ]
        for row in rows
    ]
    yield Table(
        ["configuration", results.unit or "value", "95% interval", "change", "runs", "", "transport"],
        cells,
        [1, 2, 3, 4],
    )
    legend = f"Ranked by {_MEASURES[results.measure]}; {'lower' if results.lower_is_better else 'higher'} is better."
    legend += " Tied: not shown to differ from the best." * any(row[5] == "tied" for row in cells)
    yield Paragraph(
        legend + " Fell back: meant to use RDMA, but ran on TCP." * any(row.entry.fell_back for row in rows)
    )


def _not_ranked(rows: list[Row]) -> Iterator[Block]:
    groups: dict[tuple[str, str], list[str]] = {}
    for row in rows:
        if row.entry.status != "ok":
            groups.setdefault((row.entry.status, row.entry.reason or ""), []).append(row.entry.name)
    if groups:
        skipped = any(status == "skipped" for status, _ in groups)
        yield Heading(
            f"Not ranked: {counted(sum(map(len, groups.values())), 'configuration')}"
            + " (--force runs the skipped)" * skipped
        )
        cells = [[status, reason, format_names(names, 3)] for (status, reason), names in groups.items()]
        yield Table(["status", "reason", "configurations"], cells)


def _figures(study: Study) -> dict[str, str]:
    steps, bandwidth = study.analysis.steps, study.analysis.bandwidth
    figures = {"transport": describe_transport(study.analysis.transport)}
    if steps and steps.mean_ms and steps.breakdown_ms:
        figures["step"] = format_ms(steps.mean_ms)
        figures |= {PHASE_LABELS[phase]: format_ms(steps.breakdown_ms[phase]) for phase in PHASES}
    return figures | ({"bus bandwidth": format_gbit_s(bandwidth.bus_gbit_s)} if bandwidth else {})


def _what_changed(results: Results) -> Iterator[Block]:
    if not (results.baseline and results.challenger and results.challenger_name):
        return
    before, after = _figures(results.baseline), _figures(results.challenger)
    names = (results.ranking.baseline.entry.name, results.challenger_name)
    rows = [[name, before.get(name, ""), after.get(name, "")] for name in before | after]
    yield Heading("What changed, in one diagnosed run of each")
    yield Table(["", *names], [row for row in rows if row[1:] != ["0 ms", "0 ms"]], [1, 2])
    for name, study in zip(names, (results.baseline, results.challenger), strict=True):
        yield Paragraph(f"{name}: {verdict(study.analysis)}")
