"""Ranks that never joined one job, and so exchange nothing."""

from __future__ import annotations

from collections.abc import Iterator

from ....core.finding_ids import FindingId
from ...evidence import Evidence
from ...faults import Fault, Words
from ...transport.separate_jobs import separate_jobs


def detect(evidence: Evidence) -> Iterator[Fault]:
    if lines := separate_jobs(evidence.facts, evidence.context):
        is_one_launch = evidence.context.launcher is not None
        yield Fault(
            id=FindingId.SEPARATE_JOBS,
            severity="critical" if is_one_launch else "warning",
            facts=Words(
                summary="This is not one job: several processes are each rank 0, and nothing crosses the network."
                + ("" if is_one_launch else " That is normal only if these are the logs of separate runs."),
                evidence=lines,
                advice="Start the program with the mpirun of the MPI that it was built with, and build nccl-tests with "
                "MPI=1. Under srun, give --mpi=pmix or pmi2. Under torchrun, give every host the same --nnodes and "
                "the same address.",
            ),
        )
