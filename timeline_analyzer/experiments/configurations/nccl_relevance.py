"""Which of NCCL's settings can act. `changed` holds all of a configuration's changes."""

from __future__ import annotations

from ...core.settings import Settings
from ...options.intent import asks_for_tcp
from ...options.nccl_names import versions_that_read
from ...options.values import component_allowed, is_on
from .situation import Situation

_SOCKETS = ("NCCL_SOCKET_NTHREADS", "NCCL_NSOCKS")
_RDMA = ("NCCL_IB_", "NCCL_IBEXT_", "NCCL_NET_GDR_")
# These can move NCCL to another network, or between the network and the paths inside a host.
_CHOOSES_NETWORK = ("NCCL_NET", "NCCL_NET_PLUGIN", "NCCL_IB_DISABLE", "NCCL_IBEXT_DISABLE", "NCCL_IB_HCA")
_CHOOSES_PATH = ("NCCL_NET", "NCCL_P2P_", "NCCL_SHM_")
# From this version NCCL_ALGO can name a collective. From the second, a plain choice leaves broadcasts alone until then.
_NAMES_COLLECTIVES, _SPARES_BROADCASTS = (2, 24), (2, 7)


def why_nccl_cannot_run(changed: Settings, situation: Situation) -> str | None:
    if changed.env.get("NCCL_NET") == "IB" and situation.fabric_without_verbs:
        return f"NCCL reaches {situation.fabric_without_verbs} through its plugin, so NCCL_NET=IB would stop the job"
    version = situation.nccl
    if version is None:
        return None
    for name in ("NCCL_ALGO", "NCCL_PROTO"):
        if ":" in changed.env.get(name, "") and version < _NAMES_COLLECTIVES:
            return f"NCCL {_dotted(version)} does not know the spelling {changed.env[name]}, which came with 2.24"
    algorithms = changed.env.get("NCCL_ALGO", "")
    lacks_ring = ":" not in algorithms and not component_allowed(algorithms.lower(), "ring")
    if lacks_ring and situation.nccl_broadcasts and not _SPARES_BROADCASTS <= version < _NAMES_COLLECTIVES:
        return f"on NCCL {_dotted(version)}, NCCL_ALGO={algorithms} leaves the job's broadcasts no algorithm"
    return None


def why_nccl_ignores(name: str, changed: Settings, situation: Situation) -> str | None:
    if not situation.uses_nccl:
        return "the job does not use NCCL" if situation.carrier else None
    return _why_version_ignores(name, situation) or _why_network_ignores(name, changed, situation)


def _why_version_ignores(name: str, situation: Situation) -> str | None:
    has_plugin = not situation.nccl_networks <= {"IB", "Socket"}  # it reads variables of its own accord
    versions = versions_that_read(name)
    if not situation.nccl or not versions or (has_plugin and name.startswith(_RDMA)):
        return None
    first, last = versions
    if situation.nccl < first:
        return f"NCCL {_dotted(situation.nccl)} does not read {name}, which came with {_dotted(first)}"
    if last and situation.nccl > last:
        return f"NCCL {_dotted(situation.nccl)} no longer reads {name}"
    return None


def _why_network_ignores(name: str, changed: Settings, situation: Situation) -> str | None:
    if situation.verdict == "single-host":
        may_use_network = situation.nccl_connects_by_network or any(
            key.startswith(_CHOOSES_PATH) for key in changed.env
        )
        is_for_network = name.startswith((*_SOCKETS, *_RDMA, "NCCL_CROSS_NIC"))
        return "NCCL does not use the network on this one host" if is_for_network and not may_use_network else None
    if situation.carrier != "nccl":
        return None
    moves = {key: value for key, value in changed.env.items() if key in _CHOOSES_NETWORK}
    if situation.verdict == "rdma" and name.startswith(_SOCKETS) and not moves:
        return None if asks_for_tcp(situation.settings, "nccl") else "NCCL uses RDMA, not sockets"
    stays_on_sockets = all(
        value == "Socket" or (key.endswith("DISABLE") and is_on(value)) for key, value in moves.items()
    )
    if situation.nccl_networks == {"Socket"} and stays_on_sockets and (name in moves or name.startswith(_RDMA)):
        return "NCCL uses sockets already" if name in moves else "NCCL uses sockets, not RDMA"
    return None


def _dotted(version: tuple[int, int]) -> str:
    return f"{version[0]}.{version[1]}"
