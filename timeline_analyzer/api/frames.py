"""The functions whose results are pandas frames. Each raises InputError for bad input."""

from __future__ import annotations

import math
import os
from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass, field, fields
from typing import Any

import pandas as pd

from ..analysis import as_list, study
from ..cluster.collecting import collect
from ..cluster.review import review_hosts
from ..comparison.scaling import Point
from ..comparison.work import Work
from ..core.errors import InputError
from ..core.findings import Finding
from ..experiments.ladder import Asked, scaling_of
from ..experiments.results.of_runs import results_of
from ..experiments.results.of_sizes import Sizes
from ..forecasts import answers
from ..forecasts.question import Question
from ..readers.frames import Timeline
from ..readers.inputs import find_inputs
from ..readers.reader import PathLike
from ..reports.forecast import forecast_document
from ..reports.ranking.data import ranking_json
from ..reports.rendering.document import Document
from ..reports.rendering.html import render_html
from ..reports.scaling import scaling_document
from ..reports.tuning import document_of


@dataclass(frozen=True, kw_only=True, eq=False)
class _Result:
    _document: Document = field(repr=False)

    def _repr_html_(self) -> str:
        return render_html(self._document, whole_page=False)


@dataclass(frozen=True, kw_only=True, eq=False)
class Forecast(_Result):
    measured_ms: float
    scenarios: pd.DataFrame
    notes: list[str]


@dataclass(frozen=True, kw_only=True, eq=False)
class Ranking(_Result):
    recommended: str | None
    confirmed: bool
    unit: str
    lower_is_better: bool
    configurations: pd.DataFrame
    effects: pd.DataFrame
    notes: list[str]


@dataclass(frozen=True, kw_only=True, eq=False)
class Scaling(_Result):
    unit: str
    points: pd.DataFrame
    findings: list[Finding]


def load_timeline(path: PathLike | Sequence[PathLike], *, spans: bool = False) -> Timeline:
    """Read a timeline, a run folder or profiler traces. Horovod's spans are kept only with `spans=True`."""
    paths = as_list(path)
    inputs = find_inputs(paths)
    if not inputs.reader or not inputs.files:
        if os.path.isdir(paths[0]):
            raise InputError(f"{paths[0]} holds no timeline and no profiler trace")
        raise InputError(f"{paths[0]} is a log or a dump, and not a Horovod timeline or a profiler trace")
    return inputs.reader.frames(inputs.files, inputs.context, spans)


def forecast(
    path: PathLike | Sequence[PathLike],
    *,
    bandwidth_factor: float | None = None,
    bus_gbit_s: float | None = None,
    hosts: int | None = None,
    fp16: bool = False,
    accumulate: int | None = None,
    cycle_ms: float | None = None,
    no_late_ranks: bool = False,
    microbatches: int | None = None,
    balance_stages: bool = False,
    ranks: int | None = None,
    ranks_per_host: int | None = None,
) -> Forecast:
    """The changes together make one scenario. With none, each usual one is tried."""
    if bandwidth_factor is not None and bus_gbit_s is not None:
        raise InputError("give bandwidth_factor or bus_gbit_s, and not both")
    _require(1e-6, bandwidth_factor=bandwidth_factor, bus_gbit_s=bus_gbit_s)
    _require(0, cycle_ms=cycle_ms)
    _require(1, accumulate=accumulate, microbatches=microbatches, ranks=ranks, ranks_per_host=ranks_per_host)
    _require(2, hosts=hosts)
    recorded = study(path, ranks=ranks)
    question = Question(
        bandwidth_factor, bus_gbit_s, hosts, fp16, accumulate, cycle_ms, no_late_ranks, microbatches, balance_stages
    )
    result = answers.forecast(recorded, question, ranks_per_host)
    limits = {"range_ms": ("low_ms", "high_ms"), "throughput_range": ("throughput_low", "throughput_high")}
    return Forecast(
        _document=forecast_document(recorded.name, result),
        measured_ms=result.measured_ms,
        scenarios=_frame(map(asdict, result.scenarios), limits).set_index("name"),
        notes=result.notes,
    )


def rank(paths: PathLike | Sequence[PathLike], *, metric: str | None = None, lower_is_better: bool = False) -> Ranking:
    """Of a sweep's or a tuning's folder; or of run folders and timelines, of which the first is the baseline."""
    if lower_is_better and metric is None:
        raise InputError("lower_is_better needs a metric: throughput and step time have their own directions")
    results = results_of([os.fspath(path) for path in as_list(paths)], metric, lower_is_better)
    report = ranking_json(results)
    limits = {"interval": ("low", "high"), "change_interval": ("change_low", "change_high")}
    effects = ({"name": effect["name"], **entry} for effect in report["effects"] for entry in effect["values"])
    return Ranking(
        _document=document_of(results),
        **{name: report[name] for name in ("recommended", "confirmed", "unit", "lower_is_better", "notes")},
        configurations=_frame(report["configurations"], limits).set_index("name"),
        effects=_frame(effects, limits).reindex(columns=["name", "value", "change", "low", "high"]),
    )


def scale(
    path: PathLike | Sequence[PathLike],
    *,
    work: Work | None = None,
    ranks: Sequence[int] = (),
    hosts: Sequence[int] = (),
    metric: str | None = None,
) -> Scaling:
    """Of a table, of a ladder's folder, or of a log or a run for each size. The options are as for the command."""
    if work not in (None, "fixed", "per-rank"):
        raise InputError(f"work is {work!r}: give 'fixed' or 'per-rank'")
    if not as_list(path) or min([*ranks, *hosts], default=1) < 1:
        raise InputError("give a table, a ladder's folder or logs, and only counts from 1 for `ranks` and `hosts`")
    scaling = scaling_of(
        [os.fspath(name) for name in as_list(path)], Asked(work=work, sizes=Sizes(ranks, hosts, metric))
    )
    points = pd.DataFrame(map(asdict, scaling.reading.points), columns=[column.name for column in fields(Point)])
    return Scaling(_document=scaling_document(scaling), unit=scaling.unit, points=points, findings=scaling.findings)


def hosts(paths: PathLike | Sequence[PathLike]) -> pd.DataFrame:
    """A row for each host, the worst first. It reads run folders, folders of those, and saved reports of `doctor`."""
    review = review_hosts(collect(as_list(paths)))
    frame = pd.DataFrame(map(asdict, review.verdicts)).set_index("name")
    frame.attrs["left_out"] = review.collection.left_out
    return frame


def _require(least: float, **values: float | None) -> None:
    for name, value in values.items():
        if value is not None and not least <= value <= 1e9:
            raise InputError(f"{name} is {value}, but must be from {least:g} to 1e9")


def _frame(records: Iterable[dict[str, Any]], limits: dict[str, tuple[str, str]]) -> pd.DataFrame:
    """Each interval becomes two columns."""
    rows = []
    for record in records:
        row = {name: value for name, value in record.items() if name not in limits}
        for name in (name for name in limits if name in record):
            row.update(zip(limits[name], record[name] or (math.nan, math.nan), strict=True))
        rows.append(row)
    return pd.DataFrame(rows)
