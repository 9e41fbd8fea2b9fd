"""Whether settings ask for RDMA, or for TCP."""

from __future__ import annotations

import re

from ..core.settings import Settings
from ..core.transport import Carrier
from .values import component_allowed, component_named, is_on

_RDMA_VALUES = {
    "NCCL_IB_HCA": r"(?!\^).+",
    "NCCL_NET": r"(?i)IB.*",
    "UCX_TLS": r"(?!\^)(?:.*,)?(?:ib|rc|dc|ud)(?:_\w+)?(?:,.*)?",
    "UCX_NET_DEVICES": r".*:\d.*",
    "FI_PROVIDER": r"efa|verbs.*|mlx|psm2|cxi",
}


def rdma_requests(settings: Settings) -> dict[str, str]:
    """The settings that ask for RDMA."""
    found = {name: value for name, value in settings.env.items() if re.fullmatch(_RDMA_VALUES.get(name, "(?!)"), value)}
    return ({"btl": settings.mca["btl"]} if component_named(settings.mca.get("btl", ""), "openib") else {}) | found


def asks_for_tcp(settings: Settings, carrier: Carrier | None) -> bool:
    """Whether the settings leave the library that carries the gradients nothing but TCP."""
    env, mca = settings.env, settings.mca
    nccl = is_on(env.get("NCCL_IB_DISABLE", "")) or env.get("NCCL_NET", "").lower() == "socket"
    ucx = component_named(env.get("UCX_TLS", ""), "tcp") and "UCX_TLS" not in rdma_requests(settings)
    ob1 = not component_allowed(mca.get("btl", ""), "openib") and not component_named(mca.get("pml", ""), "ucx")
    return nccl if carrier == "nccl" else ucx or ob1 if carrier == "mpi" else nccl or ucx or ob1
