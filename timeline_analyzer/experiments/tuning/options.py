"""The settings that `tune` searches. None of them changes what a job computes, but for the order of a sum."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from ...core.settings import Settings
from ...options.checks import value_problems
from ...options.values import is_on
from ...store.sweep_record import Configuration
from ..configurations.grid import BASELINE_CONFIGURATION
from ..configurations.relevance import Relevance
from ..configurations.safety import Guard
from ..configurations.situation import Situation

_KIB, _MIB = 1 << 10, 1 << 20


def _env(name: str, *values: object) -> list[Settings]:
    return [Settings(env={name: str(value)}) for value in values]


def _mca(names: str, *values: object) -> list[Settings]:
    """All of these names get the same value."""
    return [Settings(dict.fromkeys(names.split(), str(value))) for value in values]


def _algorithm(name: str, **more: object) -> Settings:
    """Open MPI ignores the choice without dynamic rules, and wherever another component outranks tuned."""
    chosen = {"coll": "^han,hcoll,ucc", "coll_tuned_use_dynamic_rules": "1", "coll_tuned_allreduce_algorithm": name}
    return Settings(chosen | {f"coll_tuned_allreduce_algorithm_{key}": str(value) for key, value in more.items()})


def _mpi_carries(situation: Situation) -> bool:
    return situation.open_mpi is not None and situation.carrier in ("mpi", None)


@dataclass(frozen=True)
class Family:
    when: str  # in words, for the plan
    applies: Callable[[Situation], bool]
    axes: Sequence[Sequence[Settings]]


FAMILIES = (
    Family(
        "Horovod without its autotuner",
        lambda situation: situation.uses_horovod and not is_on(situation.settings.env.get("HOROVOD_AUTOTUNE", "")),
        [_env("HOROVOD_FUSION_THRESHOLD", 8 * _MIB, 32 * _MIB, 256 * _MIB), _env("HOROVOD_CYCLE_TIME", 1, 3.5, 10)],
    ),
    Family(
        "Open MPI carries the gradients",
        _mpi_carries,
        [[_algorithm("ring"), _algorithm("segmented_ring", segmentsize=256 * _KIB), _algorithm("rabenseifner")]],
    ),
    Family(
        "over its TCP BTL",
        lambda situation: _mpi_carries(situation) and "tcp" in situation.btls,
        [
            _mca("btl_tcp_sndbuf btl_tcp_rcvbuf", 4 * _MIB),
            _mca("btl_tcp_max_send_size", _MIB),
            _mca("btl_tcp_links", 2, 4),
        ],
    ),
    Family(
        "over openib",
        lambda situation: _mpi_carries(situation) and "openib" in situation.btls,
        [_mca("btl_openib_eager_limit btl_openib_rndv_eager_limit", 32 * _KIB, 64 * _KIB)],
    ),
    Family(
        "MPI carries them over UCX",
        lambda situation: situation.carrier in ("mpi", None) and (situation.pml == "ucx" or situation.uses_ucx),
        [
            _env("UCX_RNDV_THRESH", 16 * _KIB, 256 * _KIB),
            _env("UCX_RNDV_SCHEME", "put_zcopy"),
            _env("UCX_MAX_RNDV_RAILS", 1, 4),
        ],
    ),
    # LL and LL128 are not tried: forcing them can corrupt data.
    Family(
        "NCCL carries them",
        lambda situation: situation.carrier == "nccl",
        [
            _env("NCCL_ALGO", "Ring", "allreduce:Tree"),
            _env("NCCL_PROTO", "Simple"),
            _env("NCCL_MIN_NCHANNELS", 8) + _env("NCCL_MAX_NCHANNELS", 2),
        ],
    ),
    Family(
        "over RDMA",
        lambda situation: situation.carrier == "nccl" and situation.verdict == "rdma",
        [_env("NCCL_IB_QPS_PER_CONNECTION", 4), _env("NCCL_NET_GDR_LEVEL", "PHB", "SYS"), _env("NCCL_NET_GDR_READ", 1)],
    ),
    Family(
        "over sockets",
        lambda situation: situation.carrier == "nccl" and situation.verdict == "tcp",
        [
            [
                Settings(env={"NCCL_SOCKET_NTHREADS": str(threads), "NCCL_NSOCKS_PERTHREAD": str(16 // threads)})
                for threads in (2, 4)
            ]
        ],
    ),
)


def axes_for(situation: Situation, has_mca: bool, guard: Guard) -> list[list[Configuration]]:
    """Each axis begins with the choice that changes nothing. One that could not act, or could harm, is left out."""
    relevance, axes = Relevance(situation, BASELINE_CONFIGURATION), []
    for axis in (axis for family in FAMILIES if family.applies(situation) for axis in family.axes):
        choices = [Configuration(name=repr(settings), settings=settings) for settings in axis]
        acting = [
            replace(choice, name="")
            for choice in choices
            if (has_mca or not choice.settings.mca)
            and not any(value_problems(choice.settings, situation.settings))
            and not guard.why_withheld(choice)
            and not relevance.why_skip(choice)
        ]
        if acting:
            axes.append([Configuration(name=""), *acting])
    return axes
