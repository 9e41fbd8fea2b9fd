"""Answers a forecast's questions by replaying the recorded steps."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace

from ..analysis import Study
from ..core.errors import InputError
from ..core.finding_ids import FindingId
from ..core.units import counted
from ..diagnosis.evidence import Evidence
from ..diagnosis.pricing import FEW_STEPS
from ..replay.model import Estimate, Replay
from ..replay.scenario import Loss, Scenario
from .assumptions import assumptions, is_mpi_over_tcp
from .question import Question, usual_questions

_WEAKEN_A_FORECAST = (FindingId.MISSING_RANKS, FindingId.PROFILER_OVERHEAD)


@dataclass(frozen=True)
class Answer:
    name: str
    step_ms: float
    range_ms: list[float]
    throughput_ratio: float  # the whole job's samples a second, against the recording's
    throughput_range: list[float]
    hosts: int | None  # only where the question names a number
    assumptions: list[str]


@dataclass(frozen=True)
class Forecast:
    measured_ms: float
    recorded_hosts: int | None  # as known or assumed
    replay_error: float
    scenarios: list[Answer]
    notes: list[str]


def forecast(study: Study, question: Question, ranks_per_host: int | None = None) -> Forecast:
    """An empty question stands for all the usual ones. Raises InputError where the recording cannot answer."""
    evidence = study.diagnosis.evidence
    replay = _replay_of(study, ranks_per_host)
    notes = []
    if len(replay.table.steps) < FEW_STEPS:
        notes.append(f"Only {counted(len(replay.table.steps), 'step')} could be measured: record at least 20.")
    notes += [finding.summary for finding in study.analysis.findings if finding.id in _WEAKEN_A_FORECAST]
    if question != Question():
        if obstacle := _obstacle(question, evidence, replay):
            raise InputError(f"{study.name}: {obstacle}")
        questions = [question]
    else:
        pipeline = replay.table.pipeline
        usual = usual_questions(_cycle_ms(replay), pipeline.microbatches if pipeline else 0)
        obstacles = {one: _obstacle(one, evidence, replay) for one in usual if not _splits_a_replica(one, replay)}
        questions = [one for one, obstacle in obstacles.items() if not obstacle]
        about_hosts = {obstacle for one, obstacle in obstacles.items() if obstacle and one.hosts}
        notes += [f"More hosts are left out: {obstacle}." for obstacle in about_hosts]
    answers = [_answer(asked, evidence, replay) for asked in questions]
    return Forecast(replay.table.mean_ms, replay.hosts or evidence.context.ranks, replay.error, answers, notes)


def _cycle_ms(replay: Replay) -> float:
    return replay.table.cycle.length_us / 1e3


def _replay_of(study: Study, ranks_per_host: int | None) -> Replay:
    replay, ranks = study.diagnosis.evidence.replay, study.context.ranks
    if ranks == 1:
        raise InputError(f"{study.name} has one rank, so it shows no communication: record two ranks or more")
    if replay is None:
        lack = "holds no whole training step after warm-up" if study.analysis.timeline else "has no usable timeline"
        raise InputError(f"{study.name} {lack}: record at least 20 steps, as `hvd-timeline run` does")
    if not replay.is_reliable:
        raise InputError(
            f"{study.name}: our model of the step is off by {replay.error:.0%} for this job, so a forecast "
            "would be a guess; "
            "`hvd-timeline analyze` shows what is unexplained"
        )
    if not ranks_per_host:
        return replay
    if not ranks:
        raise InputError(f"{study.name} does not show its number of ranks: give --ranks with --ranks-per-host")
    if ranks % ranks_per_host:
        raise InputError(f"--ranks-per-host is {ranks_per_host}, which does not divide the job's {ranks} ranks")
    return Replay(replay.table, ranks // ranks_per_host)


def _obstacle(question: Question, evidence: Evidence, replay: Replay) -> str | None:
    """Why the recording cannot answer the question, if it cannot."""
    if question.cycle_ms is not None and replay.table.cycle.source == "none":
        return "only Horovod has a cycle; leave --cycle-time out"
    if obstacle := _obstacle_of_the_groups(question, replay):
        return obstacle
    if question.hosts and not evidence.bandwidth and replay.table.shows_work:
        return "the traces lack the gradients' sizes; profile with record_shapes=True"
    if (question.hosts or question.bus_gbit_s) and not evidence.context.ranks:
        return "the timeline does not show its number of ranks; give --ranks"
    if question.bus_gbit_s and not (replay.link.gbit_s and replay.link.rate_is_known):
        return "the timeline lacks the size of the collectives that take longest; give a factor, as in --bandwidth 2x"
    if question.hosts and replay.hosts == 1 and not question.bus_gbit_s:
        return "the job ran on one host, so no link was measured; give --hosts with a rate, as in --bandwidth 25Gb/s"
    return None


def _obstacle_of_the_groups(question: Question, replay: Replay) -> str | None:
    table, pipeline = replay.table, replay.table.pipeline
    if question.microbatches or question.balances_stages:
        if pipeline is None:
            return "the recording shows no pipeline; --microbatches and --balance-stages need one"
        if not pipeline.is_complete or not pipeline.microbatches:
            return "some of the pipeline's ranks have no trace, or its micro-batches are not clear; record all ranks"
    if not table.shows_work or table.collectives.is_gradient.any():
        if _splits_a_replica(question, replay):
            hosts = counted(_hosts_of_a_replica(replay), "host")
            return f"one copy of this model takes {hosts}, so --hosts must be a multiple of that"
        return None
    if question.hosts:
        return "no group of this job reduces gradients, so their cost is not known; record two data-parallel replicas"
    if question.fp16 or question.accumulate:
        return "no group of this job reduces gradients, and --fp16 and --accumulate change nothing else"
    return None


def _hosts_of_a_replica(replay: Replay) -> int:
    """The fewest hosts that hold a whole number of the model's copies."""
    if not replay.table.shows_work or not replay.hosts or not replay.table.replicas:
        return 1
    return replay.hosts // math.gcd(replay.hosts, replay.table.replicas)


def _splits_a_replica(question: Question, replay: Replay) -> bool:
    return bool(question.hosts and question.hosts % _hosts_of_a_replica(replay))


def _answer(question: Question, evidence: Evidence, replay: Replay) -> Answer:
    step = _step(question, evidence, replay)
    samples = float(question.accumulate or 1)
    if question.hosts:
        samples *= question.hosts / (replay.hosts or evidence.context.ranks or 1)

    def throughput_ratio(step_ms: float) -> float:
        return samples * replay.table.mean_ms / max(step_ms, 1e-3)

    return Answer(
        name=question.name,
        step_ms=step.ms,
        range_ms=[step.low_ms, step.high_ms],
        throughput_ratio=throughput_ratio(step.ms),
        throughput_range=[throughput_ratio(step.high_ms), throughput_ratio(step.low_ms)],
        hosts=question.hosts,
        assumptions=list(assumptions(question, evidence, replay)),
    )


def _step(question: Question, evidence: Evidence, replay: Replay) -> Estimate:
    causes = {fault.cause for fault in evidence.transfer_faults}
    left_out: set[Loss] = set()
    if question.no_late_ranks:
        left_out = {Loss.LATE_RANKS, Loss.SLOW_PEER} if "peer" in causes else {Loss.LATE_RANKS}
    if question.balances_stages:
        left_out.add(Loss.STAGES)
    scenario = Scenario(
        without=frozenset(left_out),
        bandwidth_factor=question.bandwidth_factor or 1,
        bus_gbit_s=question.bus_gbit_s,
        fp16=question.fp16,
        passes=question.accumulate or 1,
        cycle_us=None if question.cycle_ms is None else question.cycle_ms * 1e3,
        hosts=question.hosts,
        is_mpi_over_tcp=bool(question.hosts) and is_mpi_over_tcp(question, evidence, replay),
        microbatches=question.microbatches,
    )
    step = replay.step(scenario)
    limits_ms = [step.low_ms, step.high_ms]
    if scenario.is_mpi_over_tcp:  # another MPI, or other settings, may keep the link full
        limits_ms.append(replay.step(replace(scenario, is_mpi_over_tcp=False)).low_ms)
    # Where the link's share of the transfers is in doubt, the range also covers the case that all is a peer's.
    if None in causes or causes == {"peer"}:
        if question.no_late_ranks:
            limits_ms.append(replay.step(replace(scenario, without=scenario.without | {Loss.LINK})).low_ms)
        else:
            limits_ms.append(replay.step(replace(scenario, bandwidth_factor=1, bus_gbit_s=None, fp16=False)).ms)
    return Estimate(step.ms, min(limits_ms), max(limits_ms))
