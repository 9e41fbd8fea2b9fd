"""The figures of an analysis, in the shape of its JSON."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from ..host_state.load import HostLoad
from ..recording.history import StepHistory
from ..recording.recording import Recording
from ..recording.steps import PHASES, Steps
from ..recording.table import StepTable
from ..replay.model import Replay
from .diagnose import Diagnosis

_MOST_DAMAGE_LISTED = 100
# A rank counts as late in a step from this share of the step.
_LATE_SHARE = 0.01


@dataclass(frozen=True)
class DamagedPlace:
    kind: str
    at_s: float
    records: int
    byte: int | None


@dataclass(frozen=True)
class TimelineFigures:
    ranks: int | None
    collectives: int
    duration_s: float
    damaged_records: int
    open_spans: int
    cut_off: bool
    damage: list[DamagedPlace]
    dropped_bytes: int = 0
    detailed_steps: list[tuple[int, int]] | None = None  # where some were dropped: from the first, up to the second
    first_unknown_step: int | None = None  # from it on, the job's own numbers are unknown, since bytes were lost


@dataclass(frozen=True)
class StretchFigures:
    from_step: int
    until_step: int
    from_time: str | None
    measured: int
    mean_ms: float
    lost_ms: float | None
    host_load: list[HostLoad]


@dataclass(frozen=True)
class StepFigures:
    count: int
    measured: int
    mean_ms: float | None = None
    median_ms: float | None = None
    bytes: int | None = None
    breakdown_ms: dict[str, float] | None = None
    exposed_transfer_ms: float | None = None
    lost_ms: float | None = None
    lost_range_ms: list[float] | None = None
    unexplained_ms: float | None = None
    replay_error: float | None = None


@dataclass(frozen=True)
class RankLateness:
    rank: int
    late_ms_per_step: float
    late_steps: int


@dataclass(frozen=True)
class QueueFigures:
    wait_ms_per_step: float


def timeline_figures(recording: Recording, ranks: int | None) -> TimelineFigures:
    return TimelineFigures(
        ranks=ranks,
        collectives=recording.collectives,
        duration_s=(recording.end_us - recording.begin_us) / 1e6,
        damaged_records=recording.damaged_records,
        open_spans=recording.open_spans,
        cut_off=recording.cut_off,
        damage=[
            DamagedPlace(place.kind, (place.at_us - recording.begin_us) / 1e6, place.records, place.byte)
            for place in recording.damage[:_MOST_DAMAGE_LISTED]
        ],
        dropped_bytes=recording.dropped_bytes,
        detailed_steps=recording.kept_ranges() if recording.dropped_bytes else None,
        first_unknown_step=recording.first_unknown_step,
    )


def step_figures(steps: Steps, diagnosis: Diagnosis) -> StepFigures | None:
    """`steps` has every step, also those of which only a summary was kept."""
    replay, account = diagnosis.evidence.replay, diagnosis.account
    measured = steps[steps.measured]
    if not len(measured) or (replay is None and not diagnosis.level):
        return StepFigures(len(steps), 0) if len(steps) else None
    figures = StepFigures(
        count=len(steps),
        measured=len(measured),
        mean_ms=float(measured.length_us.mean()) / 1e3,
        median_ms=float(np.median(measured.length_us)) / 1e3,
        bytes=None if _lacks_sizes(replay) else round(float(measured.bytes.mean())),
        breakdown_ms=dict(zip(PHASES, (measured.phase_us.mean(axis=0) / 1e3).tolist(), strict=True)),
    )
    if replay is None or account is None:
        return figures
    # The steps that were kept in detail are no fair sample of the run. So each stretch counts by its own length.
    is_partial = len(measured) > len(replay.table.steps)
    weighted = [(part.account, part.steps) for part in diagnosis.stretches if part.account and is_partial]
    accounts, weights = zip(*weighted or [(account, 1)], strict=True)
    rows = [(one.lost.ms, one.lost.low_ms, one.lost.high_ms, one.unexplained_ms) for one in accounts]
    lost_ms, low_ms, high_ms, unexplained_ms = np.average(rows, axis=0, weights=weights).tolist()
    return replace(
        figures,
        exposed_transfer_ms=replay.table.exposed_ms,
        lost_ms=lost_ms if replay.is_reliable else None,
        lost_range_ms=[low_ms, high_ms] if replay.is_reliable else None,
        unexplained_ms=unexplained_ms,
        replay_error=replay.error,
    )


def logged_step_figures(history: StepHistory) -> StepFigures:
    """A log shows no phases and no bytes. Each of its rows counts by the steps that it stands for."""
    steps, measured = history.steps, history.steps[history.steps.measured]
    count = int(steps.number[-1] - steps.number[0]) + (not history.is_counted)
    if not len(measured):
        return StepFigures(count, 0)
    weights = history.counts_of(measured)
    return StepFigures(
        count=max(count, int(weights.sum())),
        measured=len(measured),
        mean_ms=float(np.average(measured.length_us, weights=weights)) / 1e3,
        median_ms=float(np.median(measured.length_us)) / 1e3,
    )


def _lacks_sizes(replay: Replay | None) -> bool:
    """There are gradients, but the recording does not say how large they are."""
    rows = replay.table.own if replay else None
    return rows is not None and bool(rows.is_gradient.any()) and not rows.bytes[rows.is_gradient].any()


def stretch_figures(diagnosis: Diagnosis) -> list[StretchFigures]:
    history = diagnosis.evidence.history
    return [
        StretchFigures(
            from_step=level.first_step,
            until_step=level.stop_step,
            from_time=history.time_of(level.first_step),
            measured=part.steps,
            mean_ms=level.step_ms,
            lost_ms=level.lost_ms,
            host_load=list(level.load),
        )
        for part in diagnosis.stretches
        if history and (level := part.level)
    ]


def queue_figures(replay: Replay | None) -> QueueFigures | None:
    """None for CPU collectives, which have no stream to queue on."""
    if replay is None or not replay.table.own.on_stream.any():
        return None
    return QueueFigures(replay.table.per_step_ms(replay.table.steps.queue_wait_us))


def rank_lateness(table: StepTable, world: int | None) -> list[RankLateness] | None:
    """Every rank, the latest first. A process set numbers its ranks in its own way, so its delays are left out."""
    delays = table.rank_delays
    if delays is None or not world or world == 1 or not (table.shows_work or (table.own.ranks == world).any()):
        return None
    delays = delays[delays.group == world]
    total_us = np.bincount(delays.rank, delays.late_us, world)
    noticeable_us = max(table.cycle.length_us, _LATE_SHARE * table.mean_ms * 1e3)
    late_steps = np.bincount(delays.rank[delays.late_us > noticeable_us], minlength=len(total_us))
    return [
        RankLateness(rank, float(total_us[rank]) / len(table.steps) / 1e3, int(late_steps[rank]))
        for rank in np.argsort(-total_us, kind="stable").tolist()
    ]
