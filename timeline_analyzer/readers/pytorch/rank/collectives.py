"""One rank's collectives: what each one carries, and when it was ready."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from ....recording.collective_kinds import ALLREDUCE, REDUCESCATTER
from ....recording.collectives import SMALL_BYTES
from ....recording.columns import Array, Columns
from ....recording.intervals import Intervals
from .device import Device
from .messages import describe, is_asynchronous, operation_of
from .pairing import Pair
from .spans import Spans, as_columns
from .work import BACKWARD, phase_changes

# A kernel that starts this soon after the one before it has ended was waiting behind that one.
_QUEUED_US = 100
# A reduction this small is a loss, a norm or a flag.
_SCALAR_BYTES = 64


@dataclass
class Collectives(Columns):
    """In the order in which they became ready."""

    called_us: Array  # on the CPU
    ready_us: Array  # the device had computed its data: the rank's arrival
    start_us: Array
    end_us: Array
    library: Array
    operation: Array
    bytes: Array
    element_bytes: Array
    group: Array
    ranks: Array
    is_gradient: Array
    is_bucket: Array  # DDP sent it from inside the backward pass
    is_asynchronous: Array
    is_scattered: Array  # it was called as a reduce-scatter; Gloo carries that out as an allreduce


def collect(pairs: list[Pair], spans: Spans, device: Device, world: int) -> Collectives:
    messages = [describe(pair.events, world) for pair in pairs]
    times_us = np.array([(pair.called_us, pair.work.begin_us, pair.work.end_us) for pair in pairs], np.int64)
    called_us, start_us, end_us = times_us.reshape(-1, 3).T
    library = np.array([pair.library for pair in pairs], str)
    operation = np.array([message.operation for message in messages], np.int8)
    size = np.array([message.bytes for message in messages], np.int64)
    may_be_gradient = np.isin(operation, (ALLREDUCE, REDUCESCATTER)) & np.array([m.is_floating for m in messages], bool)
    in_hook = _is_inside(Intervals.of(*as_columns(spans.gradient)), called_us)
    has_ddp = any(span.name.startswith("Distributed") for span in spans.named["forward"])

    collectives = Collectives(
        called_us=called_us,
        ready_us=_in_stream_order(_ready_us(device, called_us, start_us, end_us, library == "nccl"), pairs),
        start_us=start_us,
        end_us=end_us,
        library=library,
        operation=operation,
        bytes=size,
        element_bytes=np.array([message.element_bytes for message in messages], np.int8),
        group=np.array([message.group for message in messages], str),
        ranks=np.array([message.ranks for message in messages], np.int32),
        is_gradient=_are_gradients(spans, called_us, size, may_be_gradient, in_hook),
        is_bucket=in_hook & (operation == ALLREDUCE) & has_ddp,
        is_asynchronous=np.array([bool(pair.call and is_asynchronous(pair.call)) for pair in pairs], bool),
        is_scattered=np.array([operation_of((p.call or p.events[0]).name) == REDUCESCATTER for p in pairs], bool),
    )
    return collectives[np.lexsort((called_us, collectives.ready_us))]


def _ready_us(device: Device, called_us: Array, start_us: Array, end_us: Array, is_kernel: Array) -> Array:
    """A kernel starts when its data is there, unless another collective is in its way. A thread starts at once."""
    computed_us = device.reaches(called_us)
    ends_us = np.sort(end_us[is_kernel])
    previous_end_us = np.append(0, ends_us)[np.searchsorted(ends_us, start_us, "right")]
    was_queued = start_us - previous_end_us <= _QUEUED_US
    of_kernel_us = np.where(was_queued, np.minimum(computed_us, start_us), start_us)
    return np.where(is_kernel, of_kernel_us, np.minimum(computed_us, end_us))


def _in_stream_order(ready_us: Array, pairs: list[Pair]) -> Array:
    """A kernel is not ready before the one ahead of it on its stream. `pairs` lists kernels by their start."""
    latest_us: dict[int | str, int] = {}
    for row, pair in enumerate(pairs):
        if pair.library == "nccl":
            ready_us[row] = latest_us[pair.work.thread] = max(ready_us[row], latest_us.get(pair.work.thread, 0))
    return ready_us


def _are_gradients(spans: Spans, called_us: Array, size: Array, may_be: Array, in_hook: Array) -> Array:
    """DDP and FSDP reduce them in hooks. Other programs reduce them in or after the backward pass, by themselves."""
    changes_us, phase = phase_changes(spans)
    in_backward = phase[np.searchsorted(changes_us, called_us, "right") - 1] == BACKWARD
    in_node = _is_inside(Intervals.of(*as_columns(spans.backward)), called_us)
    is_tensor, is_large = (size == 0) | (size > _SCALAR_BYTES), (size == 0) | (size > SMALL_BYTES)
    likeliest_first = (in_hook, in_backward & ((~in_node & is_tensor) | is_large), is_large)
    found: Array = next((may_be & chosen for chosen in likeliest_first if (may_be & chosen).any()), may_be)
    return found


def _is_inside(intervals: Intervals, times_us: Array) -> Array:
    inside: Array = intervals.within(times_us - 1, times_us + 1) > 0
    return inside
