"""Gathers the evidence: that of a whole run, and that of one stretch of it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ..core.context import JobContext
from ..core.transport import Transport
from ..host_state.load import HostLoad
from ..host_state.samples import Span
from ..logs.facts import Kind
from ..recording.history import StepHistory, Stretch
from ..recording.recording import Recording
from ..recording.step_times import StepTimes
from ..recording.table import StepTable
from ..replay.lockstep import Lockstep
from ..replay.model import Replay
from ..replay.unseen import unseen_cost
from .bandwidth import measure_bandwidth
from .evidence import Evidence
from .held_up import with_ranks_held_up
from .level import Level
from .transfer_faults import find_transfer_faults
from .transport.counters import judge_counters
from .transport.suspicion import suspect_tcp
from .transport.verdict import judge_transport

# A profile's few steps can fall between two samples. So the samples of this long around them count.
_PROFILE_SPAN_S = 5.0


def during(evidence: Evidence, history: StepHistory | None, stretch: Stretch | None) -> Evidence:
    """With what the hosts did in that stretch. Where the recording has no steps, with all that they did."""
    if not evidence.samples:
        return evidence
    spans = history.spans_s(stretch) if history and stretch else [evidence.samples.span]
    if spans and evidence.is_window:
        first_s, last_s = spans[0][0], spans[-1][1]
        margin_s = max(_PROFILE_SPAN_S - (last_s - first_s), 0) / 2
        # The job's start loads the hosts in its own way, so the span begins with its first step at the earliest.
        begin_s = min(max(first_s - margin_s, _first_step_s(evidence.history)), first_s)
        spans = [(begin_s, begin_s + last_s - first_s + 2 * margin_s)]
        return replace(evidence, load=_with_the_levels_peers(evidence, spans[0]))
    return replace(evidence, load=evidence.samples.load(spans) if spans else [])


def _with_the_levels_peers(evidence: Evidence, window: Span) -> list[HostLoad]:
    """A few seconds hold too few polls to compare the paths. So all steps of the profile's level count for those."""
    load, history = evidence.samples.load([window]), evidence.history
    spans = [span for stretch in history.stretches() for span in history.spans_s(stretch)] if history else []
    level = min((span for span in spans if span[1] >= window[0]), default=None)
    if level is None:
        return load
    wider = evidence.samples.load([(min(level[0], window[0]), max(level[1], window[1]))])
    peers = {host.host: host.peers for host in wider}
    return [replace(host, peers=peers.get(host.host, host.peers)) for host in load]


def _first_step_s(history: StepHistory | None) -> float:
    """Its time of day, or 0 if that is not known."""
    if history is None or history.epoch_us is None or not len(history.steps):
        return 0
    return (history.epoch_us + int(history.steps.begin_us[0])) / 1e6


def with_lockstep(evidence: Evidence, stretch: Stretch | None, usual: Level | None) -> Evidence:
    """With the replay of that stretch's light record, unless its steps are there in detail."""
    record, history = evidence.phases, evidence.history
    if not record or not history or not stretch or evidence.recording:
        return evidence
    # A row of the history can stand for two rows of the record.
    places = np.minimum(np.searchsorted(history.steps.number, record.rows.number), len(history.steps) - 1)
    is_chosen = np.isin(history.steps.number[places], stretch.steps.number) & record.rows.is_plain
    is_chosen &= record.rows.number <= history.steps.number[-1]
    if not is_chosen.any():
        return evidence
    earlier = usual.lockstep if usual else None
    step_ms = float(np.average(stretch.steps.length_us, weights=history.counts_of(stretch.steps))) / 1e3
    return replace(evidence, lockstep=Lockstep(record.of_rows(is_chosen), earlier), level_ms=step_ms)


def gather(evidence: Evidence) -> Evidence:
    facts, recording, step_times = evidence.facts, evidence.recording, evidence.step_times
    context = replace(
        evidence.context,
        settings=facts.settings | evidence.context.settings,
        rank0_on_one_core=evidence.context.rank0_on_one_core or "0" in facts.values(Kind.ONE_CORE),
    )
    wire = judge_counters(evidence.hosts, _job_bytes(recording, step_times), len(context.hosts))
    carrier = (recording.carrier if recording else None) or (step_times.carrier if step_times else None)
    evidence = replace(evidence, context=context, transport=judge_transport(facts, context, carrier, wire))
    evidence = with_table(evidence, recording.table if recording else None)
    if evidence.replay and evidence.bandwidth:
        table, faults = evidence.replay.table, evidence.transfer_faults
        return replace(evidence, transport=suspect_tcp(evidence.transport, context, table, evidence.bandwidth, faults))
    return evidence


def with_table(evidence: Evidence, table: StepTable | None) -> Evidence:
    if table is None:
        return replace(evidence, replay=None, bandwidth=None, transfer_faults=())
    steps = StepHistory(table.steps, evidence.recording.epoch_us) if evidence.recording else None
    meanwhile = during(evidence, steps, steps.whole()) if steps else replace(evidence, load=())
    if paths := meanwhile.slow_paths:
        table = with_ranks_held_up(table, paths, evidence.host_of_rank)
    unseen = unseen_cost(table, _profiler_ms(evidence, table), _core_wait_ms(meanwhile.load, table))
    replay = Replay(table, _host_count(evidence.transport, evidence.context), unseen)
    transfer_faults = find_transfer_faults(replay, paths)
    bandwidth = measure_bandwidth(table.own, replay.hosts)
    return replace(evidence, replay=replay, bandwidth=bandwidth, transfer_faults=transfer_faults)


def _profiler_ms(evidence: Evidence, table: StepTable) -> float:
    """The most that the profiler may add to a step."""
    overhead = evidence.step_times.overhead if evidence.step_times else None
    most_ms = table.mean_ms if overhead is None else max(table.mean_ms * overhead / (1 + overhead), 0)
    if evidence.profile and evidence.profile.on_gpu:  # it slows only the CPU, which shows as idle time of the GPU
        return min(most_ms, evidence.profile.longest_gpu_idle_ms)
    return most_ms


def _core_wait_ms(load: Sequence[HostLoad], table: StepTable) -> float | None:
    """The longest that a profiled rank waited for a core in a step. None without the hosts' samples."""
    shares = [rank.wait_share for host in load for rank in host.ranks]
    return max(shares) * table.mean_ms if shares and table.shows_work else None


def _job_bytes(recording: Recording | None, step_times: StepTimes | None) -> float | None:
    """What each host must have sent in the whole job, of which the profiler sees only a few steps."""
    if recording is None:
        return None
    table = recording.table
    if table and table.is_hybrid and all(group.hosts for group in table.groups):
        return _least_step_bytes_of_a_host(table) * (step_times.steps if step_times else len(recording.steps))
    if step_times and len(recording.steps):
        return float(recording.steps.bytes.min()) * step_times.steps
    return recording.job_bytes or float(recording.steps.bytes.sum())


def _least_step_bytes_of_a_host(table: StepTable) -> float:
    """A group inside a host uses no link, even if it carries the gradients."""
    sizes = np.bincount(table.collectives.group, table.collectives.whole_bytes, len(table.groups)) / len(table.steps)
    sent = {host: 0.0 for group in table.groups for host in group.hosts}
    for group, size in zip(table.groups, sizes.tolist(), strict=True):
        if len(group.hosts) > 1:
            for host in group.hosts[:1] if group.is_one_way else group.hosts:
                sent[host] += size
    return min(sent.values())


def _host_count(transport: Transport, context: JobContext) -> int | None:
    if transport.verdict == "single-host":
        return 1
    # A log that names one host may be that host's part of a larger job's.
    named = max(len(context.hosts), len(transport.hosts))
    return named if named > 1 else None
