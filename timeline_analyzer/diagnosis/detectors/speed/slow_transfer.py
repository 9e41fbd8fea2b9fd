"""Transfers that lengthen the step, and the backlog that they leave on a GPU."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from msgspec import Struct

from ....core.finding_ids import FindingId
from ....core.units import format_ms, format_names
from ....recording.recording import Recording
from ....recording.table import StepTable
from ....replay.model import Replay
from ....replay.scenario import Loss, without
from ...evidence import Evidence
from ...faults import Cure, Fault, Words
from ...job import Job
from ...load.late_reason import explain_lateness
from ...load.link_state import judge_loss, with_packet_loss
from ...transfer_faults import Cause, TransferFault
from .lateness import are_late, reason_of
from .slow_link import slow_link

# There is a backlog when collectives wait behind each other for this share of the lost time.
_BACKLOG_SHARE = 0.1

_ADVICE = {
    "peer": "Find the slow device: compare `nvidia-smi -q -d PERFORMANCE,CLOCK` on the hosts, look for other processes "
    "on the GPUs and for unequal batches, and run each host alone with `hvd-timeline scale`. "
    "Network options will not help.",
    "sporadic": "Look for what happens at those times: other jobs on the fabric, packet loss or pause frames (port "
    "counters, `netstat -s`), a checkpoint written over the same link, a peer's GPU held up.",
    None: "To find out which it is, measure the link alone (nccl-tests, or {}) and each host alone "
    "(`hvd-timeline scale`).",
}
_LINK_OR_PEER = (
    "The program waits for its transfers. The timeline does not show whether the link or another rank is slow."
)
_SYMPTOM_ADVICE = (
    "The queue is only a symptom. It will go when the transfers are faster. More streams will not shorten it."
)
_QUEUE_SUMMARIES = {
    "link": "Collectives queue on the GPU behind slow transfers (a QUEUE stall).",
    "peer": "Collectives queue on the GPU because another rank's device is slow (a QUEUE stall), not the link.",
    "sporadic": "Now and then a transfer stalls, and the collectives behind it queue (a QUEUE stall).",
    None: (
        "Collectives queue on the GPU (a QUEUE stall). The timeline does not show whether the link or another "
        "rank is slow."
    ),
}


class Backlog(Struct, frozen=True):
    ms: float  # in a step
    is_unlabelled: bool  # most of it lies outside the QUEUE spans

    def line(self) -> str:
        wait = f"collectives wait behind each other for {format_ms(self.ms)} per step"
        return f"{wait}; a trace viewer shows this as a gap before QUEUE" if self.is_unlabelled else wait

    def words(self, job: Job) -> Words:
        """As the effect of a slow link."""
        return Words(_QUEUE_SUMMARIES["link"], [self.line()], _SYMPTOM_ADVICE)


class Stalls(Struct, frozen=True):
    hit: list[int]  # the steps' numbers
    steps: int
    ms: float  # in each of those

    def line(self) -> str:
        steps = f"{len(self.hit)} of {self.steps} steps ({format_names(self.hit, 6)})"
        return f"{steps} lose {format_ms(self.ms)} each in transfers; the others lose little"


class WaitForTransfers(Struct, frozen=True, kw_only=True):
    """Where the link is not proved to be slow."""

    cause: Cause
    ranks: list[int]  # whose device is slow
    exposed_ms: float
    backlog: Backlog | None
    stalls: Stalls | None
    loses_packets: bool
    lacks_ranks: bool
    shows_work: bool
    is_inside_host: bool

    def words(self, job: Job) -> Words:
        lines = [self.stalls.line()] if self.stalls else list(self._evidence())
        advice = _ADVICE[self.cause].format(job.context.framework.link_meter)
        if self.lacks_ranks and not self.stalls:
            advice = "Record all ranks. That shows which it is."
        return Words(self._summary(job), [*lines, self.backlog.line()] if self.backlog else lines, advice)

    def _summary(self, job: Job) -> str:
        if self.ranks:
            return are_late(self.ranks, job)
        if self.cause is None and self.loses_packets:
            return "The job waits for its transfers."
        if self.backlog:
            return _QUEUE_SUMMARIES[self.cause]
        return "Transfers wait for another rank's slow device." if self.cause == "peer" else _LINK_OR_PEER

    def _evidence(self) -> Iterator[str]:
        yield f"the program waits for {format_ms(self.exposed_ms)} of transfers per step"
        if self.lacks_ranks:
            yield "that includes the wait for the ranks that have no trace"
        elif self.cause is None and self.shows_work:
            yield "most of them could not be matched across ranks, since the traces do not name their group or peer"
        elif self.cause is None:
            yield "larger collectives do not take longer, and no delay repeats in every step"
        elif self.is_inside_host:
            yield "most of it is in the NCCL stages inside rank 0's host, not in the MPI stage between hosts"
        else:
            yield "in every step, the same collectives take far longer than their size needs"


def has_backlog(table: StepTable, transfer: TransferFault) -> bool:
    return table.per_step_ms(table.steps.queue_wait_us) > _BACKLOG_SHARE * max(transfer.cost.ms, 0)


def detect_in_stretch(evidence: Evidence) -> Iterator[Fault]:
    replay, recording = evidence.replay, evidence.recording
    if replay is None or recording is None:
        return
    for number, transfer in enumerate(evidence.transfer_faults):
        # One backlog is reported once, with the first of its causes.
        backlog = _backlog(replay.table, recording) if number == 0 and has_backlog(replay.table, transfer) else None
        if transfer.cause == "link":
            slow = slow_link(transfer, evidence, replay)
            yield slow
            if backlog:
                yield replace(slow, id=FindingId.QUEUE_STALL, facts=backlog, caused_by=slow.id)
        elif transfer.cause == "peer":
            yield _slow_peer(transfer, backlog, evidence, replay)
        elif backlog or transfer.cause is None:
            name = FindingId.QUEUE_STALL if backlog else FindingId.SLOW_TRANSFER
            facts = _measure(transfer, backlog, [], evidence, replay)
            fault = Fault(id=name, facts=facts, cause=transfer.cause, cure=Cure(transfer.cure))
            yield with_packet_loss(fault, evidence.load)


def _slow_peer(transfer: TransferFault, backlog: Backlog | None, evidence: Evidence, replay: Replay) -> Fault:
    reason = reason_of(evidence, replay, transfer.cost, [])
    ranks = reason.ranks if reason else []
    return Fault(
        id=FindingId.QUEUE_STALL if backlog else FindingId.SLOW_PEER,
        facts=_measure(transfer, backlog, ranks, evidence, replay),
        cause="peer",
        ranks=ranks,
        explanation=explain_lateness(evidence.load, reason, ranks, has_own_advice=True),
        cure=Cure(transfer.cure),
    )


def _measure(
    transfer: TransferFault, backlog: Backlog | None, ranks: list[int], evidence: Evidence, replay: Replay
) -> WaitForTransfers:
    table = replay.table
    return WaitForTransfers(
        cause=transfer.cause,
        ranks=ranks,
        exposed_ms=table.exposed_ms,
        backlog=backlog,
        stalls=_stalls(replay) if transfer.cause == "sporadic" else None,
        loses_packets=judge_loss(evidence.load) is not None,
        lacks_ranks=table.lacks_ranks,
        shows_work=table.shows_work,
        is_inside_host=bool(table.own.inside_us.any()),
    )


def _stalls(replay: Replay) -> Stalls:
    lost_us = replay.saved_us(without(Loss.STALLS))
    hit = np.flatnonzero(lost_us >= lost_us.mean())
    return Stalls(replay.table.steps.number[hit].tolist(), len(lost_us), float(lost_us[hit].mean()) / 1e3)


def _backlog(table: StepTable, recording: Recording) -> Backlog:
    labelled = recording.activities.get("QUEUE")
    is_unlabelled = labelled is not None and labelled.busy_ms < recording.steps.queue_wait_us.sum() / 2e3
    return Backlog(table.per_step_ms(table.steps.queue_wait_us), bool(is_unlabelled))
