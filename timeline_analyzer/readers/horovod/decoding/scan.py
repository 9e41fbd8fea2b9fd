"""Decodes a piece in Horovod's own spelling with NumPy, or declines it.

Only the timestamp and the tensor's number change from event to event. The text that runs from them to the next
timestamp, here called a joint, holds the rest of this record and the start of the next, and takes few values.
So the numbers are parsed as columns, equal joints are grouped, and each distinct joint is matched once. Every
byte is checked: whatever this module accepts, `records.decode` reads the same way.
"""

from __future__ import annotations

import itertools
import re
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from ....recording.columns import Array
from .events import BEGIN, CYCLE, END, TICK, Decoded, Events, sized_end
from .pieces import Piece
from .records import tensor_name

_TS_KEY = b'"ts": '
_FIRST_PAIR, _LAST_PAIR = np.frombuffer(b'tss"', "<u2")
_PID_KEY = np.frombuffer(b', "pid":', "<u8")[0]
_WIDEST_JOINT = 128  # wider ones hold tensor names, which do not repeat
_JOINT_WIDTHS = (24, 64, _WIDEST_JOINT)  # compared apart, so that the many short ones are not padded to the widest
_PADDING = bytes(_WIDEST_JOINT + 32)

_NAME = rb'\{"name": "process_name", "ph": "M", "pid": ([1-9]\d{0,6}), "args": \{"name": "([^\n\0"]{0,4096})"\}\},\s*'
_SORT = rb'\{"name": "process_sort_index", "ph": "M", "pid": [1-9]\d{0,6}, "args": \{"sort_index": [1-9]\d{0,6}\}\},\s*'
_START = (
    rb'\{"name": "process_name", "ph": "M", "pid": 0, '
    rb'"args": \{"start_time_since_epoch_in_micros":(?P<epoch>[1-9]\d{0,15})\}\},\s*'
    rb'\{"name": "process_sort_index", "ph": "M", "pid": 0, "args": \{"sort_index": 0\}\},\s*'
)
_JOINT = re.compile(
    rb'(?:(?P<dur>, "dur": 0)|(?P<scope>, "s": "g")'
    rb'|, "args": \{"dtype": "(?P<dtype>[\w<>]*)", "shape": "(?P<shape>[\[\]\d, ]*)"\})?\},\s*'
    rb"(?:" + _START + rb")?(?:" + _NAME + rb")?(?:" + _SORT + rb")?"
    rb'\{"ph": "(?:(?P<end>E)"|B", "name": "(?P<span>\w+)"|X", "name": "(?P<rank>\d{1,6})"|i", "name": "CYCLE_START")'
    rb', "ts": '
)
_NAME_GROUPS = (6, 7)

_U = np.uint64
_ONES = _U(0x0101010101010101)
_TENS = _U(10) ** np.arange(9, dtype=_U)
_MASKS = (np.arange(_WIDEST_JOINT) < np.arange(_WIDEST_JOINT + 1)[:, None]).astype(np.uint8) * np.uint8(255)
_MIXERS = np.array([pow(0x9E3779B97F4A7C15, n + 1, 1 << 64) for n in range(_WIDEST_JOINT // 8)], _U)


class _Joint(NamedTuple):
    fits: int  # the kinds of event that may end this way, as bits
    end_kind: int
    end_bytes: int
    next_kind: int
    next_rank: int
    next_span: str | None
    named: tuple[int, str] | None
    epoch_us: int | None


def scan(piece: Piece) -> Decoded | None:
    # Made-up records at both ends put the first start and the last end inside joints like any other.
    data = b"".join([b'"ts": 0},', piece.data, b'{"ph": "E", "ts": 0', _PADDING])
    codes = np.frombuffer(data, np.uint8)
    words: Array = np.ndarray((len(data) - 7,), "<u8", data, strides=(1,))
    # Wherever `ts"` starts, its first two bytes or its last two are an aligned pair.
    pairs = np.frombuffer(data, "<u2", len(data) // 2)
    found = np.flatnonzero((pairs == _FIRST_PAIR) | (pairs == _LAST_PAIR))
    found = 2 * found - (pairs[found] == _LAST_PAIR)
    ts_at = found[words[found - 1] << _U(16) == np.frombuffer(b"\0\0" + _TS_KEY, "<u8")[0]] + (len(_TS_KEY) - 1)

    ts_us, ts_end = _numbers(codes, words, ts_at[:-1], words_long=2)
    has_tensor = (words[ts_end] == _PID_KEY) & (codes[ts_end + 8] == ord(" "))
    tensor, tensor_end = _numbers(codes, words, ts_end + 9, words_long=1)
    if (ts_us < 0).any() or (has_tensor & (tensor < 0)).any():
        return None
    starts = np.where(has_tensor, tensor_end, ts_end)
    group, examples = _group_equal(data, starts, ts_at[1:] - starts)
    joints = []
    for start, end in zip(starts[examples].tolist(), ts_at[examples + 1].tolist(), strict=True):
        joint = (_known_joint if end - start <= _WIDEST_JOINT else _read_joint)(data[start:end])
        if joint is None:
            return None
        joints.append(joint)

    span_names: dict[str, int] = {}
    values = [span_names.setdefault(j.next_span, len(span_names)) if j.next_span else j.next_rank for j in joints]
    fits, end_kind, next_kind = np.array([(j.fits, j.end_kind, j.next_kind) for j in joints], np.uint8).T
    opening, closing = group[:-1], group[1:]
    kind, has_tensor = next_kind[opening], has_tensor[1:]
    if not (fits[closing] >> kind & 1).all() or (has_tensor == (kind == CYCLE)).any():
        return None
    events = Events(
        kind=np.where(kind == END, end_kind[closing], kind),
        ts_us=ts_us[1:],
        tensor=np.where(has_tensor, tensor[1:], 0).astype(np.int32),
        value=np.array(values, np.int64)[opening] + np.array([j.end_bytes for j in joints], np.int64)[closing],
    )
    in_file_order = [joints[index] for index in np.argsort(examples)]
    names = dict(joint.named for joint in in_file_order if joint.named)
    epoch_us = next((joint.epoch_us for joint in reversed(in_file_order) if joint.epoch_us), None)
    return Decoded(events, list(span_names), names, epoch_us=epoch_us)


def _read_joint(text: bytes) -> _Joint | None:
    match = _JOINT.fullmatch(text)
    if not match:
        return None
    end_kind, end_bytes = END, 0
    if match["shape"] is not None:
        fits = 1 << END
        end_kind, end_bytes = sized_end(match["dtype"].decode(), match["shape"].decode())
    else:
        fits = 1 << TICK if match["dur"] else 1 << CYCLE if match["scope"] else 1 << BEGIN | 1 << END
    next_kind = END if match["end"] else BEGIN if match["span"] else TICK if match["rank"] else CYCLE
    tensor, name = match.group(*_NAME_GROUPS)
    span = match["span"].decode() if match["span"] else None
    named = (int(tensor), tensor_name(name)) if tensor else None
    epoch_us = int(match["epoch"]) if match["epoch"] else None
    return _Joint(fits, end_kind, end_bytes, next_kind, int(match["rank"] or 0), span, named, epoch_us)


_known_joint = lru_cache(maxsize=1 << 14)(_read_joint)


def _eight_digits(word: Array) -> tuple[Array, Array]:
    """The number that starts each little-endian word, and its length in digits."""
    digits = word ^ _ONES * _U(ord("0"))
    others = (digits + _ONES * _U(0x76) | digits) & _ONES * _U(0x80)  # the top bit of each byte above 9
    below = (others - _U(1) & ~others) >> _U(7) & _ONES  # a 1 in each byte before the first of those
    count = below * _ONES >> _U(56)
    digits <<= _U(64) - (count << _U(3))  # NumPy defines a shift by 64 as 0
    digits = (digits * _U(10 << 8 | 1) >> _U(8)) & _U(0x00FF00FF00FF00FF)
    digits = (digits * _U(100 << 16 | 1) >> _U(16)) & _U(0x0000FFFF0000FFFF)
    return digits * _U(10_000 << 32 | 1) >> _U(32), count.view(np.int64)


def _numbers(codes: Array, words: Array, at: Array, words_long: int) -> tuple[Array, Array]:
    """The number at each offset and where it ends; -1 for what JSON forbids, and for one that may run on."""
    value, count = _eight_digits(words[at])
    if words_long == 2:
        low, more = _eight_digits(words[at + count])
        value, count = value * _TENS[more] + low, count + more
    bad = (count == 0) | (count == 8 * words_long) | (codes[at] == ord("0")) & (count > 1)
    return np.where(bad, -1, value.view(np.int64)), at + count


def _group_equal(data: bytes, starts: Array, lengths: Array) -> tuple[Array, Array]:
    """Each text's group, and one text of each group. Texts in a group are equal byte for byte."""
    index = np.arange(len(starts))
    example = index.copy()
    for shorter, width in itertools.pairwise((0, *_JOINT_WIDTHS)):
        rows = np.flatnonzero((lengths > shorter) & (lengths <= width))
        example[rows] = rows[_representatives(data, starts[rows], lengths[rows])]
    examples = np.flatnonzero(example == index)
    group = np.empty(len(starts), np.int64)
    group[examples] = np.arange(len(examples))
    return group[example], examples


def _representatives(data: bytes, starts: Array, lengths: Array) -> Array:
    """For each text, the one that stands for all that equal it."""
    width = (int(lengths.max(initial=1)) + 7) // 8 * 8
    windows: Array = np.ndarray((len(data) - width + 1,), f"V{width}", data, strides=(1,))
    rows = windows[starts].view(_U).reshape(-1, width // 8)
    rows &= np.ascontiguousarray(_MASKS[:, :width]).view(_U).take(lengths, axis=0)
    hashes = rows @ _MIXERS[: width // 8]

    example, left = np.arange(len(starts)), np.arange(len(starts))
    slots = np.empty(1 << 16, np.int64)
    while len(left):  # a row that lost its slot to a different row goes round again
        hashes = (hashes ^ hashes >> _U(29)) * _MIXERS[0]
        slot = (hashes >> _U(48)).view(np.int64)
        slots[slot] = np.arange(len(left))
        holder = slots[slot]
        example[left] = left[holder]
        differ = np.unique(np.flatnonzero(rows != rows.take(holder, axis=0)) // (width // 8))
        left, rows, hashes = left[differ], rows[differ], hashes[differ]
    return example
