"""The figures of a log's lines, before they are steps."""

from __future__ import annotations

import math
from array import array
from dataclasses import dataclass, fields
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]


class Row(NamedTuple):
    """A figure that the line lacks is NaN. formats.toml says what the first ones are."""

    step: float = math.nan
    epoch: float = math.nan
    total: float = math.nan
    time: float = math.nan  # in seconds, as is the wait for data
    data: float = math.nan
    rate: float = math.nan
    batch: float = math.nan
    rounding: float = 0  # of the time, or else of the rate, as a share
    clock: float = math.nan  # in seconds
    resolution: float = math.nan  # the clock's
    piece: float = 0  # of the log. Between two pieces, lines were skipped


@dataclass(frozen=True)
class Rows:
    """The same, as columns."""

    step: Array
    epoch: Array
    total: Array
    time: Array
    data: Array
    rate: Array
    batch: Array
    rounding: Array
    clock: Array
    resolution: Array
    piece: Array

    @classmethod
    def of(cls, cells: array[float]) -> Rows:
        """`cells` has one Row after another."""
        return cls(*np.array(cells).reshape(-1, len(Row._fields)).T)

    def __len__(self) -> int:
        return len(self.step)

    def __getitem__(self, chosen: Array | slice) -> Rows:
        return Rows(*(getattr(self, column.name)[chosen] for column in fields(self)))
