"""All that a detector may look at."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field

from ..core.context import JobContext
from ..core.transport import Transport
from ..hosts.facts import HostFacts
from ..hosts.load import HostLoad
from ..hosts.samples import Samples
from ..logs.facts import LogFacts
from ..recording.history import StepHistory
from ..recording.profile import Profile
from ..recording.recording import Recording
from ..recording.step_times import StepTimes
from ..replay.model import Replay
from .bandwidth import Bandwidth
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
