"""How a replay's result becomes a finding's cost and severity."""

from __future__ import annotations

from dataclasses import replace

from ..core.findings import Finding, Severity
from ..replay.model import Estimate, Replay

# Shares of the mean step. Below the first, a loss is within what runs differ by anyway, and is not mentioned.
NOTE_SHARE, WARNING_SHARE, CRITICAL_SHARE = 0.05, 0.10, 0.30
# A narrower range than this share of the step is left out.
_NARROW_SHARE = 0.03
# Under this many measured steps, one odd step moves every figure.
FEW_STEPS = 5


def severity_of(cost_ms: float, step_ms: float, suspicion: bool = False) -> Severity:
    if cost_ms >= CRITICAL_SHARE * step_ms and not suspicion:
        return "critical"
    return "warning" if cost_ms >= WARNING_SHARE * step_ms else "note"


def is_large(cost_ms: float, replay: Replay) -> bool:
    return cost_ms >= NOTE_SHARE * replay.table.mean_ms


def may_be_large(cost: Estimate, replay: Replay) -> bool:
    """A cost that is probably small is still mentioned if it could be worth a warning."""
    return is_large(cost.ms, replay) or cost.high_ms >= WARNING_SHARE * replay.table.mean_ms


def priced(finding: Finding, cost: Estimate, replay: Replay, suspicion: bool = False) -> Finding:
    """The finding with its cost and its severity. Where the replay misses the measured step, the cost is withheld."""
    table = replay.table
    suspicion = suspicion or len(table.steps) < FEW_STEPS or not replay.is_reliable
    finding = replace(finding, severity=severity_of(cost.ms, table.mean_ms, suspicion))
    if not replay.is_reliable:
        return finding
    is_narrow = cost.high_ms - cost.low_ms < _NARROW_SHARE * table.mean_ms
    limits_ms = None if is_narrow else [max(cost.low_ms, 0.0), cost.high_ms]
    return replace(finding, cost_ms_per_step=max(cost.ms, 0.0), cost_range_ms=limits_ms)
