"""Picks the collectives of the measured steps out of a trace, with what later guesses need to know of each."""

from __future__ import annotations

import re
from dataclasses import dataclass, fields

import numpy as np

from ....recording.collective_kinds import BARRIER
from ....recording.columns import Array, changes
from ....recording.grouped import running_sum
from ..decoding.collectives import Collectives
from ..decoding.events import END_FP32, END_FP64
from ..decoding.trace import Trace
from .steps import Division

# PyTorch's and TensorFlow's names for the members of a grouped call.
_GROUPED = re.compile(r"_\d+of\d+$|Grouped")
# The word after PyTorch's or MXNet's prefix, or TensorFlow's outermost scope.
_FAMILY = re.compile(r"(?:\w*allreduce\.)?([^./\d]*)")
_MOST_NAMES_CHECKED = 5_000


@dataclass
class Calls(Collectives):
    step: Array  # an index among the measured steps
    gradient_tensors: Array
    ends_update: Array
    fp16_bytes: Array
    ranks: Array
    grouped: Array  # the program handed its tensors over at one time
    ends_family: Array  # the next call's tensors are named in another way, as another network's are
    collective: Array  # an index into the trace's collectives, or -1 for a barrier

    @property
    def ends_step(self) -> Array:
        return np.append(changes(self.step)[1:], True)

    def places(self) -> Array:
        """Numbers each call's place in its step, by the gradients or the other calls that have gone so far.

        Gradients are counted by tensors, since they are fused in other ways in each step.
        """
        is_other = self.gradient_tensors < self.tensors
        gradients_so_far = running_sum(self.step, self.gradient_tensors)
        return np.where(is_other, 2 * running_sum(self.step, is_other) + 1, 2 * gradients_so_far).astype(np.int32)


def measured_calls(trace: Trace, division: Division, world: int | None) -> Calls:
    collectives, members, steps = trace.collectives, trace.members, division.steps
    chosen = np.flatnonzero((division.of_collective >= 0) & steps.measured[division.of_collective])
    first_member = np.searchsorted(members.collective, chosen.astype(np.int32))
    tensor = members.tensor[first_member]
    # Only tensors of one type are fused.
    kind = members.end_kind[first_member]
    fp16_share = np.select([kind == END_FP32, kind == END_FP64], [0.5, 0.25], 1)
    gradient_tensors = division.gradient_tensors[chosen].astype(np.int32)
    ranks = trace.tensor_ranks[tensor]
    calls = Calls(
        **{column.name: getattr(collectives, column.name)[chosen] for column in fields(Collectives)},
        step=(np.cumsum(steps.measured, dtype=np.int32) - 1)[division.of_collective[chosen]],
        gradient_tensors=gradient_tensors,
        ends_update=division.ends_update[chosen],
        fp16_bytes=(collectives.bytes[chosen] * np.where(gradient_tensors > 0, fp16_share, 1)).astype(np.float32),
        ranks=np.where(ranks > 0, ranks, np.int32(world or 0)),
        grouped=_grouped(trace, tensor, collectives.tensors[chosen] > 1),
        ends_family=_ends_family(trace, tensor, members.tensor[first_member + collectives.tensors[chosen] - 1]),
        collective=chosen.astype(np.int32),
    )
    return _with_barriers(calls, trace, division, world) if len(trace.barriers) else calls


def _grouped(trace: Trace, tensor: Array, is_fused: Array) -> Array:
    numbers = np.flatnonzero(np.bincount(tensor[is_fused]))[:_MOST_NAMES_CHECKED].tolist()
    return np.isin(tensor, [number for number in numbers if _GROUPED.search(trace.tensor_name(number))])


def _ends_family(trace: Trace, first_tensor: Array, last_tensor: Array) -> Array:
    family = np.zeros(len(trace.tensor_ranks), np.int16)
    numbers: dict[str, int] = {}
    for tensor in np.flatnonzero(np.bincount(np.append(first_tensor, last_tensor)) > 1)[:_MOST_NAMES_CHECKED].tolist():
        match = _FAMILY.match(trace.tensor_name(tensor))
        family[tensor] = numbers.setdefault(match[1] if match else "", len(numbers))
    return np.append(family[last_tensor[:-1]] != family[first_tensor[1:]], False)


def _with_barriers(calls: Calls, trace: Trace, division: Division, world: int | None) -> Calls:
    """Adds each barrier as a collective that moves nothing and takes no time."""
    steps = division.steps[division.steps.measured]
    step = np.minimum(np.searchsorted(steps.end_us, trace.barriers.negotiated_us), len(steps) - 1)
    last_begin_us = calls.begin_us[calls.ends_step]
    at_us = trace.barriers.negotiated_us
    inside = (at_us > steps.begin_us[step]) & (at_us < last_begin_us[step])
    barriers = Calls(**{c.name: np.zeros(inside.sum(), getattr(calls, c.name).dtype) for c in fields(Calls)})
    for name in ("negotiated_us", "begin_us", "data_ready_us", "stream_free_us", "transfer_end_us", "end_us"):
        setattr(barriers, name, at_us[inside])
    barriers.requested_us = barriers.last_requested_us = trace.barriers.requested_us[inside]
    barriers.step[:] = step[inside]
    barriers.operation[:] = BARRIER
    barriers.tensors[:] = 1
    barriers.ranks[:] = world or 0
    barriers.collective[:] = -1
    joined = Calls.join([calls, barriers])
    return joined[np.argsort(joined.begin_us, kind="stable")]
