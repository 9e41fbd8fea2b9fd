"""A recording as pandas frames, for the Python API."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import pandas as pd

from ..recording.collective_kinds import OPERATIONS
from ..recording.recording import Recording
from ..recording.steps import PHASES, Steps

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


def frames_of(recording: Recording) -> Timeline:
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
        spans=None, collectives=pd.DataFrame(columns), steps=steps_frame(recording.steps, origin_us, is_numbered=True)
    )


def steps_frame(steps: Steps, origin_us: int, is_numbered: bool) -> pd.DataFrame:
    columns = {
        "begin_ms": (steps.begin_us - origin_us) / 1e3,
        "end_ms": (steps.end_us - origin_us) / 1e3,
        "duration_ms": steps.length_us / 1e3,
        "bytes": steps.bytes,
        "measured": steps.measured,
        **{f"{phase}_ms": steps.phase_us[:, column] / 1e3 for column, phase in enumerate(PHASES)},
    }
    return pd.DataFrame(columns, index=steps.number if is_numbered else None).rename_axis("step")
