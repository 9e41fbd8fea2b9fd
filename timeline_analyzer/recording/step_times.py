"""The times of all steps of a job, as the recorder counted them."""

from __future__ import annotations

from dataclasses import dataclass, field

from ..core.transport import CARRIERS, Carrier
from .profile import Compilation


@dataclass(frozen=True, kw_only=True)
class StepTimes:
    """These are also the fields of `recorder` in JSON. The times are those of the lowest rank that counted on."""

    ranks: int
    hosts: dict[int, str]  # by rank, for the ranks that were counted
    backend: str | None
    torch: str | None  # its release; None for a JAX job
    steps: int  # of the whole job
    step_ms: float | None  # the mean after warm-up, with the profiler off
    profiled_steps: int
    overhead: float | None  # how much longer the median step took under the profiler, as a share
    pause_ms: float  # to start the profiler, and to write its trace
    problems: list[str]  # why some rank was not profiled
    median_step_ms: float | None = None  # of the same steps as `step_ms`
    before_window_ms: float | None = None  # the median of the steps just before the profiled ones
    after_window_ms: float | None = None
    is_slower_after_window: bool = False  # beyond the steps' noise
    libraries: list[str] = field(default_factory=list)  # those that wrap the model or run the loop, such as "ddp"
    compilations: list[Compilation] = field(default_factory=list)  # after the first step

    @property
    def carrier(self) -> Carrier | None:
        """None for a job with a backend for each kind of device."""
        return CARRIERS.get(self.backend or "")


@dataclass(frozen=True)
class Starts:
    """The times of day at which a job's first step ended. A job that was restarted has several."""

    own_s: float  # of the attempt that is read
    others_s: list[tuple[float, float]]  # of each other one, with the end of its last step
