"""All ranks wait for their input. One rank that waits longer than the others is a late rank."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from ....core.finding_ids import FindingId
from ....core.units import format_ms
from ....recording.profile import Profile
from ....replay.scenario import Loss, without
from ...evidence import Evidence
from ...faults import Cure, Fault, Words
from ...pricing import is_large


def detect_in_stretch(evidence: Evidence) -> Iterator[Fault]:
    replay, profile = evidence.replay, evidence.profile
    if replay is None or profile is None:
        return
    if not is_large(replay.saved_ms(without(Loss.INPUT)), replay):
        return
    in_loader_ms = sum(entry.loader_ms or 0 for entry in profile.ranks)
    all_input_ms = sum(entry.input_wait_ms or 0 for entry in profile.ranks)
    describe = _in_a_loader if in_loader_ms >= all_input_ms / 2 else _before_the_forward_pass
    # In a pipeline, only some stages read input.
    longest_ms = max(entry.input_wait_ms or 0 for entry in profile.ranks) if replay.table.is_pipeline else 0
    readers = [entry for entry in profile.ranks if (entry.input_wait_ms or 0) >= longest_ms / 2]
    words = describe(replace(profile, ranks=readers), replay.table.in_each_step)
    yield Fault(id=FindingId.INPUT_BOUND, words=words, cure=Cure(without(Loss.INPUT)))


def _before_the_forward_pass(profile: Profile, when: str) -> Words:
    idle_ms = min(entry.input_wait_ms or 0 for entry in profile.ranks)
    return Words(
        summary="The GPUs stand idle before each forward pass, while the CPU fetches input or does other work.",
        evidence=[f"{when}, that takes {format_ms(idle_ms)} or more, mostly outside any DataLoader"],
        advice="Look at what the script does between the optimizer and the next forward pass: reading data, "
        "tokenising, logging. Fetch the next batch in the background. Network options will not help.",
    )


def _in_a_loader(profile: Profile, when: str) -> Words:
    waits_ms = [entry.loader_ms or 0 for entry in profile.ranks]
    device = "the GPU stands idle" if profile.on_gpu else "a rank waits"
    return Words(
        summary="The ranks wait for their DataLoader.",
        evidence=[f"{when}, {device} for {format_ms(min(waits_ms))} or more while the next batch is fetched"],
        advice="Raise the DataLoader's num_workers, and set persistent_workers=True"
        + (" and pin_memory=True" if profile.on_gpu else "")
        + ". If the hosts' cores are all busy, prepare the data beforehand. If they are not, move it to a faster disk. "
        "Network options will not help.",
    )
