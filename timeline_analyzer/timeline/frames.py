"""A timeline as pandas frames, for the Python API."""

from __future__ import annotations

import os
from dataclasses import dataclass

import numpy as np
import pandas as pd

from ..model import PHASES
from .columns import Array
from .horovod.activities import CARRIERS
from .horovod.reader import read_trace
from .horovod.steps import find_steps
from .horovod.trace import Trace


@dataclass(frozen=True, kw_only=True)
class Timeline:
    """Times are in milliseconds from the first event."""

    spans: pd.DataFrame | None
    collectives: pd.DataFrame
    steps: pd.DataFrame


def load_timeline(path: str | os.PathLike[str], *, spans: bool = False) -> Timeline:
    """Read a timeline. Every span is kept only with `spans=True`, as that takes memory in proportion to the file."""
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
        steps=pd.DataFrame(
            {
                "begin_ms": ms(steps.begin_us),
                "end_ms": ms(steps.end_us),
                "duration_ms": steps.length_us / 1e3,
                "bytes": steps.bytes,
                "measured": steps.measured,
                **{f"{phase}_ms": steps.phase_us[:, column] / 1e3 for column, phase in enumerate(PHASES)},
            },
            index=steps.number if trace.gaps else None,
        ).rename_axis("step"),
    )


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
