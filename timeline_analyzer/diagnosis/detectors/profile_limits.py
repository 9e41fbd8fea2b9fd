"""Notes on what profiler traces could not show."""

from __future__ import annotations

from collections.abc import Iterator

from ...model import Finding, counted, format_ranks, plain_note
from ...timeline.profile import Profile
from ..evidence import Evidence

# From this share of the step, the profiler changes what a step looks like.
_LARGE_OVERHEAD = 0.1


def detect(evidence: Evidence) -> Iterator[Finding]:
    counted_steps, recording = evidence.counted, evidence.recording
    for problem in counted_steps.problems if counted_steps else []:
        yield plain_note("not-profiled", problem)
    if recording is None or recording.profile is None:
        return
    profile = recording.profile
    if profile.missing_ranks:
        yield _missing_ranks(profile)
    for remark in profile.remarks:
        yield plain_note("traces-left-out", remark)
    if profile.skipped_events or recording.cut_off:
        damage = ["A trace is cut off."] if recording.cut_off else []
        if profile.skipped_events:
            damage.append(f"{counted(profile.skipped_events, 'event')} of the traces could not be read.")
        summary = " ".join([*damage, "A step whose collectives differ between the ranks is left out."])
        yield plain_note("damaged-timeline", summary, "Bad events come mostly from with_stack=True: record without it.")
    if counted_steps and (counted_steps.overhead or 0) >= _LARGE_OVERHEAD:
        yield plain_note(
            "profiler-overhead",
            "The profiler slows this job's compute, and more of each transfer hides behind it. "
            "Without the profiler, communication may cost more than this report says.",
            "`hvd-timeline scale` measures the whole loss, with no profiler.",
        )


def _missing_ranks(profile: Profile) -> Finding:
    missing = profile.missing_ranks
    return plain_note(
        "missing-ranks",
        f"There is no trace of {format_ranks(missing)}. So a wait for {'it' if len(missing) == 1 else 'them'} looks "
        "like a slow link, and the true bandwidth may be higher than the one shown.",
        "Record all ranks, and give `analyze` their traces or run folders together.",
    )
