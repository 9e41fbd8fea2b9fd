"""Fills the step table from the ranks' matched traces."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from ....recording.collectives import Collectives, Group
from ....recording.columns import Array, zeros
from ....recording.grouped import running_sum
from ....recording.steps import Steps
from ....recording.table import DEFAULT_CYCLE_US, Cycle, RankDelays, StepTable
from ..rank.collectives import Collectives as RankCollectives
from ..rank.work import Work
from .collectives import Matched, Participation, of_other_groups
from .division import Division
from .matching import Match
from .operations import find_operations


def tabulate(matches: list[Match], matched: Matched, division: Division, world: int) -> StepTable:
    measured = division.steps.measured
    steps = division.steps[measured]
    shared = replace(matched, step=(np.cumsum(measured) - 1)[division.of_row])[measured[division.of_row]]
    kept, participants = _with_other_groups(shared, matches, steps)
    owned = [
        participant.collective[kept.owner[participant.collective] == n] for n, participant in enumerate(participants)
    ]
    described = [match.rank.collectives[kept.source[rows]] for match, rows in zip(matches, owned, strict=True)]
    messages = RankCollectives.join(described)[np.argsort(np.concatenate(owned))]
    start_us, link_us, place = _as_their_owners_saw_them(kept, participants, owned)
    sizes = np.where(messages.ranks > 0, messages.ranks, world)
    groups, group = _groups(messages.group, sizes, participants)

    can_shrink = messages.is_gradient & (messages.element_bytes > 2)
    collectives = Collectives(
        step=kept.step.astype(np.int32),
        place=place,
        group=group,
        operation=messages.operation,
        is_gradient=messages.is_gradient,
        tensors=np.ones(len(kept), np.int32),
        bytes=messages.bytes,
        fp16_bytes=np.where(can_shrink, messages.bytes * 2 // np.maximum(messages.element_bytes, 1), messages.bytes),
        ranks=sizes,
        waits=kept.waits,
        requested_at_us=kept.first_ready_us,
        ready_at_us=kept.ready_us,
        noticed_at_us=kept.ready_us,
        device_wait_us=zeros(len(kept)),
        last_share=zeros(len(kept)) + 1,
        start_at_us=start_us,
        transfer_end_at_us=kept.end_us,
        end_at_us=kept.end_us,
        link_us=link_us,
        drain_us=zeros(len(kept)),
        inside_us=zeros(len(kept)),
        local_us=zeros(len(kept)),
        on_stream=messages.library == "nccl",
        on_cpu=messages.library != "nccl",
        all_were_ready=kept.all_were_ready,
    )
    return StepTable(
        steps=steps,
        groups=groups,
        collectives=collectives,
        operations=find_operations(collectives, steps, participants, division.begin_us[:, measured]),
        cycle=Cycle(DEFAULT_CYCLE_US, "none"),
        rank_delays=_rank_delays(matches, division, world) if len(matches) > 1 else None,
        late_input_us=_usual_rank(_per_step_us(matches, division, Work.waiting_for_both_us)),
        library_polls=False,
        gathers_weights=bool((messages.is_gradient & messages.is_scattered).any()),
        lacks_ranks=len(matches) < (world or 2),
    )


def _with_other_groups(shared: Matched, matches: list[Match], steps: Steps) -> tuple[Matched, list[Participation]]:
    """All collectives of these steps, in the order in which the last rank reached them."""
    others, in_others = of_other_groups(matches, steps)
    both = Matched.join([shared, others])
    order = np.lexsort((both.ready_us, both.step))
    order = order[both.step[order] >= 0]
    position = np.full(len(both), -1, np.int32)
    position[order] = np.arange(len(order))
    participants = []
    for match, in_other in zip(matches, in_others, strict=True):
        collective = np.append(position[: len(shared)], position[len(shared) + in_other.collective])
        source = np.append(match.row[shared.source], in_other.source)
        kept = np.flatnonzero((collective >= 0) & (source >= 0))
        kept = kept[np.argsort(collective[kept])]
        participants.append(Participation(match, collective[kept], source[kept]))
    return both[order], participants


def _as_their_owners_saw_them(
    matched: Matched, participants: list[Participation], owned: list[Array]
) -> tuple[Array, Array, Array]:
    """Each collective's start, its own time on the link, and its place in the step. No two owners share a place."""
    start_us, place = np.zeros((2, len(matched)), np.int64)
    link_us, places_taken = np.zeros(len(matched), np.float32), 0
    for participant, rows in zip(participants, owned, strict=True):
        if len(rows):
            own, is_owned = matched[participant.collective], np.isin(participant.collective, rows)
            start_us[rows] = _start_us(own)[is_owned]
            link_us[rows] = _shared_us(_start_us(own), own.end_us)[is_owned]
            place[rows] = places_taken + running_sum(matched.step[rows], np.ones(len(rows), np.int64)) - 1
            places_taken = int(place[rows].max()) + 1
    return start_us, link_us, place


def _groups(names: Array, sizes: Array, participants: list[Participation]) -> tuple[list[Group], Array]:
    """The groups, and each collective's. Those that the traces do not name are told apart only by their size."""
    distinct_names, name = np.unique(names, return_inverse=True)
    keys, group = np.unique(np.column_stack([name, sizes]), axis=0, return_inverse=True)
    group = group.reshape(-1).astype(np.int32)
    members: list[list[int]] = [[] for _ in keys]
    for participant in participants:
        for index in np.unique(group[participant.collective]).tolist():
            members[index].append(participant.match.rank.number or 0)
    groups = [
        Group(str(distinct_names[name_index]), size, tuple(sorted(ranks)))
        for (name_index, size), ranks in zip(keys.tolist(), members, strict=True)
    ]
    return groups, group


def _usual_rank(values: Array) -> Array:
    """The lower median over the ranks, which are the first axis. Of two ranks, that is the quicker one."""
    usual: Array = np.quantile(values, 0.5, axis=0, method="lower")
    return usual


def _start_us(matched: Matched) -> Array:
    """On an idle link, a transfer counts from the last rank's arrival."""
    free_us = np.append(matched.ready_us[0], np.maximum.accumulate(matched.end_us)[:-1])
    start_us: Array = np.clip(np.minimum(matched.start_us, free_us), matched.ready_us, matched.end_us)
    return start_us


def _shared_us(start_us: Array, end_us: Array) -> Array:
    """Gloo runs two collectives at once, and so do NCCL's groups. Each instant is shared out among those running."""
    times_us = np.unique(np.concatenate([start_us, end_us]))
    running = np.searchsorted(np.sort(start_us), times_us, "right") - np.searchsorted(
        np.sort(end_us), times_us, "right"
    )
    so_far_us = np.append(0, np.cumsum(np.diff(times_us) / np.maximum(running[:-1], 1)))
    shared_us: Array = so_far_us[np.searchsorted(times_us, end_us)] - so_far_us[np.searchsorted(times_us, start_us)]
    return shared_us.astype(np.float32)


def _per_step_us(matches: list[Match], division: Division, clock: Callable[[Work, Array], Array]) -> Array:
    return division.elapsed_us(matches, clock)[:, division.steps.measured]


def _rank_delays(matches: list[Match], division: Division, world: int) -> RankDelays:
    """All ranks' steps are equally long. The late rank is the one that works longest, and so waits least."""
    worked_us = _per_step_us(matches, division, Work.own_us)
    late_us = worked_us - _usual_rank(worked_us)
    index, step = np.nonzero(late_us > 0)
    numbers = np.array([match.rank.number for match in matches])
    return RankDelays(step, numbers[index], np.full(len(step), world), late_us[index, step])
