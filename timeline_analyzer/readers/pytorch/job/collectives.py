"""The job's collectives as all their ranks saw them, on one clock, and cut into steps."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from ....recording.collective_kinds import SENDRECV
from ....recording.collectives import GOES_ON, WAITS
from ....recording.columns import Array, Columns, changes
from ....recording.steps import Steps
from .matching import SLACK_US, Match, by_step_and_kind

_NEVER = np.iinfo(np.int64).max


@dataclass
class Matched(Columns):
    """A row for each collective, with the latest of its ranks' times."""

    owner: Array  # the first of its ranks, as an index into the matches
    source: Array  # its row among that rank's collectives
    step: Array
    first_ready_us: Array
    ready_us: Array
    start_us: Array
    end_us: Array
    all_were_ready: Array
    waits: Array
    updates: Array  # it carries gradients, and a rank waited for it


@dataclass(frozen=True)
class Participation:
    """The collectives that one rank takes part in."""

    match: Match
    collective: Array  # their rows among the matched ones
    source: Array  # and among the rank's own


def of_the_reference(matches: list[Match]) -> Matched:
    """Their steps are indexes into the reference's marks."""
    reference = matches[0].rank
    participants = [
        Participation(match, np.flatnonzero(match.row >= 0), match.row[match.row >= 0]) for match in matches
    ]
    matched = replace(_combine(participants, len(reference.collectives)), step=reference.step)[reference.step >= 0]
    return _cut_into_steps(matched[np.argsort(matched.ready_us, kind="stable")])


def of_other_groups(matches: list[Match], steps: Steps) -> tuple[Matched, list[Participation]]:
    """Those that the reference takes no part in. Their steps are indexes into `steps`, or -1."""
    numbers: dict[tuple[object, ...], int] = {}
    found = [_unmatched(match, owner, numbers) for owner, match in enumerate(matches)]
    pairs = list(zip(matches, found, strict=True))
    ready_us = np.concatenate([match.rank.collectives.ready_us[rows] + match.offset_us for match, (rows, _) in pairs])
    end_us = np.concatenate([match.rank.collectives.end_us[rows] + match.offset_us for match, (rows, _) in pairs])
    collective = _split_by_time(np.concatenate([key for _, key in found]), ready_us, end_us)
    by_rank = np.split(collective, np.cumsum([len(rows) for rows, _ in found])[:-1])
    participants = [Participation(match, own, rows) for (match, (rows, _)), own in zip(pairs, by_rank, strict=True)]

    matched = _combine(participants, int(collective.max(initial=-1)) + 1)
    step = np.minimum(np.searchsorted(steps.end_us, matched.ready_us, "right"), len(steps) - 1)
    is_inside = (matched.ready_us >= steps.begin_us[step]) & (matched.ready_us < steps.end_us[step])
    return replace(matched, step=np.where(is_inside, step, -1)), participants


def _unmatched(match: Match, owner: int, numbers: dict[tuple[object, ...], int]) -> tuple[Array, Array]:
    """A rank's collectives that match none of the reference's, and a number for each one's group and sequence."""
    is_left = np.ones(len(match.rank.collectives), bool)
    is_left[match.row[match.row >= 0]] = False
    rows = np.flatnonzero(is_left)
    keys: dict[int, tuple[object, ...]] = {row: (owner, row) for row in rows.tolist()}  # a send matches nothing
    if len(rows):
        kinds = by_step_and_kind(match.rank)
        for step, own_step in enumerate(match.step.tolist()):
            for kind, alike in kinds.get(own_step, {}).items():
                keys |= {row: (step, *kind, sequence) for sequence, row in enumerate(alike) if is_left[row]}
    return rows, np.array([numbers.setdefault(key, len(numbers)) for key in keys.values()], np.int64)


def _split_by_time(key: Array, ready_us: Array, end_us: Array) -> Array:
    """A trace may not name its groups. But a collective cannot end on one rank before another rank is ready."""
    order = np.lexsort((end_us, key))
    begins = changes(key[order]) | (ready_us[order] > np.roll(end_us[order], 1) + SLACK_US)
    collective = np.zeros(len(key), np.int64)
    collective[order] = np.cumsum(begins) - 1
    return collective


def _combine(participants: list[Participation], count: int) -> Matched:
    first_ready_us, seen = np.full(count, _NEVER), np.zeros(count, np.int32)
    ready_us, start_us, end_us = (np.full(count, -_NEVER) for _ in range(3))
    level, is_drained = np.full(count, GOES_ON), np.ones(count, bool)
    owner, source, size = np.zeros((3, count), np.int64)
    is_send, is_gradient = np.zeros((2, count), bool)
    for index, participant in reversed(list(enumerate(participants))):
        match, rows = participant.match, participant.collective
        own, waits = match.rank.collectives[participant.source], match.rank.waits
        first_ready_us[rows] = np.minimum(first_ready_us[rows], own.ready_us + match.offset_us)
        for latest_us, own_us in ((ready_us, own.ready_us), (start_us, own.start_us), (end_us, own.end_us)):
            latest_us[rows] = np.maximum(latest_us[rows], own_us + match.offset_us)
        level[rows] = np.maximum(level[rows], waits.level[participant.source])
        is_drained[rows] &= waits.is_drained[participant.source]
        seen[rows] += 1
        owner[rows], source[rows], size[rows] = index, participant.source, own.ranks
        is_send[rows], is_gradient[rows] = own.operation == SENDRECV, own.is_gradient
    return Matched(
        owner=owner,
        source=source,
        step=np.zeros(count, np.int64),
        first_ready_us=first_ready_us,
        ready_us=ready_us,
        start_us=start_us,
        end_us=end_us,
        # With no sign of the job's size, the traces are taken to be those of all its ranks.
        all_were_ready=(seen >= np.where(size > 0, size, max(len(participants), 2))) & ~is_send,
        waits=np.where(is_drained, level, GOES_ON).astype(np.int8),
        updates=is_gradient & (level > GOES_ON),
    )


def _cut_into_steps(matched: Matched) -> Matched:
    """A step ends with the last collective that it waits for. What it sends after that belongs to the next step.

    A span can end late, after the next collective has begun. Gradients that were waited for still stay in their step.
    """
    step = np.maximum.accumulate(matched.step)
    steps = np.unique(step)
    last = np.searchsorted(step, steps, "right") - 1
    may_end = (matched.waits > GOES_ON) | matched.updates
    last_waiting = np.maximum.accumulate(np.where(may_end, np.arange(len(matched)), -1))[last]
    ends = np.where((last_waiting >= 0) & (step[last_waiting] == steps), last_waiting, last)
    matched.waits[ends] = WAITS
    matched = matched[: ends.max(initial=-1) + 1]
    matched.step = steps[np.searchsorted(ends, np.arange(len(matched)))]
    return matched
