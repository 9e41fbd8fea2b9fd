"""What a detector returns. A fault is merged, priced and dated, and only then worded as a finding."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Protocol, TypeVar

from ..core.finding_ids import FindingId
from ..core.findings import Finding, LinkState, Severity
from ..core.settings import Settings
from ..core.stacks import Stack
from ..replay.scenario import Scenario
from .job import Job


class Facts(Protocol):
    """What a detector measured. It is a small dataclass in that detector's file."""

    def words(self, job: Job, /) -> Words:
        """Called last, and only for a fault that has come through merging."""


@dataclass(frozen=True)
class Words:
    """A fault with no cost, such as one that quotes a log, may give these as its facts."""

    summary: str
    evidence: Sequence[str] = ()
    advice: str = ""
    settings: Settings = field(default_factory=Settings)

    def words(self, job: Job, /) -> Words:
        return self


@dataclass(frozen=True)
class Explanation:
    """What the hosts' samples show of a fault's cause."""

    sentence: str = ""
    evidence: Sequence[str] = ()
    advice: str = ""  # it takes the place of the detector's


@dataclass(frozen=True)
class Cure:
    """The job without the fault. The replay gives its saving, which is the fault's cost."""

    scenario: Scenario
    after: Scenario = field(default_factory=Scenario)  # what is taken to be cured already
    is_suspicion: bool = False  # then the fault is never critical
    at_link_rate: Scenario | None = None  # transfers at the link's own rate, where that is known
    profiler_ms: float | None = 0  # so much of the saving is the profiler's own time; None if that is not known


@dataclass(frozen=True)
class Measured:
    """The step with a fault and without it, where no scenario can remove that fault."""

    step_ms: float
    without_ms: float
    range_ms: tuple[float, float] | None = None  # of the step without it
    gravest: Severity = "critical"
    has_own_steps: bool = False  # `step_ms` is not of the steps that are being judged


@dataclass(frozen=True)
class Price:
    ms: float  # for each step
    range_ms: tuple[float, float] | None = None
    against_link_ms: float | None = None
    step_ms: float | None = None  # the mean step that it is a part of, where that is not the recording's
    may_be_noise: bool = False  # it varies so much between the few steps that it may be no lasting loss


@dataclass(frozen=True)
class Elsewhere:
    """Other steps that show the same fault."""

    first_step: int
    stop_step: int
    cost_ms: float


@dataclass(frozen=True)
class Onset:
    """When a fault was there. With no argument, it was there all the time."""

    from_step: int | None = None
    from_time: str | None = None
    until_step: int | None = None
    until_time: str | None = None
    stretches: int = 1  # more, if it comes and goes
    steps: int = 0  # of those stretches
    elsewhere: Sequence[Elsewhere] = ()
    step_ms: float | None = None


@dataclass(frozen=True)
class LackOfCores:
    hosts: Sequence[str]
    most_ms: float


@dataclass(frozen=True, kw_only=True)
class Fault:
    id: FindingId
    facts: Facts
    severity: Severity = "note"  # pricing can raise it
    cause: str | None = None
    ranks: Sequence[int] = ()
    hosts: Sequence[str] = ()
    link_state: LinkState | None = None
    is_in_compute: bool = False  # its ranks are late because all of their compute takes longer
    stacks: Sequence[Stack] = ()
    explanation: Explanation | None = None
    cure: Cure | None = None
    measured: Measured | None = None  # in place of a cure
    onset: Onset = Onset()
    price: Price | None = None  # only pricing gives it

    # Merging sets these.
    caused_by: FindingId | None = None
    lack_of_cores: LackOfCores | None = None  # it may be a part of this fault's cost
    left_after: Sequence[FindingId] = ()  # its cost is what remains once these are cured
    is_hidden: bool = False  # by the compute: curing it would hardly shorten this job's step

    def words(self, job: Job | None = None) -> Words:
        return self.facts.words(job or Job())

    @property
    def summary(self) -> str:
        return self.words().summary

    @property
    def cost_ms_per_step(self) -> float | None:
        return self.price.ms if self.price else None

    def of_steps_that_take(self, step_ms: float) -> Fault:
        return replace(self, price=replace(self.price, step_ms=step_ms)) if self.price and self.price.ms else self


# Grouping and ordering work alike before the wording and after it.
Found = TypeVar("Found", Fault, Finding)


def note(name: FindingId, summary: str, advice: str = "") -> Fault:
    """A remark with no evidence and no cost."""
    return Fault(id=name, facts=Words(summary, advice=advice))
