"""How lost time becomes a severity."""

from __future__ import annotations

from ..model import Severity

# Shares of the mean step. Below the first, a loss is within what runs differ by anyway, and is not mentioned.
NOTE_SHARE, WARNING_SHARE, CRITICAL_SHARE = 0.05, 0.10, 0.30


def severity_of(cost_ms: float, step_ms: float, suspicion: bool = False) -> Severity:
    if cost_ms >= CRITICAL_SHARE * step_ms and not suspicion:
        return "critical"
    return "warning" if cost_ms >= WARNING_SHARE * step_ms else "note"
