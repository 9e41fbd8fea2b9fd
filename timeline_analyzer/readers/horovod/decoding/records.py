"""Decodes a piece with orjson: any spelling of JSON, and whatever damage has left whole."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import fields
from typing import Any

import numpy as np
import orjson

from ....core.errors import InputError
from ....streams import text_of
from .events import (
    BEGIN,
    CYCLE,
    END,
    EPOCH_KEY,
    HOLE,
    RANK_DIGITS,
    TENSOR_DIGITS,
    TICK,
    TS_DIGITS,
    Decoded,
    Events,
    Gap,
    Hole,
    sized_end,
)
from .pieces import Piece

# Horovod nests objects two deep, and spans two deep.
DEEPEST_NESTING = 64
# The sizes of single events: an end with a shape of four dimensions, and a bare end.
_ONE_RECORD_BYTES, _SHORTEST_RECORD_BYTES = 140, 32

Row = tuple[int, int, int, int]

# Horovod writes a tensor's name unescaped, so it can hold quotes, backslashes and braces.
_RECORD = re.compile(
    rb'\{"name": "process_name", "ph": "M", "pid": (\d{1,7}), "args": \{"name": "([^\n\0]{0,4096}?)"\}\}(?=,|\]|\Z)'
    rb'|\{\s{0,200}"[^{}\0]{0,4096}(?:\{[^{}\0]{0,4096}\}[^{}\0]{0,4096})?\}'
)
_FILLER = b" \t\r\n,[]"
_ESCAPES = str.maketrans({"\b": r"\b", "\f": r"\f", "\n": r"\n", "\r": r"\r", "\t": r"\t"})


def tensor_name(written: bytes) -> str:
    """Horovod's raw bytes, or the escaped form that a JSON tool has saved."""
    if written.isascii() and (text := written.decode()).isprintable() and "\\" not in text:
        return text
    if b"\\" in written:
        try:
            return str(orjson.loads(b'"' + written + b'"')).translate(_ESCAPES)
        except orjson.JSONDecodeError:
            pass
    return text_of(written).translate(_ESCAPES)


def decode(piece: Piece) -> Decoded:
    try:
        builder = _Builder()
        records = orjson.loads(b"[" + piece.data.rstrip(_FILLER) + b"]")
        if records and all(map(builder.add, records)):
            return builder.finish()
    except orjson.JSONDecodeError:
        pass
    _check_nesting(piece)
    builder = _Builder()
    position = 0
    for record, start, end in whole_records(piece.data):
        mark = len(builder.rows)
        if builder.add(record):
            builder.add_hole(piece, position, start, mark)
            position = end
    rest = piece.data[position:].strip(_FILLER)
    cut_off = piece.last and rest.startswith(b"{") and _is_one_record(rest, 4096) and not _RECORD.fullmatch(rest)
    if not cut_off:
        builder.add_hole(piece, position, len(piece.data), len(builder.rows))
    return builder.finish(cut_off)


def whole_records(data: bytes) -> Iterator[tuple[Any, int, int]]:
    """Each record that can be parsed, with where it starts and ends."""
    position = 0
    while match := _RECORD.search(data, position):
        position = match.end()
        if match[1]:
            record = {"name": "process_name", "ph": "M", "pid": int(match[1]), "args": {"name": tensor_name(match[2])}}
            yield record, match.start(), position
            continue
        try:
            yield orjson.loads(match[0]), match.start(), position
        except orjson.JSONDecodeError:
            position = match.start() + 1  # a whole record may lie inside the broken one


def _is_one_record(text: bytes, longest: int) -> bool:
    return len(text) <= longest and text.count(b'"ph"') <= 1 and text.count(b"\0") < _SHORTEST_RECORD_BYTES


def _check_nesting(piece: Piece) -> None:
    codes = np.frombuffer(piece.data, np.uint8)
    brackets = codes[np.isin(codes, list(b"[]{}"))]
    closing = np.flatnonzero(np.isin(brackets, list(b"]}")))
    if np.diff(closing, prepend=-1, append=len(brackets)).max() - 1 > DEEPEST_NESTING:
        raise InputError(
            f"JSON after byte {piece.offset:,} is nested deeper than the limit of {DEEPEST_NESTING}, where Horovod "
            "nests two deep: give the file that HOROVOD_TIMELINE names"
        )


def _whole_number(value: Any, digits: int) -> int | None:
    # A viewer may have saved 12 as 12.0.
    return int(value) if type(value) in (int, float) and 0 <= value < 10**digits else None


class _Builder:
    def __init__(self) -> None:
        self.rows: list[Row] = []
        self._span_names: dict[str, int] = {}
        self._tensor_names: dict[int, str] = {}
        self._holes: list[Hole] = []
        self._epoch_us: int | None = None

    def add(self, record: Any) -> bool:
        """False if this is no record that Horovod writes."""
        if type(record) is not dict:
            return False
        phase, name, args = record.get("ph"), record.get("name"), record.get("args", {})
        ts = _whole_number(record.get("ts"), TS_DIGITS)
        tensor = _whole_number(record.get("pid"), TENSOR_DIGITS)
        if phase == "M":
            self._add_metadata(name, tensor, args if type(args) is dict else {})
        elif ts is None:
            return False
        elif phase in ("i", "I") and name == "CYCLE_START":
            self.rows.append((CYCLE, ts, 0, 0))
        elif tensor is None:
            return False
        elif phase == "E":
            sized = type(args) is dict and bool(args)
            kind, size = sized_end(str(args.get("dtype")), str(args.get("shape"))) if sized else (END, 0)
            self.rows.append((kind, ts, tensor, size))
        elif type(name) is not str:
            return False
        elif phase == "B":
            self.rows.append((BEGIN, ts, tensor, self._span_names.setdefault(name, len(self._span_names))))
        elif phase == "X" and name.isascii() and name.isdigit() and len(name) <= RANK_DIGITS:
            self.rows.append((TICK, ts, tensor, int(name)))
        else:
            return False
        return True

    def _add_metadata(self, name: Any, tensor: int | None, args: dict[str, Any]) -> None:
        if name == "process_name" and tensor is not None and type(args.get("name")) is str:
            self._tensor_names[tensor] = args["name"].translate(_ESCAPES)
        elif name == "process_name" and EPOCH_KEY in args:
            self._epoch_us = _whole_number(args[EPOCH_KEY], TS_DIGITS)
        elif name == Gap.NAME:
            gap = Gap(*(_whole_number(args.get(column.name), TS_DIGITS) or 0 for column in fields(Gap)))
            self.rows.append((HOLE, 0, 0, len(self._holes)))
            self._holes.append(Hole(0, 0, one_record=False, gap=gap))

    def add_hole(self, piece: Piece, start: int, end: int, row: int) -> None:
        between = piece.data[start:end]
        if text := between.strip(_FILLER):
            offset = piece.offset + end - len(between.lstrip(_FILLER))
            self.rows.insert(row, (HOLE, 0, 0, len(self._holes)))
            self._holes.append(Hole(offset, len(text), _is_one_record(text, _ONE_RECORD_BYTES)))

    def finish(self, cut_off: bool = False) -> Decoded:
        events = Events.from_rows(self.rows)
        return Decoded(events, list(self._span_names), self._tensor_names, self._holes, cut_off, self._epoch_us)
