"""What a diagnosis tells the user."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Literal

from .finding_ids import FindingId
from .settings import Settings
from .stacks import Stack

Severity = Literal["critical", "warning", "note"]
LinkState = Literal["full", "lossy", "underused"]

SEVERITIES: tuple[Severity, ...] = ("critical", "warning", "note")


@dataclass(frozen=True, kw_only=True)
class Finding:
    """One thing that was seen, what it costs and what to do about it."""

    id: str  # the value of a FindingId
    severity: Severity
    summary: str
    evidence: list[str]
    advice: str
    settings: Settings = field(default_factory=Settings)  # the options that the advice asks for
    cost_ms_per_step: float | None = None
    caused_by: str | None = None
    cause: str | None = None
    ranks: list[int] = field(default_factory=list)
    cost_range_ms: list[float] | None = None  # [low, high], where the evidence leaves doubt
    cost_against_link_ms: float | None = None  # what transfers at the link's own rate would save
    hosts: list[str] = field(default_factory=list)  # those that are named
    from_step: int | None = None  # where a fault that was not there from the start begins
    from_time: str | None = None  # that step's time of day, in ISO 8601
    until_step: int | None = None  # the first step without it, if it ended
    step_ms: float | None = None  # the mean step of its own stretch, where that is not the whole run
    link_state: LinkState | None = None
    stacks: list[Stack] = field(default_factory=list)  # the culprits' come first

    def __post_init__(self) -> None:
        object.__setattr__(self, "id", str(self.id))  # users get plain text

    @property
    def identity(self) -> tuple[object, ...]:
        """It stays the same while only the figures change."""
        return self.id, self.severity, self.cause, *self.ranks


def plain_note(name: FindingId, summary: str, advice: str = "") -> Finding:
    """A remark with no evidence and no cost."""
    return Finding(id=name, severity="note", summary=summary, evidence=[], advice=advice)
