"""A table with a row for every step, as compressed CSV. It stands in for the parts of a timeline that were dropped."""

from __future__ import annotations

import gzip
import io
import os
from itertools import chain
from pathlib import Path

import numpy as np

from ..core.errors import InputError
from ..streams import Source
from .steps import PHASES, Steps

_COLUMNS = ("step", "begin_us", "length_us", "bytes", "measured", "interrupted", "queue_wait_us")
_HEADER = ",".join([*_COLUMNS, *(f"{phase}_us" for phase in PHASES)]).encode() + b"\n"


def append_summary(path: Path, steps: Steps) -> None:
    text = io.BytesIO()
    columns = steps.number, steps.begin_us, steps.length_us, steps.bytes, steps.measured, steps.interrupted
    np.savetxt(text, np.column_stack([*columns, steps.queue_wait_us, steps.phase_us]), "%d", ",")
    size = path.stat().st_size if path.exists() else 0
    try:
        with path.open("ab") as file:
            file.write(gzip.compress((b"" if size else _HEADER) + text.getvalue()))
    except OSError:  # half a block would hide all that come after it
        os.truncate(path, size)
        raise


def read_summary(path: Path) -> Steps:
    """A last row that is not whole is left out, since the job may still be running."""
    lines = Source(path).lines()
    if next(lines, b"").strip() != _HEADER.strip():
        raise InputError(f"{path} is damaged (its first line does not name the columns that were written)")
    rows = (line for line in lines if line.endswith(b"\n") and line.strip())
    first_row = next(rows, None)
    if first_row is None:
        return Steps.none()
    columns = range(_HEADER.count(b",") + 1)
    try:
        table = np.loadtxt(chain([first_row], rows), np.int64, delimiter=",", ndmin=2, usecols=columns)
    except ValueError as error:
        raise InputError(f"{path} is damaged ({error})") from error
    number, begin_us, length_us, size, measured, interrupted, queue_wait_us = table.T[: len(_COLUMNS)]
    phase_us = table[:, len(_COLUMNS) :]
    return Steps(number, begin_us, begin_us + length_us, size, measured > 0, interrupted > 0, phase_us, queue_wait_us)


def with_summary(steps: Steps, summary: Steps) -> Steps:
    """Every step of the run: the summary's, and the timeline's own from where the summary ends."""
    return Steps.join([summary, steps[steps.end_us > summary.end_us[-1]]]) if len(summary) else steps
