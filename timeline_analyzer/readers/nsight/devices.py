"""One export to a rank for each of its devices."""

from __future__ import annotations

import os
import re
from array import array
from dataclasses import dataclass
from itertools import chain

import numpy as np

from ...core.errors import EmptyRecordingError, InputError
from ...recording.columns import Array
from ...streams import Progress
from ..reader import PathLike
from ..traces.rank.device import Launches
from ..traces.rank.groups import Groups
from ..traces.rank.marks import Marks
from ..traces.rank.reduction import Origin, Rank, rank_in_the_name, reduce_rank
from ..traces.rank.spans import Span, Spans, library_of_kernel, meaning_of
from .export import COPIES, KERNELS, Export, opened
from .nccl import NcclCalls
from .steps import STEP_NAME, Kernels, StepsBy, marked_steps, unmarked_steps

# PyTorch's emit_nvtx adds these to an operator's name.
_OPERATOR_DETAILS = re.compile(r", (?:seq|op_id|sizes|input_op_ids) = .*", re.DOTALL)
_FEWEST_UPDATES = 2


@dataclass(frozen=True)
class Captured:
    rank: Rank
    steps_by: StepsBy


def read_devices(path: PathLike, _: Progress | None) -> list[Captured]:
    name = os.fspath(path)
    with opened(path) as export:
        if not export.is_of_nsight:
            raise InputError(f"{name} is a database, but no export of Nsight Systems")
        devices = export.devices()
        if not devices:
            raise EmptyRecordingError(f"{name} holds no CUDA kernel: profile with `nsys profile --trace=cuda,nvtx`")
        names = export.kernel_names()
        return [_read_device(export, name, names, devices, *place) for place in devices]


def _read_device(
    export: Export, path: str, names: dict[int, str], devices: list[tuple[int, int]], process: int, device: int
) -> Captured:
    spans, nccl = Spans(), NcclCalls(export.payload_fields())
    step_ranges = _read_ranges(export, process, spans, nccl)
    for *call, thread in export.calls(process):
        spans.launches[thread].extend(call)
    for table in COPIES:
        spans.copies.extend(chain.from_iterable(export.work(table, process, device)))
    launches = Launches(spans)
    rows = np.asarray(array("d", chain.from_iterable(export.work(KERNELS, process, device)))).reshape(-1, 5)
    moves = np.isin(rows[:, 4], [key for key, name in names.items() if library_of_kernel(name)])
    spans.kernels.frombytes(rows[~moves, :3].tobytes())
    # In a process with several devices, nothing ties NCCL's calls to one of them.
    is_alone = sum(owner == process for owner, _ in devices) == 1
    called_us = _add_collectives(rows[moves], names, launches, spans, nccl if is_alone else None)

    marks: Marks | None = None
    if marked := marked_steps(step_ranges):
        marks, steps_by = marked
    elif len(spans.named["optimizer"]) >= _FEWEST_UPDATES:
        steps_by = StepsBy.UPDATES
    else:
        marks, steps_by = unmarked_steps(*_launched(rows[~moves], names, launches), called_us)

    number, world = nccl.identity() if is_alone else (None, None)
    if number is None and len(devices) == 1:
        number = rank_in_the_name(path)
    origin = Origin(path=path, host=export.host, number=number, world=world, epoch_us=export.epoch_us, device=device)
    steps = None if marks is None else (marks, steps_by is StepsBy.NUMBERED_MARKS)
    return Captured(reduce_rank(origin, spans, Groups(0), 0, steps), steps_by)


def _read_ranges(export: Export, process: int, spans: Spans, nccl: NcclCalls) -> list[Span]:
    """Returns those that are named like a step."""
    step_ranges = []
    for begin_us, end_us, thread, text, payload in export.ranges(process):
        if text.startswith("aten::"):
            spans.operators[thread].extend((begin_us, end_us - begin_us))
            continue
        span = Span(round(begin_us), round(end_us), thread, _OPERATOR_DETAILS.sub("", text), {})
        meaning = meaning_of(span.name)
        if STEP_NAME.match(span.name):
            step_ranges.append(span)
        elif meaning in ("backward", "gradient"):
            spans.backward.extend((begin_us, end_us - begin_us))
            if meaning == "gradient":
                spans.gradient.extend((begin_us, end_us - begin_us))
        elif meaning:
            spans.named[meaning].append(span)
        elif text.startswith("nccl"):
            nccl.add(span.begin_us, thread, text, payload)
    for named in spans.named.values():
        named.sort(key=lambda span: span.begin_us)
    return step_ranges


def _add_collectives(
    rows: Array, names: dict[int, str], launches: Launches, spans: Spans, nccl: NcclCalls | None
) -> Array:
    """Returns when those were launched whose launch was captured."""
    rows = rows[np.argsort(rows[:, 0], kind="stable")]
    found = launches.find(rows[:, 2].astype(np.int64))
    for begin_us, duration_us, correlation, stream, name in rows.tolist():
        times_us = round(begin_us), round(begin_us + duration_us)
        spans.named["kernel"].append(Span(*times_us, int(stream), names[int(name)], {"correlation": int(correlation)}))
    known = np.flatnonzero(found >= 0)
    known = known[np.argsort(launches.begin_us[found[known]], kind="stable")]
    called_us: Array = launches.begin_us[found[known]]
    for row, launched_us in zip(known.tolist(), called_us.tolist(), strict=True):
        if nccl:
            spans.named["kernel"][row].arguments.update(nccl.describe(launches.thread(found[row]), launched_us))
    return called_us


def _launched(rows: Array, names: dict[int, str], launches: Launches) -> tuple[Kernels, list[str]]:
    found = launches.find(rows[:, 2].astype(np.int64))
    rows, found = rows[found >= 0], found[found >= 0]
    keys, name = np.unique(rows[:, 4].astype(np.int64), return_inverse=True)
    kernels = Kernels(launches.begin_us[found], launches.threads[found], rows[:, 0], rows[:, 0] + rows[:, 1], name)
    return kernels[np.lexsort((kernels.begin_us, kernels.launched_us))], [names.get(key, "") for key in keys.tolist()]
