"""Notes on what profiler traces could not show."""

from __future__ import annotations

from collections.abc import Iterator

from ....core.finding_ids import FindingId
from ....core.units import counted, format_ms, format_ranks
from ....recording.profile import Profile
from ...evidence import Evidence
from ...faults import Fault, Words, note
from ...pricing import WARNING_SHARE

# From this share of the step, the profiler changes what a step looks like.
_LARGE_OVERHEAD = 0.1
_PROBLEMS_SHOWN = 3


def detect(evidence: Evidence) -> Iterator[Fault]:
    step_times, recording = evidence.step_times, evidence.recording
    if step_times:
        yield from _not_profiled(step_times.problems)
    if step_times and step_times.is_slower_after_window and evidence.may_use_gpus:
        yield _profiler_attached(step_times.before_window_ms or 0, step_times.after_window_ms or 0)
    if recording is None or recording.profile is None:
        return
    profile = recording.profile
    if profile.missing_ranks:
        yield _missing_ranks(profile)
    for remark in profile.remarks:
        yield note(FindingId.TRACES_LEFT_OUT, remark)
    if profile.skipped_events or recording.cut_off:
        damage = ["A trace is cut off."] if recording.cut_off else []
        if profile.skipped_events:
            damage.append(f"{counted(profile.skipped_events, 'event')} of the traces could not be read.")
        summary = " ".join([*damage, "A step whose collectives differ between the ranks is left out."])
        yield note(
            FindingId.DAMAGED_TIMELINE, summary, "Bad events come mostly from with_stack=True: record without it."
        )
    if step_times and (step_times.overhead or 0) >= _LARGE_OVERHEAD:
        yield note(
            FindingId.PROFILER_OVERHEAD,
            "The profiler slows this job's compute, and more of each transfer can hide behind it. "
            "The range of the transfers' cost allows for that.",
            "`hvd-timeline scale` measures the whole loss, with no profiler.",
        )


def _not_profiled(problems: list[str]) -> Iterator[Fault]:
    for problem in problems[:_PROBLEMS_SHOWN]:
        yield note(FindingId.NOT_PROFILED, problem)
    if len(problems) > _PROBLEMS_SHOWN:
        yield note(
            FindingId.NOT_PROFILED, "Other ranks give more reasons. `recorder.problems` in the JSON has them all."
        )


def _profiler_attached(before_ms: float, after_ms: float) -> Fault:
    """CUPTI, through which the profiler sees a GPU, detaches only if TEARDOWN_CUPTI is set."""
    return Fault(
        id=FindingId.PROFILER_ATTACHED,
        severity="warning" if after_ms >= (1 + WARNING_SHARE) * before_ms else "note",
        facts=Words(
            summary="The steps after the profiled ones are slower than those before. "
            "The profiler may have stayed attached to the GPUs.",
            evidence=[f"a step took {format_ms(before_ms)} before them, and {format_ms(after_ms)} after them"],
            advice="Compare with a run under `--no-timeline`, which leaves the profiler out. "
            "If that is faster, profile only short runs.",
        ),
    )


def _missing_ranks(profile: Profile) -> Fault:
    missing = profile.missing_ranks
    return note(
        FindingId.MISSING_RANKS,
        f"There is no trace of {format_ranks(missing)}. So a wait for {'it' if len(missing) == 1 else 'them'} looks "
        "like a slow link, and the true bandwidth may be higher than the one shown.",
        "Record all ranks, and give `analyze` their traces or run folders together.",
    )
