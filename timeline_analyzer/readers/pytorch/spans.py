"""Sorts one trace's events by what they tell, and keeps only that."""

from __future__ import annotations

import math
from collections import defaultdict
from typing import Any

import msgspec

from ..traces.rank.spans import Span, Spans, library_of_kernel, meaning_of
from .events import Event, TraceFile

_WITH_ARGUMENTS = ("call", "details", "library", "symmetric")
_ON_CPU = ("cpu_op", "user_annotation", "Operator")
_LAUNCHES = ("cuda_runtime", "cuda_driver", "Runtime")
_KERNELS, _COPIES = ("kernel", "Kernel"), ("gpu_memcpy", "gpu_memset", "Memcpy", "Memset")
# For the usual first layers, the argument that holds their input.
_INPUT_ARGUMENT = {"aten::embedding": 1, "aten::linear": 0, "aten::convolution": 0}
_MOST_DIMENSIONS, _LARGEST_DIMENSION = 8, 1 << 32
_DAMAGE = (msgspec.DecodeError, UnicodeDecodeError, OverflowError, RecursionError)


class _Correlated(msgspec.Struct, gc=False):
    correlation: int = -1  # joins a kernel to the call that launched it


class _Shaped(msgspec.Struct, gc=False):
    dimensions: list[Any] = msgspec.field(default_factory=list, name="Input Dims")


_decode_shaped = msgspec.json.Decoder(_Shaped).decode
_decode_correlated = msgspec.json.Decoder(list[_Correlated]).decode
_decode_arguments = msgspec.json.Decoder(dict[str, Any]).decode


def read_spans(file: TraceFile) -> Spans:
    spans = Spans()
    operators = spans.operators
    for events in file.spans():
        # Nearly half of a GPU's events are of these kinds. Their arguments are decoded together.
        launches: dict[int | str, list[Event]] = defaultdict(list)
        kernels: list[Event] = []
        copies: list[Event] = []
        for event in events:
            category = event.cat
            if category in _LAUNCHES:
                launches[event.tid].append(event)
            elif category in _KERNELS and not library_of_kernel(event.name):
                kernels.append(event)
            elif category in _COPIES:
                copies.append(event)
            else:
                if event.name.startswith("aten::"):
                    operators[event.tid].extend((event.ts, event.dur))
                    if event.name not in _INPUT_ARGUMENT:
                        continue
                try:
                    _keep(event, spans)
                except _DAMAGE:
                    file.skipped += 1
        for thread, calls in launches.items():
            spans.launches[thread].fromlist(_with_correlations(calls, file))
        spans.kernels.fromlist(_with_correlations(kernels, file))
        spans.copies.fromlist(_with_correlations(copies, file))
    for named in spans.named.values():
        named.sort(key=lambda span: span.begin_us)
    return spans


def _keep(event: Event, spans: Spans) -> None:
    if event.name in _INPUT_ARGUMENT:
        if dimensions := _dimensions(event, _INPUT_ARGUMENT[event.name]):
            spans.shaped.extend((event.ts, spans.shapes.setdefault((event.name, dimensions), len(spans.shapes))))
    elif event.cat in _ON_CPU:
        meaning = meaning_of(event.name)
        if meaning in ("backward", "gradient"):
            spans.backward.extend((event.ts, event.dur))
            if meaning == "gradient":
                spans.gradient.extend((event.ts, event.dur))
        elif meaning == "gradient-size":
            if dimensions := _dimensions(event, 0):
                spans.gradient_sizes.extend((event.ts, math.prod(dimensions)))
        elif meaning:
            spans.named[meaning].append(_span(event, meaning in _WITH_ARGUMENTS))
    elif event.cat in _KERNELS:
        spans.named["kernel"].append(_span(event, with_arguments=True))


def _dimensions(event: Event, argument: int) -> tuple[int, ...]:
    """Empty unless the trace has shapes."""
    match _decode_shaped(event.args).dimensions[argument : argument + 1]:
        case [[*sizes]] if len(sizes) <= _MOST_DIMENSIONS:
            is_sound = all(isinstance(size, int) and 0 <= size < _LARGEST_DIMENSION for size in sizes)
            return tuple(sizes) if is_sound else ()
    return ()


def _span(event: Event, with_arguments: bool) -> Span:
    arguments = _decode_arguments(event.args) if with_arguments else {}
    return Span(round(event.ts), round(event.ts + event.dur), event.tid, event.name, arguments)


def _with_correlations(events: list[Event], file: TraceFile) -> list[float]:
    """Each event's start, duration and correlation in turn. A damaged event is skipped and counted."""
    try:
        decoded = _decode_correlated(b"[%b]" % b",".join([event.args for event in events]))
    except _DAMAGE:
        if len(events) > 1:
            return [value for event in events for value in _with_correlations([event], file)]
        file.skipped += 1
        return []
    values = [0.0] * (3 * len(events))
    values[0::3] = [event.ts for event in events]
    values[1::3] = [event.dur for event in events]
    values[2::3] = [arguments.correlation & 0xFFFF_FFFF for arguments in decoded]
    return values
