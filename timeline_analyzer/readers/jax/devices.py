"""One process's profile to a rank for each of its devices."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping

import numpy as np
from google.protobuf.message import DecodeError

from ...core.errors import EmptyRecordingError, InputError
from ...recording.columns import Array
from ...recording.intervals import Intervals
from ...recording.profile import Compilation
from ...streams import Progress, Source
from ..reader import PathLike
from ..traces.rank.clocks import Clocks
from ..traces.rank.collectives import Collectives
from ..traces.rank.gradients import Gradients
from ..traces.rank.inputs import Inputs
from ..traces.rank.marks import Marks
from ..traces.rank.reduction import Origin, Rank, whole_file_figures
from ..traces.rank.waits import waits_of
from .collectives import collect
from .runs import find_runs, find_steps, phase_changes
from .xplane import Process, read_profile

# By the start of a profile, its host and its device.
AssumedRanks = Mapping[tuple[int, str | None, int | None], int]
# Protocol buffers end there.
_LARGEST_BYTES = 2**31 - 1
# The recorder names a profile after the index of its process.
_OWN_NAME = re.compile(r"rank-(\d{1,7})\..*\.\d+\.")
# On CPUs, the ids of a process's devices begin at this multiple of its index.
_IDS_OF_A_PROCESS = 2048
_OTHER_FORM = (DecodeError, UnicodeDecodeError, ValueError, IndexError, KeyError, OverflowError, ZeroDivisionError)


def read_devices(assumed: AssumedRanks, path: PathLike, progress: Progress | None) -> list[Rank]:
    source, data = Source(path, progress), bytearray()
    for block in source.blocks(1 << 22):
        data += block
        if len(data) > _LARGEST_BYTES:
            raise InputError(f"{source.name} has over 2 GiB, which is too much for a profile: profile fewer steps")
    try:
        process = read_profile(bytes(data), source.name)
        del data
        ranks = _ranks(process, source.name, assumed)
    except _OTHER_FORM as error:
        raise InputError(f"{source.name} is cut off or damaged: copy it again, or make a new profile") from error
    if not ranks:
        raise EmptyRecordingError(
            f"{source.name} shows no run of an XLA program: profile a few steps, and call jax.block_until_ready() "
            "before the profile ends"
        )
    return ranks


def _ranks(process: Process, path: str, assumed: AssumedRanks) -> list[Rank]:
    ids = sorted({int(number) for program in process.programs.values() for number in program.devices.flat})
    rank_of = {number: rank for rank, number in enumerate(ids)}
    ranks: list[Rank] = []
    for device, given_id in _ids_in_the_job(process, ids, path).items():
        place = process.epoch_us, process.host, device
        device_id = ids[assumed[place]] if place in assumed else given_id
        origin = Origin(
            path=path,
            host=process.host,
            number=None if device_id is None else rank_of[device_id],
            world=len(ids) or None,
            epoch_us=process.epoch_us,
            device=device % _IDS_OF_A_PROCESS if len(process.spans) > 1 or given_id is None else None,
        )
        ranks += filter(None, [_rank(process, device, device_id, rank_of, origin)])
    return ranks


def _ids_in_the_job(process: Process, ids: list[int], path: str) -> dict[int, int | None]:
    """A CPU's spans give their device's id in the job. A GPU's give only its number on its host."""
    devices, named = sorted(process.spans), _OWN_NAME.match(os.path.basename(path))
    if not process.on_gpu:
        own = devices
    elif len(devices) == len(ids):
        own = ids
    elif named:
        own = ids[int(named[1]) * len(devices) :][: len(devices)]
    else:
        own = sorted(process.global_ids)
    is_known = len(own) == len(devices) and set(own) <= set(ids)
    return dict(zip(devices, own, strict=True)) if is_known else dict.fromkeys(devices)


def _rank(process: Process, device: int, device_id: int | None, rank_of: dict[int, int], origin: Origin) -> Rank | None:
    spans, runs = find_runs(process, device)
    if not len(spans):
        return None
    marks, is_whole = find_steps(runs, process)
    collectives, groups = collect(spans, process, device_id, rank_of)
    work = spans[np.array([kind.operation.collective is None for kind in process.kinds])[spans.kind]]
    computing = Intervals.of(work.begin_us, work.end_us)
    # A program cannot end before its collectives, so its end counts as work that needs them.
    busy = computing | Intervals.of(runs.end_us, runs.end_us + 1)
    waits = waits_of(collectives, busy, collectives.ready_us)
    communicating = Intervals.of(collectives.start_us, collectives.end_us)
    running = Intervals.of(runs.begin_us, runs.end_us)
    begin_us, end_us = int(running.begin_us[0]), int(running.end_us[-1])
    between = Intervals(running.end_us[:-1], running.begin_us[1:])
    figures = whole_file_figures(origin, marks, communicating, computing, computing | communicating, process.on_gpu)
    return Rank(
        number=origin.number,
        world=origin.world,
        figures=figures,
        epoch_us=origin.epoch_us,
        begin_us=begin_us,
        end_us=end_us,
        marks=marks,
        marks_on_device=marks,
        is_numbered=False,  # a host's marks may be ahead of its device by any number of steps
        collectives=collectives,
        groups=groups,
        configured_groups=[],
        step=_steps_of(collectives, marks),
        is_whole=is_whole,
        waits=waits,
        clocks=Clocks(
            waits.waiting,
            *phase_changes(spans, runs, process.kinds),
            occupied=waits.waiting | running,
            loader=Intervals.empty(),
            fetching=between,
            is_gpu=process.on_gpu,
        ),
        gradients=Gradients(collectives.is_bucket, collectives.ready_us, np.ones(len(collectives), np.float32)),
        inputs=Inputs(np.zeros(len(marks)), np.full(len(marks), "", object)),
        microbatches=0,
        shows_phases=any(kind.operation.phase is not None for kind in process.kinds),
        shows_forward=True,
        skipped=0,
        cut_off=False,
        compilations=_compilations(process, marks, between),
    )


def _steps_of(collectives: Collectives, marks: Marks) -> Array:
    """One that takes under a microsecond may lie just on its step's end."""
    return marks.holding(np.minimum(collectives.start_us, collectives.end_us - 1))


def _compilations(process: Process, marks: Marks, between: Intervals) -> list[Compilation]:
    """Those for which the device stood idle, after its first step. Their steps are indices into the marks."""
    found = []
    for begin_us, end_us, function in process.compilations:
        idle_us = int(between.within(np.array([begin_us]), np.array([end_us]))[0])
        step = int(marks.holding(np.array([end_us]))[0])
        if idle_us and step > 0:
            found.append(Compilation(step=step, ms=idle_us / 1e3, function=function))
    return found
