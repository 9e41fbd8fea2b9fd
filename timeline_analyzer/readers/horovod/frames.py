"""A timeline as pandas frames. They have every collective, also those outside the measured steps."""

from __future__ import annotations

import os

import numpy as np
import pandas as pd

from ...recording.columns import Array
from ..frames import Timeline, steps_frame
from .decoding.activities import CARRIERS
from .decoding.reader import read_trace
from .decoding.trace import Trace
from .inference.steps import find_steps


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
        steps=steps_frame(steps, trace.begin_us, is_numbered=bool(trace.gaps)),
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
