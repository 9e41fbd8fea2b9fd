"""Gives each fault its cost, which is the step with it minus the step without it, and its severity."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from ..core.finding_ids import FindingId
from ..core.findings import SEVERITIES, Severity
from ..replay.model import Estimate, Replay
from .faults import Cure, Fault, Measured, Price
from .rhythm import period_of

# Shares of the mean step. Below the first, a loss is within what runs differ by anyway, and is not mentioned.
NOTE_SHARE, WARNING_SHARE, CRITICAL_SHARE = 0.05, 0.10, 0.30
# Small losses earn a warning together when they add up to this share of the step.
SUM_WARNING_SHARE = 0.2
# A narrower range than this share of the step is left out.
_NARROW_SHARE = 0.03
# Under this many measured steps, one odd step moves every figure.
FEW_STEPS = 5
# Fewer steps than this are only a sample of the job. Their cost must pass a warning's by this many standard errors.
_SAMPLE_STEPS, _STANDARD_ERRORS = 50, 2


def _severity_of(cost_ms: float, step_ms: float, gravest: Severity) -> Severity:
    severity: Severity = "warning" if cost_ms >= WARNING_SHARE * step_ms else "note"
    return max("critical" if cost_ms >= CRITICAL_SHARE * step_ms else severity, gravest, key=SEVERITIES.index)


def is_large(cost_ms: float, replay: Replay) -> bool:
    return cost_ms >= NOTE_SHARE * replay.table.mean_ms


def may_be_large(cost: Estimate, replay: Replay) -> bool:
    """A cost that is probably small is still mentioned if it could be worth a warning."""
    return is_large(cost.ms, replay) or cost.high_ms >= WARNING_SHARE * replay.table.mean_ms


def in_lockstep(saved_ms: float, step_ms: float, gravest: Severity = "critical") -> Measured | None:
    """What the replay of the light record saves. None if that is too small to be mentioned."""
    if saved_ms < NOTE_SHARE * step_ms:
        return None
    return Measured(step_ms, max(step_ms - saved_ms, 0), gravest=gravest, has_own_steps=True)


def as_a_suspicion(fault: Fault) -> Fault:
    """It is then never critical."""
    if fault.measured and fault.measured.gravest == "critical":
        return replace(fault, measured=replace(fault.measured, gravest="warning"))
    return fault


def price_all(faults: list[Fault], replay: Replay, lost_ms: float) -> list[Fault]:
    """`lost_ms` is what the step loses to all faults together."""
    faults = [priced(fault, replay) for fault in faults]
    return _with_a_warning(faults) if lost_ms >= SUM_WARNING_SHARE * replay.table.mean_ms else faults


def priced(fault: Fault, replay: Replay | None) -> Fault:
    if fault.measured:
        return _by_measurement(fault, fault.measured)
    return _by_replay(fault, fault.cure, replay) if fault.cure and replay else fault


def _by_measurement(fault: Fault, measured: Measured) -> Fault:
    step_ms, limits_ms = measured.step_ms, measured.range_ms
    price = Price(
        ms=step_ms - measured.without_ms,
        range_ms=limits_ms and (step_ms - limits_ms[1], step_ms - limits_ms[0]),
        step_ms=step_ms if measured.has_own_steps else None,
    )
    by_cost = _severity_of(price.ms, step_ms, measured.gravest)
    return replace(fault, severity=min(fault.severity, by_cost, key=SEVERITIES.index), price=price)


def _by_replay(fault: Fault, cure: Cure, replay: Replay) -> Fault:
    """Where the replay misses the measured step, the cost is withheld."""
    table = replay.table
    cost = _saving(cure, replay)
    is_sure = not cure.is_suspicion and len(table.steps) >= FEW_STEPS and replay.is_reliable
    may_be_noise = _may_be_noise(cure, cost, replay)
    by_cost = _severity_of(cost.ms, table.mean_ms, "note" if may_be_noise else "critical" if is_sure else "warning")
    severity = min(fault.severity, by_cost, key=SEVERITIES.index)
    if not replay.is_reliable:
        return replace(fault, severity=severity)
    is_narrow = cost.high_ms - cost.low_ms < _NARROW_SHARE * table.mean_ms
    price = Price(
        ms=max(cost.ms, 0.0),
        range_ms=None if is_narrow else (max(cost.low_ms, 0.0), cost.high_ms),
        against_link_ms=max(replay.saved_ms(cure.at_link_rate), 0.0) if cure.at_link_rate else None,
        may_be_noise=may_be_noise,
    )
    return replace(fault, severity=severity, price=price)


def _may_be_noise(cure: Cure, cost: Estimate, replay: Replay) -> bool:
    """Whether a cost passes a warning's share only within the noise of the steps.

    Say that one of 15 steps of 100 ms loses 180 ms. That is 12 ms a step, but its standard error is 12 ms too.
    A loss that may reach a fifth of the step, or that comes every so many steps, is never taken for noise.
    """
    steps, warning_ms = replay.table.steps, WARNING_SHARE * replay.table.mean_ms
    is_sample = FEW_STEPS <= len(steps) < _SAMPLE_STEPS
    if not is_sample or cost.ms < warning_ms or cost.high_ms >= SUM_WARNING_SHARE * replay.table.mean_ms:
        return False
    lost_ms = (replay.saved_us(cure.scenario) - replay.saved_us(cure.after)) / 1e3
    error_ms = float(lost_ms.std(ddof=1) / np.sqrt(len(steps)))
    return cost.ms - _STANDARD_ERRORS * error_ms < warning_ms and not period_of(steps.number[lost_ms > cost.ms])


def _saving(cure: Cure, replay: Replay) -> Estimate:
    saving = replay.saving(cure.scenario, cure.after)
    if cure.profiler_ms is None:
        return replace(saving, low_ms=0)
    if not cure.profiler_ms:
        return saving
    return Estimate(*(max(ms - cure.profiler_ms, 0) for ms in (saving.ms, saving.low_ms, saving.high_ms)))


def _with_a_warning(faults: list[Fault]) -> list[Fault]:
    """Makes the costliest loss a warning, if each one alone is too small for that."""
    losses = [fault for fault in faults if fault.price and fault.id not in (FindingId.SLOWDOWN, FindingId.TCP_FALLBACK)]
    if not losses or any(fault.severity != "note" for fault in losses):
        return faults
    costliest = max(losses, key=lambda fault: (fault.cost_ms_per_step or 0, not fault.caused_by))
    return [replace(fault, severity="warning") if fault is costliest else fault for fault in faults]
