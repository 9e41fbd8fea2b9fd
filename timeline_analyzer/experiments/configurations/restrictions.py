"""Which values are unsafe, and which would lift a restriction.

A restriction is a setting that takes something away: a protocol, a device, a component, or all above a limit. It is
often the way around a fault of the hardware, and a trial that runs without it can hang or compute wrong sums.
A size, such as a buffer's, is no restriction. Nor is the choice of one interface for TCP.
"""

from __future__ import annotations

from collections.abc import Callable

from ...core.settings import Settings
from ...options.values import c_number, component_allowed, is_on

# Whether the tried value, which is the second, allows something that the job's own does not.
_Widens = Callable[[str, str], bool]

# A sweep that is named after a network, such as `btl_openib`, is a request to change these.
CHOOSE_THE_NETWORK = ("pml", "btl", "btl_openib_allow_ib", "NCCL_NET", "NCCL_IB_DISABLE", "NCCL_IBEXT_DISABLE")
# Nobody chose these for this job. horovodrun adds the first, and Debian's and Ubuntu's Open MPI come with the second.
_PRESETS = ({"pml": "ob1", "btl": "^openib"}, {"pml": "^ucx", "btl": "^uct,openib,ofi", "mtl": "^ofi"})
_DISTANCES = ("LOC", "PIX", "PXB", "PHB", "SYS")
_SHARED_MEMORY = ("vader", "sm")
_EXCLUDED_INTERFACES = "btl_tcp_if_exclude"


def why_unsafe(tried: Settings) -> str | None:
    """LL needs a network that delivers in order, and LL128 needs 128-byte stores that arrive whole.

    NCCL and aws-ofi-nccl turn them off where that is not sure, but only while NCCL_PROTO is not set.
    """
    protocol = tried.env.get("NCCL_PROTO", "simple")
    return None if protocol.lower() == "simple" else f"NCCL_PROTO={protocol} can corrupt data on some networks"


def _differs(own: str, tried: str) -> bool:
    return own.lower() not in ("auto", "all", "0", "ignore", tried.lower())


def _is_higher(own: str, tried: str) -> bool:
    return own != "auto" and 0 <= c_number(own) < c_number(tried)


def _switches_on(own: str, tried: str) -> bool:
    return is_on(own) and not is_on(tried)


def _adds_to_list(own: str, tried: str) -> bool:
    """Lists are written `a,b` or `^a,b`. NCCL's may begin with `=`, and may name collectives, as in `allreduce:a`."""
    own, tried = (text.lower().replace("=", "") for text in (own, tried))
    if own in ("all", tried):
        return False
    if tried == "all" or tried.startswith("^"):
        return True
    return not all(component_allowed(own, word) for word in tried.split(","))


def _adds_algorithm(own: str, tried: str) -> bool:
    """`allreduce:Tree` leaves all other collectives free."""
    return _differs(own, tried) if ":" in own + tried else _adds_to_list(own, tried)


def _adds_ucx_transport(own: str, tried: str) -> bool:
    """A word such as `cuda` stands for several transports, so no list is sure to leave out what `^` does."""
    return _differs(own, tried) if own.startswith("^") else _adds_to_list(own, tried)


def _adds_ucx_device(own: str, tried: str) -> bool:
    names_only_interfaces = ":" not in tried and tried != "all"
    return (own.startswith("^") or not names_only_interfaces) and _adds_to_list(own, tried)


def _reaches_further(own: str, tried: str) -> bool:
    """The numbers that NCCL also accepts have changed their meaning, so only LOC is sure to be within them."""
    own, tried = own.upper(), tried.upper()
    if own in _DISTANCES and tried in _DISTANCES:
        return _DISTANCES.index(tried) > _DISTANCES.index(own)
    return tried not in ("LOC", own)


def _uses_gpudirect(own: str, tried: str) -> bool:
    return not is_on(own) and tried.upper() != "LOC"


def _names_an_excluded_interface(own: str, tried: str) -> bool:
    """NCCL reads each name as a prefix."""
    excluded = tuple(filter(None, own.lstrip("^=").split(",")))
    return not tried.startswith("^") and any(name.startswith(excluded) for name in tried.lstrip("=").split(","))


# A name that we try, the job's own setting that restricts it, and the test.
_RULES: tuple[tuple[str, str, _Widens], ...] = (
    ("NCCL_PROTO", "NCCL_PROTO", _adds_algorithm),
    ("NCCL_ALGO", "NCCL_ALGO", _adds_algorithm),
    ("NCCL_NET", "NCCL_NET", lambda own, tried: own.lower() == "socket" and _differs(own, tried)),
    ("NCCL_IB_DISABLE", "NCCL_IB_DISABLE", _switches_on),
    ("NCCL_IB_HCA", "NCCL_IB_HCA", _adds_to_list),
    ("NCCL_MNNVL_ENABLE", "NCCL_MNNVL_ENABLE", _is_higher),
    ("NCCL_NET_GDR_READ", "NCCL_NET_GDR_READ", _is_higher),
    ("NCCL_NET_GDR_LEVEL", "NCCL_NET_GDR_LEVEL", _reaches_further),
    ("NCCL_NET_GDR_LEVEL", "NCCL_IB_GDR_LEVEL", _reaches_further),
    ("NCCL_NET_GDR_LEVEL", "NCCL_IB_CUDA_SUPPORT", _uses_gpudirect),
    *(
        (name, limit, _is_higher)
        for name in ("NCCL_MIN_NCHANNELS", "NCCL_MAX_NCHANNELS")
        for limit in ("NCCL_MAX_NCHANNELS", "NCCL_MAX_NRINGS", "NCCL_MAX_CTAS")
    ),
    (
        "NCCL_SOCKET_IFNAME",
        "NCCL_SOCKET_IFNAME",
        lambda own, tried: own.startswith("^") and _names_an_excluded_interface(own, tried),
    ),
    ("FI_PROVIDER", "FI_PROVIDER", _adds_to_list),
    ("I_MPI_OFI_PROVIDER", "I_MPI_OFI_PROVIDER", _adds_to_list),
    ("UCX_TLS", "UCX_TLS", _adds_ucx_transport),
    ("UCX_NET_DEVICES", "UCX_NET_DEVICES", _adds_ucx_device),
    ("UCX_MAX_RNDV_RAILS", "UCX_MAX_RNDV_RAILS", _is_higher),
    ("UCX_MAX_RNDV_RAILS", "UCX_MAX_RNDV_LANES", _is_higher),
    ("UCX_RNDV_SCHEME", "UCX_RNDV_SCHEME", _differs),
    ("UCX_RNDV_THRESH", "UCX_RNDV_THRESH", lambda own, tried: own == "inf" != tried),
    ("pml", "pml", _adds_to_list),
    ("btl", "btl", _adds_to_list),
    ("mtl", "mtl", _adds_to_list),
    ("btl_openib_if_include", "btl_openib_if_include", _adds_to_list),
    ("btl_tcp_if_include", _EXCLUDED_INTERFACES, _names_an_excluded_interface),
    ("coll_tuned_allreduce_algorithm", "coll_tuned_allreduce_algorithm", _differs),
)


def without_presets(own: Settings) -> Settings:
    """A preset is known by its `btl` list. A value that differs from the preset's is somebody's choice, and stays."""
    preset = next((preset for preset in _PRESETS if own.mca.get("btl") == preset["btl"]), {})
    mca = {name: value for name, value in own.mca.items() if preset.get(name) != value}
    return Settings(mca, own.env)


def lifted_restriction(tried: dict[str, str], own: Settings) -> str | None:
    """The first of the job's own settings that these values would widen, as NAME=VALUE."""
    values = own.mca | own.env
    for name, restricting, widens in _RULES:
        if name in tried and values.get(restricting) and widens(values[restricting], tried[name]):
            return f"{restricting}={values[restricting]}"
    return None


def narrowed(tried: dict[str, str], own: Settings) -> dict[str, str]:
    """A list replaces the job's own, so it must leave out what that one leaves out.

    Beside `coll=^sm`, `coll=^han` becomes `coll=^han,sm`. Beside `btl=self,tcp`, a `btl` list loses `vader`.
    """
    values, result = own.mca | own.env, dict(tried)
    for name in ("coll", "NCCL_SOCKET_IFNAME"):
        if tried.get(name, "").startswith("^") and values.get(name):
            result[name] = _excluding(tried[name][1:].split(","), values[name], is_a_choice=name != "coll")
    if _EXCLUDED_INTERFACES in tried and values.get(_EXCLUDED_INTERFACES):
        result[_EXCLUDED_INTERFACES] = _joined(tried[_EXCLUDED_INTERFACES], values[_EXCLUDED_INTERFACES])
    if "btl" in tried and not _allows_shared_memory(values.get("btl", "")):
        result["btl"] = ",".join(word for word in tried["btl"].split(",") if word not in _SHARED_MEMORY)
    return result


def _excluding(words: list[str], own: str, is_a_choice: bool) -> str:
    if own.startswith("^"):
        return "^" + _joined(",".join(words), own.lstrip("^="))
    if is_a_choice:
        return "^" + ",".join(words)
    return ",".join(word for word in own.split(",") if word not in words) or own


def _joined(first: str, second: str) -> str:
    return ",".join(dict.fromkeys(f"{first},{second}".split(",")))


def _allows_shared_memory(btl: str) -> bool:
    """Open MPI 5 takes both names for one component."""
    allowed = [component_allowed(btl, name) for name in _SHARED_MEMORY]
    return all(allowed) if btl.startswith("^") else any(allowed)
