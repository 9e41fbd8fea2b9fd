"""A Horovod timeline file to a Recording."""

from __future__ import annotations

from ...core.context import JobContext
from ...options.values import c_number
from ...recording.recording import Recording
from ...recording.steps import Steps
from ...streams import Progress
from ..reader import PathLike
from .decoding.reader import read_trace
from .decoding.trace import Trace
from .inference.calls import measured_calls
from .inference.cycle import find_cycle
from .inference.steps import Division, find_steps
from .inference.tabulate import tabulate
from .inference.tensors import carrier_of, costliest_tensors, sparse_gradient


def read_recording(path: PathLike, context: JobContext, progress: Progress | None = None) -> Recording:
    """`context` gives the cycle time and the number of ranks, where the timeline does not show them."""
    trace = read_trace(path, progress=progress)
    return recording_of(trace, find_steps(trace), context)


def recording_of(trace: Trace, division: Division, context: JobContext) -> Recording:
    recording = Recording(
        begin_us=trace.begin_us,
        end_us=trace.end_us,
        ranks=trace.ranks,
        carrier=carrier_of(trace, division),
        collectives=len(trace.collectives),
        last_collective_end_us=int(trace.collectives.end_us.max()) if len(trace.collectives) else None,
        activities=trace.activities,
        steps=division.steps,
        table=None,
        has_cycle_marks=trace.marked_cycle_us is not None,
        open_spans=trace.open_spans,
        open_negotiations=trace.open_negotiations,
        damage=trace.damage,
        cut_off=trace.cut_off,
        epoch_us=trace.epoch_us,
        dropped_bytes=sum(gap.dropped_bytes for _, gap in trace.gaps),
        first_unknown_step=_first_unknown_step(trace, division.steps),
    )
    if division.steps.measured.any():
        setting_ms = c_number(context.settings.env.get("HOROVOD_CYCLE_TIME", ""))
        calls = measured_calls(trace, division, trace.ranks or context.ranks)
        setting_us = setting_ms * 1e3 if setting_ms else None
        cycle = find_cycle(calls, trace.marked_cycle_us, setting_us, settings_known=context.launcher is not None)
        table = recording.table = tabulate(trace, division, calls, cycle)
        recording.sparse_gradient = sparse_gradient(trace, calls, table.own)
        if not division.gradients.by_size:
            recording.costliest_tensors = costliest_tensors(trace, calls, table.own, len(table.steps))
    return recording


def _first_unknown_step(trace: Trace, steps: Steps) -> int | None:
    """The first step after a loss of bytes, as the steps that did arrive are counted."""
    lost_at_us = next((at_us for at_us, gap in trace.gaps if gap.lost_bytes), None)
    if lost_at_us is None:
        return None
    return int(steps.number[steps.end_us <= lost_at_us].max(initial=-1)) + 1
