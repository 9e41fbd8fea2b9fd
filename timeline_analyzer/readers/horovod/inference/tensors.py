"""What single tensors cost. The step table knows only whole collectives."""

from __future__ import annotations

import numpy as np

from ....core.transport import Carrier
from ....recording.collective_kinds import ALLGATHER
from ....recording.collectives import PROBABLY_WAITS, Collectives
from ....recording.recording import TensorCost
from ..decoding.activities import CARRIERS
from ..decoding.events import END_INTEGERS
from ..decoding.trace import Trace
from .calls import Calls
from .steps import Division

_COSTLIEST_TENSORS = 5
# NumPy counts in 64 bits, so all members at once would double the memory.
_BLOCK_MEMBERS = 500_000


def carrier_of(trace: Trace, division: Division) -> Carrier | None:
    """The library that takes most gradient bytes between hosts. Broadcasts may go another way, and do not count."""
    gradients = division.gradient_tensors > 0
    weights = np.bincount(trace.collectives.library[gradients], trace.collectives.bytes[gradients] + 1.0)
    return CARRIERS.get(int(np.argmax(weights))) if len(weights) else None


def costliest_tensors(trace: Trace, calls: Calls, rows: Collectives, steps: int) -> list[TensorCost]:
    """Each tensor's share, by bytes, of the transfers that it travelled in."""
    members, real = trace.members, calls.collective >= 0
    per_byte_us = np.zeros(len(trace.collectives), np.float32)
    per_byte_us[calls.collective[real]] = ((rows.link_us + rows.inside_us) / np.maximum(rows.bytes, 1))[real]
    is_measured = np.zeros(len(trace.collectives), bool)
    is_measured[calls.collective[real]] = True
    total_us, total_bytes = np.zeros((2, len(trace.tensor_ranks)))
    for start in range(0, len(members), _BLOCK_MEMBERS):
        block = members[start : start + _BLOCK_MEMBERS]
        total_us += np.bincount(block.tensor, per_byte_us[block.collective] * block.bytes, len(total_us))
        total_bytes += np.bincount(block.tensor, is_measured[block.collective] * block.bytes, len(total_us))
    return [
        TensorCost(trace.tensor_name(tensor), float(total_bytes[tensor]) / steps, float(total_us[tensor]) / steps / 1e3)
        for tensor in np.argsort(-total_us, kind="stable")[:_COSTLIEST_TENSORS].tolist()
        if total_us[tensor] > 0
    ]


def sparse_gradient(trace: Trace, calls: Calls, rows: Collectives) -> str | None:
    """A sparse gradient is gathered as values and integer indices, side by side.

    Features and their labels are gathered as values and integers too, but the program waits for each.
    """
    gathered = (rows.operation == ALLGATHER) & rows.is_gradient
    if not gathered.any():
        return None
    ends_update = calls.ends_step | calls.ends_update
    is_awaited = (rows.waits >= PROBABLY_WAITS) & ~ends_update
    if is_awaited[gathered].mean() > 0.75:
        return None
    members = trace.members[np.isin(trace.members.collective, calls.collective[gathered])]
    is_index = members.end_kind == END_INTEGERS
    if is_index.all() or not is_index.any():
        return None
    return trace.tensor_name(int(members.tensor[np.argmax(members.bytes)]))
