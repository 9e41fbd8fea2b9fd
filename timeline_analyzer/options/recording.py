"""The options that make a job's log show its transport. None of them affects performance."""

from __future__ import annotations

import os

from ..core.settings import Settings

# NCCL_DEBUG_SUBSYS replaces the default set, and NET alone would hide the choice of network.
PROOF_OF_NCCL = Settings(env={"NCCL_DEBUG": "INFO", "NCCL_DEBUG_SUBSYS": "INIT,NET,ENV,BOOTSTRAP"})
PROOF_OF_MPI = Settings(
    mca={
        "pml_base_verbose": "10",
        "btl_base_verbose": "1",
        "mtl_base_verbose": "10",
        "opal_common_ofi_verbose": "1",
        "mpi_show_mca_params": "enviro,file",
    },
    env={"UCX_LOG_LEVEL": "info"},
)


def variables_to_set(timeline: str | None = None) -> dict[str, str]:
    """What records a job under any launcher and any MPI. A library ignores the variables of the others."""
    return {
        "HOROVOD_TIMELINE": os.path.abspath(timeline or "timeline.json"),
        **PROOF_OF_NCCL.env,
        **PROOF_OF_MPI.env,
        **{f"OMPI_MCA_{name}": value for name, value in PROOF_OF_MPI.mca.items()},
        "I_MPI_DEBUG": "4",
        "PYTHONUNBUFFERED": "1",
    }
