"""All that a detector may look at."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property

from ..core.context import JobContext
from ..core.snapshot import Raised, Snapshot
from ..core.transport import Transport
from ..host_state.facts import HostFacts
from ..host_state.load import HostLoad
from ..host_state.samples import Samples
from ..host_state.slow_paths import SlowPaths, find_slow_paths
from ..logs.facts import LogFacts
from ..recording.history import StepHistory
from ..recording.phases import PhaseRecord
from ..recording.profile import Profile
from ..recording.recording import Recording
from ..recording.step_times import StepTimes
from ..replay.lockstep import Lockstep
from ..replay.model import Replay
from .bandwidth import Bandwidth
from .job import Job
from .transfer_faults import TransferFault


@dataclass(frozen=True)
class Evidence:
    facts: LogFacts
    context: JobContext
    transport: Transport
    hosts: Sequence[HostFacts] = ()
    step_times: StepTimes | None = None
    recording: Recording | None = None
    replay: Replay | None = None  # it holds the step table; None if no step was measured
    bandwidth: Bandwidth | None = None
    transfer_faults: Sequence[TransferFault] = ()
    history: StepHistory | None = None
    samples: Samples = field(default_factory=Samples)
    load: Sequence[HostLoad] = ()  # during the steps that are being judged
    snapshot: Snapshot | None = None  # where the ranks were when the job stood still
    raised: Sequence[Raised] = ()
    phases: PhaseRecord | None = None  # of the whole run
    lockstep: Lockstep | None = None  # the replay of those, for steps that are being judged and were not profiled
    level_ms: float = 0  # the mean of those steps

    @cached_property
    def host_of_rank(self) -> dict[int, str]:
        traced = {entry.rank: entry.host for entry in self.profile.ranks if entry.host} if self.profile else {}
        return traced | (self.step_times.hosts if self.step_times else {}) | self.samples.host_of_rank

    @cached_property
    def slow_paths(self) -> SlowPaths | None:
        return find_slow_paths(self.load)

    @property
    def job(self) -> Job:
        is_one_step = self.replay is not None and len(self.replay.table.steps) == 1
        first_unknown_step = self.recording.first_unknown_step if self.recording else None
        has_phases, is_logged = self.phases is not None, self.has_only_logged_steps
        return Job(self.context, self.host_of_rank, is_one_step, first_unknown_step, has_phases, is_logged)

    @property
    def is_window(self) -> bool:
        """Whether the recording holds only a few of the job's steps."""
        return self.recording is not None and self.recording.is_window

    @property
    def times_whole_steps(self) -> bool:
        """Whether most steps are known only by their length, as the CPU saw it."""
        return self.is_window or (self.history is not None and self.history.is_counted) or self.has_only_logged_steps

    @property
    def has_only_logged_steps(self) -> bool:
        return self.history is not None and self.history.is_logged

    @property
    def profile(self) -> Profile | None:
        return self.recording.profile if self.recording else None

    @property
    def may_use_gpus(self) -> bool:
        """Of a PyTorch job. Without a trace, only its backend or its log tells."""
        if self.profile:
            return self.profile.on_gpu
        if self.step_times and self.step_times.backend not in (None, "undefined"):
            return "nccl" in (self.step_times.backend or "")
        return self.transport.carrier == "nccl"
