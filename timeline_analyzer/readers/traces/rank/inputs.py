"""How large one rank's input was in each step. A trace shows that only with `record_shapes`."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from ....recording.columns import Array, Columns
from .marks import Marks
from .spans import Spans


@dataclass
class Inputs(Columns):
    """A row for each step."""

    elements: Array  # that went into all its layers together; 0 where the trace does not say
    shape: Array  # of the input to its first layer, as text such as "aten::embedding [8, 512]"


def find_inputs(spans: Spans, marks: Marks) -> Inputs:
    shapes = list(spans.shapes)
    called_us, index = np.asarray(spans.shaped).reshape(-1, 2).T
    order = np.argsort(called_us, kind="stable")
    step, index = marks.holding(called_us[order]), index[order].astype(np.int64)
    step, index = step[step >= 0], index[step >= 0]
    size = np.array([float(math.prod(dimensions)) for _, dimensions in shapes])[index]

    shape = np.full(len(marks), "", object)
    steps, firsts = np.unique(step, return_index=True)
    for number, first in zip(steps.tolist(), index[firsts].tolist(), strict=True):
        shape[number] = f"{shapes[first][0]} {list(shapes[first][1])}"
    return Inputs(np.bincount(step, size, len(marks)), shape)
