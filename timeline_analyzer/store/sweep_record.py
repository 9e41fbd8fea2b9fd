"""What sweep.json and trial.json hold."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Literal

from ..core.findings import Finding
from ..core.settings import Settings
from ..core.transport import Verdict

_MOST = 10**7

Measure = Literal["metric", "throughput", "step-time", "step-rate", "run-time"]


@dataclass(frozen=True, kw_only=True)
class Configuration:
    name: str
    settings: Settings = field(default_factory=Settings)
    hosts: dict[str, int] = field(default_factory=dict)  # of a ladder's rung: ranks by host
    command: str = ""  # ready to paste
    edited_command: str = ""  # the same for a script that has been given the script's options itself, if there are any
    args: dict[str, str] = field(default_factory=dict)  # the program's own flags
    unbinds: bool = False  # the ranks may use all cores
    point: list[int] = field(default_factory=list)  # in a search: its choice on each axis

    def __post_init__(self) -> None:
        if not all(0 < ranks < _MOST for ranks in self.hosts.values()):
            raise ValueError(f"{self.name} gives a host an impossible number of ranks")


@dataclass(frozen=True, kw_only=True)
class Grid:
    """Every combination of one choice from each axis."""

    axes: list[list[Configuration]]  # a choice without a name is known by its settings
    fixed: Configuration = Configuration(name="")
    excluded: list[Settings] = field(default_factory=list)  # what has all of one of these is left out

    def __post_init__(self) -> None:
        if not all(self.axes):
            raise ValueError("an axis has no choice")


@dataclass(frozen=True, kw_only=True)
class SearchPlan:
    """Rounds 1 to `pairs` confirm the pick. Each run of the search has a later number of its own."""

    runs: int  # the most, of all kinds together
    pairs: int
    grids: list[Grid] | None = None  # a tuning has none until its cures have been tried
    pick: int | None = None  # set once the search is over; 0 if it found nothing to confirm

    def __post_init__(self) -> None:
        if not 0 <= 2 * self.pairs < self.runs < _MOST:
            raise ValueError("its number of runs is impossible")


@dataclass(frozen=True, kw_only=True)
class TriedCure:
    """It was tried in one diagnosed run, on top of the cures that were kept before it."""

    fault: Finding
    name: str
    configuration: int
    is_kept: bool
    is_gone: bool  # the fault
    change: float | None  # of the figure, against the run before; None if the run failed
    reason: str | None = None  # why it failed


@dataclass(frozen=True, kw_only=True)
class Tuning:
    checkup: list[Finding] | None = None  # `doctor`'s
    cures: list[TriedCure] = field(default_factory=list)
    cured: int = 0  # the configuration with all cures that were kept
    why_no_search: str | None = None


@dataclass(frozen=True, kw_only=True)
class SweepRecord:
    format: int
    kind: Literal["sweep", "scale", "tune"]
    command: list[str]
    launcher: str
    settings: Settings  # the command's own
    configurations: list[Configuration]  # the first is the baseline
    metric: str | None
    lower_is_better: bool
    repeats: int
    seed: int
    measure: Measure | None = None  # settled by the first run
    unit: str = ""
    skipped: dict[str, str] = field(default_factory=dict)  # reasons, by configuration
    state: Literal["unfinished", "finished", "out-of-budget", "baseline-failed"] = "unfinished"
    search: SearchPlan | None = None
    tuning: Tuning | None = None

    def __post_init__(self) -> None:
        if not 0 < self.repeats < _MOST:
            raise ValueError(f"{self.repeats} is no number of repeats")
        if self.kind == "scale" and not all(rung.hosts for rung in self.configurations):
            raise ValueError("a rung has no hosts")
        if (self.kind == "tune") != bool(self.search and self.tuning):
            raise ValueError("its kind does not fit its parts")
        named = [self.search.pick or 0] if self.search else []
        named += [self.tuning.cured, *(cure.configuration for cure in self.tuning.cures)] if self.tuning else []
        if not all(0 <= index < len(self.configurations) for index in named):
            raise ValueError("it names a configuration that it does not list")


@dataclass(frozen=True, kw_only=True)
class Trial:
    format: int
    configuration: int
    round: int
    status: Literal["ok", "failed", "timeout"]
    reason: str | None = None
    value: float | None = None
    transport: Verdict = "unknown"
    fell_back: bool = False
    seconds: float = 0.0

    def __post_init__(self) -> None:
        is_measured = self.value is not None and 1e-100 < self.value < 1e100
        if not is_measured and (self.status == "ok" or self.value is not None):
            raise ValueError(f"a run that is {self.status} cannot have the figure {self.value}")
        if min(self.configuration, self.round) < 0 or not 0 <= self.seconds < 1e9:
            raise ValueError("its configuration, round or time is impossible")
