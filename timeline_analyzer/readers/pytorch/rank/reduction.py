"""One trace file to what is kept of its rank."""

from __future__ import annotations

import os
import re
from dataclasses import dataclass
from typing import Any

import numpy as np

from ....recording.columns import Array
from ....recording.profile import RankProfile
from ....streams import Progress, Source
from .clocks import Clocks
from .collectives import Collectives, collect
from .device import Device, Launches
from .events import TraceFile
from .gradients import Gradients, follow_gradients
from .groups import MOST_RANKS, Groups, ProcessGroup
from .inputs import Inputs, find_inputs
from .marks import Marks, find_steps, marks_of_updates, numbered_marks
from .pairing import pair_events
from .spans import Spans, as_intervals, read_spans
from .waits import Waits, find_waits, with_true_ends

_RANK_IN_A_NAME = re.compile(r"(?:rank|worker)[-_]?(\d{1,7})(?!\d)", re.IGNORECASE)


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
    shows_forward: bool
    skipped: int
    cut_off: bool


def epoch_us_of(file: TraceFile) -> int:
    """Once all its events have been read."""
    return _whole_number(file.field("baseTimeNanoseconds"), 1 << 62) // 1000


def read_rank(path: str | os.PathLike[str], ranks: int | None, progress: Progress | None) -> Rank:
    """`ranks` is the size of the job, for a trace that does not give it."""
    file = TraceFile(Source(path, progress))
    spans = read_spans(file)
    number, world = _identity(file, spans)
    launches = Launches(spans)
    device = Device(spans, launches)
    written = numbered_marks(spans) or marks_of_updates(spans)

    pairs, lost_us = pair_events(spans, launches, written.end_us.tolist())
    groups = Groups(file, world or ranks or 0)
    collectives, used_groups = collect(pairs, spans, device, groups, world or ranks or 0)
    collectives = with_true_ends(collectives, spans, device)
    marks, is_numbered = find_steps(spans, collectives.called_us, collectives.bytes, collectives.is_gradient)
    step = marks.holding(collectives.called_us)
    is_whole = ~np.isin(np.arange(len(marks)), marks.holding(np.array(lost_us, np.int64)))
    waits = find_waits(collectives, spans, device)
    times_us = np.concatenate([written.begin_us, written.end_us, collectives.called_us, collectives.end_us])
    return Rank(
        number=number,
        world=world,
        figures=_whole_file_figures(file, spans, device, written),
        epoch_us=epoch_us_of(file),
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
        clocks=Clocks.of(spans, device, waits.waiting),
        gradients=follow_gradients(collectives, step, spans, device),
        inputs=find_inputs(spans, marks),
        microbatches=len({re.split("[F ]", span.name)[-1] for span in spans.named["microbatch"]}),
        shows_forward=spans.shows_forward,
        skipped=file.skipped,
        cut_off=file.cut_off,
    )


def _whole_number(value: Any, limit: int) -> int:
    return value if isinstance(value, int) and 0 <= value < limit else 0


def _identity(file: TraceFile, spans: Spans) -> tuple[int | None, int | None]:
    """The rank and the size of the job. A trace lacks them if its profiler began before init_process_group()."""
    match file.field("distributedInfo"):
        case {"rank": int(rank), "world_size": int(world)} if 0 <= rank < world <= MOST_RANKS:
            return rank, world
    named = _RANK_IN_A_NAME.search(os.path.basename(file.source.name))
    rank_by_name = int(named[1]) if named else None
    for span in spans.named["details"]:
        match span.arguments:
            case {"Process Group Description": "default_pg", "Group size": int(world)} if 0 < world <= MOST_RANKS:
                own = span.arguments.get("Rank")
                return own if isinstance(own, int) and 0 <= own < world else rank_by_name, world
    return rank_by_name, None


def _whole_file_figures(file: TraceFile, spans: Spans, device: Device, marks: Marks) -> RankProfile:
    # Kernels that were launched before the trace began count here, too.
    on_gpu = as_intervals(spans.named["kernel"])
    communicating = on_gpu | as_intervals(span for span in spans.named["library"] if not span.name.startswith("nccl:"))
    active = device.busy | on_gpu
    host = file.field("hvd_timeline_host") or file.field("host_name")
    return RankProfile(
        rank=0,
        host=host if isinstance(host, str) and host else None,
        file=os.path.basename(file.source.name),
        clock_offset_ms=0,
        steps=len(marks),
        step_ms=float((marks.end_us - marks.begin_us).mean()) / 1e3 if len(marks) else None,
        communication_ms=communicating.total_us / 1e3,
        exposed_communication_ms=((communicating | device.computing).total_us - device.computing.total_us) / 1e3,
        gpu_idle_ms=float(active.end_us[-1] - active.begin_us[0] - active.total_us) / 1e3 if device.is_gpu else None,
    )
