"""A timeline as pandas frames, for the Python API."""

from __future__ import annotations

import os
from dataclasses import dataclass

import numpy as np
import pandas as pd

from ...recording.collective_kinds import OPERATIONS
from ...recording.columns import Array
from ...recording.recording import Recording
from ...recording.steps import PHASES, Steps
from .decoding.activities import CARRIERS
from .decoding.reader import read_trace
from .decoding.trace import Trace
from .inference.steps import find_steps

_COLUMNS = ("step", "operation", "library", "tensors", "bytes", "requested_ms", "begin_ms", "end_ms", "transfer_ms")


@dataclass(frozen=True, kw_only=True)
class Timeline:
    """Times are in milliseconds from the first event."""

    spans: pd.DataFrame | None
    collectives: pd.DataFrame
    steps: pd.DataFrame

    def _repr_html_(self) -> str:
        counts = f"{len(self.steps):,} steps and {len(self.collectives):,} collectives"
        return (
            f"<p>A timeline of {counts}. Its steps:</p>{self.steps.to_html(max_rows=10, float_format='{:.1f}'.format)}"
        )


def frames_of_horovod(path: str | os.PathLike[str], spans: bool) -> Timeline:
    trace = read_trace(path, keep_spans=spans)
    division, collectives = find_steps(trace), trace.collectives
    steps = division.steps
    carries_no_gradient = (division.of_collective < 0) | (division.gradient_tensors == 0)

    def ms(times_us: Array) -> Array:
        times_ms: Array = (times_us - trace.begin_us) / 1e3
        return times_ms

    return Timeline(
        spans=_spans(trace),
        collectives=pd.DataFrame(
            {
                "step": pd.Series(np.append(steps.number, -1)[division.of_collective], dtype="Int64").mask(
                    carries_no_gradient
                ),
                "operation": pd.Categorical(np.array(trace.span_names)[collectives.operation]),
                "library": pd.Series(collectives.library).map(CARRIERS).astype("category"),
                "tensors": collectives.tensors,
                "bytes": collectives.bytes,
                "requested_ms": ms(collectives.requested_us),
                "begin_ms": ms(collectives.begin_us),
                "end_ms": ms(collectives.end_us),
                "transfer_ms": collectives.transfer_us.astype(float) / 1e3,
            }
        ),
        steps=_steps(steps, trace.begin_us, is_numbered=bool(trace.gaps)),
    )


def frames_of_a_profile(recording: Recording) -> Timeline:
    """It has the collectives of the measured steps, joined across the ranks."""
    table, origin_us = recording.table, recording.begin_us
    columns: dict[str, object] = {name: [] for name in _COLUMNS}
    if table:
        rows = table.own
        columns = {
            "step": pd.Series(table.steps.number[rows.step], dtype="Int64").mask(~rows.is_gradient),
            "operation": pd.Categorical(np.array(OPERATIONS)[rows.operation]),
            "library": pd.Categorical([recording.carrier] * len(rows)),
            "tensors": rows.tensors,
            "bytes": rows.bytes,
            "requested_ms": (rows.requested_at_us - origin_us) / 1e3,
            "begin_ms": (rows.start_at_us - origin_us) / 1e3,
            "end_ms": (rows.end_at_us - origin_us) / 1e3,
            "transfer_ms": rows.link_us.astype(float) / 1e3,
        }
    return Timeline(
        spans=None, collectives=pd.DataFrame(columns), steps=_steps(recording.steps, origin_us, is_numbered=True)
    )


def _steps(steps: Steps, origin_us: int, is_numbered: bool) -> pd.DataFrame:
    columns = {
        "begin_ms": (steps.begin_us - origin_us) / 1e3,
        "end_ms": (steps.end_us - origin_us) / 1e3,
        "duration_ms": steps.length_us / 1e3,
        "bytes": steps.bytes,
        "measured": steps.measured,
        **{f"{phase}_ms": steps.phase_us[:, column] / 1e3 for column, phase in enumerate(PHASES)},
    }
    return pd.DataFrame(columns, index=steps.number if is_numbered else None).rename_axis("step")


def _spans(trace: Trace) -> pd.DataFrame | None:
    if trace.spans is None:
        return None
    spans = trace.spans[np.argsort(trace.spans.begin_us, kind="stable")]
    tensor = pd.Series(spans.tensor).astype("category")
    return pd.DataFrame(
        {
            "tensor": tensor.map(trace.tensor_name).astype("category"),
            "name": pd.Categorical.from_codes(spans.name, pd.Index(trace.span_names)).remove_unused_categories(),
            "begin_ms": (spans.begin_us - trace.begin_us) / 1e3,
            "end_ms": (spans.end_us - trace.begin_us) / 1e3,
        }
    )
