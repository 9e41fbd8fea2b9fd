"""The one figure that a run is ranked by, or why it has none."""

from __future__ import annotations

import re
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Literal

from ...analysis import Study
from ...comparison.headings import counts_steps
from ...comparison.work import OF_A_RATE, OF_STEPS, WorkQuestion
from ...core.context import PER_RANK, Throughput
from ...core.errors import InputError
from ...core.finding_ids import FindingId
from ...core.settings import Settings
from ...diagnosis.detectors.limits.throughput_unknown import suggested_metric
from ...diagnosis.kinds import kind_of
from ...logs.blocks import line_blocks
from ...options.intent import asks_for_tcp, rdma_requests
from ...store.run import LOG
from ...store.run_parts import parts_in
from ...store.sweep_record import Measure
from ...streams import Source, plain_or_compressed, text_of

# It ends the unit of a rate that may be the whole job's, or one rank's.
_AS_PRINTED = " as printed"
_TAIL_BYTES = 16_384
_STOPS_A_JOB = (FindingId.MEMLOCK_LIMIT, FindingId.QUEUES_REJECTED)
# The lines that we turned on, and the launcher's closing words, say nothing of why a job failed.
_NO_CLUE = re.compile(r"\[[\w.-]+:\d+\] (mca: |select|check:|\w+=)| INFO | DIAG |^[\s=-]*$")


def available_measure(
    studies: Sequence[Study], metric: str | None, allow_step_time: bool = True
) -> tuple[Measure | None, str]:
    """The best measure that most runs offer, and its unit."""
    if metric is not None:
        return "metric", ""
    rates = [rate for result in studies if (rate := result.analysis.throughput) and not _is_outdone(rate, result)]
    stepped = sum(bool(result.analysis.steps and result.analysis.steps.mean_ms) for result in studies) * allow_step_time
    counted = sum(bool(result.analysis.recorder and result.analysis.recorder.step_ms) for result in studies)
    if counted > len(rates):
        return "step-rate", "steps/s" + PER_RANK
    if stepped and any(result.analysis.timeline for result in studies):
        rates = [rate for rate in rates if not counts_steps(rate.unit)]  # a log rounds its times
    if rates and len(rates) >= stepped and len(set(map(_unit_of, rates))) == 1:
        return "throughput", _unit_of(rates[0])
    return ("step-time", "ms") if stepped else (None, "")


def _is_outdone(rate: Throughput, result: Study) -> bool:
    """The recorder counts steps more exactly than a log, and leaves no doubt whose they are."""
    is_counted = bool(result.analysis.recorder and result.analysis.recorder.step_ms)
    return is_counted and (counts_steps(rate.unit) or rate.counts == "unknown")


def _unit_of(rate: Throughput) -> str:
    return rate.unit + _AS_PRINTED * (rate.counts == "unknown")


def without_its_scope(unit: str) -> str:
    return unit.removesuffix(PER_RANK).removesuffix(_AS_PRINTED)


def question_of(unit: str) -> WorkQuestion | None:
    """What a figure in this unit leaves open, when sizes are compared by it."""
    if unit.endswith(_AS_PRINTED):
        return OF_A_RATE
    return OF_STEPS if unit.endswith(PER_RANK) and counts_steps(unit) else None


def figure_of(result: Study, measure: Measure | None, metric: str | None, unit: str) -> tuple[float | None, str | None]:
    steps, throughput = result.analysis.steps, result.analysis.throughput
    if measure == "step-rate":
        step_ms = result.analysis.recorder.step_ms if result.analysis.recorder else None
        return (1e3 / step_ms, None) if step_ms else (None, "it ran too few steps of an optimizer")
    if measure == "run-time":
        seconds = result.record.outcome.seconds if result.record else None
        return (seconds, None) if seconds else (None, "its time was not recorded")
    if measure == "step-time":
        return (steps.mean_ms, None) if steps and steps.mean_ms else (None, "it shows too few steps")
    if throughput and measure == "throughput" and _unit_of(throughput) != unit:
        return None, f"it printed its rate in {throughput.unit}, and the other runs in {unit}"
    if throughput and measure:
        return (
            (throughput.value, None)
            if throughput.value > 0
            else (None, f"its figure is {throughput.value:g}, not above 0")
        )
    if metric is not None:
        return None, f"it printed nothing that matches --metric {metric!r}"
    if measure:
        return None, "it printed no throughput line"
    if throughput:
        return None, f"its rate is in {throughput.unit}, and that of another run is not"
    return (
        None,
        f"it printed no throughput line: give {suggested_metric(result.facts) or '--metric REGEX'} to find its figure",
    )


def failure_of(result: Study) -> tuple[Literal["ok", "failed", "timeout"], str | None]:
    if result.record is None or result.record.outcome.succeeded:
        return "ok", None
    outcome = result.record.outcome
    alarms = [found for found in result.analysis.findings if found.severity != "note"]
    clues = [found.summary for found in alarms if kind_of(found).is_fatal or found.id in _STOPS_A_JOB]
    return "timeout" if outcome.status == "timeout" else "failed", ": ".join([outcome.reason, *clues[:1]])


def log_tail(folder: Path, count: int = 40) -> list[str]:
    tail = b""
    if log := plain_or_compressed(next(iter(parts_in(folder)), folder) / LOG):
        with suppress(InputError):
            for block in line_blocks(Source(log)):
                tail = (tail + block)[-_TAIL_BYTES:]
    lines = text_of(tail).splitlines()
    return [line[:200] for line in lines if not _NO_CLUE.search(line)][-count:]


def fell_back(result: Study, swept: Settings) -> bool:
    """Whether the run was meant to use RDMA and did not. One that asked for TCP got what it asked for."""
    transport, settings = result.analysis.transport, result.context.settings
    is_proved = transport.basis in ("counters", "log")
    if not is_proved or transport.verdict not in ("tcp", "mixed") or asks_for_tcp(swept, transport.carrier):
        return False
    if rdma_requests(swept) or swept.env.get("NCCL_IB_DISABLE") == "0":
        return True
    return bool(transport.fallback) and not asks_for_tcp(settings, transport.carrier)
