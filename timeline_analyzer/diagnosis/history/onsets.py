"""Joins the findings of a run's stretches. Each fault is told once, with its onset, and priced in its own stretch."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from itertools import takewhile

import numpy as np
from msgspec import Struct

from ...core.finding_ids import FindingId
from ...recording.bursts import SMALLEST_FACTOR
from ...recording.history import StepHistory, Stretch
from ...recording.phases import WORK
from ...replay.model import Replay
from ...replay.scenario import without
from ..faults import Elsewhere, Fault, Found, Onset, Price
from ..kinds import ALL_CLEAR, kind_of
from ..ordering import by_importance, finding_groups, gravity
from ..pricing import FEW_STEPS, NOTE_SHARE

# A fault goes on in the next stretch if it costs at least this share as much there.
SAME_COST_SHARE = 0.6
# A fault that is over is only a note if it lasted for less than this, and cost little of the whole run.
_BRIEF_S = 60
_OTHERS_SHOWN = 3
# A step is hit by a fault if it loses this share of what such a step usually does.
_HIT_SHARE = 0.2
# One host, or one job, can have several of these at once. Their words do not change while the job runs.
_TOLD_APART_BY_WORDS = (FindingId.NOT_PROFILED, FindingId.TRACES_LEFT_OUT, FindingId.SLOW_PCIE)

_Group = list[Fault]
GroupKey = tuple[object, ...]


class StretchResult(Struct, frozen=True):
    stretch: Stretch
    faults: list[Fault]  # in order
    replay: Replay | None  # None if too few of its steps are there in detail
    steps: int  # in a long job, a row of the stretch can stand for several


def key_of(group: Sequence[Found]) -> GroupKey:
    """Equal for the same fault at different times. Faults in different places have different keys."""
    root = group[0]
    # Ranks imply their hosts, and those may become known only later.
    place: Sequence[object] = root.ranks or sorted(root.hosts)
    words = root.summary if root.id in _TOLD_APART_BY_WORDS and not root.ranks else None
    kind_of_pause = root.cause if root.id == FindingId.SLOW_STEPS and root.cause in WORK else None
    return root.id, root.link_state, words, kind_of_pause, *place


def with_onsets(
    results: Sequence[StretchResult], whole: list[Fault], lasting: set[FindingId], history: StepHistory
) -> list[Fault]:
    """`whole` has the findings of all steps together. Those with an id in `lasting` are not of any one stretch."""
    by_key: dict[GroupKey, dict[int, _Group]] = {}
    for place, result in enumerate(results):
        for group in finding_groups(result.faults):
            by_key.setdefault(key_of(group), {})[place] = group
    of_the_whole = {key_of(group): group for group in finding_groups(whole)}
    detailed = {place for place, result in enumerate(results) if result.replay}
    groups = []
    for key, found in by_key.items():
        if key[0] in ALL_CLEAR and not detailed <= found.keys():
            continue
        worst = min(found, key=lambda place: (gravity(found[place]), -_lost_s(found[place], results[place])))
        run = _run_around(worst, found, results)
        if key in of_the_whole and (len(run) == len(found) == len(results) or key[0] in ALL_CLEAR):
            groups.append(of_the_whole[key])
        else:
            groups.append(_dated(found, worst, run, results, lasting, history))
    if any(
        group[0].id in (FindingId.SLOWDOWN, FindingId.CPU_STARVED) and group[0].severity != "note" for group in groups
    ):
        groups = [group for group in groups if group[0].id not in ALL_CLEAR]
    return by_importance(groups)


def _cost_ms(group: _Group) -> float:
    return group[0].cost_ms_per_step or 0


def _lost_s(group: _Group, result: StretchResult) -> float:
    return _cost_ms(group) * result.steps / 1e3


def _run_around(worst: int, found: dict[int, _Group], results: Sequence[StretchResult]) -> range:
    """The neighbouring stretches in which it costs about as much. A slower stretch in between may hide it."""

    def factor(place: int) -> float:
        return results[place].stretch.mean_ms / results[worst].stretch.mean_ms

    def has_it(place: int) -> bool:
        if place in found:
            return _cost_ms(found[place]) >= SAME_COST_SHARE * _cost_ms(found[worst])
        is_unseen = results[worst].replay is not None and results[place].replay is None
        return is_unseen and 1 / SMALLEST_FACTOR < factor(place) < SMALLEST_FACTOR

    def furthest(places: range) -> int:
        reached = takewhile(lambda place: has_it(place) or factor(place) >= SMALLEST_FACTOR, places)
        return [worst, *filter(has_it, reached)][-1]

    return range(furthest(range(worst, -1, -1)), furthest(range(worst, len(results))) + 1)


def _dated(
    found: dict[int, _Group],
    worst: int,
    run: range,
    results: Sequence[StretchResult],
    lasting: set[FindingId],
    history: StepHistory,
) -> _Group:
    stretch, last_stop = results[worst].stretch, max(result.stretch.stops[-1] for result in results)
    first = int(results[run[0]].stretch.firsts[0])
    stop = int(max(results[place].stretch.stops[-1] for place in run))
    hit_first, hit_stop = _steps_hit(found[worst][0], results[worst].replay) if len(run) == 1 else (None, None)
    first, stop, is_there_at_first = hit_first or first, hit_stop or stop, not run[0] and not hit_first
    others = [place for place in found if place not in run and found[place][0].severity != "note"]
    elsewhere = [
        Elsewhere(int(results[place].stretch.firsts[0]), int(results[place].stretch.stops[-1]), _cost_ms(found[place]))
        for place in others[:_OTHERS_SHOWN]
    ]

    lost_s = sum(_lost_s(group, results[place]) for place, group in found.items())
    lasted_s = sum(results[place].stretch.mean_ms * results[place].steps for place in found) / 1e3
    run_s = sum(result.stretch.mean_ms * result.steps for result in results) / 1e3
    is_over = all(results[place].stretch.stops[-1] < last_stop for place in found)
    is_slight = is_over and lasted_s < _BRIEF_S and lost_s < NOTE_SHARE * run_s

    # A fault of a few steps is priced in those steps.
    own_steps = stretch.steps[(stretch.steps.number >= first) & (stretch.steps.number < stop)]
    detailed = replay.table.steps.number if (replay := results[worst].replay) else stretch.steps.number
    factor = len(detailed) / np.isin(detailed, own_steps.number).sum()
    step_ms = float(own_steps.length_us.mean()) / 1e3

    onset = Onset(
        from_step=None if is_there_at_first else first,
        from_time=None if is_there_at_first else history.time_of(first),
        until_step=stop if stop < last_stop else None,
        until_time=history.time_of(stop) if stop < last_stop else None,
        step_ms=step_ms,
    )
    of_the_cause = replace(onset, stretches=len(stretch.firsts), steps=results[worst].steps, elsewhere=elsewhere)

    def dated(fault: Fault) -> Fault:
        price = fault.price and _in_its_own_steps(fault.price, float(factor), step_ms)
        if fault.id in lasting:
            return replace(fault, price=price)
        severity = "note" if is_slight else fault.severity
        return replace(fault, price=price, severity=severity, onset=onset if fault.caused_by else of_the_cause)

    return [dated(fault) for fault in found[worst]]


def since_its_onset(fault: Fault, replay: Replay | None, history: StepHistory | None) -> Fault:
    """For a fault that began within the steps that are being judged. The steps before it would thin out its cost."""
    first, _ = _steps_hit(fault, replay)
    if not first or not replay or not history:
        return fault
    steps = replay.table.steps
    own_steps = steps[steps.number >= first]
    step_ms = float(own_steps.length_us.mean()) / 1e3
    price = fault.price and _in_its_own_steps(fault.price, len(steps) / len(own_steps), step_ms)
    return replace(fault, price=price, onset=Onset(from_step=first, from_time=history.time_of(first)))


def _in_its_own_steps(price: Price, factor: float, step_ms: float) -> Price:
    """The stretch has `factor` times as many steps as the fault."""

    def scaled(ms: float) -> float:
        return ms if factor == 1 else min(ms * factor, step_ms)

    range_ms = price.range_ms and (scaled(price.range_ms[0]), scaled(price.range_ms[1]))
    against_link_ms = price.against_link_ms and scaled(price.against_link_ms)
    return replace(price, ms=scaled(price.ms), range_ms=range_ms, against_link_ms=against_link_ms, step_ms=step_ms)


def _steps_hit(fault: Fault, replay: Replay | None) -> tuple[int | None, int | None]:
    """A fault of a few steps does not begin with its stretch. This gives its own limits, where they are far inside."""
    losses = kind_of(fault).explains
    if not replay or not losses:
        return None, None
    lost_us, numbers = np.maximum(replay.saved_us(without(*losses)), 0), replay.table.steps.number
    # Half of the loss is in steps that lose at least this much.
    typical_us = np.sort(lost_us)[np.searchsorted(np.cumsum(np.sort(lost_us)), lost_us.sum() / 2)]
    hits = np.flatnonzero(lost_us >= _HIT_SHARE * typical_us)
    margin = max(FEW_STEPS, 2 * int(np.diff(hits).max(initial=0)))
    first = int(numbers[hits[0]]) if hits[0] > margin else None
    return first, int(numbers[hits[-1]]) + 1 if len(numbers) - hits[-1] > margin + 1 else None
