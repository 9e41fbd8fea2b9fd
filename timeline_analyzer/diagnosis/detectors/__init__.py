"""One module for each finding. A new detector is a module with `detect(evidence)`, and a line below."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from importlib import import_module

from ...core.findings import Finding
from ..evidence import Evidence

Detector = Callable[[Evidence], Iterable[Finding]]

# These judge the steps, and run once for each stretch of them.
_OF_A_STRETCH = (
    "speed.long_cycle",
    "speed.slow_transfer",
    "speed.negotiation_delay",
    "speed.unfused",
    "speed.sparse_allgather",
    "speed.slow_steps",
    "speed.input_bound",
    "speed.launch_bound",
    "transport.faster_interface",
    "transport.idle_ports",
    "hosts.pcie_under_load",
)
_OF_THE_RUN = (
    "speed.between_steps",
    "limits.missing_evidence",
    "limits.profile_limits",
    "limits.damaged_log",
    "hangs.stalled_rank",
    "hangs.no_progress",
    "hosts.starved_start",
    "failure.separate_jobs",
    "transport.tcp_fallback",
    "transport.rdma_in_doubt",
    "transport.transport_unknown",
    "transport.no_gpudirect",
    "transport.wrong_interface",
    "transport.queues_rejected",
    "failure.no_transport",
    "failure.job_failed",
    "hosts.memlock_limit",
    "hosts.built_without_nccl",
    "hosts.bound_to_one_core",
    "limits.timeline_not_written",
    "limits.timeline_cut",
    "limits.throughput_unknown",
    "hosts.host_faults",
)
STRETCH_DETECTORS, RUN_DETECTORS = (
    tuple[Detector, ...](import_module(f"{__name__}.{name}").detect for name in names)
    for names in (_OF_A_STRETCH, _OF_THE_RUN)
)
