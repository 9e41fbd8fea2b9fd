"""What carried a job's gradients between its hosts."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Literal

Verdict = Literal["rdma", "tcp", "mixed", "unknown", "single-host"]
Carrier = Literal["nccl", "mpi", "gloo", "ccl"]
# By the name of a backend of torch.distributed.
CARRIERS: dict[str, Carrier] = {"nccl": "nccl", "gloo": "gloo", "mpi": "mpi"}


@dataclass(frozen=True, kw_only=True)
class Carried:
    """What one RDMA port or network interface carried while the job ran. Soft-RoCE counts only packets."""

    host: str
    name: str
    kind: Literal["port", "interface"]
    sent_bytes: int | None
    received_bytes: int | None
    sent_packets: int | None
    in_use: bool  # it carried a fair share of the gradients


@dataclass(frozen=True, kw_only=True)
class Transport:
    """What carried the gradients between hosts, and how we know."""

    verdict: Verdict = "unknown"
    fallback: bool | None = None
    gpudirect: bool | None = None
    basis: Literal["counters", "log", "bandwidth", "none"] = "none"
    evidence: list[str] = field(default_factory=list)
    carrier: Carrier | None = None  # the library that was judged
    hosts: dict[str, Verdict] = field(default_factory=dict)
    traffic: list[Carried] = field(default_factory=list)
    fabric: str | None = None  # one in use that is not InfiniBand, RoCE or plain TCP
    counters_doubt: str | None = None  # why the counters, although they were read, do not decide
