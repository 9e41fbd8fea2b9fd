"""Describes a slow link: what travels over it, how it compares with its rate, and what sending less would save."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from ....core.finding_ids import FindingId
from ....core.units import format_bytes, format_gbit_s, format_ms, format_names, format_ranks
from ....recording.collective_kinds import ALLGATHER, OPERATIONS
from ....recording.collectives import PROBABLY_WAITS, WAITS
from ....recording.table import StepTable
from ....replay.model import Estimate, Replay
from ....replay.scenario import Loss, Scenario, without
from ...bandwidth import is_hierarchical, link_class
from ...evidence import Evidence
from ...faults import Cure, Fault, Words
from ...link_place import LinkPlace, place_link
from ...load.link_state import FULL_SHARE, judge_link
from ...pricing import NOTE_SHARE, WARNING_SHARE, is_large
from ...transfer_faults import TransferFault
from ...transport.paths import interfaces_in_use, ports_in_use
from .placed_link import against_siblings, placed_summary, ranks_of

# How to compress gradients, and how to accumulate them, where the weights are sharded.
_SHARDED_WORDS = (
    "16-bit gradients (FSDP's reduce_dtype, or DeepSpeed's communication_data_type)",
    "two passes for each update, the first with FSDP's gradient sync off",
)


def describe_slow_link(transfer: TransferFault, evidence: Evidence, replay: Replay) -> Fault:
    table, cost = replay.table, transfer.cost
    place = place_link(replay)
    is_inside = evidence.transport.verdict == "single-host" or bool(place and place.is_inside_hosts)
    gbit_s = place.gbit_s if place else evidence.bandwidth.link_gbit_s if evidence.bandwidth else None
    gbit_s = gbit_s if replay.link.rate_is_known else None
    rated_gbit_s = None if is_inside else _rated_gbit_s(evidence)
    at_link_rate, saving_ms = None, None
    if rated_gbit_s and replay.link.gbit_s and replay.link.rate_is_known and replay.is_reliable:
        at_link_rate = Scenario(bus_gbit_s=rated_gbit_s)
        saving_ms = max(replay.saved_ms(at_link_rate), 0.0)
    lines = [
        *_what_costs(table, replay),
        *against_siblings(place),
        *(_against_rate(gbit_s, rated_gbit_s, saving_ms, place) if gbit_s and not is_inside else ()),
        *_doubts(cost, replay),
    ]
    link = None if is_inside else judge_link(evidence.load, table)
    verdict = link.words if link and link.state != "lossy" else "The link is too slow"
    if is_inside:
        verdict = "Transfers inside the host are too slow"
    summary = placed_summary(verdict, place, table) if place else _summary(verdict, evidence, table)
    advice = _inside_advice(evidence) if is_inside else _link_advice(evidence, gbit_s, rated_gbit_s)
    if link:
        lines = [*link.evidence, *lines]
        if link.state == "lossy":
            summary = f"{summary} {link.words}"
        advice = link.advice or (_when_full if link.state == "full" else _when_underused)(evidence)
    ranks = ranks_of(place, evidence)
    if place and ranks and not is_inside and not (link and link.state == "lossy"):
        whose = format_names(place.hosts) or format_ranks(ranks)
        advice = f"Compare the link of {whose} with the others': `hvd-timeline doctor` measures each."
    advice = " ".join(filter(None, [advice, _fewer_bytes(evidence, replay)]))
    if not is_large(cost.ms, replay):
        share = table.transfers_ms / table.mean_ms
        summary = (
            f"Transfers run for {share:.0%} of the step. They seem to overlap with compute, but may still cost time."
        )
        advice = "`hvd-timeline scale` measures the whole loss, by running each host alone."
    return Fault(
        id=FindingId.SLOW_TRANSFER,
        words=Words(summary, lines, advice),
        cause="link",
        cure=Cure(transfer.cure, at_link_rate=at_link_rate),
        link_state=link.state if link else None,
        ranks=ranks,
        hosts=list(link.hosts if link and link.hosts else place.hosts if place else []),
    )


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


def _own_calls_ms(table: StepTable) -> tuple[str, float]:
    """Of the program's own blocking calls, the kind that takes longest, and its time in a step."""
    rows = table.own
    is_own = (~rows.is_gradient | (rows.operation == ALLGATHER)) & (rows.waits >= PROBABLY_WAITS)
    is_own &= np.diff(rows.step, append=-1) == 0
    times_us = np.bincount(rows.operation, rows.link_us * is_own)
    return OPERATIONS[int(np.argmax(times_us))].lower(), float(times_us.max()) / len(table.steps) / 1e3


def _summary(verdict: str, evidence: Evidence, table: StepTable) -> str:
    operation, own_ms = _own_calls_ms(table)
    if own_ms > table.exposed_ms / 2:
        return f"{verdict}: the program waits {format_ms(own_ms)} per step for its own {operation} calls."
    size = float(table.steps.bytes.mean())
    if not size:
        return f"{verdict} for the job's {OPERATIONS[np.bincount(table.own.operation).argmax()].lower()} calls."
    if not evidence.bandwidth:
        return f"{verdict} for {format_bytes(size)} of gradients per step."
    stage = " in the MPI stage" if is_hierarchical(table.own) else ""
    rate = format_gbit_s(evidence.bandwidth.link_gbit_s)
    return f"{verdict}: {table.in_each_step}, {format_bytes(size)} of gradients travel at {rate}{stage}."


def _what_costs(table: StepTable, replay: Replay) -> Iterator[str]:
    yield (
        f"transfers take {format_ms(table.transfers_ms)} per step, "
        f"and the program waits for {format_ms(table.exposed_ms)} of that"
    )
    if table.last_rank:
        exit_ms = table.per_step_ms(table.last_rank.held_up_us[table.segments().first_row])
        if is_large(exit_ms, replay):
            yield f"other ranks finish these transfers after rank 0, and waiting for them adds {format_ms(exit_ms)}"
    if replay.link.follows_size:
        yield "larger collectives take longer, which points to the link and not to a slow rank"


def _against_rate(
    gbit_s: float, rated_gbit_s: float | None, saving_ms: float | None, place: LinkPlace | None
) -> Iterator[str]:
    if not rated_gbit_s:
        yield f"this rate is typical of {link_class(gbit_s)}"
        return
    subject = "these transfers" if place else "the gradients"
    line = f"{subject} travel at {gbit_s / rated_gbit_s:.1%} of the link's {format_gbit_s(rated_gbit_s)}"
    yield line + (f"; at the full rate, the step would be {format_ms(saving_ms)} shorter" if saving_ms else "")


def _doubts(cost: Estimate, replay: Replay) -> Iterator[str]:
    table, rows = replay.table, replay.table.own
    large_ms = WARNING_SHARE * table.mean_ms
    if cost.high_ms - cost.ms >= large_ms and not table.shows_work and not rows.on_stream.all():
        yield "the cost is higher if MPI's polling takes cores from compute; a timeline does not show that"
    if is_large(replay.unseen.hidden_ms, replay):
        yield f"the profiler slows the compute, which may hide {format_ms(replay.unseen.hidden_ms)} of the transfers"
    if is_large(replay.unseen.slowing_ms, replay):
        yield f"the transfers may make the compute beside them up to {format_ms(replay.unseen.slowing_ms)} longer"
    if is_large(both_ms := table.per_step_ms(table.late_input_us), replay):
        yield f"for {format_ms(both_ms)}, the GPU also waits for its DataLoader, so cure that first"
    assumed_ms = table.per_step_ms(rows.link_us[(rows.waits >= PROBABLY_WAITS) & (rows.waits < WAITS)])
    if cost.ms - cost.low_ms >= large_ms and assumed_ms >= large_ms:
        yield "the cost is lower if the program keeps computing during its own collective calls"


def _inside_advice(evidence: Evidence) -> str:
    if evidence.transport.carrier == "gloo":
        return "Gloo uses TCP even inside a host. Check that the host has a core to spare for each rank."
    return "Check PCIe links and peer-to-peer access (`hvd-timeline doctor`)."


def _link_advice(evidence: Evidence, gbit_s: float | None, rated_gbit_s: float | None) -> str:
    meter = evidence.context.framework.link_meter
    if not evidence.context.ranks:
        return "Give --ranks, so that the link's rate can be worked out."
    if not gbit_s:
        return f"Measure the link with {meter}, and check that the job uses the fastest one."
    if not rated_gbit_s:
        return (
            f"Check whether the hosts have a faster link: {meter} measures their links. If you know the "
            "rate, give --link."
        )
    if gbit_s >= FULL_SHARE * rated_gbit_s:
        return _when_full(evidence)
    return _when_underused(evidence)


def _when_full(evidence: Evidence) -> str:
    if not _fewest_ports(evidence) and any(len(host.active_ports) > 1 for host in evidence.hosts):
        return "That fills one port, but the hosts have several. Check that the job uses all of them."
    return "No option can speed up a full link. Send fewer bytes, or get a faster link."


def _when_underused(evidence: Evidence) -> str:
    meter = evidence.context.framework.link_meter
    return f"Measure the link with {meter}. Then run `hvd-timeline tune --out DIR -- COMMAND`."


def _fewer_bytes(evidence: Evidence, replay: Replay) -> str:
    """The ways to send less that the replay says would pay."""
    if not replay.is_reliable:
        return ""
    step_ms, sentences = replay.table.mean_ms, []
    framework = evidence.context.framework
    usual_words = framework.compression, framework.accumulation
    compression, accumulation = _SHARDED_WORDS if replay.table.gathers_weights else usual_words
    fp16_ms = replay.saved_ms(Scenario(fp16=True))
    if is_large(fp16_ms, replay):
        sentences.append(f"With {compression}, a step would be about {format_ms(fp16_ms)} shorter.")
    gain = 2 * step_ms / (step_ms - replay.saved_ms(Scenario(passes=2))) - 1
    if gain >= NOTE_SHARE:
        sentences.append(f"With {accumulation}, throughput would rise by about {gain:.0%}.")
    buckets_ms = replay.saved_ms(without(Loss.BUCKETS)) if replay.table.shows_work else 0
    if is_large(buckets_ms, replay):
        sentences.append(f"With a smaller bucket_cap_mb, a step would be up to {format_ms(buckets_ms)} shorter.")
    return " ".join(sentences)
