"""Runs that were ended from outside, and so say nothing about their settings."""

from __future__ import annotations

import re
import signal
from typing import Literal

from ..analysis import Study
from ..logs.errors.rules import Role

# A setting that makes the job hang or crawl also runs into a limit. It cannot cause a preemption.
OutsideEnd = Literal["limit", "accident"]

_LOST_NODE = re.compile(r"(?i)node failure")
_TERMINATED = (128 + signal.SIGTERM, -signal.SIGTERM)


def outside_end(result: Study) -> OutsideEnd | None:
    """None for a run that ended by itself, or that the wrapper ended."""
    if result.record is None or result.record.outcome.status != "exited":
        return None
    errors = [error for error in result.facts.errors if not error.survived]
    for error in errors:
        is_cancelled = error.rule.name == "cancelled" and "CANCELLED" in error.line.text
        if (
            is_cancelled
            or error.rule.name == "preempted"
            or (error.rule.name == "host-lost" and _LOST_NODE.search(error.line.text))
        ):
            return "accident"
    if any(error.rule.name == "time-limit" for error in errors):
        return "limit"
    # A launcher also ends the other ranks with SIGTERM once one has failed.
    has_own_error = any(error.rule.role in (Role.CAUSE, Role.END, Role.ERROR) for error in errors)
    return "limit" if result.record.outcome.exit_code in _TERMINATED and not has_own_error else None
