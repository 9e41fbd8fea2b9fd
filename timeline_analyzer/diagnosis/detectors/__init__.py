"""One module for each finding. A new detector is a module with `detect(evidence)`, and a line below."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from importlib import import_module

from ...model import Finding
from ..evidence import Evidence

_MODULES = (
    "long_cycle",
    "slow_transfer",
    "negotiation_delay",
    "unfused",
    "sparse_allgather",
    "slow_steps",
    "input_bound",
    "launch_bound",
    "between_steps",
    "missing_evidence",
    "profile_limits",
    "damaged_log",
    "stalled_rank",
    "separate_jobs",
    "tcp_fallback",
    "rdma_in_doubt",
    "transport_unknown",
    "no_gpudirect",
    "wrong_interface",
    "faster_interface",
    "idle_ports",
    "queues_rejected",
    "no_transport",
    "job_failed",
    "memlock_limit",
    "built_without_nccl",
    "bound_to_one_core",
    "timeline_not_written",
    "throughput_unknown",
    "host_faults",
)
DETECTORS: tuple[Callable[[Evidence], Iterable[Finding]], ...] = tuple(
    import_module(f"{__name__}.{name}").detect for name in _MODULES
)
