"""PyTorch profiler traces, one for each rank, to a Recording."""

from __future__ import annotations

import os
from collections.abc import Sequence
from functools import partial
from typing import Any

from ...core.context import JobContext
from ...core.errors import EmptyRecordingError, InputError
from ...recording.recording import Recording
from ...streams import Progress, Source
from ..reader import PathLike
from ..traces.files import reduce_files
from ..traces.joining import join_ranks
from ..traces.rank.groups import MOST_RANKS, Groups
from ..traces.rank.reduction import Origin, Rank, rank_in_the_name, reduce_rank
from ..traces.rank.spans import Spans
from .events import TraceFile
from .spans import read_spans


def read_traces(paths: Sequence[PathLike], context: JobContext, progress: Progress | None) -> Recording:
    traces, remarks = reduce_files(partial(_read_file, context.ranks), paths, progress)
    if all(not trace.end_us for trace in traces):
        name, advice = os.fspath(paths[0]), "profile a few training steps, as `hvd-timeline run` does"
        if traces[0].cut_off or traces[0].skipped:
            raise InputError(f"{name} is cut off or damaged: {advice}")
        raise EmptyRecordingError(f"{name} holds no step and no collective: {advice}")
    return join_ranks(traces, remarks, context)


def _read_file(ranks: int | None, path: PathLike, progress: Progress | None) -> list[Rank]:
    return [read_rank(path, ranks, progress)]


def read_rank(path: PathLike, ranks: int | None, progress: Progress | None) -> Rank:
    """`ranks` is the size of the job, for a trace that does not give it."""
    file = TraceFile(Source(path, progress))
    spans = read_spans(file)
    number, world = _identity(file, spans)
    host = file.field("hvd_timeline_host") or file.field("host_name")
    origin = Origin(
        path=file.source.name,
        host=host if isinstance(host, str) and host else None,
        number=number,
        world=world,
        epoch_us=epoch_us_of(file),
        skipped=file.skipped,
        cut_off=file.cut_off,
    )
    size = world or ranks or 0
    groups = Groups(size, file.field("distributedInfo"), file.field("hvd_timeline_threads"))
    return reduce_rank(origin, spans, groups, size)


def epoch_us_of(file: TraceFile) -> int:
    """Once all its events have been read."""
    return _whole_number(file.field("baseTimeNanoseconds"), 1 << 62) // 1000


def _whole_number(value: Any, limit: int) -> int:
    return value if isinstance(value, int) and 0 <= value < limit else 0


def _identity(file: TraceFile, spans: Spans) -> tuple[int | None, int | None]:
    """The rank and the size of the job. A trace lacks them if its profiler began before init_process_group()."""
    match file.field("distributedInfo"):
        case {"rank": int(rank), "world_size": int(world)} if 0 <= rank < world <= MOST_RANKS:
            return rank, world
    rank_by_name = rank_in_the_name(file.source.name)
    for span in spans.named["details"]:
        match span.arguments:
            case {"Process Group Description": "default_pg", "Group size": int(world)} if 0 < world <= MOST_RANKS:
                own = span.arguments.get("Rank")
                return own if isinstance(own, int) and 0 <= own < world else rank_by_name, world
    return rank_by_name, None
