"""A fallback to TCP suspected from bandwidth alone. A log overrides it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from ...core.context import JobContext
from ...core.transport import Transport
from ...core.units import format_gbit_s
from ...recording.collective_kinds import ADASUM
from ...recording.table import StepTable
from ..bandwidth import Bandwidth, is_hierarchical
from ..pricing import WARNING_SHARE
from ..transfer_faults import TransferFault

# RDMA reaches most of a fabric's rate; TCP on the same fabric, a small part.
_TCP_SHARE = 0.25


def suspect_tcp(
    transport: Transport, context: JobContext, table: StepTable, bandwidth: Bandwidth, faults: Sequence[TransferFault]
) -> Transport:
    fabric_gbit_s = context.fabric_gbit_s
    is_slow = any(fault.cause == "link" and fault.cost.ms >= WARNING_SHARE * table.mean_ms for fault in faults)
    if transport.verdict != "unknown" or not fabric_gbit_s or not is_slow:
        return transport
    if (table.own.operation == ADASUM).any():
        return transport  # its transfer span includes arithmetic
    # With the number of hosts unknown, hierarchical allreduce may send up to twice what two hosts would.
    doubt = 2 if is_hierarchical(table.own) and not transport.hosts else 1
    share = bandwidth.link_gbit_s / fabric_gbit_s
    if share * doubt >= _TCP_SHARE:
        return transport
    rate, fabric = format_gbit_s(bandwidth.link_gbit_s), format_gbit_s(fabric_gbit_s)
    evidence = [f"gradients travel at {rate}, {share:.1%} of the fabric's {fabric}"]
    return replace(transport, verdict="tcp", fallback=True, basis="bandwidth", evidence=evidence)
