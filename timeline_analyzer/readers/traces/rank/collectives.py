"""One rank's collectives: what each one carries, and when it was ready."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from ....recording.collective_kinds import REDUCESCATTER, SENDRECV
from ....recording.columns import Array, Columns
from .device import Device
from .groups import Groups, ProcessGroup
from .messages import Message, describe, is_asynchronous
from .pairing import Pair, operation_of
from .purposes import find_purposes
from .spans import Spans

# A kernel that starts this soon after the one before it has ended was waiting behind that one.
_QUEUED_US = 100
NO_GROUP = -1


@dataclass
class Collectives(Columns):
    """In the order in which they became ready. `Message` explains the columns of sends and receives."""

    called_us: Array  # on the CPU
    ready_us: Array  # the device had computed its data: the rank's arrival
    start_us: Array
    end_us: Array
    library: Array
    is_kernel: Array
    operation: Array
    bytes: Array
    element_bytes: Array
    group: Array  # an index into the rank's groups, or NO_GROUP
    ranks: Array
    role: Array
    is_gradient: Array
    is_bucket: Array  # DDP sent it from inside the backward pass
    is_asynchronous: Array
    is_blocking: Array  # without shapes, neither this nor the above is known
    is_scattered: Array  # it was called as a reduce-scatter; Gloo carries that out as an allreduce
    is_send: Array
    peer: Array
    peer_in_group: Array
    tag: Array


def collect(
    pairs: list[Pair], spans: Spans, device: Device, groups: Groups, world: int
) -> tuple[Collectives, list[ProcessGroup]]:
    """Also returns the groups that they name. A group of one rank exchanges nothing, so its calls are left out."""
    described = [(pair, describe(pair, groups, world)) for pair in pairs]
    described = [(pair, message) for pair, message in described if message.ranks != 1 or world == 1]
    pairs, messages = [pair for pair, _ in described], [message for _, message in described]
    times_us = np.array([(pair.called_us, pair.work.begin_us, pair.work.end_us) for pair in pairs], np.int64)
    called_us, start_us, end_us = times_us.reshape(-1, 3).T
    used = {group: index for index, group in enumerate(dict.fromkeys(m.group for m in messages if m.group))}
    purposes = find_purposes(messages, called_us, spans)
    modes = [is_asynchronous(pair.call) for pair in pairs]

    def column(name: str, dtype: type) -> Array:
        return np.array([getattr(message, name) for message in messages], dtype)

    collectives = Collectives(
        called_us=called_us,
        ready_us=_ready_us(pairs, messages, device.reaches(called_us)),
        start_us=start_us,
        end_us=end_us,
        library=np.array([pair.library for pair in pairs], str),
        is_kernel=np.array([pair.is_kernel for pair in pairs], bool),
        operation=column("operation", np.int8),
        bytes=column("bytes", np.int64),
        element_bytes=column("element_bytes", np.int8),
        group=np.array([used[message.group] if message.group else NO_GROUP for message in messages], np.int32),
        ranks=column("ranks", np.int32),
        role=purposes.role,
        is_gradient=purposes.is_gradient,
        is_bucket=purposes.is_bucket,
        is_asynchronous=np.array([mode is True for mode in modes], bool),
        is_blocking=np.array([mode is False for mode in modes], bool),
        is_scattered=np.array([operation_of((p.call or p.events[0]).name) == REDUCESCATTER for p in pairs], bool),
        is_send=column("is_send", bool),
        peer=column("peer", np.int32),
        peer_in_group=column("peer_in_group", np.int32),
        tag=column("tag", np.int64),
    )
    return collectives[np.lexsort((called_us, collectives.ready_us))], list(used)


def _ready_us(pairs: list[Pair], messages: list[Message], computed_us: Array) -> Array:
    """A thread starts at once. A kernel starts when its data is there, unless its group's last one is in its way.

    `pairs` lists each stream's kernels in their order.
    """
    ready_us: Array = np.minimum(computed_us, np.array([pair.work.end_us for pair in pairs], np.int64))
    previous: dict[int | str, int] = {}
    for row, (pair, message) in enumerate(zip(pairs, messages, strict=True)):
        if not pair.is_kernel:
            continue
        kernel, before = pair.work, previous.get(pair.work.thread)
        previous[kernel.thread] = row
        if (
            before is not None
            and message.operation != SENDRECV
            and messages[before].group == message.group
            and kernel.begin_us - pairs[before].work.end_us <= _QUEUED_US
        ):
            ready_us[row] = max(min(computed_us[row], kernel.begin_us), ready_us[before])
        else:
            ready_us[row] = kernel.begin_us
    return ready_us
