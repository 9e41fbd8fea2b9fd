"""Each rank's own work between its calls, and the points at which it needed their results."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from ....recording.collective_kinds import ALLGATHER, BROADCAST, OPERATIONS
from ....recording.collectives import PROBABLY_WAITS, Collectives
from ....recording.columns import Array, GrowingTable, changes
from ....recording.grouped import running_max
from ....recording.intervals import Intervals
from ....recording.work import DOUBTFUL, INDEPENDENT, NEEDED, NOT_NEEDED, Operations, Pieces, Pipeline, Work
from ..rank.clocks import Clocks
from ..rank.phases import INPUT, OPTIMIZER
from .calls import Calls
from .division import Division
from .matching import Matching


@dataclass(frozen=True)
class _Steps:
    """One rank's measured steps, on its own clock."""

    begin_us: Array
    end_us: Array
    offset_us: int


def find_work(
    matching: Matching, division: Division, calls: Calls, row: Array, rows: Collectives, pipeline: Pipeline | None
) -> Work:
    """`calls` are those of the measured steps. `row` gives each one's collective among `rows`."""
    measured, traces = division.steps.measured, matching.traces
    begin_us, end_us = division.begin_us[:, measured], division.end_us[:, measured]
    operations, pieces, computes_us, transfer_waits_us = GrowingTable(), GrowingTable(), [], []
    for owner, own in enumerate(calls.of_each(len(traces))):
        clocks, offset_us = traces[owner].rank.clocks, int(matching.offset_us[owner])
        steps = _Steps(begin_us[owner] - offset_us, end_us[owner] - offset_us, offset_us)
        own_calls, own_rows = calls[own], rows[row[own]]
        ready_us = np.clip(own_calls.ready_us, steps.begin_us[own_rows.step], steps.end_us[own_rows.step])
        operations.extend(_operations(own_calls, row[own], own_rows, ready_us, steps, clocks))
        pieces.extend(_pieces(own_rows.step, ready_us, steps, clocks))
        computes_us.append(_compute_us(steps, clocks, traces[owner].rank.shows_forward))
        transfers = Intervals.of(own_rows.ready_at_us - offset_us, own_rows.end_at_us - offset_us)
        transfer_waits_us.append((clocks.waiting & transfers).within(steps.begin_us, steps.end_us))
    inputs = [trace.rank.inputs[trace.step[measured]] for trace in traces]
    waits = zip((trace.rank.clocks.waiting for trace in traces), matching.offset_us, strict=True)
    return Work(
        ranks=np.array([trace.number for trace in traces]),
        pipeline=pipeline,
        operations=operations.finish(Operations),
        pieces=pieces.finish(Pieces),
        waiting=[Intervals(own.begin_us + offset_us, own.end_us + offset_us) for own, offset_us in waits],
        begin_at_us=begin_us,
        end_at_us=end_us,
        compute_us=np.array(computes_us),
        transfer_wait_us=np.array(transfer_waits_us),
        input_elements=np.array([own.elements for own in inputs]),
        input_shape=np.array([own.shape for own in inputs]),
    )


def _compute_us(steps: _Steps, clocks: Clocks, shows_forward: bool) -> Array:
    """Where nothing marks the forward pass, it is part of the input phase. Then only a wait for input is left out."""

    def reading_us(times_us: Array) -> Array:
        input_us = clocks.phase_us(INPUT, times_us) if shows_forward else clocks.input_us(times_us)
        compute_us: Array = clocks.own_us(times_us) - clocks.phase_us(OPTIMIZER, times_us) - input_us
        return compute_us

    compute_us: Array = reading_us(steps.end_us) - reading_us(steps.begin_us)
    return compute_us


def _pieces(step: Array, ready_us: Array, steps: _Steps, clocks: Clocks) -> Pieces:
    first_rows = np.searchsorted(step, np.arange(len(steps.begin_us)))
    from_us = np.insert(ready_us, first_rows, steps.begin_us)
    until_us = np.insert(ready_us, np.append(first_rows[1:], len(step)), steps.end_us)
    times_us = np.concatenate([from_us, until_us])

    def during_us(readings_us: Array) -> Array:
        elapsed_us: Array = np.maximum(readings_us[len(from_us) :] - readings_us[: len(from_us)], 0)
        return elapsed_us.astype(np.float32)

    return Pieces(
        own_us=during_us(clocks.own_us(times_us)),
        input_us=during_us(clocks.input_us(times_us)),
        launch_us=during_us(clocks.launch_us(times_us)),
        optimizer_us=during_us(clocks.phase_us(OPTIMIZER, times_us)),
    )


def _operations(
    calls: Calls, row: Array, rows: Collectives, ready_us: Array, steps: _Steps, clocks: Clocks
) -> Operations:
    """`rows` has each call's collective."""
    start_us, end_us = rows.start_at_us - steps.offset_us, rows.end_at_us - steps.offset_us
    own_end_us, exit_us = calls.end_us.copy(), np.minimum(calls.end_us, end_us)
    # DDP waits for all its buckets at once, and Gloo's two threads can end them in any order.
    buckets = np.flatnonzero(calls.is_bucket)
    if len(buckets):
        own_end_us[buckets] = exit_us[buckets] = ready_us[0] + running_max(
            rows.step[buckets], exit_us[buckets] - ready_us[0]
        )
    need, needed_us = _needs(calls, rows, ready_us, own_end_us, steps)
    beside_share = np.minimum(rows.link_us / np.maximum(end_us - start_us, 1), 1)
    return Operations(
        collective=row,
        cell=calls.owner * len(steps.begin_us) + rows.step,
        kind=(calls.role.astype(np.int16) * len(OPERATIONS) + calls.operation) * 2 + calls.is_send,
        ready_at_us=ready_us + steps.offset_us,
        exit_at_us=exit_us + steps.offset_us,
        need=need,
        needed_at_us=needed_us + steps.offset_us,
        overlap_us=(clocks.own_us(needed_us) - clocks.own_us(ready_us)).astype(np.float32),
        exposed_us=(clocks.waiting.within(start_us, np.maximum(exit_us, start_us)) * beside_share).astype(np.float32),
        filling_us=(clocks.own_us(calls.ready_us) - clocks.own_us(calls.first_ready_us)).astype(np.float32),
        largest_share=calls.largest_share,
        is_repeated=calls.is_repeated,
    )


def _needs(calls: Calls, rows: Collectives, ready_us: Array, end_us: Array, steps: _Steps) -> tuple[Array, Array]:
    """How sure it is that the rank needed each result, and when it went on with it.

    A result for which it did not wait could have come later. It was needed by the step's end at the latest.
    But the update needs the last gradients, and a layer needs its weights before the next ones are asked for.
    """
    step_end_us = steps.end_us[rows.step]
    gradients, gathers = np.flatnonzero(calls.is_gradient), np.flatnonzero(calls.operation == ALLGATHER)
    has_waited = calls.level >= PROBABLY_WAITS
    has_waited[gradients[changes(rows.step[gradients][::-1])[::-1]]] = True
    needed_us = step_end_us.copy()
    needed_us[gathers[:-1]] = np.where(
        ready_us[gathers[1:]] >= end_us[gathers[:-1]], ready_us[gathers[1:]], step_end_us[gathers[:-1]]
    )
    needed_us = np.minimum(np.where(has_waited, end_us, needed_us), step_end_us)

    # A broadcast's root, or a small send, can be done before the other ranks have arrived.
    leaves_early = ((calls.operation == BROADCAST) | calls.is_send) & (end_us < rows.ready_at_us - steps.offset_us)
    need = np.select(
        [end_us > step_end_us, leaves_early, calls.level == PROBABLY_WAITS], [NOT_NEEDED, INDEPENDENT, DOUBTFUL], NEEDED
    )
    return need.astype(np.int8), np.maximum(needed_us, ready_us)
