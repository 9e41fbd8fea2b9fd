"""One trace to what is kept of its rank."""

from __future__ import annotations

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ....recording.columns import Array
from ....recording.intervals import Intervals
from ....recording.profile import Compilation, RankProfile
from .clocks import Clocks
from .collectives import Collectives, collect
from .device import Device, Launches
from .gradients import Gradients, follow_gradients
from .groups import Groups, ProcessGroup
from .inputs import Inputs, find_inputs
from .marks import Marks, find_steps, marks_of_updates, numbered_marks
from .pairing import pair_events
from .spans import Spans, as_intervals
from .waits import Waits, find_waits, with_true_ends

_RANK_IN_A_NAME = re.compile(r"(?:rank|worker)[-_]?(\d{1,7})(?!\d)", re.IGNORECASE)


@dataclass(frozen=True, kw_only=True)
class Origin:
    """What a file says of itself. `Rank` explains the fields."""

    path: str
    host: str | None
    number: int | None
    world: int | None
    epoch_us: int
    device: int | None = None  # its number on its host, where the rank alone may not tell users which it is
    skipped: int = 0
    cut_off: bool = False


@dataclass
class Rank:
    number: int | None  # None if neither the trace nor its name says
    world: int | None
    figures: RankProfile  # those of the whole file
    epoch_us: int  # added to its times, this gives its host's clock
    begin_us: int
    end_us: int
    marks: Marks
    marks_on_device: Marks
    is_numbered: bool  # its steps' numbers are those of the other ranks
    collectives: Collectives
    groups: list[ProcessGroup]  # those that its collectives name
    configured_groups: list[ProcessGroup]
    step: Array  # for each collective, an index into `marks`, or -1
    is_whole: Array  # for each step: no collective of it is missing
    waits: Waits
    clocks: Clocks
    gradients: Gradients
    inputs: Inputs
    microbatches: int  # as the schedule's own marks count them; 0 without those
    shows_phases: bool
    shows_forward: bool
    skipped: int
    cut_off: bool
    compilations: Sequence[Compilation] = ()  # their steps are indices into `marks`


def rank_in_the_name(path: str) -> int | None:
    named = _RANK_IN_A_NAME.search(os.path.basename(path))
    return int(named[1]) if named else None


def reduce_rank(
    origin: Origin, spans: Spans, groups: Groups, world: int, steps: tuple[Marks, bool] | None = None
) -> Rank:
    """`world` is the size of the job, or 0. A source that finds the steps itself gives them as `find_steps` does."""
    launches = Launches(spans)
    device = Device(spans, launches)
    written = steps[0] if steps else numbered_marks(spans) or marks_of_updates(spans)

    pairs, lost_us = pair_events(spans, launches, written.end_us.tolist())
    collectives, used_groups = collect(pairs, spans, device, groups, world)
    collectives = with_true_ends(collectives, spans, device)
    marks, is_numbered = steps or find_steps(spans, collectives.called_us, collectives.bytes, collectives.is_gradient)
    step = marks.holding(collectives.called_us)
    is_whole = ~np.isin(np.arange(len(marks)), marks.holding(np.array(lost_us, np.int64)))
    waits = find_waits(collectives, spans, device)
    times_us = np.concatenate([written.begin_us, written.end_us, collectives.called_us, collectives.end_us])
    return Rank(
        number=origin.number,
        world=origin.world,
        figures=_figures_of_spans(origin, spans, device, written),
        epoch_us=origin.epoch_us,
        begin_us=int(times_us.min()) if len(times_us) else 0,
        end_us=int(times_us.max(initial=0)),
        marks=marks,
        marks_on_device=Marks(marks.number, device.reaches(marks.begin_us), device.reaches(marks.end_us)),
        is_numbered=is_numbered,
        collectives=collectives,
        groups=used_groups,
        configured_groups=groups.configured,
        step=step,
        is_whole=is_whole,
        waits=waits,
        clocks=Clocks.of(spans, device, waits.waiting, marks),
        gradients=follow_gradients(collectives, step, spans, device),
        inputs=find_inputs(spans, marks),
        microbatches=len({re.split("[F ]", span.name)[-1] for span in spans.named["microbatch"]}),
        shows_phases=spans.shows_phases,
        shows_forward=spans.shows_forward,
        skipped=origin.skipped,
        cut_off=origin.cut_off,
    )


def _figures_of_spans(origin: Origin, spans: Spans, device: Device, marks: Marks) -> RankProfile:
    # Kernels that were launched before the trace began count here, too.
    on_gpu = as_intervals(spans.named["kernel"])
    communicating = on_gpu | as_intervals(span for span in spans.named["library"] if not span.name.startswith("nccl:"))
    return whole_file_figures(origin, marks, communicating, device.computing, device.busy | on_gpu, device.is_gpu)


def whole_file_figures(
    origin: Origin, marks: Marks, communicating: Intervals, computing: Intervals, active: Intervals, is_gpu: bool
) -> RankProfile:
    """`active` is when the device ran anything at all."""
    return RankProfile(
        rank=0,
        host=origin.host,
        file=os.path.basename(origin.path),
        device=origin.device,
        clock_offset_ms=0,
        steps=len(marks),
        step_ms=float((marks.end_us - marks.begin_us).mean()) / 1e3 if len(marks) else None,
        communication_ms=communicating.total_us / 1e3,
        exposed_communication_ms=((communicating | computing).total_us - computing.total_us) / 1e3,
        gpu_idle_ms=float(active.end_us[-1] - active.begin_us[0] - active.total_us) / 1e3 if is_gpu else None,
    )
