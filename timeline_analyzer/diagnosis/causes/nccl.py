"""Why NCCL did not use RDMA. The first rule that fits wins, so the most specific come first."""

from __future__ import annotations

from collections.abc import Sequence

from ...core.context import JobContext
from ...core.settings import Settings
from ...host_state.facts import HostFacts
from ...logs.facts import Kind, LogFacts, quotes
from ...logs.parsers.libfabric import provider_verdict
from ...options.values import is_on
from ..shown_settings import not_yet_set
from ..transport.cures import DEVICE_ADVICE, Cause
from ..transport.fabrics import EFA, OFI_NETWORK, Fabric, fabric_present, plugins_asked_for
from .verbs import symptom, verbs_cause

_DEMAND = "NCCL_NET makes a failure stop the job."


def nccl_cause(facts: LogFacts, context: JobContext, hosts: Sequence[HostFacts]) -> Cause | None:
    environment = (context.settings | facts.settings).env
    presence = fabric_present(facts, context)
    fabric = presence.fabric if presence else None
    if environment.get("NCCL_NET", "").lower() == "socket":
        advice = "Remove NCCL_NET=Socket from the command, the job script and nccl.conf."
        return Cause("ib-disabled", "NCCL_NET=Socket is set", advice, _echo(facts, "NCCL_NET"), _demand(facts, fabric))
    return (
        _ofi_failed(facts, context, fabric)
        or _plugin_unused(facts, context, fabric)
        or _nvlink_off(facts, environment)
        or _verbs_unused(facts, environment, hosts)
    )


def _echo(facts: LogFacts, name: str) -> list[str]:
    return quotes(facts.setting(Kind.ENV, name), 1)


def _demand(facts: LogFacts, fabric: Fabric | None) -> Settings:
    """NCCL_NET=IB would go past a plugin. Where the plugin's name is not known, NCCL is left to choose."""
    if facts[Kind.OFI_PLUGIN]:
        return Settings(env={"NCCL_NET": OFI_NETWORK})
    return Settings() if fabric or facts[Kind.NCCL_PLUGIN] else Settings(env={"NCCL_NET": "IB"})


def _ofi_failed(facts: LogFacts, context: JobContext, fabric: Fabric | None) -> Cause | None:
    on_tcp = [fact for fact in facts[Kind.NCCL_PROVIDER] if provider_verdict(fact.value) == "tcp"]
    lines = facts[Kind.OFI_FAILED] or on_tcp
    # AWS's images hold the plugin on every instance. Where the hosts have another card or none, it must fail.
    if not lines or (context.rdma_hardware is not None and not fabric and not on_tcp):
        return None
    chosen = fabric if fabric and fabric.providers else EFA
    wanted = Settings(env={"FI_PROVIDER": chosen.providers[0], "NCCL_NET": OFI_NETWORK})
    clause = f"the aws-ofi-nccl plugin {'failed to start' if facts[Kind.OFI_FAILED] else 'chose its TCP provider'}"
    advice = f"{chosen.way_for_nccl} {_DEMAND}" + ("" if fabric else " Outside AWS, name your fabric's provider.")
    settings = not_yet_set(wanted, facts, context)
    if chosen is EFA:
        return Cause("efa-not-used", clause, advice, quotes(lines, 1), settings)
    return Cause("plugin-failed", clause, advice, quotes(lines, 1), settings)


def _plugin_unused(facts: LogFacts, context: JobContext, fabric: Fabric | None) -> Cause | None:
    missing = facts[Kind.NCCL_PLUGIN_MISSING]
    is_loaded = bool(facts[Kind.OFI_PLUGIN] or facts[Kind.NCCL_PLUGIN])
    if fabric and (not fabric.has_verbs or is_loaded):
        settings = not_yet_set(Settings(env={"NCCL_NET": OFI_NETWORK} if fabric.providers else {}), facts, context)
        advice = f"{fabric.way_for_nccl} {_DEMAND}" if settings else fabric.way_for_nccl
        if is_loaded:
            return Cause("plugin-failed", f"its plugin for {fabric.name} did not start", advice, [], settings)
        return Cause(
            "plugin-missing", f"its plugin for {fabric.name} is not loaded", advice, quotes(missing, 1), settings
        )
    if missing and not is_loaded and (named := plugins_asked_for(facts, context)):
        advice = (
            "Put its folder on LD_LIBRARY_PATH where the ranks run, and check with `ldd` that it finds its libraries."
        )
        return Cause("plugin-missing", f"the plugin {named[0]} did not load", advice, quotes(missing, 1))
    return None


def _nvlink_off(facts: LogFacts, environment: dict[str, str]) -> Cause | None:
    if environment.get("NCCL_MNNVL_ENABLE") != "0" or not facts[Kind.NVLINK_DOMAIN]:
        return None
    advice = "Remove it. If NCCL then stops, check nvidia-imex, and that the job sees /dev/nvidia-caps-imex-channels."
    clause = "NCCL_MNNVL_ENABLE=0 keeps it off the NVLink between the hosts"
    return Cause(
        "nvlink-off", clause, advice, _echo(facts, "NCCL_MNNVL_ENABLE"), Settings(env={"NCCL_MNNVL_ENABLE": "1"})
    )


def _verbs_unused(facts: LogFacts, environment: dict[str, str], hosts: Sequence[HostFacts]) -> Cause | None:
    if is_on(environment.get("NCCL_IB_DISABLE", "")):
        return Cause(
            "ib-disabled",
            "NCCL_IB_DISABLE=1 is set",
            "Remove it. It may come from the command, the job script, horovodrun --tcp, ~/.nccl.conf or "
            "/etc/nccl.conf.",
            _echo(facts, "NCCL_IB_DISABLE"),
            Settings(env={"NCCL_IB_DISABLE": "0"}),
        )
    if cause := verbs_cause(facts, hosts, "nccl"):
        return cause
    if (lines := facts[Kind.NO_DEVICE]) and (wanted := environment.get("NCCL_IB_HCA")):
        active = sorted({port.device for host in hosts for port in host.active_ports})
        return Cause(
            "hca-mismatch",
            f"no active port matches NCCL_IB_HCA={wanted}",
            "Compare it with the names that `ibv_devinfo` gives on each host, or remove it. If that lists no "
            "device, the container lacks /dev/infiniband.",
            _echo(facts, "NCCL_IB_HCA") + quotes(lines, 1),
            Settings(env={"NCCL_IB_HCA": "=" + ",".join(active)} if active else {}),
            is_symptom=True,
        )
    return symptom("no-device", "NCCL found no RDMA device", DEVICE_ADVICE, lines) if lines else None
