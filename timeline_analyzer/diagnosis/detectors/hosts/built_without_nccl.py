"""A job on GPUs whose gradients do not travel by NCCL."""

from __future__ import annotations

from collections.abc import Iterator

from ....core.finding_ids import FindingId
from ....logs.facts import Kind, quotes
from ...evidence import Evidence
from ...faults import Fault, Words
from ...transport.libraries import LIBRARY_NAMES


def detect(evidence: Evidence) -> Iterator[Fault]:
    facts, context, transport = evidence.facts, evidence.context, evidence.transport
    if context.is_pytorch:
        yield from _gloo_on_gpus(evidence)
        return
    on_gpus = facts[Kind.GPU_JOB]
    if lines := facts[Kind.WITHOUT_NCCL]:
        summary = "Horovod was built without NCCL" + (
            ", yet the job trains on GPUs." if on_gpus else "; GPU jobs need it."
        )
    elif on_gpus and transport.carrier in ("mpi", "gloo") and not facts[Kind.NCCL_SEEN] and context.ranks != 1:
        summary = (
            f"The job trains on GPUs, but {LIBRARY_NAMES[transport.carrier]} carries the gradients and NCCL is unused."
        )
    else:
        summary = ""
    if summary:
        yield Fault(
            id=FindingId.BUILT_WITHOUT_NCCL,
            severity="warning" if on_gpus else "note",
            words=Words(
                summary=summary,
                evidence=quotes(lines) + quotes(on_gpus, 1),
                advice="Check `horovodrun --check-build`, and reinstall on every host: "
                "`HOROVOD_GPU_OPERATIONS=NCCL pip install --no-cache-dir --force-reinstall --no-deps horovod`.",
            ),
        )


def _gloo_on_gpus(evidence: Evidence) -> Iterator[Fault]:
    if evidence.profile and evidence.profile.on_gpu and evidence.transport.carrier == "gloo":
        yield Fault(
            id=FindingId.BUILT_WITHOUT_NCCL,
            severity="warning",
            words=Words(
                summary="The job trains on GPUs, but Gloo carries the gradients and NCCL is unused.",
                evidence=["Gloo copies each gradient to the host's memory, and sends it by TCP"],
                advice='Use init_process_group("nccl").',
            ),
        )
