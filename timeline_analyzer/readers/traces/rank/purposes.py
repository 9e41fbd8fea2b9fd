"""What one rank's collectives are for: their role, and whether they carry gradients."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from ....recording.collective_kinds import ALLREDUCE, ALLTOALL, REDUCESCATTER, SENDRECV
from ....recording.collectives import SMALL_BYTES
from ....recording.columns import Array
from ....recording.intervals import Intervals
from ....recording.roles import DATA, EXPERT, PIPELINE, TENSOR, UNKNOWN
from .messages import Message
from .phases import BACKWARD, OPTIMIZER, phase_changes
from .spans import Spans, as_columns, as_intervals

# A reduction this small is a loss, a norm or a flag.
SCALAR_BYTES = 64
_NOT_DESCRIBED = -1
# Words in the descriptions of Megatron's groups and of a DeviceMesh's dimensions. The first line that fits counts.
_ROLE_WORDS = (
    (UNKNOWN, {"and"}),  # several roles at once
    (DATA, {"data", "dp", "ddp", "fsdp", "efsdp", "hsdp", "replicate", "shard", "batch"}),
    (TENSOR, {"tensor", "tp", "etp"}),
    (PIPELINE, {"pipeline", "pipe", "pp", "embedding"}),  # the first and the last stage share an embedding
    (EXPERT, {"expert", "experts", "ep"}),
    (UNKNOWN, {"context", "cp", "sequence", "sp"}),
)


@dataclass(frozen=True)
class Purposes:
    role: Array
    is_gradient: Array
    is_bucket: Array  # DDP sent it from inside the backward pass


@lru_cache(maxsize=1024)
def described_role(description: str) -> int:
    words = set(re.findall(r"[a-z]+", description.lower()))
    return next((role for role, own in _ROLE_WORDS if words & own), _NOT_DESCRIBED)


def find_purposes(messages: Sequence[Message], called_us: Array, spans: Spans) -> Purposes:
    """A group's description counts first. Then come the enclosing operator, and the kind of collective."""
    operation = np.array([message.operation for message in messages], np.int8)
    size = np.array([message.bytes for message in messages], np.int64)
    described = np.array([described_role(m.group.description if m.group else "") for m in messages], np.int8)
    changes_us, phases = phase_changes(spans)
    phase = phases[np.searchsorted(changes_us, called_us, "right") - 1]
    in_node = spans.in_backward.holds(called_us)
    in_hook = (Intervals.of(*as_columns(spans.gradient)) | as_intervals(spans.named["hook"])).holds(called_us)

    in_layer = as_intervals(spans.named["tensor"]).holds(called_us) & (phase != OPTIMIZER)
    carries_activations = ~in_hook & (in_layer | _in_both_passes(messages, phase < BACKWARD, in_node & ~in_hook))
    role = np.select(
        [
            (operation == ALLTOALL) & np.isin(described, (_NOT_DESCRIBED, DATA)),  # experts often use the data group
            described != _NOT_DESCRIBED,
            operation == SENDRECV,
            carries_activations,
        ],
        [EXPERT, described, PIPELINE, TENSOR],
        _NOT_DESCRIBED,
    )

    may_be = np.isin(operation, (ALLREDUCE, REDUCESCATTER)) & np.isin(role, (_NOT_DESCRIBED, DATA))
    may_be &= np.array([message.is_floating for message in messages], bool)
    is_tensor, is_large = (size == 0) | (size > SCALAR_BYTES), (size == 0) | (size > SMALL_BYTES)
    # A sharded optimizer reduces the rest of the gradients inside its own step.
    in_update = (operation == REDUCESCATTER) & (phase == OPTIMIZER) & is_large
    by_hand = (phase == BACKWARD) & ((~in_node & is_tensor) | is_large)
    likeliest_first = (in_hook | in_update, by_hand, is_large)
    rest = may_be & (not (role == TENSOR).any())
    is_gradient = next((may_be & chosen for chosen in likeliest_first if (may_be & chosen).any()), rest)

    has_ddp = any(span.name.startswith("Distributed") for span in spans.named["forward"])
    role = np.where(is_gradient, DATA, np.maximum(role, UNKNOWN)).astype(np.int8)
    return Purposes(role, is_gradient, in_hook & (operation == ALLREDUCE) & has_ddp)


def _in_both_passes(messages: Sequence[Message], is_forward: Array, is_backward: Array) -> Array:
    """A shared layer sums its output in the forward pass, and that output's gradient in the backward pass."""
    keys = [(m.group, m.bytes) if m.operation == ALLREDUCE and m.bytes > SMALL_BYTES else None for m in messages]
    forward, backward = ({keys[row] for row in np.flatnonzero(chosen)} for chosen in (is_forward, is_backward))
    shared = (forward & backward) - {None}
    in_both: Array = np.array([key in shared for key in keys], bool) & (is_forward | is_backward)
    return in_both
