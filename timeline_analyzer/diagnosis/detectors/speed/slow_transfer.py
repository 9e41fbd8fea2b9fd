"""Transfers that lengthen the step, and the backlog that they leave on a GPU."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from ....core.finding_ids import FindingId
from ....core.findings import Finding
from ....core.settings import Settings
from ....core.units import format_ms, format_names
from ....recording.recording import Recording
from ....recording.table import StepTable
from ....replay.model import Replay
from ....replay.scenario import Loss, without
from ...evidence import Evidence
from ...pricing import priced
from ...transfer_faults import TransferFault
from ...transport.cures import link_meter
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
_QUEUE_SUMMARIES = {
    "link": "Collectives queue on the GPU behind slow transfers (a QUEUE stall).",
    "peer": "Collectives queue on the GPU because another rank's device is slow (a QUEUE stall), not the link.",
    "sporadic": "Now and then a transfer stalls, and the collectives behind it queue (a QUEUE stall).",
    None: (
        "Collectives queue on the GPU (a QUEUE stall). The timeline does not show whether the link or another "
        "rank is slow."
    ),
}


def has_backlog(table: StepTable, fault: TransferFault) -> bool:
    return table.per_step_ms(table.steps.queue_wait_us) > _BACKLOG_SHARE * max(fault.cost.ms, 0)


def detect(evidence: Evidence) -> Iterator[Finding]:
    replay, recording = evidence.replay, evidence.recording
    if replay is None or recording is None:
        return
    for number, fault in enumerate(evidence.transfer_faults):
        finding = priced(_describe(fault, evidence, replay), fault.cost, replay)
        if fault.cause == "link":
            yield finding
        # One backlog is reported once, with the first of its causes.
        if number == 0 and has_backlog(replay.table, fault):
            yield _queue_stall(finding, replay.table, recording)
        elif fault.cause == "peer":
            yield replace(finding, id=FindingId.SLOW_PEER, summary="Transfers wait for another rank's slow device.")
        elif fault.cause is None:
            yield finding


def _describe(fault: TransferFault, evidence: Evidence, replay: Replay) -> Finding:
    if fault.cause == "link":
        return describe_slow_link(fault.cost, evidence, replay)
    table = replay.table
    lines = [f"the program waits for {format_ms(table.per_step_ms(table.exposed_us()))} of transfers per step"]
    advice = _ADVICE[fault.cause].format(link_meter(evidence.context))
    if fault.cause == "sporadic":
        lines = [_stalled_steps(replay)]
    elif table.lacks_ranks:
        lines.append("that includes the wait for the ranks that have no trace")
        advice = "Record all ranks. That shows which it is."
    elif fault.cause is None and evidence.profile:
        lines.append("sends, and collectives of a group that the traces do not name, cannot be matched across ranks")
    elif fault.cause is None:
        lines.append("larger collectives do not take longer, and no delay repeats in every step")
    elif table.own.inside_us.any():
        lines.append("most of it is in the NCCL stages inside rank 0's host, not in the MPI stage between hosts")
    else:
        lines.append("in every step, the same collectives take far longer than their size needs")
    return Finding(
        id=FindingId.SLOW_TRANSFER,
        severity="note",
        summary="The program waits for its transfers. The timeline does not show whether the link or another "
        "rank is slow.",
        evidence=lines,
        advice=advice,
        cause=fault.cause,
    )


def _stalled_steps(replay: Replay) -> str:
    lost_us = replay.saved_us(without(Loss.STALLS))
    hit = np.flatnonzero(lost_us >= lost_us.mean())
    listed = format_names(replay.table.steps.number[hit].tolist(), 6)
    lost = format_ms(lost_us[hit].mean() / 1e3)
    return f"{len(hit)} of {len(lost_us)} steps ({listed}) lose {lost} each in transfers; the others lose little"


def _queue_stall(transfers: Finding, table: StepTable, recording: Recording) -> Finding:
    wait_ms = table.per_step_ms(table.steps.queue_wait_us)
    wait = f"collectives wait behind each other for {format_ms(wait_ms)} per step"
    labelled = recording.activities.get("QUEUE")
    if labelled and labelled.busy_ms < recording.steps.queue_wait_us.sum() / 2e3:
        wait += "; a trace viewer shows this as a gap before QUEUE"
    stall = replace(transfers, id=FindingId.QUEUE_STALL, summary=_QUEUE_SUMMARIES[transfers.cause])
    if transfers.cause != "link":
        return replace(stall, evidence=[*transfers.evidence, wait])
    advice = "The queue is only a symptom. It will go when the transfers are faster. More streams will not shorten it."
    return replace(stall, evidence=[wait], advice=advice, settings=Settings(), caused_by=transfers.id)
