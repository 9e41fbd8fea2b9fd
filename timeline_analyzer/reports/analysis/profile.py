"""The parts of a report that need a trace of each rank: its phases, and the profiler's overhead."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from ...core.units import counted, format_ms, format_range_ms
from ...diagnosis.pricing import NOTE_SHARE
from ...recording.profile import Profile, RankProfile
from ...recording.step_times import StepTimes
from ..rendering.document import Block, Paragraph, Picture, Table
from ..rendering.pictures import PHASE_COLOURS, is_narrow, label

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_MOST_BARS = 32
# Two medians of a few steps differ by this much anyway.
_NOISE = 0.02
_COLOURS = {
    "input": "#009E73",
    "forward": "#C8C8C8",
    "backward": "#888888",
    "optimizer": "#CC79A7",
    "own work": "#888888",
    "waiting": PHASE_COLOURS["negotiation"],
}


def recorder_in_words(recorder: StepTimes | None) -> Iterator[str]:
    if recorder is None:
        return
    sentences = [f"The job ran {counted(recorder.steps, 'step')}."]
    sentences += _pace_in_words(recorder)
    if recorder.profiled_steps:
        if recorder.overhead is None:
            sentences.append("Too few steps ran to measure the profiler's overhead.")
        elif recorder.overhead < _NOISE:
            sentences.append("The profiler did not slow the steps measurably.")
        else:
            sentences.append(f"The profiler made the median step {recorder.overhead:.0%} longer.")
        sentences.append(f"Starting it and writing its trace paused the job for {format_ms(recorder.pause_ms)}.")
    yield " ".join(sentences)


def _pace_in_words(recorder: StepTimes) -> Iterator[str]:
    mean_ms, median_ms = recorder.step_ms, recorder.median_step_ms
    if not mean_ms or not median_ms:
        return
    pace = format_ms(mean_ms)
    if abs(mean_ms - median_ms) >= NOTE_SHARE * median_ms:
        pace = f"{format_ms(median_ms)} in the median, and {pace} on average"
    if not recorder.is_slower_after_window:
        yield f"Without the profiler, a step took {pace}."
        return
    before, after = (format_ms(ms or 0) for ms in (recorder.before_window_ms, recorder.after_window_ms))
    yield f"A step took {before} just before the profiled ones, and {after} just after them."


def _busiest_first(profile: Profile, most: int) -> list[RankProfile]:
    """Of many ranks, those that work longest and the one that works least."""
    ranks = sorted((entry for entry in profile.ranks if entry.phase_ms), key=lambda entry: -sum(_times_ms(entry)[:-1]))
    return ranks if len(ranks) <= most else [*ranks[: most - 1], ranks[-1]]


def _times_ms(entry: RankProfile) -> list[float]:
    return [*(entry.phase_ms or {}).values(), entry.waiting_ms or 0]


def _columns_ms(entry: RankProfile, profile: Profile) -> dict[str, float]:
    phase_ms = entry.phase_ms or {}
    return (phase_ms if profile.shows_phases else {"own work": sum(phase_ms.values())}) | {
        "waiting": entry.waiting_ms or 0
    }


def collectives_in_words(profile: Profile) -> Iterator[str]:
    """Their time in the whole profile, which needs no steps."""
    all_ms = [entry.communication_ms for entry in profile.ranks]
    exposed_ms = [entry.exposed_communication_ms for entry in profile.ranks]
    if max(all_ms):
        yield f"In the whole profile, collectives run for {format_range_ms(min(all_ms), max(all_ms))} on each rank."
        yield f"For {format_range_ms(min(exposed_ms), max(exposed_ms))} of that, no compute runs beside them."


def phases_table(profile: Profile, most: int) -> Iterator[Block]:
    ranks = _busiest_first(profile, most)
    if not ranks:
        return
    columns = {"rank": [str(entry.rank) for entry in ranks]}
    if any(entry.host for entry in ranks):
        columns["host"] = [entry.host or "" for entry in ranks]
    if any(entry.device is not None for entry in ranks):
        columns["device"] = ["" if entry.device is None else str(entry.device) for entry in ranks]
    for name in _columns_ms(ranks[0], profile):
        columns[name] = [format_ms(_columns_ms(entry, profile)[name]) for entry in ranks]
    rows = list(map(list, zip(*columns.values(), strict=True)))
    yield Table(list(columns), rows, numeric=[column for column, name in enumerate(columns) if name != "host"])
    if len(ranks) < len(profile.ranks):
        yield Paragraph(f"Of {len(profile.ranks):,} ranks, these work longest. The last one works least.")
    if profile.shows_phases and not profile.shows_forward:
        yield Paragraph("The traces do not mark where the forward pass begins, so some or all of it counts as input.")


def phases_picture(profile: Profile) -> Picture:
    ranks = _busiest_first(profile, _MOST_BARS)
    caption = "The rank that waits least is the one that the others wait for."
    return Picture(
        "phases", "Each rank's mean step", partial(_phases, profile, ranks), caption, 1.6 + 0.25 * len(ranks)
    )


def _phases(profile: Profile, ranks: list[RankProfile], figure: Figure) -> None:
    axes = figure.subplots()
    times_ms = np.array([list(_columns_ms(entry, profile).values()) for entry in ranks])
    lefts_ms = times_ms.cumsum(axis=1) - times_ms
    for column, name in enumerate(_columns_ms(ranks[0], profile)):
        axes.barh(range(len(ranks)), times_ms[:, column], 0.7, lefts_ms[:, column], color=_COLOURS[name], label=name)
    names = [f"rank {entry.rank}" + (f", {entry.host}" if entry.host else "") for entry in ranks]
    axes.set_yticks(range(len(ranks)), [label(name, 16 if is_narrow(figure) else 32) for name in names])
    axes.set(xlabel="time (ms)")
    axes.invert_yaxis()
    figure.legend(loc="outside lower center", ncols=3 if is_narrow(figure) else len(_COLOURS), handlelength=1.2)
