"""A job on GPUs whose gradients do not travel by NCCL."""

from __future__ import annotations

from collections.abc import Iterator

from ....core.finding_ids import FindingId
from ....logs.facts import Kind, quotes
from ...evidence import Evidence
from ...faults import Fault, Words
from ...transport.libraries import LIBRARY_NAMES


def detect(evidence: Evidence) -> Iterator[Fault]:
    facts, context, carrier = evidence.facts, evidence.context, evidence.transport.carrier
    # Another library in the same process can log its GPUs too. So the log counts only where no rank was recorded.
    logged_gpus = [] if evidence.profile or evidence.step_times else facts[Kind.GPU_JOB]
    on_gpus = bool(logged_gpus or (evidence.profile and evidence.profile.on_gpu))
    lines = quotes(facts[Kind.WITHOUT_NCCL]) + quotes(logged_gpus, 1)
    is_unused = bool(evidence.profile) or not facts[Kind.NCCL_SEEN]
    if facts[Kind.WITHOUT_NCCL]:
        summary = "Horovod was built without NCCL"
        summary += ", yet the job trains on GPUs." if on_gpus else "; GPU jobs need it."
    elif on_gpus and carrier in ("mpi", "gloo") and is_unused and context.ranks != 1:
        summary = f"The job trains on GPUs, but {LIBRARY_NAMES[carrier]} carries the gradients and NCCL is unused."
        if carrier == "gloo":
            lines.append("Gloo copies each gradient to the host's memory, and sends it by TCP")
    else:
        return
    words = Words(summary, lines, context.framework.onto_nccl)
    yield Fault(id=FindingId.BUILT_WITHOUT_NCCL, severity="warning" if on_gpus else "note", facts=words)
