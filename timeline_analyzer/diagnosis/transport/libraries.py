"""The libraries that carry gradients: their names, and how to make them show their transport."""

from __future__ import annotations

from ...core.settings import Settings
from ...core.transport import Transport
from ...logs.facts import Kind, LogFacts
from ...options.recording import PROOF_OF_MPI, PROOF_OF_NCCL

LIBRARY_NAMES = {"nccl": "NCCL", "mpi": "MPI", "gloo": "Gloo", "ccl": "oneCCL", None: "The job"}


def library_name(transport: Transport, facts: LogFacts) -> str:
    return "RCCL" if transport.carrier == "nccl" and is_rccl(facts) else LIBRARY_NAMES[transport.carrier]


def is_rccl(facts: LogFacts) -> bool:
    return "rccl" in facts.pairs(Kind.VERSION)


def proof_settings(transport: Transport) -> Settings:
    """The options that make a log show the transport."""
    return {"nccl": PROOF_OF_NCCL, "mpi": PROOF_OF_MPI}.get(transport.carrier or "", PROOF_OF_NCCL | PROOF_OF_MPI)
