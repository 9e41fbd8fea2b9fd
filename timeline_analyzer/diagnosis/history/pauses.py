"""Pauses, such as checkpoints, priced from the times of all steps. The steps that are there in detail may miss them."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from ...core.finding_ids import FindingId
from ...core.findings import Severity
from ...recording.bursts import SMALLEST_FACTOR
from ...recording.columns import Array, Columns
from ...recording.history import StepHistory, Stretch
from ...recording.profile import MOST_RARE_PAUSES, ProfiledPause
from ...recording.steps import PHASES, Steps, find_pauses
from ..evidence import Evidence
from ..faults import Fault, Measured
from ..pricing import NOTE_SHARE
from ..rhythm import period_of, rough_period_of
from .pause_facts import Pauses, Period, Place
from .pause_places import is_another_fault, locate_pauses

# Fewer steps than this have no usual length.
_FEWEST_STEPS = 3
# Pauses within this factor of each other may have one cause.
_ALIKE_FACTOR = 2
# A stretch is a burst if it has this many pauses, and they come this many times as often as in an earlier stretch.
_FEWEST_IN_A_BURST, _BURST_FACTOR = 4, 3
_LOCATED_SHOWN = 2
_OUTSIDE = PHASES.index("outside")


@dataclass
class Timed(Columns):
    """A row for each step that was timed. In a long PyTorch job, a row stands for several."""

    number: Array
    count: Array
    length_us: Array  # of all its steps
    pause_us: Array  # of that, the pause, or 0
    is_outside: Array  # as far as is known, most of the pause is no communication

    @property
    def mean_ms(self) -> float:
        return self.per_step_ms(self.length_us)

    @property
    def pause_ms(self) -> float:
        return self.per_step_ms(self.pause_us)

    @property
    def pauses(self) -> Timed:
        return self[self.pause_us > 0]

    def per_step_ms(self, times_us: Array) -> float:
        return float(times_us.sum()) / float(self.count.sum()) / 1e3

    def without_pauses(self, chosen: Array) -> Timed:
        """These rows' time then counts as that of usual steps."""
        return replace(self, pause_us=np.where(chosen, 0, self.pause_us))


def time_the_run(evidence: Evidence, stretches: Sequence[Stretch], follows_a_level: bool) -> Timed | None:
    """All steps, with the pauses that no other finding prices. None if the detectors have seen every step.

    `follows_a_level` says that the job ran at a faster level before all of these steps.
    """
    history, table = evidence.history, evidence.replay.table if evidence.replay else None
    if history is None:
        return _of_the_profile_alone(evidence)
    if not evidence.is_window and table and len(table.steps) >= history.steps.measured.sum():
        return None
    parts = [_timed(stretch.steps, history, evidence) for stretch in stretches]
    profiled = [_timed(history.profiled, history, evidence)] if len(history.profiled) else []
    if not parts and not profiled:
        return None
    if not _period(_in_order(parts + profiled).pauses):
        parts = _without_bursts(parts, follows_a_level)
    timed = _in_order(parts + profiled)
    timed = timed.without_pauses(_is_priced_in_detail(timed, evidence))
    if evidence.phases:
        return timed.without_pauses(is_another_fault(evidence.phases, timed.number, timed.count, timed.pause_us))
    return timed


def _of_the_profile_alone(evidence: Evidence) -> Timed | None:
    recording, profile = evidence.recording, evidence.profile
    if recording is None or profile is None or not profile.pauses:
        return None
    pause_ms = {pause.step: pause.ms for pause in profile.pauses}
    steps = recording.steps[recording.steps.measured | np.isin(recording.steps.number, list(pause_ms))]
    pause_us = np.array([1e3 * pause_ms.get(number, 0) for number in steps.number.tolist()])
    ones = np.ones(len(steps), np.int64)
    return Timed(steps.number, ones, steps.length_us, pause_us, ones > 0) if len(steps) else None


def _in_order(parts: list[Timed]) -> Timed:
    timed = Timed.join(parts)
    return timed[np.argsort(timed.number, kind="stable")]


def _timed(steps: Steps, history: StepHistory, evidence: Evidence) -> Timed:
    """These steps are of one level."""
    count = history.counts_of(steps)
    length_us, usual_us = steps.length_us * count, float(np.median(steps.length_us))
    pause_us = find_pauses(steps.length_us, usual_us, count) * (len(steps) >= _FEWEST_STEPS)
    if history.is_logged:
        return _as_logged(steps, history, pause_us)
    if _may_run_ahead(evidence) and pause_us.any():
        # A step that reads a result waits for the kernels of the steps before it, which were that much shorter.
        net_us = length_us.sum() - count.sum() * max(usual_us, _gpu_step_us(evidence))
        pause_us = pause_us * np.clip(net_us / pause_us.sum(), 0, 1)
    outside_us = steps.phase_us[:, _OUTSIDE]
    is_outside = (outside_us - np.median(outside_us)) * count >= pause_us / 2
    return Timed(steps.number, count, length_us, pause_us, is_outside)


def _as_logged(steps: Steps, history: StepHistory, pause_us: Array) -> Timed:
    count, waits_us = history.counts_of(steps), history.input_us(steps)
    if not pause_us.any():
        pause_us = _in_every_second_row(steps.length_us) * count
    if waits_us is not None:  # the wait for data has a finding of its own
        pause_us = pause_us * ((waits_us - np.median(waits_us)) * count < pause_us / 2)
    if not history.is_counted and period_of(steps.number[pause_us > 0]):
        # A job logs the steps in which it saves or evaluates. The steps between its lines are usual ones.
        gap, is_pause = int(np.median(np.diff(steps.number))), pause_us > 0
        count = np.where(is_pause, 1, gap + (gap - 1) * is_pause.sum() / (~is_pause).sum())
    return Timed(steps.number, count, steps.length_us * count, pause_us, np.ones(len(steps), bool))


def _in_every_second_row(length_us: Array) -> Array:
    """Where half of the steps pause, their median is no usual step."""
    pause_us = np.zeros(len(length_us))
    for start in (0, 1) if len(length_us) >= 2 * _FEWEST_STEPS else ():
        usual_us = float(np.median(length_us[1 - start :: 2]))
        if np.mean(length_us[start::2] >= _ALIKE_FACTOR * usual_us) > 0.9:
            pause_us[start::2] = np.maximum(length_us[start::2] - usual_us, 0)
    return pause_us


def _may_run_ahead(evidence: Evidence) -> bool:
    """Steps are timed on the CPU, which does not wait for its GPU."""
    is_timed_by_us = evidence.times_whole_steps and not evidence.has_only_logged_steps
    return is_timed_by_us and evidence.may_use_gpus and not evidence.phases


def _gpu_step_us(evidence: Evidence) -> float:
    """A step is at least this long, however fast the CPU is. 0 if that is not known."""
    if not evidence.replay or not evidence.profile:
        return 0
    return 1e3 * (evidence.replay.table.median_ms - evidence.profile.longest_gpu_idle_ms)


def _without_bursts(parts: list[Timed], follows_a_level: bool) -> list[Timed]:
    """A stretch in which pauses have become frequent is a slowdown, which has an onset."""
    kept = []
    for place, part in enumerate(parts):
        has_begun = follows_a_level or any(_is_calmer(earlier, part) for earlier in parts[:place])
        is_burst = has_begun and len(part.pauses) >= _FEWEST_IN_A_BURST
        kept.append(part.without_pauses(np.full(len(part), is_burst)))
    return kept


def _is_calmer(earlier: Timed, later: Timed) -> bool:
    """The earlier stretch is faster, and long enough to show that it has far fewer pauses."""
    expected = len(later.pauses) * earlier.count.sum() / later.count.sum()
    has_fewer = expected >= _BURST_FACTOR * max(len(earlier.pauses), 1)
    return bool(has_fewer) and later.mean_ms >= SMALLEST_FACTOR * earlier.mean_ms


def _is_priced_in_detail(timed: Timed, evidence: Evidence) -> Array:
    """For each row, whether the steps that are there in detail show such pauses well enough."""
    if evidence.replay is None:
        return np.zeros(len(timed), bool)
    is_like_those: Array = timed.pause_us <= _ALIKE_FACTOR * _pauses_in_detail_us(evidence).max(initial=0)
    if evidence.is_window:
        return is_like_those & profile_shows_frequent_pauses(evidence)
    is_in_communication: Array = is_like_those & ~timed.is_outside
    return is_in_communication


def _pauses_in_detail_us(evidence: Evidence) -> Array:
    if evidence.replay is None:
        return np.zeros(0)
    table = evidence.replay.table
    return find_pauses(table.steps.length_us, table.median_ms * 1e3)


def profile_shows_frequent_pauses(evidence: Evidence) -> bool:
    return evidence.is_window and bool(np.count_nonzero(_pauses_in_detail_us(evidence)) > MOST_RARE_PAUSES)


def _main_kind(pauses: Timed) -> Timed:
    """The pauses that are about as long as those that cost most. That leaves out a host's stray hiccups."""
    lengths_us = np.sort(pauses.pause_us)
    typical_us = lengths_us[np.searchsorted(np.cumsum(lengths_us), lengths_us.sum() / 2)]
    return pauses[pauses.pause_us >= typical_us / _ALIKE_FACTOR]


def _period(pauses: Timed) -> Period | None:
    if not len(pauses):
        return None
    main = _main_kind(pauses)
    if period := period_of(main.number[main.count == 1]):
        return Period(period, is_rough=False)
    rough = rough_period_of(main.number)
    return Period(rough, is_rough=True) if rough else None


def pause_fault(timed: Timed, evidence: Evidence) -> Fault | None:
    if not timed.pause_ms or timed.pause_ms < NOTE_SHARE * timed.mean_ms:
        return None
    pauses = timed.pauses
    main, period = _main_kind(pauses), _period(pauses)
    profiled = [pause for pause in (evidence.profile.pauses if evidence.profile else []) if pause.step in main.number]
    place: Place | None = None
    ranks: list[int] = []
    # A profiled pause speaks for the others only if they have one cause.
    located = evidence.phases and locate_pauses(evidence.phases, main.number[main.count == 1])
    if evidence.phases and located and 2 * len(located) > len(main):
        place, ranks = _place_of(located, len(evidence.phases.ranks), evidence.phases.lacks_ranks)
        profiled = located[:_LOCATED_SHOWN]
    elif evidence.profile and profiled and (period or len(profiled) == len(main)):
        place, ranks = _place_of(profiled, len(evidence.profile.ranks), bool(evidence.profile.missing_ranks))
    elif not evidence.times_whole_steps and main.is_outside.mean() < 1 / 2:
        place = "transfers"
    facts = Pauses(
        steps=main.number.tolist(),
        are_steps_exact=bool((main.count == 1).all()),
        mean_ms=float(main.pause_us.mean()) / 1e3,
        period=period,
        profiled=profiled,
        place=place,
        ranks=ranks,
        shorter=len(pauses) - len(main),
        timed_steps=int(timed.count.sum()),
        lost_ms=float(timed.pause_us.sum()) / 1e3,
        run_ms=float(timed.length_us.sum()) / 1e3,
        is_timed_only=evidence.times_whole_steps,
        is_cpu_time=_may_run_ahead(evidence) and not evidence.replay,
        skips_steps=bool(evidence.history and evidence.history.is_logged and not evidence.history.is_counted),
        shows_checkpoints=evidence.phases is not None,
    )
    # Nothing shows that a single pause comes again.
    gravest: Severity = "warning" if facts.is_cpu_time or len(pauses) == 1 else "critical"
    return Fault(
        id=FindingId.SLOW_STEPS,
        facts=facts,
        cause="sporadic" if place == "transfers" else None,
        ranks=ranks,
        measured=Measured(timed.mean_ms, timed.mean_ms - timed.pause_ms, gravest=gravest, has_own_steps=True),
    )


def _place_of(profiled: list[ProfiledPause], known_ranks: int, lacks_ranks: bool) -> tuple[Place | None, list[int]]:
    """Also the ranks that the others wait for."""
    if lacks_ranks:  # a wait for a rank with no trace looks like a transfer
        return "untraced", []
    if all(pause.phase == "transfer" for pause in profiled):
        return "transfers", []
    if not all(pause.ranks for pause in profiled):
        return None, []
    ranks = profiled[0].ranks
    are_named = all(pause.ranks == ranks for pause in profiled) and 2 * len(ranks) <= known_ranks
    return "work", ranks if are_named else []
