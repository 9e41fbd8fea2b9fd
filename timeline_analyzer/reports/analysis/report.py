"""The report of `analyze` and `run`."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import asdict
from typing import Any

from ...analysis import Analysis, Study
from ...core.finding_ids import FindingId
from ...core.findings import Finding
from ...core.transport import Transport
from ...core.units import counted, format_bytes, format_gbit_s, format_ms, format_names, format_range_ms
from ...diagnosis.kinds import kind_of
from ...diagnosis.ordering import finding_groups
from ...diagnosis.phase_figures import phase_figures
from ...diagnosis.pricing import FEW_STEPS, NOTE_SHARE, WARNING_SHARE
from ...diagnosis.transport.libraries import library_name
from ...logs.facts import Kind
from ...recording.history import time_of_day
from ..rendering.document import Block, Callout, Code, Document, Heading, Paragraph, Table
from ..stacks import stack_blocks
from .breakdown import breakdown, groups_table
from .findings import cost_in_words, group_callout, headline, of_step
from .history import load_table, running_in_words, stretches_table
from .profile import collectives_in_words, phases_table, recorder_in_words
from .traffic import paths_in_words, traffic_table
from .whole_run import light_phases_table, wall_time_in_words

SCHEMA = 1
_LATEST_RANKS_SHOWN, _HOSTS_SHOWN = 8, 64
# With fewer timed lines, a log says too little of how steady its steps are.
_STEADY_STEPS = 20
_NAME_THE_TRANSPORT = (FindingId.TCP_FALLBACK, FindingId.TCP_IN_USE, FindingId.TRANSPORT_UNKNOWN)
_ABOUT_OWN_WORK = (FindingId.NEGOTIATION_DELAY, FindingId.UNBALANCED_PIPELINE)
_IN_THE_PHASES = (FindingId.NEGOTIATION_DELAY, FindingId.INPUT_BOUND, FindingId.GC_PAUSES, FindingId.SLOWDOWN)
_ONLY_TIMED = "No diagnosis: the steps were timed, but no trace shows where their time goes."
_VERDICTS = {
    "rdma": "RDMA",
    "tcp": "TCP",
    "mixed": "RDMA and TCP mixed",
    "unknown": "unknown",
    "single-host": "one host",
}


def analysis_json(study: Study) -> dict[str, Any]:
    record = study.record
    run: dict[str, Any] | None = None
    if record:
        run = {"command": record.command, "hosts": record.hosts, "outcome": asdict(record.outcome)}
    if run and study.heartbeat:
        run |= {"seen": time_of_day(study.heartbeat.time), "silent_s": study.heartbeat.silent_s}
    return {"schema": SCHEMA, **asdict(study.analysis), "run": run}


def analysis_document(study: Study, detailed: bool = False) -> Document:
    """Without `detailed`, it fits one screen in the usual case."""
    analysis = study.analysis
    callouts = list(group_callouts(analysis, study.context.spelling, detailed))
    alarms = [callout for callout in callouts if callout.severity != "note"]
    blocks: list[Block] = [*alarms] if alarms else [Paragraph(_without_alarm(analysis), strong=True)]
    if alarms:
        blocks += _total_loss(analysis)
    account = wall_time_in_words(analysis.wall_time, is_running=study.heartbeat is not None)
    has_ended_badly = any(kind_of(finding).is_fatal for finding in analysis.findings)
    blocks += _stacks(analysis, detailed)
    blocks = [*blocks, *account] if has_ended_badly else [*account, *blocks]
    blocks += _light_phases(study, detailed) or _lateness(analysis, detailed)
    blocks += map(Paragraph, _facts(study))
    if not detailed:
        blocks += [*breakdown(analysis, detailed), *groups_table(analysis, detailed)]
    notes, stretches = callouts[len(alarms) :], list(stretches_table(analysis, detailed))
    blocks += [*notes, *stretches] if detailed else [*stretches, *notes]
    if detailed:
        from .mesh_pictures import mesh_pictures
        from .pictures import analysis_pictures

        blocks += mesh_pictures(study)
        blocks += [*breakdown(analysis, detailed), *groups_table(analysis, detailed)]
        blocks += analysis_pictures(study)
        blocks += load_table(analysis)
        blocks += _details(study)
    return Document(f"hvd-timeline: {study.name}", blocks)


def brief_document(analysis: Analysis, launcher: str | None) -> Document:
    """The findings and the step's breakdown, for a notebook."""
    callouts = list(group_callouts(analysis, launcher, detailed=False))
    is_alarmed = any(callout.severity != "note" for callout in callouts)
    blocks: list[Block] = [] if is_alarmed else [Paragraph(_without_alarm(analysis), strong=True)]
    return Document("hvd-timeline", [*blocks, *callouts, *breakdown(analysis, detailed=True)])


def describe_transport(transport: Transport) -> str:
    words = _VERDICTS[transport.verdict]
    if transport.basis == "bandwidth":
        return f"{words} suspected"
    if transport.fabric:
        words += f" through {transport.fabric}"
    return words + (" (fallback)" if transport.fallback else " with GPUDirect" if transport.gpudirect else "")


def _cost(finding: Finding, analysis: Analysis) -> str:
    return cost_in_words(finding, analysis.steps.mean_ms if analysis.steps else None, _is_one_step(analysis))


def _is_one_step(analysis: Analysis) -> bool:
    return analysis.steps is not None and analysis.steps.measured == 1


def _priced_causes(analysis: Analysis) -> list[Finding]:
    return [finding for finding in analysis.findings if finding.cost_ms_per_step is not None and not finding.caused_by]


def _stacks(analysis: Analysis, detailed: bool) -> Iterator[Block]:
    """On one screen, a hang shows only its culprit's. A traceback is in the log already."""
    for finding in analysis.findings:
        is_a_stall = finding.id == FindingId.STALLED_RANK
        yield from stack_blocks(finding.stacks if detailed else finding.stacks[:1] if is_a_stall else [], {})


def _total_loss(analysis: Analysis) -> Iterator[Block]:
    """Faults can overlap, so their total is not the sum of their costs."""
    steps, causes = analysis.steps, _priced_causes(analysis)
    if not steps or not steps.lost_ms or not steps.mean_ms or not causes or any(cause.step_ms for cause in causes):
        return
    largest_ms = max(finding.cost_ms_per_step or 0 for finding in causes)
    if steps.lost_ms - largest_ms >= NOTE_SHARE * steps.mean_ms:
        total = of_step(steps.lost_ms, steps.mean_ms, _is_one_step(analysis))
        yield Paragraph(f"All faults together cost {total}.", strong=True)


def verdict(analysis: Analysis) -> str:
    if alarms := [finding for finding in analysis.findings if finding.severity != "note"]:
        return headline(alarms[0]) + _cost(alarms[0], analysis)
    return _without_alarm(analysis)


def _without_alarm(analysis: Analysis) -> str:
    steps = analysis.steps
    ids = {finding.id for finding in analysis.findings}
    of_all_steps = [finding for finding in analysis.findings if finding.step_ms and finding.cost_ms_per_step]
    if analysis.phases and of_all_steps and not any(found.from_step or found.until_step for found in of_all_steps):
        return "There is no large fault, but the job loses some time."
    if of_all_steps:
        return "No fault costs much of the whole run, but some stretches of it were slower."
    if FindingId.COMPUTE_BOUND in ids and analysis.profile and not analysis.recorder:
        return "No communication fault lengthens the profiled steps much. The job's other steps were not timed."
    if FindingId.COMPUTE_BOUND in ids:
        return "No communication fault lengthens the step much."
    if FindingId.UNLIKE_THE_RUN in ids:
        return "The profiled steps show no large fault, but the job's other steps are slower."
    if any(finding.id == FindingId.CYCLE_UNKNOWN for finding in analysis.findings):
        return "No communication fault shows, but a long cycle cannot be ruled out."
    if steps and steps.measured and _may_lack_ranks(analysis):
        return "The recorded ranks hardly wait. But the other ranks may be waiting for them."
    if steps and 0 < steps.measured < FEW_STEPS and analysis.profile:
        return f"No large fault shows in {counted(steps.measured, 'step')}, but that is too few to be sure."
    if steps and steps.measured >= FEW_STEPS and steps.mean_ms and steps.lost_ms is not None:
        return _small_losses(analysis, steps.lost_ms, steps.mean_ms)
    if FindingId.NO_PROGRESS in ids:
        return "This does not show whether the job hangs, but it shows where to look."
    if analysis.phases and analysis.phases.steps < FEW_STEPS:
        return f"No large fault shows in {counted(analysis.phases.steps, 'step')}, but that is too few to be sure."
    if analysis.phases:
        return "The ranks' own work shows no large fault. Only a profile shows what communication costs."
    if analysis.timeline:
        return _ONLY_TIMED if analysis.recorder else "No diagnosis: the timeline holds too few steps."
    if any(finding.id == FindingId.DAMAGED_LOG for finding in analysis.findings):
        return "No diagnosis: the log may not be whole. What could be read of it shows no error."
    if any(finding.id == FindingId.LOGGED_ERROR for finding in analysis.findings):
        return "The log shows an error, but not that the job died of it."
    if any(finding.id == FindingId.JOB_STOPPED for finding in analysis.findings):
        return "No diagnosis: the job was stopped, and its log shows no error before that."
    if analysis.recorder:
        return _ONLY_TIMED
    if steps and steps.measured >= _STEADY_STEPS and not any(found.cost_ms_per_step for found in analysis.findings):
        return "The log shows no slowdown and no long pause. Only a recording shows where a step's time goes."
    known = analysis.transport.verdict != "unknown"
    source = "log and the counters show" if analysis.transport.basis == "counters" else "log shows"
    return (
        f"The {source} no fault. Only a timeline shows where the time goes."
        if known
        else "No diagnosis: too little evidence."
    )


def _small_losses(analysis: Analysis, lost_ms: float, step_ms: float) -> str:
    ids = {finding.id for finding in analysis.findings}
    limits_ms = analysis.steps.lost_range_ms if analysis.steps else None
    high_ms = limits_ms[1] if limits_ms else lost_ms
    if analysis.profile:
        is_in_doubt = FindingId.PROFILER_OVERHEAD in ids or high_ms - lost_ms >= NOTE_SHARE * step_ms
    else:
        is_in_doubt = high_ms - lost_ms >= WARNING_SHARE * step_ms
    if is_in_doubt:
        source = "profile" if analysis.profile else "timeline"
        loss = f"{format_range_ms(lost_ms, high_ms)} of each {format_ms(step_ms)} step"
        return f"The {source} does not show the exact cost of communication. It is {loss}."
    if FindingId.PIPELINE_BUBBLE in ids:
        return f"There is no large fault. Beside the bubble, small losses add up to {of_step(lost_ms, step_ms)}."
    if FindingId.BETWEEN_STEPS in ids:
        return f"The training steps lose only {of_step(lost_ms, step_ms)}, but the job also works between them."
    return f"There is no large fault. Small losses add up to {of_step(lost_ms, step_ms)}."


def _may_lack_ranks(analysis: Analysis) -> bool:
    profile, timeline = analysis.profile, analysis.timeline
    return bool(profile and timeline and (profile.missing_ranks or not timeline.ranks))


def group_callouts(analysis: Analysis, launcher: str | None, detailed: bool) -> Iterator[Callout]:
    step_ms = analysis.steps.mean_ms if analysis.steps else None
    for group in finding_groups(analysis.findings):
        yield group_callout(group, step_ms, launcher, detailed, _is_one_step(analysis))


def _the_job(study: Study) -> Iterator[str]:
    """Sentences on its size and its pace."""
    analysis, ranks = study.analysis, study.context.ranks
    steps, bandwidth = analysis.steps, analysis.bandwidth
    source = "profile" if analysis.profile else "timeline" if analysis.timeline else "log"
    if steps and steps.mean_ms and steps.median_ms:
        mean, median = format_ms(steps.mean_ms), format_ms(steps.median_ms)
        yield f"The {source} has {counted(steps.count, 'step')}" + (f" on {counted(ranks, 'rank')}." if ranks else ".")
        average = "Over the whole run, a" if analysis.stretches and not analysis.profile else "A"
        if analysis.profile and analysis.profile.pauses:
            average = "Without a pause, a"
        if steps.measured == 1:
            average = "The measured"
        yield f"{average} step takes {mean}" + ("." if mean == median else f" on average (median {median}).")
        names_the_link = any(f.id == FindingId.SLOW_TRANSFER and f.cause == "link" for f in analysis.findings)
        if steps.bytes and not names_the_link:
            rate = f", at a bus bandwidth of {format_gbit_s(bandwidth.bus_gbit_s)}" if bandwidth else ""
            yield f"It sends {format_bytes(steps.bytes)} of gradients{rate}."
    else:
        if ranks:
            yield f"The job has {counted(ranks, 'rank')}."
        if phases := analysis.phases:
            which = f"From step {phases.from_step:,} to step {phases.until_step - 1:,}"
            yield f"{which}, a step takes {format_ms(phases.step_ms)} on average."
        if analysis.timeline:
            yield f"The {source} has {counted(analysis.timeline.collectives, 'collective')}."
    if analysis.profile and not (analysis.profile.shows_phases and steps and steps.measured > 1):
        yield from collectives_in_words(analysis.profile)


def _the_logs_rate(study: Study) -> Iterator[str]:
    analysis, steps, throughput = study.analysis, study.analysis.steps, study.analysis.throughput
    if throughput:
        yield f"The log reports {throughput.value:,.6g} {throughput.unit or 'for --metric'}."
        if throughput.step_ms and not steps and not analysis.phases:
            yield f"A step takes {format_ms(throughput.step_ms)}."
        if throughput.is_running_mean:
            yield "That rate is a running mean since the start, so warm-up and pauses count in it."
        if throughput.counts == "unknown":
            yield "It does not say whether that is the whole job's rate, or one rank's."
    if study.diagnosis.evidence.has_only_logged_steps and study.facts.steps and study.facts.steps.is_sampled:
        yield "The log has so many steps that only evenly spread pieces of it were read for them."


def _facts(study: Study) -> Iterator[str]:
    analysis, transport = study.analysis, study.analysis.transport
    yield from filter(None, (" ".join(_the_job(study)), " ".join(_the_logs_rate(study))))
    library = f" ({library_name(transport, study.facts)})" if transport.carrier else ""
    is_sound = transport.verdict in ("rdma", "single-host") or (transport.fabric and transport.fallback is False)
    proof = f"; {transport.evidence[0]}" if is_sound else ""
    if not any(finding.id in _NAME_THE_TRANSPORT for finding in analysis.findings):
        yield f"Transport{library}: {describe_transport(transport)}{proof}"
    yield from paths_in_words(transport)
    yield from recorder_in_words(analysis.recorder)
    if study.heartbeat:
        yield running_in_words(study.heartbeat)
    elif study.record and not study.record.outcome.succeeded:
        yield f"The run failed or was stopped: {study.record.outcome.reason}."


def _light_phases(study: Study, detailed: bool) -> list[Block]:
    """For the steps of the first fault in the ranks' own work, if the profile does not show that fault."""
    analysis, evidence = study.analysis, study.diagnosis.evidence
    found = next((finding for finding in analysis.findings if finding.id in _IN_THE_PHASES and finding.step_ms), None)
    if not evidence.phases or not (found or not analysis.profile):
        return []
    first, stop = (found.from_step or 0, found.until_step or math.inf) if found else (0, math.inf)
    figures = phase_figures(evidence.phases.between(first, stop), evidence)
    return list(light_phases_table(figures, _HOSTS_SHOWN if detailed else _LATEST_RANKS_SHOWN)) if figures else []


def _lateness(analysis: Analysis, detailed: bool) -> Iterator[Block]:
    late = any(finding.id in _ABOUT_OWN_WORK for finding in analysis.findings)
    if analysis.profile:
        if late or detailed:
            yield from phases_table(analysis.profile, _LATEST_RANKS_SHOWN)
    elif analysis.rank_lateness and analysis.rank_lateness[0].late_ms_per_step and analysis.steps and late:
        rows = [
            [str(row.rank), format_ms(row.late_ms_per_step), f"{row.late_steps} of {analysis.steps.measured}"]
            for row in analysis.rank_lateness[: _HOSTS_SHOWN if detailed else _LATEST_RANKS_SHOWN]
        ]
        yield Table(["rank", "delay per step", "late steps"], rows, numeric=[0, 1, 2])


def _details(study: Study) -> Iterator[Block]:
    analysis = study.analysis
    if analysis.profile and len(analysis.profile.ranks) > _LATEST_RANKS_SHOWN and analysis.groups:
        yield Heading("More ranks' mean steps")
        yield from phases_table(analysis.profile, _HOSTS_SHOWN)
    if analysis.bandwidth:
        yield Heading("Bus bandwidth by size, in figures")
        rows = [
            [
                f"{format_bytes(row.from_bytes)} to {format_bytes(row.to_bytes)}",
                f"{row.collectives:,}",
                format_gbit_s(row.bus_gbit_s),
            ]
            for row in analysis.bandwidth.by_size
        ]
        yield Table(["size", "collectives", "bus bandwidth"], rows, numeric=[1, 2])
    if analysis.tensors:
        yield Heading("The tensors that cost most")
        rows = [
            [format_ms(row.transfer_ms_per_step), format_bytes(row.bytes_per_step), row.name[-300:]]
            for row in analysis.tensors
        ]
        yield Table(["transfer time per step", "size", "tensor"], rows, numeric=[0, 1])
    yield from traffic_table(analysis.transport)
    if analysis.transport.basis in ("counters", "log"):
        yield Heading(
            "What the log shows" if analysis.transport.basis == "log" else "What the counters and the log show"
        )
        by_verdict: dict[str, list[str]] = {}
        for host, host_verdict in analysis.transport.hosts.items():
            by_verdict.setdefault(_VERDICTS[host_verdict], []).append(host)
        yield from (Paragraph(f"{words}: {format_names(hosts, _HOSTS_SHOWN)}") for words, hosts in by_verdict.items())
        yield Code("\n".join(analysis.transport.evidence))
    versions = study.facts.pairs(Kind.VERSION) | (study.record.versions if study.record else {})
    if analysis.recorder and analysis.recorder.torch:
        versions["torch"] = analysis.recorder.torch
    if study.record:
        yield Heading("The command")
        yield Code(study.record.launched)
    if versions:
        yield Paragraph("Versions: " + ", ".join(f"{name} {version}" for name, version in versions.items() if version))
