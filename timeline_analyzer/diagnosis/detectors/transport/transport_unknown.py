"""Nothing shows whether the gradients travel by RDMA or TCP."""

from __future__ import annotations

import shlex
from collections.abc import Iterator

from ....core.finding_ids import FindingId
from ....core.settings import Settings
from ....options.recording import PROOF_OF_NCCL
from ...evidence import Evidence
from ...faults import Fault, Words
from ...shown_settings import not_yet_set
from ...transport.fabrics import HCOLL
from ...transport.libraries import proof_settings

_SILENT_ADVICE = (
    "The options that would show it are on. So the log lacks the job's start, or the job ended before its ranks "
    "connected, or its MPI prints no such lines (MPICH on libfabric). Under `hvd-timeline run`, the "
    "hosts' counters show the transport."
)
_SCRIPT_ADVICE = (
    "If the job has several hosts, start it on each with `hvd-timeline run --per-host --out SHARED_DIR`. "
    "Then their counters show the transport."
)


def detect(evidence: Evidence) -> Iterator[Fault]:
    facts, transport = evidence.facts, evidence.transport
    if transport.verdict != "unknown" or transport.carrier in ("gloo", "ccl"):
        return
    if transport.fabric == HCOLL:
        summary = (
            "It is not known whether the gradients travel by RDMA or TCP. MPI's own messages use TCP, but "
            "hcoll carries the collectives."
        )
        advice = (
            "hcoll sends through UCX, so record with `hvd-timeline run`, which reads the hosts' counters. "
            "Or make UCX log its transport:"
        )
        settings = not_yet_set(Settings(env={"UCX_LOG_LEVEL": "info"}), facts, evidence.context)
    elif transport.evidence:
        summary = "The log names a network that may or may not be RDMA."
        advice, settings = (
            "Read the documentation of that plugin or provider. Or give --link, to compare the job's rate with "
            "the fabric's.",
            Settings(),
        )
    else:
        summary = (
            f"The {'log' if facts.files else 'timeline'} does not show whether the gradients travel by RDMA or TCP."
        )
        advice, settings = way_to_find_out(evidence)
    yield Fault(id=FindingId.TRANSPORT_UNKNOWN, facts=Words(summary, transport.evidence, advice, settings))


def way_to_find_out(evidence: Evidence) -> tuple[str, Settings]:
    facts, context = evidence.facts, evidence.context
    if elsewhere := context.settings.env.get("NCCL_DEBUG_FILE"):
        advice = "NCCL_DEBUG_FILE sent NCCL's lines to files on the hosts. Bring them together, and add: --log "
        return advice + shlex.quote(elsewhere), Settings()
    if context.launcher == "script":
        return _SCRIPT_ADVICE, Settings()
    carrier, framework = evidence.transport.carrier, context.framework
    wanted = proof_settings(evidence.transport) if carrier or framework.may_use_mpi else PROOF_OF_NCCL
    if missing := not_yet_set(wanted, facts, context):
        lead = "Add these" if context.launcher else f"Run under {framework.wrapper}, or add these"
        return f"{lead} and pass the output to --log:", missing
    return _SILENT_ADVICE, Settings()
