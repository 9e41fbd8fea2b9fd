"""Fills the step table from the ranks' matched traces."""

from __future__ import annotations

import numpy as np

from ....recording.collectives import GOES_ON, WAITS, Collectives, Group, queue_of_groups
from ....recording.columns import Array, changes, zeros
from ....recording.grouped import group_max, number_rows, places_within, running_max
from ....recording.roles import DATA, TENSOR, UNKNOWN
from ....recording.table import DEFAULT_CYCLE_US, Cycle, StepTable
from ..rank.clocks import Clocks
from ..rank.collectives import NO_GROUP
from ..rank.groups import ProcessGroup
from .calls import Calls
from .division import Division
from .matching import Matching, ends_of_transfers
from .stages import find_pipeline
from .times import Times
from .work import find_work


def tabulate(matching: Matching, times: Times, division: Division, world: int) -> StepTable:
    measured, lacks_ranks = division.steps.measured, len(matching.traces) < (world or 2)
    kept = measured[matching.calls.step]
    calls, collective = matching.calls[kept], matching.collective[kept]
    calls.step = (np.cumsum(measured, dtype=np.int32) - 1)[calls.step]
    row = number_rows(calls.step, times.ready_us[collective], times.start_us[collective], collective).astype(np.int32)
    first = np.unique(row, return_index=True)[1]  # each collective is described as its lowest rank saw it
    times = times[collective[first]]

    is_last_step = calls.step == calls.step.max()
    done_us = times.end_us[row] - matching.offset_us[calls.owner]
    pipeline = find_pipeline(calls[is_last_step], done_us[is_last_step], matching.traces, lacks_ranks)
    if pipeline is None:
        calls.role[calls.is_transfer] = UNKNOWN
    groups, group = _groups(matching, calls, row, first, world)
    collectives = _collectives(calls[first], times, groups, group, len(matching.traces))
    collectives.waits = _waits(calls, row)
    work = find_work(matching, division, calls, row, collectives, pipeline)
    late_input_us = division.elapsed_us(matching, Clocks.waiting_for_both_us)[:, measured]
    return StepTable(
        steps=division.steps[measured],
        groups=groups,
        collectives=collectives,
        work=work,
        cycle=Cycle(DEFAULT_CYCLE_US, "none"),
        rank_delays=work.delays(world) if len(matching.traces) > 1 else None,
        late_input_us=np.quantile(late_input_us, 0.5, axis=0, method="lower"),
        gathers_weights=bool((calls.is_gradient & calls.is_scattered).any()),
        lacks_ranks=lacks_ranks,
    )


def _groups(matching: Matching, calls: Calls, row: Array, first: Array, world: int) -> tuple[list[Group], Array]:
    """The groups, and each collective's. A process group makes one for each role, and one for each way of its sends."""
    numbers = np.array([trace.number for trace in matching.traces])
    described = calls[first]
    role, are_transfers = described.role.copy(), described.is_transfer
    for known in (DATA, TENSOR):  # such as the weights that a data group gathers, or its loss
        is_in_such_a_group = np.isin(described.group, described.group[role == known])
        role[(role == UNKNOWN) & ~are_transfers & is_in_such_a_group] = known
    source, target = ends_of_transfers(described, numbers)
    group = number_rows(described.group, role, described.is_transfer, source, target).astype(np.int32)
    seen = np.unique(group[row].astype(np.int64) * len(numbers) + calls.owner)
    owners = np.split(seen % len(numbers), np.flatnonzero(np.diff(seen // len(numbers))) + 1)
    host_of = {trace.number: trace.rank.figures.host for trace in matching.traces}

    groups = []
    for one, own in zip(np.unique(group, return_index=True)[1].tolist(), owners, strict=True):
        number, is_transfer = int(described.group[one]), bool(are_transfers[one])
        named = ProcessGroup("", (), 0) if number == NO_GROUP else matching.index.groups[number]
        ranks = tuple(sorted(named.ranks or numbers[own].tolist()))
        size = named.size or int(described.ranks[one]) or world
        if is_transfer:
            ranks, size = tuple(rank for rank in (int(source[one]), int(target[one])) if rank >= 0), 2
        hosts = [host_of.get(rank) for rank in ranks]
        known_hosts = tuple(dict.fromkeys(filter(None, hosts))) if all(hosts) and len(ranks) == size else ()
        groups.append(Group(named.name, size, ranks, int(role[one]), known_hosts, is_transfer))
    return groups, group


def _collectives(described: Calls, times: Times, groups: list[Group], group: Array, traced: int) -> Collectives:
    count, size = len(times), np.array([entry.size for entry in groups], np.int32)[group]
    queue = queue_of_groups(groups)[group]
    start_us, link_us = _on_the_link(times, number_rows(queue, described.step))
    can_shrink = described.is_gradient & (described.element_bytes > 2)
    fp16_bytes = np.where(can_shrink, described.bytes * 2 // np.maximum(described.element_bytes, 1), described.bytes)
    return Collectives(
        step=described.step,
        place=number_rows(queue, places_within(number_rows(queue, described.step), np.arange(count))),
        group=group,
        operation=described.operation,
        is_gradient=described.is_gradient,
        tensors=np.ones(count, np.int32),
        bytes=described.bytes,
        fp16_bytes=fp16_bytes,
        ranks=size,
        waits=zeros(count),
        requested_at_us=times.first_ready_us,
        ready_at_us=times.ready_us,
        noticed_at_us=times.ready_us,
        device_wait_us=zeros(count),
        last_share=zeros(count) + 1,
        start_at_us=start_us,
        transfer_end_at_us=times.end_us,
        end_at_us=times.end_us,
        link_us=link_us,
        drain_us=zeros(count),
        inside_us=zeros(count),
        local_us=zeros(count),
        on_stream=described.is_kernel,
        on_cpu=~described.is_kernel,
        # With no sign of the job's size, the traces are taken to be those of all its ranks.
        all_were_ready=times.seen >= np.where(size > 0, size, max(traced, 2)),
    )


def _waits(calls: Calls, row: Array) -> Array:
    """Whether a rank waits for each collective and for all before it. The first rank's last one ends its step."""
    count = row.max() + 1
    waits = np.where(group_max(row, ~calls.is_drained, count), GOES_ON, group_max(row, calls.level, count))
    is_own = calls.owner == 0
    waits[group_max(calls.step[is_own], row[is_own], calls.step.max() + 1)] = WAITS
    return waits.astype(np.int8)


def _on_the_link(times: Times, queue: Array) -> tuple[Array, Array]:
    """Each collective's start, and its own time. On an idle link, a transfer counts from the last rank's arrival.

    Gloo runs two collectives of a group at once. Each instant is shared out among those that are running.
    """
    order = np.argsort(queue, kind="stable")
    queue, origin_us = queue[order], times.ready_us.min()
    ready_us, end_us = times.ready_us[order] - origin_us, times.end_us[order] - origin_us
    free_us = np.where(changes(queue), 0, np.roll(running_max(queue, end_us), 1)).astype(np.int64)
    start_us = np.clip(np.minimum(times.start_us[order] - origin_us, free_us), ready_us, end_us)

    apart_us = queue * (end_us.max() + 1)  # on this clock, no two queues run at once
    from_us, until_us = start_us + apart_us, end_us + apart_us
    edges_us = np.unique(np.concatenate([from_us, until_us]))
    running = np.searchsorted(np.sort(from_us), edges_us, "right")
    running -= np.searchsorted(np.sort(until_us), edges_us, "right")
    so_far_us = np.append(0, np.cumsum(np.diff(edges_us) * (running[:-1] > 0) / np.maximum(running[:-1], 1)))
    shared_us = so_far_us[np.searchsorted(edges_us, until_us)] - so_far_us[np.searchsorted(edges_us, from_us)]
    back = np.argsort(order)
    return start_us[back] + origin_us, shared_us[back].astype(np.float32)
