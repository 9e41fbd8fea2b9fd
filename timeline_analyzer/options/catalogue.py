"""The names that Open MPI, NCCL and Horovod know. All three ignore a misspelt one in silence."""

from __future__ import annotations

import difflib
from collections.abc import Collection
from functools import cache
from pathlib import Path

from ..core.settings import Settings
from .nccl_names import nccl_names
from .secret_names import mentions_a_secret
from .secrets import known_secrets

# NCCL before 2.3 read the first line. Plugins, frameworks, images and build scripts read the rest.
_BESIDE_NCCL = """
SINGLE_RING_THRESHOLD CHECKS_DISABLE
IBEXT_DISABLE ASYNC_ERROR_HANDLING BLOCKING_WAIT DESYNC_DEBUG TIMEOUT VERSION HOME ROOT ROOT_DIR DIR
PATH INCLUDE_DIR LIB_DIR LIBRARY
"""
_HOROVOD = """
FUSION_THRESHOLD CYCLE_TIME CACHE_CAPACITY NUM_NCCL_STREAMS HIERARCHICAL_ALLREDUCE HIERARCHICAL_ALLGATHER
BATCH_D2D_MEMCOPIES TIMELINE TIMELINE_MARK_CYCLES ENABLE_ASYNC_COMPLETION ENABLE_XLA_OPS DISABLE_GROUP_FUSION
DISABLE_NVTX_RANGES DYNAMIC_PROCESS_SETS ELASTIC ELASTIC_TIMEOUT MPI_THREADS_DISABLE STALL_CHECK_DISABLE
STALL_CHECK_TIME_SECONDS STALL_SHUTDOWN_TIME_SECONDS AUTOTUNE AUTOTUNE_LOG AUTOTUNE_WARMUP_SAMPLES
AUTOTUNE_STEPS_PER_SAMPLE AUTOTUNE_BAYES_OPT_MAX_SAMPLES AUTOTUNE_GAUSSIAN_PROCESS_NOISE CONTROLLER CPU_OPERATIONS
THREAD_AFFINITY ADASUM_MPI_CHUNK_SIZE LOG_LEVEL LOG_HIDE_TIME START_TIMEOUT SECRET_KEY HOSTNAME RANK SIZE LOCAL_RANK
LOCAL_SIZE CROSS_RANK CROSS_SIZE CCL_CACHE CCL_BGT_AFFINITY VERSION CMAKE DEBUG CPU_ARCH ALLOW_MIXED_GPU_IMPL
TORUS_ALLREDUCE
"""
# Plugins' variables, and those that only Horovod's build reads.
_OPEN_FAMILIES = (
    "NCCL_OFI_", "NCCL_SHARP_", "NCCL_UCX_", "NCCL_PLUGIN_", "NCCL_TESTS_", "NCCL_FASTRAK_", "NCCL_GPUDIRECTTCPX_",
    "HOROVOD_WITH", "HOROVOD_GPU", "HOROVOD_NCCL_", "HOROVOD_CUDA_", "HOROVOD_ROCM_", "HOROVOD_BUILD_", "HOROVOD_GLOO_",
    "HOROVOD_SPARK_",
)  # fmt: skip
VARIABLES = (
    nccl_names() | {f"NCCL_{name}" for name in _BESIDE_NCCL.split()} | {f"HOROVOD_{name}" for name in _HOROVOD.split()}
)

_COMMUNICATION = ("NCCL_", "HOROVOD_", "UCX_", "FI_", "OFI_NCCL_", "I_MPI_", "MPIR_CVAR_", "MPICH_", "CCL_", "GLOO_")
_ENV_LIST = "mca_base_env_list"


@cache
def mca_names() -> frozenset[str]:
    lines = Path(__file__).with_name("mca_names.txt").read_text().splitlines()
    return frozenset(line for line in lines if not line.startswith("#"))


def is_unknown_variable(name: str) -> bool:
    """Only NCCL's and Horovod's are judged: any other variable is the user's own."""
    return name.startswith(("NCCL_", "HOROVOD_")) and name not in VARIABLES and not name.startswith(_OPEN_FAMILIES)


def suggestion(name: str, known: Collection[str]) -> str:
    nearest = difflib.get_close_matches(name, sorted(known), n=1, cutoff=0.5)
    return f"; the nearest known name is {nearest[0]}" if nearest else ""


def about_communication(settings: Settings) -> Settings:
    """What may be stored: an environment also holds passwords and tokens."""
    env = {name: value for name, value in sorted(settings.env.items()) if _may_be_stored(name)}
    mca = {name: value for name, value in sorted(settings.mca.items()) if not mentions_a_secret(name)}
    if _ENV_LIST in mca:
        mca[_ENV_LIST] = storable_env_list(mca[_ENV_LIST], mca.get(f"{_ENV_LIST}_delimiter", ";")[:1] or ";")
    hidden = known_secrets().data({"mca": mca, "env": env})
    return Settings(**hidden)


def storable_env_list(text: str, delimiter: str = ";") -> str:
    """Open MPI's list can hold any variable. With its name alone, an entry takes its value from the shell."""
    entries = [entry.partition("=") for entry in text.split(delimiter)]
    return delimiter.join("".join(entry) if _may_be_stored(entry[0]) else entry[0] for entry in entries)


def _may_be_stored(name: str) -> bool:
    return name.startswith(_COMMUNICATION) and not mentions_a_secret(name)
