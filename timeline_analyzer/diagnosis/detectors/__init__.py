"""One module for each finding. A new detector is a module with `detect(evidence)`, and a line below."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from importlib import import_module

from ...core.findings import Finding
from ..evidence import Evidence

Detector = Callable[[Evidence], Iterable[Finding]]

# These judge the steps, and run once for each stretch of them.
_OF_A_STRETCH = (
    "long_cycle",
    "slow_transfer",
    "negotiation_delay",
    "unfused",
    "sparse_allgather",
    "slow_steps",
    "input_bound",
    "launch_bound",
    "faster_interface",
    "idle_ports",
    "pcie_under_load",
)
_OF_THE_RUN = (
    "between_steps",
    "missing_evidence",
    "profile_limits",
    "damaged_log",
    "stalled_rank",
    "no_progress",
    "starved_start",
    "separate_jobs",
    "tcp_fallback",
    "rdma_in_doubt",
    "transport_unknown",
    "no_gpudirect",
    "wrong_interface",
    "queues_rejected",
    "no_transport",
    "job_failed",
    "memlock_limit",
    "built_without_nccl",
    "bound_to_one_core",
    "timeline_not_written",
    "timeline_cut",
    "throughput_unknown",
    "host_faults",
)
STRETCH_DETECTORS, RUN_DETECTORS = (
    tuple[Detector, ...](import_module(f"{__name__}.{name}").detect for name in names)
    for names in (_OF_A_STRETCH, _OF_THE_RUN)
)
