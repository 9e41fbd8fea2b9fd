"""One level of the step time. A later, slower one is compared with it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from ..host_state.load import HostLoad
from ..recording.columns import Array
from ..recording.history import Stretch
from ..replay.lockstep import Lockstep


@dataclass(frozen=True)
class Level:
    first_step: int
    stop_step: int
    step_ms: float
    phase_ms: Array  # for each of PHASES
    bytes: float
    lost_ms: float | None  # to communication; None where no step of it is there in detail
    load: Sequence[HostLoad]
    lockstep: Lockstep | None = None
    input_ms: float | None = None  # the wait for data, where only the log gives it


def level_of(stretch: Stretch, lost_ms: float | None, load: Sequence[HostLoad], lockstep: Lockstep | None) -> Level:
    steps = stretch.steps
    first, stop, phase_ms = int(stretch.firsts[0]), int(stretch.stops[-1]), steps.phase_us.mean(axis=0) / 1e3
    return Level(first, stop, stretch.mean_ms, phase_ms, float(steps.bytes.mean()), lost_ms, load, lockstep)
