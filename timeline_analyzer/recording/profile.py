"""What profiler traces show beyond the step table. These are also the fields of `profile` in JSON."""

from __future__ import annotations

from dataclasses import dataclass, field

# The parts of a rank's own time, in their order within a step.
WORK_PHASES = ("input", "forward", "backward", "optimizer")
# With more pauses than this, the profiled steps are taken for a fair sample of them.
MOST_RARE_PAUSES = 2


@dataclass(frozen=True, kw_only=True)
class RankProfile:
    rank: int
    host: str | None
    file: str
    device: int | None = None  # its number on its host, where a file has several or does not give the rank
    clock_offset_ms: float  # how far its clock is ahead of the first rank's

    # Of the whole file:
    steps: int
    step_ms: float | None  # their mean, as the CPU saw them
    communication_ms: float  # some collective was running, or waiting for a peer
    exposed_communication_ms: float  # of that, the time with no compute beside it
    gpu_idle_ms: float | None

    # Means of the measured steps. They are None if there is none. Phases and waiting add up to the step.
    phase_ms: dict[str, float] | None = None
    waiting_ms: float | None = None  # for collectives
    loader_ms: float | None = None  # of the phases, the time in which the device waited for a DataLoader
    input_wait_ms: float | None = None  # that time, and a GPU's other waits before the forward pass
    launch_ms: float | None = None  # of the phases, the time in which the GPU waited for a kernel launch


@dataclass(frozen=True, kw_only=True)
class ProfiledPause:
    step: int
    ms: float  # beyond a usual step
    ranks: list[int]  # those that worked meanwhile
    phase: str | None  # one of WORK_PHASES, or "transfer"


@dataclass(frozen=True, kw_only=True)
class Compilation:
    step: int
    ms: float  # for which it held the job up
    function: str  # empty where that is not known


@dataclass(frozen=True, kw_only=True)
class Profile:
    ranks: list[RankProfile]
    missing_ranks: list[int]
    on_gpu: bool
    shows_phases: bool = True  # otherwise only the sum of a rank's phases means anything
    shows_forward: bool  # otherwise the forward pass counts as input
    skipped_events: int
    remarks: list[str]  # what was left out or assumed
    pauses: list[ProfiledPause] = field(default_factory=list)  # their steps are not among the measured ones
    compilations: list[Compilation] = field(default_factory=list)  # nor are those of the long ones among these

    @property
    def longest_gpu_idle_ms(self) -> float:
        """In a step, of the GPU that waits longest for its own CPU."""
        return max((entry.launch_ms or 0) + (entry.input_wait_ms or 0) for entry in self.ranks)
