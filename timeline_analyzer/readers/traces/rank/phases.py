"""When one rank's CPU entered each phase: input, forward, backward and optimizer."""

from __future__ import annotations

import numpy as np

from ....recording.columns import Array
from ....recording.intervals import Intervals
from ....recording.profile import WORK_PHASES
from .spans import Spans, as_columns, as_intervals

INPUT, FORWARD, BACKWARD, OPTIMIZER = range(len(WORK_PHASES))


def phase_changes(spans: Spans) -> tuple[Array, Array]:
    """The times at which the CPU entered a phase, and those phases. Time with no name stays in the phase before it.

    So the loss counts as forward, and whatever lies between an update and the next forward pass counts as input.
    """
    named = spans.named
    backward, updates = spans.in_backward, as_intervals(named["optimizer"])
    # A closure's forward pass, if it has no mark, must not count as the update.
    hides_forward = (backward.within(updates.begin_us, updates.end_us) > 0) & (not named["forward"])
    is_in_backward = backward.within(updates.begin_us, updates.begin_us + 1) > 0
    starts = [
        (INPUT, [0, *(span.end_us for span in named["optimizer"])]),
        (OPTIMIZER, updates.begin_us[is_in_backward | ~hides_forward].tolist()),
        (INPUT, [span.begin_us for span in named["loader"]]),
        (FORWARD, [span.begin_us for span in named["forward"]] or [span.end_us for span in named["loader"]]),
        (BACKWARD, as_columns(spans.backward)[0].tolist()),
        *_after_backward_passes(spans, backward, updates),
        (FORWARD, _forward_passes_of_a_stage(spans, backward, updates)),
    ]
    times_us = np.concatenate([np.array(times, np.int64) for _, times in starts])
    phases = np.concatenate([np.full(len(times), phase) for phase, times in starts])
    order = np.argsort(times_us, kind="stable")
    is_change = np.diff(phases[order], prepend=-1) != 0
    return times_us[order][is_change], phases[order][is_change]


def backward_passes(spans: Spans) -> Array:
    """When each one began. Between the nodes of one pass, the program runs no operator."""
    backward = spans.in_backward
    firsts = np.unique(np.append(0, _nodes_after_operators(spans, backward)[1]))
    begins_us: Array = backward.begin_us[firsts[: len(backward)]]
    return begins_us


def _nodes_after_operators(spans: Spans, backward: Intervals) -> tuple[Array, Array]:
    """The operators outside the backward pass that a backward node follows, and the index of that node."""
    begin_us = spans.program_operators.begin_us
    begin_us = begin_us[~backward.holds(begin_us)]
    node = np.searchsorted(backward.begin_us, begin_us)
    return begin_us[node < len(backward)], node[node < len(backward)]


def _forward_passes_of_a_stage(spans: Spans, backward: Intervals, updates: Intervals) -> list[int]:
    """A pipeline's stage goes back and forth between the passes, and most schedules mark neither.

    Its forward work follows a send, a receive or a backward pass. Another backward pass comes before the update.
    """
    if not spans.sends:
        return []
    operators_us, node = _nodes_after_operators(spans, backward)
    previous_end_us = np.append(0, backward.end_us)[node]
    is_between_passes = np.searchsorted(updates.begin_us, previous_end_us) == np.searchsorted(
        updates.begin_us, backward.begin_us[node]
    )
    marks_us = np.array([span.begin_us for span in (*spans.sends, *spans.named["microbatch"])], np.int64)
    marks_us = marks_us[_next_us(backward.begin_us, marks_us) < _next_us(updates.begin_us, marks_us)]
    # A receive just before a backward pass starts no forward pass.
    marks_us = marks_us[_next_us(operators_us, marks_us) < _next_us(backward.begin_us, marks_us)]
    firsts = np.unique(node, return_index=True)[1]
    after_passes_us = previous_end_us[firsts][is_between_passes[firsts] & (node[firsts] > 0)]
    return [*after_passes_us.tolist(), *marks_us.tolist()]


def _after_backward_passes(spans: Spans, backward: Intervals, updates: Intervals) -> list[tuple[int, list[int]]]:
    """The phases that begin at the end of a backward pass, with no span of their own.

    With step(closure), the passes run inside the optimizer's span, and the update follows them.
    Under accumulation, the next batch is fetched between a backward pass and the next forward pass.
    """
    forward_us = np.array([span.begin_us for span in spans.named["forward"]], np.int64)
    # Activation checkpointing runs forward passes inside the backward pass.
    forward_us = forward_us[backward.within(forward_us, forward_us + 1) == 0]
    last_nodes = np.searchsorted(backward.end_us, np.append(forward_us, updates.end_us), "right") - 1
    ends_us = backward.end_us[np.unique(last_nodes[last_nodes >= 0])]
    is_in_update = updates.within(ends_us - 1, ends_us) > 0

    next_forward_us, next_update_us = (_next_us(times_us, ends_us) for times_us in (forward_us, updates.begin_us))
    is_before_forward = ~is_in_update & (next_forward_us < next_update_us) & (not spans.sends)
    return [(OPTIMIZER, ends_us[is_in_update].tolist()), (INPUT, ends_us[is_before_forward].tolist())]


def _next_us(times_us: Array, after_us: Array) -> Array:
    """The first of `times_us` from each of `after_us` on, or infinity."""
    following: Array = np.append(times_us, np.inf)[np.searchsorted(times_us, after_us)]
    return following
