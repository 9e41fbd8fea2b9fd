"""Fabrics other than InfiniBand and RoCE: the signs of each, and how a library gets onto it."""

from __future__ import annotations

import re

from msgspec import Struct

from ...core.context import JobContext
from ...core.transport import Verdict
from ...logs.facts import Fact, Kind, LogFacts, quotes
from ...logs.parsers.libfabric import core_provider

# Every version of aws-ofi-nccl and aws-ofi-rccl answers to this name.
OFI_NETWORK = "AWS Libfabric"
NVLINK, HCOLL = "NVLink", "hcoll"
_NOTHING = "(?!)"
INTERFACE_KINDS = (Kind.NCCL_SOCKET_INTERFACE, Kind.NCCL_SET_UP_INTERFACE, Kind.MPI_INTERFACE)


class Fabric(Struct, frozen=True):
    name: str
    way_for_nccl: str
    verdict: Verdict = "rdma"
    providers: tuple[str, ...] = ()  # libfabric's, the usual one first
    mtl: str = ""  # Open MPI's
    has_verbs: bool = False  # NCCL can also use it without a plugin
    network: str = _NOTHING  # how the name of NCCL's plugin starts
    interfaces: str = _NOTHING
    variables: str = _NOTHING  # those that only its users set


EFA = Fabric(
    name="EFA",
    providers=("efa", "efa-direct"),
    mtl="ofi",
    way_for_nccl="Install AWS's libfabric and the aws-ofi-nccl plugin, and put both on LD_LIBRARY_PATH. Pass "
    "/dev/infiniband into a container. `fi_info -p efa` must list a card on every host.",
)
FABRICS = (
    Fabric(
        name="Slingshot",
        providers=("cxi",),
        mtl="ofi",
        interfaces=r"hsn\d",
        way_for_nccl="Load your site's module for the libfabric plugin (aws-ofi-nccl, or aws-ofi-rccl for AMD GPUs), "
        "and put it and the host's libfabric on LD_LIBRARY_PATH, in a container too. `fi_info -p cxi` must "
        "list a card.",
    ),
    EFA,
    Fabric(
        name="Omni-Path",
        providers=("opx", "psm2", "psm"),
        mtl="psm2",
        has_verbs=True,
        way_for_nccl="NCCL reaches Omni-Path through verbs, or through the aws-ofi-nccl plugin with libfabric's opx "
        "provider. `opainfo` must show an active port, and `ibv_devinfo` the hfi1 device.",
    ),
    Fabric(
        name="Google's gIB",
        network="gIB",
        has_verbs=True,
        variables="NCCL_GIB_",
        way_for_nccl="Put /usr/local/gib/lib64 on LD_LIBRARY_PATH, and source its set_nccl_env.sh. The job needs the "
        "machine's RDMA networks: `ibv_devinfo` must list them.",
    ),
    Fabric(
        name="Google's FasTrak",
        network="FasTrak",
        variables="NCCL_FASTRAK_",
        way_for_nccl="Check that the GPUDirect-TCPXO daemon runs beside the job, that the job has all of the machine's "
        "GPU networks, and that the plugin is on LD_LIBRARY_PATH.",
    ),
    # It is the kernel's TCP, with the data going straight to the GPU. On its machines there is nothing faster.
    Fabric(
        name="Google's GPUDirect-TCPX",
        verdict="tcp",
        network="GPUDirectTCPX",
        variables="NCCL_GPUDIRECTTCPX_",
        way_for_nccl="Check that the GPUDirect-TCPX daemon runs beside the job, that the job has all of the machine's "
        "GPU networks, and that the plugin is on LD_LIBRARY_PATH.",
    ),
)


class Presence(Struct, frozen=True):
    fabric: Fabric
    evidence: str


def fabric_of_network(name: str) -> Fabric | None:
    return next((fabric for fabric in FABRICS if re.match(fabric.network, name)), None)


def fabric_of_provider(name: str) -> Fabric | None:
    return next((fabric for fabric in FABRICS if core_provider(name) in fabric.providers), None)


def fabric_present(facts: LogFacts, context: JobContext) -> Presence | None:
    """The fabric that the hosts have, or that the job was set up for, whether it was used or not."""
    for fabric in FABRICS:
        if fabric.name == context.fabric:
            return Presence(fabric, f"the hosts have a card for {fabric.name}")
    environment = (facts.settings | context.settings).env
    for fabric in FABRICS:
        if lines := _signs(fabric, facts):
            return Presence(fabric, f"{fabric.name} is there: {quotes(lines, 1)[0]}")
        for name, value in environment.items():
            if re.match(fabric.variables, name) or (name == "FI_PROVIDER" and value in fabric.providers):
                return Presence(fabric, f"{fabric.name} was asked for: {name}={value}")
    return None


def _signs(fabric: Fabric, facts: LogFacts) -> list[Fact]:
    providers = facts[Kind.NCCL_PROVIDER] + facts[Kind.MPI_PROVIDER] + facts[Kind.MTL]
    lines = [fact for fact in providers if core_provider(fact.value) in fabric.providers]
    lines += [
        fact for fact in facts[Kind.NCCL_PLUGIN] + facts[Kind.NCCL_CHOICE] if re.match(fabric.network, fact.value)
    ]
    # The first Slingshot had RoCE cards behind such interfaces.
    if not facts[Kind.NCCL_RDMA_PORT] and not facts[Kind.MPI_RDMA_PORT] and not facts[Kind.DEVICE_UNUSABLE]:
        lines += [fact for kind in INTERFACE_KINDS for fact in facts[kind] if re.match(fabric.interfaces, fact.value)]
    return lines


def plugins_asked_for(facts: LogFacts, context: JobContext) -> list[str]:
    names = {*facts.values(Kind.NCCL_PLUGIN_NAMED), (facts.settings | context.settings).env.get("NCCL_NET_PLUGIN", "")}
    return sorted(name for name in names if name and "none" not in name.lower())
