"""What both decoders make of a piece of a timeline."""

from __future__ import annotations

import math
import re
from dataclasses import dataclass, field
from functools import lru_cache
from typing import ClassVar

import numpy as np

from ....recording.columns import Array, Columns

# An event's kind. The end of an operation carries its tensor's size, and the type of its elements.
BEGIN, TICK, CYCLE, HOLE, END, END_INTEGERS, END_FP16, END_FP32, END_FP64 = range(9)

# Numbers past these limits come from damage: 300 years of microseconds, and more tensors or ranks than any job has.
TS_DIGITS, TENSOR_DIGITS, RANK_DIGITS = 16, 7, 6

EPOCH_KEY = "start_time_since_epoch_in_micros"

_ELEMENT_BYTES = {
    **dict.fromkeys(["uint8", "int8", "bool"], 1),
    **dict.fromkeys(["uint16", "int16", "float16", "bfloat16"], 2),
    **dict.fromkeys(["int32", "float32", "float"], 4),
    **dict.fromkeys(["int64", "float64", "double"], 8),
}
_SHAPE = re.compile(r"\[ ?(?:\d{1,12}(?:, ?\d{1,12}){0,31})? ?\]", re.ASCII)
_LARGEST_TENSOR_BYTES = 1 << 40


@dataclass
class Events(Columns):
    kind: Array
    ts_us: Array
    tensor: Array
    value: Array  # BEGIN: its name's index. TICK: the rank. END_*: bytes. HOLE: its index.

    @classmethod
    def from_rows(cls, rows: list[tuple[int, int, int, int]]) -> Events:
        table = np.array(rows, np.int64).reshape(-1, 4)
        return cls(table[:, 0].astype(np.uint8), table[:, 1].copy(), table[:, 2].astype(np.int32), table[:, 3].copy())


@dataclass(frozen=True)
class Gap:
    """A record of the wrapper's own, where it dropped a part of the timeline. It numbers one of the later steps."""

    NAME: ClassVar[str] = "hvd_timeline_gap"

    dropped_bytes: int
    step: int
    step_end_us: int
    lost_bytes: int = 0  # those that never arrived, so their steps were not counted


@dataclass(frozen=True)
class Hole:
    """Bytes that are no record, or a gap."""

    offset: int
    size: int
    one_record: bool  # too small to hide both the end of a span and the begin of the next
    gap: Gap | None = None


@dataclass
class Decoded:
    events: Events
    span_names: list[str] = field(default_factory=list)
    tensor_names: dict[int, str] = field(default_factory=dict)
    holes: list[Hole] = field(default_factory=list)
    cut_off: bool = False  # the file ends inside a record
    epoch_us: int | None = None  # rank 0's time of day when the timeline's clock was 0


@lru_cache(maxsize=4096)
def sized_end(dtype: str, shape: str) -> tuple[int, int]:
    """The kind and value of an operation's end. An unknown type or shape gives 0 bytes."""
    size = math.prod(map(int, re.findall(r"\d+", shape))) if _SHAPE.fullmatch(shape) else 0
    element_bytes = _ELEMENT_BYTES.get(dtype, 0)
    size *= element_bytes
    kind = END_INTEGERS if "int" in dtype else {4: END_FP32, 8: END_FP64}.get(element_bytes, END_FP16)
    return kind, size if size < _LARGEST_TENSOR_BYTES else 0
