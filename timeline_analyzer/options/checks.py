"""Values that a library would reject, or read as something else without a word."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterator

from ..core.settings import Settings
from .catalogue import VARIABLES, is_unknown_variable, suggestion
from .receive_queues import queue_problems
from .values import c_number, mca_integer

_NUMBERS = re.compile(
    r"HOROVOD_(FUSION_THRESHOLD|CACHE_CAPACITY|NUM_NCCL_STREAMS|STALL_\w+_SECONDS)"
    r"|NCCL_(\w*BUFFSIZE|M(IN|AX)_N(CHANNELS|RINGS)|\w*NTHREADS|NSOCKS_PERTHREAD|CROSS_NIC|NET_GDR_READ"
    r"|IB_(QPS_PER_CONNECTION|GID_INDEX|TIMEOUT|RETRY_CNT|TC|SL|PCI_RELAXED_ORDERING))"
)
_SWITCHES = re.compile(
    r"(NCCL|HOROVOD)_\w+_DISABLE|HOROVOD_(HIERARCHICAL_\w+|TORUS_ALLREDUCE|AUTOTUNE|TIMELINE_MARK_CYCLES|ENABLE_\w+"
    r"|DISABLE_\w+|BATCH_D2D_MEMCOPIES)"
)
_LEVELS = ("LOC", "NVL", "NVB", "C2C", "PIX", "PXB", "P2C", "PXN", "PHB", "SYS")
_WORDS = {
    "NCCL_ALGO": ("Ring", "Tree", "CollNet", "CollNetDirect", "CollNetChain", "NVLS", "NVLSTree", "PAT"),
    "NCCL_PROTO": ("LL", "LL128", "Simple"),
    "NCCL_NET_GDR_LEVEL": _LEVELS,
    "NCCL_P2P_LEVEL": _LEVELS,
    "NCCL_DEBUG": ("VERSION", "WARN", "INFO", "ABORT", "TRACE", "ERROR", "NONE"),
    "HOROVOD_CONTROLLER": ("MPI", "GLOO"),
    "HOROVOD_CPU_OPERATIONS": ("MPI", "GLOO", "CCL"),
}
_MCA_INTEGERS = re.compile(
    r"btl_(openib|tcp|vader|sm)_(\w*eager_limit|max_send_size|rdma_pipeline_\w+|max_eager_rdma|eager_rdma_threshold"
    r"|ib_timeout|ib_retry_count|gid_index|sndbuf|rcvbuf|links|free_list_max)|coll_tuned_\w+_segmentsize"
)
_MCA_SWITCHES = {
    "btl_openib_allow_ib",
    "coll_tuned_use_dynamic_rules",
    "btl_openib_want_cuda_gdr",
    "mpi_yield_when_idle",
}
_ALLREDUCE_ALGORITHMS = (
    "ignore", "basic_linear", "nonoverlapping", "recursive_doubling", "ring", "segmented_ring", "rabenseifner",
    "allgather_reduce",
)  # fmt: skip
_COMPONENTS = {
    "pml": ("ob1", "ucx", "cm", "yalla", "monitoring", "v", "pami"),
    "btl": ("self", "vader", "sm", "smcuda", "tcp", "openib", "uct", "ofi", "usnic", "ugni", "portals4"),
}
_SMALLEST_TCP_EAGER_LIMIT = 56


def unknown_variables(names: Collection[str]) -> list[str]:
    return [
        f"{name} is not known, and would be ignored{suggestion(name, VARIABLES)}"
        for name in names
        if is_unknown_variable(name)
    ]


def value_problems(settings: Settings, beside: Settings | None = None) -> Iterator[str]:
    """`beside` holds the settings that these are added to."""
    mca = (beside.mca if beside else {}) | settings.mca
    for name, value in settings.env.items():
        if problem := _variable_problem(name, value):
            yield f"{name}={value}: {problem}"
    for name, value in settings.mca.items():
        if problem := _mca_problem(name, value):
            yield f"{name}={value}: {problem}"
    queues = mca.get("btl_openib_receive_queues")
    if queues is not None and any(name.startswith("btl_openib_") for name in settings.mca):
        yield from (f"btl_openib_receive_queues={queues}: {problem}" for problem in queue_problems(queues, mca))
    for prefix in ("btl_tcp_if_", "btl_openib_if_"):
        pair = {f"{prefix}include", f"{prefix}exclude"}
        if pair & settings.mca.keys() and all(mca.get(name) for name in pair):
            yield f"{prefix}include and {prefix}exclude cannot be set together"


def _variable_problem(name: str, value: str) -> str | None:
    if _SWITCHES.fullmatch(name) and not re.fullmatch(r"\d+", value):
        return "this is read as a number, so it means off; write 1 or 0"
    if _NUMBERS.fullmatch(name) and not re.fullmatch(r"-?\d+|0x[\da-fA-F]+", value):
        meant = mca_integer(value.lower().removesuffix("b").removesuffix("i"))
        return f"this is read as {int(c_number(value))}; write a plain number{f', such as {meant}' if meant else ''}"
    if name == "HOROVOD_CYCLE_TIME" and not re.fullmatch(r"\d+\.?\d*|\.\d+", value):
        return f"this is read as {c_number(value):g} ms; write a plain number of milliseconds"
    if name in _WORDS and not (name.endswith("_LEVEL") and value.isdecimal()):
        for word in re.split(r"[,;]", re.sub(r"\w+:|\^", "", value)):
            if word.lower() not in map(str.lower, _WORDS[name]):
                return f"{word!r} is none of {', '.join(_WORDS[name])}"
    return None


def _mca_problem(name: str, value: str) -> str | None:
    if _MCA_INTEGERS.fullmatch(name):
        if (number := mca_integer(value)) is None:
            return "this must be a whole number, which may end in k, m or g"
        if name == "btl_tcp_eager_limit" and number < _SMALLEST_TCP_EAGER_LIMIT:
            return f"the least that Open MPI accepts is {_SMALLEST_TCP_EAGER_LIMIT}"
    elif name in _MCA_SWITCHES and not re.fullmatch(r"\d+|t|f|true|false|yes|no|y|n|enabled|disabled", value.lower()):
        return "write 1 or 0"
    elif name == "coll_tuned_allreduce_algorithm":
        if value not in (*_ALLREDUCE_ALGORITHMS, *map(str, range(len(_ALLREDUCE_ALGORITHMS)))):
            return f"this must be 0 to 6, or one of {', '.join(_ALLREDUCE_ALGORITHMS[1:7])}"
    elif name in _COMPONENTS:
        if "^" in value[1:]:
            return "^ may stand only at the start, where it negates the whole list"
        for component in [] if value.startswith("^") else value.split(","):
            if component not in _COMPONENTS[name]:
                return f"there is no component {component!r}{suggestion(component, _COMPONENTS[name])}"
    return None
