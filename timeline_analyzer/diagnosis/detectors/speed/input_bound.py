"""All ranks wait for their input. One rank that waits longer than the others is a late rank."""

from __future__ import annotations

from collections.abc import Iterator

from msgspec import Struct

from ....core.finding_ids import FindingId
from ....core.units import format_ms
from ....replay.scenario import Loss, without
from ...evidence import Evidence
from ...faults import Cure, Fault, Words
from ...job import Job
from ...pricing import is_large


class InputWait(Struct, frozen=True):
    least_ms: float  # among the ranks that read input
    is_in_loader: bool
    on_gpu: bool

    def words(self, job: Job) -> Words:
        wait = f"{format_ms(self.least_ms)} or more"
        if not self.is_in_loader:
            devices, host = ("GPUs", "CPU") if self.on_gpu else ("devices", "script")
            outside = ", mostly outside any DataLoader" if job.context.framework.has_data_loaders else ""
            return Words(
                summary=f"The {devices} stand idle before each forward pass, "
                f"while the {host} fetches input or does other work.",
                evidence=[f"in an average step, that takes {wait}{outside}"],
                advice="Look at what the script does between the optimizer and the next forward pass: reading data, "
                "tokenising, logging. Fetch the next batch in the background. Network options will not help.",
            )
        device = "the GPU stands idle" if self.on_gpu else "a rank waits"
        pinning = " Pin its memory too." if self.on_gpu else ""
        return Words(
            summary="The ranks wait for their DataLoader.",
            evidence=[f"in an average step, {device} for {wait} while the next batch is fetched"],
            advice=f"Give the DataLoader more workers ({job.context.framework.loader_workers}).{pinning} "
            "If the hosts' cores are all busy, prepare the data beforehand. If they are not, move it to a faster disk. "
            "Network options will not help.",
        )


def detect_in_stretch(evidence: Evidence) -> Iterator[Fault]:
    replay, profile = evidence.replay, evidence.profile
    if replay is None or profile is None:
        return
    if not is_large(replay.saved_ms(without(Loss.INPUT)), replay):
        return
    in_loader_ms = sum(entry.loader_ms or 0 for entry in profile.ranks)
    all_input_ms = sum(entry.input_wait_ms or 0 for entry in profile.ranks)
    is_in_loader = in_loader_ms >= all_input_ms / 2
    # In a pipeline, only some stages read input.
    longest_ms = max(entry.input_wait_ms or 0 for entry in profile.ranks) if replay.table.is_pipeline else 0
    readers = [entry for entry in profile.ranks if (entry.input_wait_ms or 0) >= longest_ms / 2]
    least_ms = min((entry.loader_ms if is_in_loader else entry.input_wait_ms) or 0 for entry in readers)
    facts = InputWait(least_ms, is_in_loader, profile.on_gpu)
    yield Fault(id=FindingId.INPUT_BOUND, facts=facts, cure=Cure(without(Loss.INPUT)))
