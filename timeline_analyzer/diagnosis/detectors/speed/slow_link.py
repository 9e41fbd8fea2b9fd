"""Measures a slow link: what travels over it, how it compares with its rate, and what sending less would save."""

from __future__ import annotations

import numpy as np

from ....core.finding_ids import FindingId
from ....host_state.slow_paths import SlowPaths
from ....recording.collective_kinds import ALLGATHER
from ....recording.collectives import PROBABLY_WAITS, WAITS
from ....recording.table import StepTable
from ....replay.model import Estimate, Replay
from ....replay.scenario import Loss, Scenario, without
from ...bandwidth import is_hierarchical
from ...evidence import Evidence
from ...faults import Cure, Fault
from ...link_place import LinkPlace, place_link
from ...load.link_state import judge_link
from ...pricing import NOTE_SHARE, WARNING_SHARE, is_large
from ...transfer_faults import TransferFault
from ...transport.paths import interfaces_in_use, ports_in_use
from .slow_link_facts import Cargo, Doubts, Gains, SlowLink


def slow_link(transfer: TransferFault, evidence: Evidence, replay: Replay) -> Fault:
    table, place = replay.table, place_link(replay)
    is_inside = evidence.transport.verdict == "single-host" or bool(place and place.is_inside_hosts)
    gbit_s = place.gbit_s if place else evidence.bandwidth.link_gbit_s if evidence.bandwidth else None
    rated_gbit_s = None if is_inside else _rated_gbit_s(evidence)
    is_rate_known = bool(replay.link.gbit_s) and replay.link.rate_is_known and replay.is_reliable
    at_link_rate = Scenario(bus_gbit_s=rated_gbit_s) if rated_gbit_s and is_rate_known else None
    counters = None if is_inside else judge_link(evidence.load, table)
    exit_ms = table.per_step_ms(table.last_rank.held_up_us[table.segments().first_row]) if table.last_rank else 0
    has_several_ports = any(len(host.active_ports) > 1 for host in evidence.hosts)
    paths = None if is_inside else evidence.slow_paths
    cure = transfer.cure
    if paths and paths.factor and not place and not evidence.transport.fallback:  # a sound link takes time too
        cure = Scenario(bandwidth_factor=paths.factor)
    facts = SlowLink(
        is_placed=paths is not None,
        cargo=place or _cargo(evidence, table),
        ranks=_ranks_behind(place, paths, evidence),
        is_inside_host=is_inside,
        is_sharded=table.gathers_weights,
        carrier=evidence.transport.carrier,
        counters=counters,
        may_have_idle_ports=has_several_ports and not _fewest_ports(evidence),
        gbit_s=gbit_s if replay.link.rate_is_known else None,
        rated_gbit_s=rated_gbit_s,
        follows_size=replay.link.follows_size,
        transfers_ms=table.transfers_ms,
        exposed_ms=table.exposed_ms,
        exit_ms=_if_large(exit_ms, replay),
        at_full_rate_ms=max(replay.saved_ms(at_link_rate), 0.0) if at_link_rate else None,
        overlapping_share=None if is_large(transfer.cost.ms, replay) else table.transfers_ms / table.mean_ms,
        doubts=_doubts(transfer.cost, replay),
        gains=_gains(replay) if replay.is_reliable else Gains(),
    )
    return Fault(
        id=FindingId.SLOW_TRANSFER,
        facts=facts,
        severity="warning" if paths and paths.is_grave else "note",  # a faster host would show what is hidden today
        is_hidden=bool(paths and paths.is_grave) and not is_large(transfer.cost.ms, replay),
        cause="link",
        cure=Cure(cure, at_link_rate=at_link_rate),
        link_state=counters.state if counters else None,
        ranks=facts.ranks,
        hosts=list(counters.hosts if counters and counters.hosts else place.hosts if place else []),
    )


def _ranks_behind(place: LinkPlace | None, paths: SlowPaths | None, evidence: Evidence) -> list[int]:
    """Empty unless their link is slower than that of other ranks."""
    if place is None or not place.siblings_gbit_s:
        return []
    ranks = {rank for group in place.groups for rank in group.ranks}
    hosts = paths.blame.all_hosts if paths else place.hosts
    return sorted(rank for rank in ranks if not hosts or evidence.host_of_rank.get(rank) in hosts)


def _rated_gbit_s(evidence: Evidence) -> float | None:
    """The rate of the link that the job should be using."""
    context, transport = evidence.context, evidence.transport
    is_plain_tcp = transport.verdict == "tcp" and not transport.fallback
    if is_plain_tcp and not context.link_gbit_s:
        return _interface_gbit_s(evidence) or context.ethernet_gbit_s
    is_one_port = context.link_gbit_s == min((host.rdma_gbit_s or 0 for host in evidence.hosts), default=0)
    return context.link_gbit_s and context.link_gbit_s * (max(_fewest_ports(evidence), 1) if is_one_port else 1)


def _fewest_ports(evidence: Evidence) -> int:
    """Of the RDMA ports that a host used. 0 if that is not known."""
    return min((len(ports_in_use(host, evidence.transport, evidence.facts)) for host in evidence.hosts), default=0)


def _interface_gbit_s(evidence: Evidence) -> float | None:
    """The rating of the slowest interface that the job used."""
    rates = [
        interface.gbit_s
        for host in evidence.hosts
        for interface in host.interfaces or []
        if interface.name in interfaces_in_use(host, evidence.transport, evidence.facts, evidence.context)
    ]
    return min(filter(None, rates), default=None)


def _cargo(evidence: Evidence, table: StepTable) -> Cargo:
    rows = table.own
    is_own_call = (~rows.is_gradient | (rows.operation == ALLGATHER)) & (rows.waits >= PROBABLY_WAITS)
    is_own_call &= np.diff(rows.step, append=-1) == 0
    own_calls_ms = np.bincount(rows.operation, rows.link_us * is_own_call) / len(table.steps) / 1e3
    own_calls_cost_most = own_calls_ms.max() > table.exposed_ms / 2
    return Cargo(
        operation=int(np.argmax(own_calls_ms if own_calls_cost_most else np.bincount(rows.operation))),
        own_calls_ms=float(own_calls_ms.max()) if own_calls_cost_most else None,
        gradient_bytes=float(table.steps.bytes.mean()),
        gbit_s=evidence.bandwidth.link_gbit_s if evidence.bandwidth else None,
        is_mpi_stage=is_hierarchical(rows),
    )


def _doubts(cost: Estimate, replay: Replay) -> Doubts:
    table, rows = replay.table, replay.table.own
    large_ms = WARNING_SHARE * table.mean_ms
    assumed_ms = table.per_step_ms(rows.link_us[(rows.waits >= PROBABLY_WAITS) & (rows.waits < WAITS)])
    return Doubts(
        may_poll=cost.high_ms - cost.ms >= large_ms and not table.shows_work and not rows.on_stream.all(),
        hidden_ms=_if_large(replay.unseen.hidden_ms, replay),
        slowing_ms=_if_large(replay.unseen.slowing_ms, replay),
        late_input_ms=_if_large(table.per_step_ms(table.late_input_us), replay),
        may_go_on=cost.ms - cost.low_ms >= large_ms and assumed_ms >= large_ms,
    )


def _gains(replay: Replay) -> Gains:
    step_ms = replay.table.mean_ms
    rise = 2 * step_ms / (step_ms - replay.saved_ms(Scenario(passes=2))) - 1
    return Gains(
        fp16_ms=_if_large(replay.saved_ms(Scenario(fp16=True)), replay),
        accumulation_share=rise if rise >= NOTE_SHARE else None,
        buckets_ms=_if_large(replay.saved_ms(without(Loss.BUCKETS)), replay) if replay.table.shows_work else None,
    )


def _if_large(ms: float, replay: Replay) -> float | None:
    return ms if is_large(ms, replay) else None
