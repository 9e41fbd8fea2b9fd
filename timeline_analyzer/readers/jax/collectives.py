"""One device's collectives, with their groups and what they are for."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np

from ...recording.collective_kinds import ALLREDUCE, REDUCESCATTER, SENDRECV
from ...recording.collectives import SMALL_BYTES
from ...recording.columns import Array
from ...recording.roles import DATA, TENSOR, UNKNOWN
from ..traces.rank.collectives import NO_GROUP, Collectives
from ..traces.rank.groups import ProcessGroup, compact
from ..traces.rank.messages import NO_PEER
from ..traces.rank.phases import BACKWARD, FORWARD
from ..traces.rank.purposes import SCALAR_BYTES
from .programs import Collective
from .runs import DeviceSpans
from .xplane import Process


@dataclass(frozen=True)
class _Part:
    """This device's part in one collective of a program. In a permutation it has two: a send and a receive."""

    kind: int
    collective: Collective
    phase: int | None
    group: ProcessGroup | None
    ranks: int
    is_send: bool = False
    peer: int = NO_PEER


def collect(
    spans: DeviceSpans, process: Process, device_id: int | None, rank_of: Mapping[int, int]
) -> tuple[Collectives, list[ProcessGroup]]:
    """`device_id` is its id in the job, if that is known. `rank_of` gives each id's rank."""
    parts = [part for index in range(len(process.kinds)) for part in _parts(index, process, device_id, rank_of)]
    groups = {group: index for index, group in enumerate(dict.fromkeys(part.group for part in parts if part.group))}
    rows_of = [np.flatnonzero(spans.kind == part.kind) for part in parts]
    rows = np.concatenate([np.zeros(0, np.int64), *rows_of])
    order = np.argsort(rows, kind="stable")
    spans, of_part = spans[rows[order]], np.repeat(np.arange(len(parts)), list(map(len, rows_of)))[order]

    def column(values: list[int] | list[bool], dtype: type) -> Array:
        chosen: Array = np.array(values, dtype)[of_part]
        return chosen

    role, operation = column(_roles(parts), np.int8), column([part.collective.operation for part in parts], np.int8)
    no = np.zeros(len(spans), bool)
    collectives = Collectives(
        called_us=spans.begin_us,
        ready_us=spans.begin_us,
        start_us=spans.begin_us,
        end_us=spans.end_us,
        library=np.full(len(spans), "nccl" if process.on_gpu else "xla"),
        is_kernel=no | process.on_gpu,
        operation=operation,
        bytes=column([part.collective.bytes for part in parts], np.int64),
        element_bytes=column([part.collective.element_bytes for part in parts], np.int8),
        group=column([groups[part.group] if part.group else NO_GROUP for part in parts], np.int32),
        ranks=column([part.ranks for part in parts], np.int32),
        role=role,
        is_gradient=role == DATA,
        is_bucket=no,
        is_asynchronous=no,
        is_blocking=no,
        is_scattered=operation == REDUCESCATTER,
        is_send=column([part.is_send for part in parts], bool),
        peer=column([part.peer for part in parts], np.int32),
        peer_in_group=np.full(len(spans), NO_PEER, np.int32),
        tag=np.zeros(len(spans), np.int64),
    )
    return collectives, list(groups)


def _parts(index: int, process: Process, device_id: int | None, rank_of: Mapping[int, int]) -> Iterator[_Part]:
    """A group of one device exchanges nothing, so it gives none."""
    collective, phase = process.kinds[index].operation.collective, process.kinds[index].operation.phase
    if collective is None:
        return
    if device_id is None or not collective.groups:
        size = len(collective.groups[0]) if collective.groups else len(rank_of)
        if size != 1:
            yield _Part(index, collective, phase, None, size)
        return
    for members in collective.groups:
        if device_id not in members or len(set(members)) < 2:
            continue
        ranks = [rank_of[member] for member in members]
        if collective.operation == SENDRECV:
            is_send, everyone = members[0] == device_id, ProcessGroup("", range(len(rank_of)), len(rank_of))
            yield _Part(index, collective, phase, everyone, 2, is_send, ranks[1] if is_send else ranks[0])
        else:
            yield _Part(index, collective, phase, ProcessGroup("", compact(sorted(ranks)), len(ranks)), len(ranks))


def _roles(parts: list[_Part]) -> list[int]:
    """A shared layer sums its output in the forward pass, and as much again in the backward pass.

    Any other sum of floats after the forward pass carries gradients, unless it is a scalar.
    """

    def sums(phase: int) -> set[tuple[ProcessGroup | None, int]]:
        chosen = [part for part in parts if part.phase == phase and part.collective.operation == ALLREDUCE]
        return {(part.group, part.collective.bytes) for part in chosen if part.collective.bytes > SCALAR_BYTES}

    in_both_passes = sums(FORWARD) & sums(BACKWARD)

    def role(part: _Part) -> int:
        collective = part.collective
        if (part.group, collective.bytes) in in_both_passes and part.phase is not None:
            return TENSOR if collective.bytes > SMALL_BYTES else UNKNOWN  # a batch norm's sums are small
        is_a_sum = collective.operation in (ALLREDUCE, REDUCESCATTER) and collective.is_floating
        is_forward = part.phase == FORWARD and not collective.is_combined
        return DATA if is_a_sum and not is_forward and not 0 < collective.bytes <= SCALAR_BYTES else UNKNOWN

    return list(map(role, parts))
