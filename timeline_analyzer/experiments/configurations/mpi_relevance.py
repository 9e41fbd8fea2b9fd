"""Which of Open MPI's and UCX's settings can act. `changed` holds all of a configuration's changes."""

from __future__ import annotations

import re

from ...core.settings import Settings
from ...options.intent import rdma_requests
from ...options.values import component_allowed, component_named, is_on, mca_is_on
from .situation import Situation

_MPI_TRANSFER = ("btl", "pml", "mtl", "coll", "UCX_")
# These act only on messages far larger than those in which Horovod negotiates.
_FOR_LARGE_MESSAGES = re.compile(
    r"btl_\w+_(\w*eager_limit|max_send_size|rdma_pipeline_\w+|receive_queues|sndbuf|rcvbuf)|UCX_\w*RNDV_\w+"
)
# These can move the gradients from one library to another.
_CHANGES_CARRIER = {"HOROVOD_HIERARCHICAL_ALLREDUCE", "HOROVOD_CPU_OPERATIONS", "HOROVOD_CONTROLLER"}
# Open MPI's device table gives other cards a first queue of type P.
_SHARED_QUEUE_FIRST = ("mlx", "rxe")


def why_mpi_cannot_run(changed: Settings, situation: Situation) -> str | None:
    """A configuration that demands what the hosts or the build lack would only fail."""
    settings = situation.settings | changed
    btl, pml = settings.mca.get("btl", ""), _pml(changed, situation)
    demands_openib = component_named(btl, "openib") and not component_named(btl, "tcp") and pml != "ucx"
    if demands_openib and any(name.startswith(("btl", "pml")) for name in changed.mca):
        return _why_no_openib(settings, situation)
    if pml != "ucx" or "UCX_TLS" not in rdma_requests(changed) or situation.verdict == "single-host":
        return None
    transports = {name.partition("_")[0] for name in changed.env["UCX_TLS"].split(",")}
    if situation.host_without_rdma and "tcp" not in transports:
        return f"there is no RDMA device on {situation.host_without_rdma}"
    needs_dc = transports.isdisjoint({"ib", "rc", "ud", "tcp"})
    if needs_dc and situation.ports and all(port.device.startswith(("rxe", "siw", "mlx4")) for port in situation.ports):
        return f"UCX's dc needs an mlx5 card, which {situation.ports[0].device} is not"
    return None


def why_mpi_ignores(name: str, changed: Settings, situation: Situation) -> str | None:
    if not name.startswith(_MPI_TRANSFER):
        return None
    if name.startswith("UCX_") and _nccl_uses_ucx(changed, situation):
        return None
    keeps_carrier = _CHANGES_CARRIER.isdisjoint(changed.env)
    if situation.carrier in ("nccl", "gloo") and keeps_carrier and _FOR_LARGE_MESSAGES.fullmatch(name):
        library = "NCCL" if situation.carrier == "nccl" else "Gloo"
        return f"{library} carries the gradients, and MPI only Horovod's small messages, on which this does not act"
    if name.startswith("UCX_"):
        return _why_ucx_ignores(name, changed, situation)
    if name.startswith("coll"):
        return _why_coll_ignores(name, situation.settings | changed, situation)
    return _why_btl_ignores(name, changed, situation) or _why_already_so(name, changed, situation)


def _pml(changed: Settings, situation: Situation) -> str | None:
    chosen = changed.mca.get("pml")
    return situation.pml if chosen is None else chosen if chosen in ("ob1", "ucx") else None


def _nccl_uses_ucx(changed: Settings, situation: Situation) -> bool:
    plugin = (situation.settings | changed).env.get("NCCL_PLUGIN_P2P", "")
    return any(name.upper().startswith("UCX") for name in (plugin, *situation.nccl_networks))


def _why_no_openib(settings: Settings, situation: Situation) -> str | None:
    if situation.open_mpi and situation.open_mpi >= 5:
        return "Open MPI 5 has no openib"
    if situation.verdict == "single-host":
        return "ranks on one host do not use openib"
    if situation.host_without_rdma:
        return f"there is no RDMA device on {situation.host_without_rdma}"
    if not situation.on_roce or situation.has_rdmacm is None:
        return None
    if not situation.has_rdmacm:
        lacks = "on RoCE openib needs rdmacm, and this Open MPI was built without it: sweep ucx instead"
        return None if "openib" in situation.btls else lacks
    default = "S" if all(port.device.startswith(_SHARED_QUEUE_FIRST) for port in situation.ports) else "P"
    if not settings.mca.get("btl_openib_receive_queues", default).startswith("P"):
        return "on RoCE openib needs a first receive queue of type P"
    if situation.uses_horovod and not is_on(settings.env.get("HOROVOD_MPI_THREADS_DISABLE", "")):
        return "on RoCE openib needs HOROVOD_MPI_THREADS_DISABLE=1"
    return None


def _why_btl_ignores(name: str, changed: Settings, situation: Situation) -> str | None:
    settings, pml = situation.settings | changed, _pml(changed, situation)
    btl = settings.mca.get("btl", "")
    # Choosing ob1 and openib is part of asking for openib, and falls with it.
    asks_for_openib = name in ("pml", "btl") and component_named(btl, "openib") and pml != "ucx"
    if (name.startswith("btl_openib_") or asks_for_openib) and (why := _why_no_openib(settings, situation)):
        return why
    if name.startswith("btl") and pml in ("ucx", "cm"):
        return f"under the {pml} PML, MPI does not send through a BTL"
    for component in ("openib", "tcp"):
        if name.startswith(f"btl_{component}_") and not component_allowed(btl, component):
            return f"btl={btl} leaves {component} out"
    return None


def _why_already_so(name: str, changed: Settings, situation: Situation) -> str | None:
    """Naming what Open MPI chose by itself changes nothing, unless another change would alter its choice."""
    if name == "pml" and changed.mca[name] == situation.pml and {"UCX_TLS", "UCX_NET_DEVICES"}.isdisjoint(changed.env):
        return f"MPI uses {situation.pml} already"
    if name == "btl" and situation.btls == {"tcp"} and _pml(changed, situation) == situation.pml == "ob1":
        own = situation.settings.mca.get("btl", "")
        shares_memory = component_allowed(own, "vader") or component_named(own, "sm")
        if set(changed.mca[name].split(",")) in ({"self", "vader", "tcp"}, {"self", "sm", "tcp"}) and shares_memory:
            return "MPI uses the TCP BTL already"
    return None


def _why_ucx_ignores(name: str, changed: Settings, situation: Situation) -> str | None:
    may_start_ucx = any(key.startswith("coll") for key in changed.mca) or component_named(
        changed.mca.get("btl", ""), "uct"
    )
    if _pml(changed, situation) == "ob1" and not situation.uses_ucx and not may_start_ucx:
        return "MPI uses ob1, and nothing else in the job uses UCX"
    stays_on_rdma = situation.verdict == "rdma" and {"UCX_TLS", "UCX_NET_DEVICES"}.isdisjoint(changed.env)
    if name == "UCX_MAX_RNDV_RAILS" and stays_on_rdma and len(situation.ports) == 1:
        return "each host has one RDMA port, and so one rail"
    return None


def _why_coll_ignores(name: str, settings: Settings, situation: Situation) -> str | None:
    if not name.startswith("coll_tuned_") or not ("_algorithm" in name or name.endswith("rules_filename")):
        return None
    if not mca_is_on(settings.mca.get("coll_tuned_use_dynamic_rules", "")):
        return "coll_tuned_* needs coll_tuned_use_dynamic_rules=1"
    has_han = (situation.open_mpi or 0) >= 5 and component_allowed(settings.mca.get("coll", ""), "han")
    is_tuned_by_hand = any(key.startswith("coll_han_") or key == "coll_tuned_priority" for key in settings.mca)
    if name.startswith("coll_tuned_allreduce") and has_han and situation.ranks_share_hosts and not is_tuned_by_hand:
        return "Open MPI 5's han makes the allreduces here, not tuned: add --mca coll=^han"
    return None
