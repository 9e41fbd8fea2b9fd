"""A ranking as JSON and as CSV."""

from __future__ import annotations

import csv
import io
from collections.abc import Callable
from dataclasses import asdict
from typing import Any

from ...comparison.ranking import Row
from ...experiments.results.confirming import confirming_commands, unconfirmed_leader
from ...experiments.results.of_a_sweep import Results
from ...launchers.spelling import spell_settings
from ..analysis.report import SCHEMA
from ..rendering.document import printable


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
        "args": entry.args,
        "change": row.change,
        "change_interval": row.change_interval,
        "searched": row.is_searched,
    }


def ranking_json(results: Results) -> dict[str, Any]:
    ranking, leader = results.ranking, unconfirmed_leader(results)
    return {
        "schema": SCHEMA,
        "metric": results.measure,
        "unit": results.unit,
        "lower_is_better": results.lower_is_better,
        "recommended": ranking.recommended and ranking.recommended.entry.name,
        "confirmed": ranking.confirmed,
        "notes": results.notes,
        "configurations": list(map(_row_json, ranking.rows)),
        "effects": list(map(asdict, results.effects)),
        "differences": list(map(asdict, results.differences)),
        "unconfirmed": leader and {"name": leader.entry.name, "confirm_with": confirming_commands(results, leader)},
    }


def _as_text_cell(value: object, redact: Callable[[str], str]) -> object:
    """A spreadsheet runs a cell that starts like a formula; a leading apostrophe keeps it text."""
    if not isinstance(value, str):
        return value
    text = printable(redact(value))
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text


def ranking_csv(results: Results, redact: Callable[[str], str] = str) -> str:
    records = []
    for row in results.ranking.rows:
        record = _row_json(row)
        later = {name: record.pop(name) for name in ("args", "change", "change_interval", "searched")}
        low, high = record.pop("interval") or (None, None)
        record["settings"] = spell_settings(row.entry.settings, results.launcher) if row.entry.settings else ""
        record |= {"low": low, "high": high, "unit": results.unit, "recommended": row is results.ranking.recommended}
        flags = " ".join(f"{name}={value}" for name, value in row.entry.args.items())
        record |= {"args": flags, "change": later["change"], "searched": later["searched"]}
        records.append({name: _as_text_cell(value, redact) for name, value in record.items()})
    buffer = io.StringIO()
    # Quoted throughout, so that a semicolon starts no new cell where that is the separator.
    writer = csv.DictWriter(buffer, list(records[0]), quoting=csv.QUOTE_NONNUMERIC, lineterminator="\n")
    writer.writeheader()
    writer.writerows(records)
    return buffer.getvalue()
