"""Transfers that lengthen the step, and the backlog that they leave on a GPU."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from ....core.finding_ids import FindingId
from ....core.units import format_ms, format_names
from ....recording.recording import Recording
from ....recording.table import StepTable
from ....replay.model import Replay
from ....replay.scenario import Loss, without
from ...evidence import Evidence
from ...faults import Cure, Fault, Words
from ...load.late_reason import explain_lateness, reason_for
from ...load.link_state import judge_loss, with_packet_loss
from ...transfer_faults import TransferFault
from .slow_link import describe_slow_link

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
            slow = describe_slow_link(transfer, evidence, replay)
            yield slow
            if backlog:
                words = Words(_QUEUE_SUMMARIES["link"], [backlog], _SYMPTOM_ADVICE)
                yield replace(slow, id=FindingId.QUEUE_STALL, words=words, caused_by=slow.id)
        elif transfer.cause == "peer":
            yield _slow_peer(transfer, backlog, evidence, replay)
        elif backlog or transfer.cause is None:
            yield _unexplained(transfer, backlog, evidence, replay)


def _slow_peer(transfer: TransferFault, backlog: str | None, evidence: Evidence, replay: Replay) -> Fault:
    share = max(transfer.cost.ms, 0) / replay.table.mean_ms
    reason = reason_for(evidence.load, share, []) if replay.is_reliable else None
    summary = _QUEUE_SUMMARIES["peer"] if backlog else "Transfers wait for another rank's slow device."
    ranks = reason.ranks if reason else []
    if ranks:
        verb = "is" if len(ranks) == 1 else "are"
        summary = f"{evidence.with_hosts(ranks, begins_sentence=True)} {verb} late, and the others wait."
    return Fault(
        id=FindingId.QUEUE_STALL if backlog else FindingId.SLOW_PEER,
        words=_words(summary, transfer, backlog, evidence, replay),
        cause="peer",
        ranks=ranks,
        explanation=explain_lateness(evidence.load, reason, ranks, has_own_advice=True),
        cure=Cure(transfer.cure),
    )


def _unexplained(transfer: TransferFault, backlog: str | None, evidence: Evidence, replay: Replay) -> Fault:
    """Transfers that stall now and then, or whose cause the recording does not show."""
    summary = _QUEUE_SUMMARIES[transfer.cause] if backlog else _LINK_OR_PEER
    if transfer.cause is None and judge_loss(evidence.load):
        summary = "The job waits for its transfers."
    fault = Fault(
        id=FindingId.QUEUE_STALL if backlog else FindingId.SLOW_TRANSFER,
        words=_words(summary, transfer, backlog, evidence, replay),
        cause=transfer.cause,
        cure=Cure(transfer.cure),
    )
    return with_packet_loss(fault, evidence.load)


def _words(summary: str, transfer: TransferFault, backlog: str | None, evidence: Evidence, replay: Replay) -> Words:
    table = replay.table
    lines = [f"the program waits for {format_ms(table.exposed_ms)} of transfers per step"]
    advice = _ADVICE[transfer.cause].format(evidence.context.framework.link_meter)
    if transfer.cause == "sporadic":
        lines = [_stalled_steps(replay)]
    elif table.lacks_ranks:
        lines.append("that includes the wait for the ranks that have no trace")
        advice = "Record all ranks. That shows which it is."
    elif transfer.cause is None and table.shows_work:
        lines.append("most of them could not be matched across ranks, since the traces do not name their group or peer")
    elif transfer.cause is None:
        lines.append("larger collectives do not take longer, and no delay repeats in every step")
    elif table.own.inside_us.any():
        lines.append("most of it is in the NCCL stages inside rank 0's host, not in the MPI stage between hosts")
    else:
        lines.append("in every step, the same collectives take far longer than their size needs")
    return Words(summary, [*lines, backlog] if backlog else lines, advice)


def _stalled_steps(replay: Replay) -> str:
    lost_us = replay.saved_us(without(Loss.STALLS))
    hit = np.flatnonzero(lost_us >= lost_us.mean())
    listed = format_names(replay.table.steps.number[hit].tolist(), 6)
    lost = format_ms(lost_us[hit].mean() / 1e3)
    return f"{len(hit)} of {len(lost_us)} steps ({listed}) lose {lost} each in transfers; the others lose little"


def _backlog(table: StepTable, recording: Recording) -> str:
    wait_ms = table.per_step_ms(table.steps.queue_wait_us)
    wait = f"collectives wait behind each other for {format_ms(wait_ms)} per step"
    labelled = recording.activities.get("QUEUE")
    if labelled and labelled.busy_ms < recording.steps.queue_wait_us.sum() / 2e3:
        wait += "; a trace viewer shows this as a gap before QUEUE"
    return wait
