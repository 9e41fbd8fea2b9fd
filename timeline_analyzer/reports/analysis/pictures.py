"""The pictures of an analysis. Each draws a bounded number of marks, whatever the timeline's size."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from ...analysis import Study
from ...core.units import format_bytes, format_gbit_s, format_ms
from ...diagnosis.bandwidth import Bandwidth
from ...diagnosis.pricing import NOTE_SHARE
from ...recording.columns import Array
from ...recording.delays import RankDelays
from ...recording.grouped import group_max
from ...recording.history import StepHistory
from ...recording.phases import GC, INPUT, OPTIMIZER, PASSES, PAUSES, PhaseRecord
from ...recording.steps import PHASES, Steps
from ...recording.table import StepTable
from ..rendering.document import Picture
from ..rendering.pictures import FAINT, INK, PHASE_COLOURS, PHASE_LABELS, is_narrow
from .load_pictures import load_pictures
from .mesh_pictures import step_across_ranks
from .path_pictures import path_pictures
from .profile import phases_picture

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_MOST_COLUMNS, _MOST_GANTT_ROWS, _MOST_RANK_ROWS = 240, 120, 128
_NEEDS_STEPS = "Record at least 20 steps: `hvd-timeline run` does, or set HOROVOD_TIMELINE."
_LONGER_WORK = "How much longer each rank worked in a step than a usual rank did."
_LIGHT_PHASES = (
    ("compute", PHASE_COLOURS["outside"], [*PASSES, OPTIMIZER]),
    ("input", PHASE_COLOURS["waiting_for_data"], INPUT),
    ("garbage collection", PHASE_COLOURS["queue"], [GC]),
    ("checkpoints, evaluation", PHASE_COLOURS["transfer"], PAUSES),
)


class _Part(NamedTuple):
    """A part of each step."""

    label: str
    colour: str
    length_us: Array


def analysis_pictures(study: Study) -> Iterator[Picture]:
    replay, bandwidth = study.diagnosis.evidence.replay, study.analysis.bandwidth
    yield from path_pictures(next(iter(study.diagnosis.slow_paths), None))
    yield from _over_the_run(study)
    if replay is None:
        return
    table, profile = replay.table, study.analysis.profile
    order = np.argsort(table.steps.length_us, kind="stable")
    for name, index in (("typical", int(order[len(order) // 2])), ("worst", int(order[-1]))):
        title = f"The {name} step: number {table.steps.number[index]}, {format_ms(table.steps.length_us[index] / 1e3)}"
        if table.shows_work:
            yield step_across_ranks(f"{name}-step", title, replay, index)
            continue
        count = int((table.own.step == index).sum())
        caption = (
            "One row for each collective. From each dashed line, the program waits until the collectives before it end."
        )
        caption += f" {_MOST_GANTT_ROWS} of {count} rows, evenly chosen." if count > _MOST_GANTT_ROWS else ""
        yield Picture(f"{name}-step", title, partial(_gantt, table, index), caption, min(4.4, 2.2 + count / 25))
    title = "Bus bandwidth by message size"
    if bandwidth:
        caption = "Latency limits the rate of small messages." + (
            "" if study.context.link_gbit_s else " --link adds the link's rate."
        )
        yield Picture("bandwidth", title, partial(_bandwidth, bandwidth, study.context.link_gbit_s), caption)
    else:
        how = study.context.framework.how_to_get_sizes
        need = f"gradients of a known size: {how}" if profile else "their number: give --ranks"
        yield Picture("bandwidth", title, None, f"It needs two ranks or more, and {need}.")
    title = "Lateness by rank and step"
    if table.rank_delays is not None and study.analysis.rank_lateness and study.context.ranks:
        lateness = table.rank_delays[table.rank_delays.group == study.context.ranks]
        caption = _LONGER_WORK if profile else "It shows how much later than the median rank each rank was ready."
        yield Picture("lateness", title, partial(_lateness, table, lateness, study.context.ranks), caption)
    elif profile:
        yield Picture("lateness", title, None, "It needs the traces of two ranks or more.")
    else:
        caption = (
            "Record two ranks or more with `hvd-timeline run --name-late-ranks -- COMMAND` (HOROVOD_CACHE_CAPACITY=0)."
        )
        yield Picture("lateness", title, None, caption)
    if profile:
        yield phases_picture(profile)


def _over_the_run(study: Study) -> Iterator[Picture]:
    evidence = study.diagnosis.evidence
    history, table = evidence.history, evidence.replay.table if evidence.replay else None
    steps = history.steps[history.steps.measured] if history else None
    is_counted = evidence.step_times is not None
    if table and (is_counted or not steps):
        title = "The profiled steps" if is_counted else "Step time over the run"
        yield Picture("steps", title, partial(_steps, table.steps, [], _parts(table)), _about_columns(table.steps))
    elif not steps:
        yield Picture("steps", "Step time, single steps, bandwidth and lateness", None, _NEEDS_STEPS)
    if steps:
        changes = [stretch.from_step for stretch in (study.analysis.stretches or [])[1:]]
        caption = _about_columns(steps)
        if changes:
            caption += " A dashed line marks each new level."
        if is_counted and evidence.phases:
            parts = _light_phases(steps, evidence.phases)
            caption += " The phases are the mean of all ranks."
        elif history and history.is_logged:
            parts = _as_logged(steps, history)
            caption += " These are the times in the job's log."
        elif is_counted:
            parts = _whole(steps)
            caption += " Only whole steps were timed here, so they are not split into phases."
        else:
            parts = _phases(steps)
        draw = partial(_steps, steps, changes, parts)
        yield Picture("all-steps" if is_counted else "steps", "Step time over the run", draw, caption)
    named = [host for finding in study.analysis.findings for host in finding.hosts]
    yield from load_pictures(history, evidence.samples, named)


def _whole(steps: Steps) -> list[_Part]:
    return [_Part("", PHASE_COLOURS["outside"], steps.length_us)]


def _as_logged(steps: Steps, history: StepHistory) -> list[_Part]:
    waits_us = history.input_us(steps)
    if waits_us is None:
        return _whole(steps)
    rest = _Part("the rest of the step", PHASE_COLOURS["outside"], steps.length_us - waits_us)
    return [rest, _Part("waiting for data", PHASE_COLOURS["waiting_for_data"], waits_us)]


def _light_phases(steps: Steps, record: PhaseRecord) -> list[_Part]:
    """A step that the record lacks is drawn whole."""
    rows = record.rows[record.rows.is_plain & (record.rows.number <= steps.number[-1])]
    places, work_s = np.searchsorted(steps.number, rows.number), rows.work_s.mean(axis=1, dtype=float)
    parts_s = [*(work_s[:, phases].sum(axis=1) for _, _, phases in _LIGHT_PHASES), rows.wait_s.mean(axis=1)]
    summed_s = np.array([np.bincount(places, part_s, len(steps)) for part_s in parts_s])
    parts_us = summed_s / np.maximum(summed_s.sum(axis=0), 1e-12) * steps.length_us
    looks = [*(look[:2] for look in _LIGHT_PHASES), ("waiting", PHASE_COLOURS["negotiation"])]
    parts = [_Part(*look, length_us) for look, length_us in zip(looks, parts_us, strict=True)]
    parts.append(_Part("not split", FAINT, steps.length_us - parts_us.sum(axis=0)))
    return [part for part in parts if part.length_us.sum() > steps.length_us.sum() / 1000]


def _phases(steps: Steps) -> list[_Part]:
    return [
        _Part(PHASE_LABELS[name], PHASE_COLOURS[name], us) for name, us in zip(PHASES, steps.phase_us.T, strict=True)
    ]


def _parts(table: StepTable) -> list[_Part]:
    """Where each rank's own work is known, those of a mean rank."""
    work = table.work
    if work is None:
        return _phases(table.steps)
    own_us, compute_us, transfer_us = (us.mean(axis=0) for us in (work.own_us, work.compute_us, work.transfer_wait_us))
    waiting_us = np.maximum(table.steps.length_us - own_us - transfer_us, 0)
    return [
        _Part("forward and backward", PHASE_COLOURS["outside"], compute_us),
        _Part("input and optimizer", PHASE_COLOURS["waiting_for_data"], own_us - compute_us),
        _Part("waiting for ranks", PHASE_COLOURS["negotiation"], waiting_us),
        _Part("waiting for transfers", PHASE_COLOURS["transfer"], transfer_us),
    ]


def _about_columns(steps: Steps) -> str:
    if len(steps) > _MOST_COLUMNS:
        return "Warm-up is left out. Each column is the mean of several steps."
    return "Warm-up is left out."


def phase_legend(figure: Figure, phases: Iterable[str]) -> None:
    from matplotlib.patches import Patch

    handles = [Patch(color=PHASE_COLOURS[phase], label=PHASE_LABELS[phase]) for phase in phases]
    columns = 3 if is_narrow(figure) else len(handles)
    figure.legend(handles=handles, loc="outside lower center", ncols=columns, columnspacing=1.2, handlelength=1.2)


def _columns(steps: Steps) -> tuple[Array, Array]:
    """Each measured step's column, and the columns' edges as step numbers."""
    column = np.arange(len(steps)) * min(len(steps), _MOST_COLUMNS) // len(steps)
    firsts = np.flatnonzero(np.diff(column, prepend=-1))
    return column, np.append(steps.number[firsts], steps.number[-1] + 1) - 0.5


def _steps(steps: Steps, changes: list[int], parts: list[_Part], figure: Figure) -> None:
    axes = figure.subplots()
    column, edges = _columns(steps)
    bottom = np.zeros(len(edges) - 1)
    for part in parts:
        top = bottom + np.bincount(column, part.length_us) / np.bincount(column) / 1e3
        axes.stairs(top, edges, baseline=bottom, fill=True, color=part.colour, label=part.label)
        bottom = top
    axes.set(xlabel="step (number)", ylabel="time (ms)", xlim=(edges[0], edges[-1]), ylim=(0, None))
    axes.locator_params(axis="x", integer=True)
    for step in changes:
        axes.axvline(step - 0.5, color=INK, linestyle="--", linewidth=1)
    if len(parts) > 1:
        columns = 2 if is_narrow(figure) else len(parts)
        figure.legend(loc="outside lower center", ncols=columns, columnspacing=1.2, handlelength=1.2)


def _gantt(table: StepTable, index: int, figure: Figure) -> None:
    axes = figure.subplots()
    rows = np.flatnonzero(table.own.step == index)
    chosen = np.unique(np.linspace(0, len(rows) - 1, _MOST_GANTT_ROWS).round().astype(int))
    ops, origin_us = table.own[rows[chosen]], table.steps.begin_us[index]
    negotiated_us = ops.noticed_at_us - ops.device_wait_us.astype(np.int64)
    stretches = {
        "negotiation": (np.maximum(ops.requested_at_us, origin_us), negotiated_us),
        "waiting_for_data": (negotiated_us, ops.noticed_at_us),
        "queue": (ops.noticed_at_us, np.maximum(ops.start_at_us, ops.noticed_at_us)),
        "copy": (ops.start_at_us, ops.end_at_us),
        "transfer": (
            np.maximum(ops.transfer_end_at_us - ops.link_us - ops.inside_us, ops.start_at_us),
            ops.transfer_end_at_us,
        ),
    }
    places = np.arange(len(ops))
    for phase, (begin_us, end_us) in stretches.items():
        # A hairline keeps a transfer visible when it is far shorter than the step.
        hairline = 0.4 if phase == "transfer" else 0
        colour = PHASE_COLOURS[phase]
        axes.barh(
            places, (end_us - begin_us) / 1e3, 0.8, (begin_us - origin_us) / 1e3, color=colour, ec=colour, lw=hairline
        )
    segments = table.segments()
    all_ready_at_us = np.maximum.reduceat(table.own.ready_at_us, segments.first_row)[segments.step == index]
    for ready_ms in (all_ready_at_us[-_MOST_GANTT_ROWS:] - origin_us) / 1e3:
        axes.axvline(ready_ms, color=INK, linestyle="--", linewidth=1)
    length_ms = table.steps.length_us[index] / 1e3
    axes.annotate(
        "last gradient ready", (ready_ms, 1), xycoords=("data", "axes fraction"), va="bottom",
        ha="right" if ready_ms > length_ms / 2 else "left",
    )  # fmt: skip
    ticks = places[:: max(1, len(places) // 10)]
    axes.set_yticks(ticks, [f"{chosen[row] + 1}: {format_bytes(ops.bytes[row])}" for row in ticks])
    axes.set(xlabel="time since the step began (ms)", ylabel="collective: size", xlim=(0, length_ms * 1.01))
    axes.invert_yaxis()
    phase_legend(figure, stretches)


def _bandwidth(bandwidth: Bandwidth, link_gbit_s: float | None, figure: Figure) -> None:
    from matplotlib.ticker import FuncFormatter, NullFormatter

    axes = figure.subplots()
    sizes = [(row.from_bytes * row.to_bytes) ** 0.5 for row in bandwidth.by_size]
    rates = [max(row.bus_gbit_s, 1e-6) for row in bandwidth.by_size]
    axes.loglog(sizes, rates, "o-", color=PHASE_COLOURS["transfer"], label="measured")
    axes.axhline(
        bandwidth.bus_gbit_s, color=FAINT, linestyle=":", label=f"overall, {format_gbit_s(bandwidth.bus_gbit_s)}"
    )
    if link_gbit_s:
        axes.axhline(link_gbit_s, color=INK, linestyle="--", label=f"link, {format_gbit_s(link_gbit_s)}")
    axes.set(xlabel="size of a collective (bytes)", ylabel="bus bandwidth (Gbit/s)")
    axes.set_xlim(min(sizes, default=1) / 4, max(sizes, default=1) * 4)
    axes.set_ylim(min([*rates, bandwidth.bus_gbit_s]) / 4, max(*rates, bandwidth.bus_gbit_s, link_gbit_s or 0) * 4)
    axes.xaxis.set_major_formatter(FuncFormatter(lambda size, _: format_bytes(size)))
    axes.yaxis.set_major_formatter(FuncFormatter(lambda rate, _: f"{rate:g}"))
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_minor_formatter(NullFormatter())
    axes.grid(True)
    figure.legend(loc="outside lower center", ncols=2 if is_narrow(figure) else 3)


def _lateness(table: StepTable, lateness: RankDelays, ranks: int, figure: Figure) -> None:
    """A cell shows the worst of the ranks and steps in it, so one late rank in hundreds stays visible."""
    from matplotlib.colors import LinearSegmentedColormap

    axes = figure.subplots()
    column, edges = _columns(table.steps)
    ranks = max(ranks, int(lateness.rank.max(initial=0)) + 1)
    per_row = -(-ranks // _MOST_RANK_ROWS)
    shape = (-(-ranks // per_row), len(edges) - 1)
    cells = lateness.rank // per_row * shape[1] + column[lateness.step]
    grid = group_max(cells, lateness.late_us / 1e3, shape[0] * shape[1]).reshape(shape)
    colours = LinearSegmentedColormap.from_list("late", ["#F7F7F7", PHASE_COLOURS["negotiation"], "#4D3000"])
    rows = np.arange(shape[0] + 1) * per_row - 0.5
    mesh = axes.pcolormesh(edges, rows, grid, cmap=colours, vmin=0, vmax=max(float(grid.max()), table.mean_ms / 10))
    figure.colorbar(mesh, label="late by (ms)")
    axes.set(xlabel="step (number)", ylabel="rank (number)", ylim=(rows[-1], -0.5))
    axes.locator_params(integer=True)
    if len(lateness.rank):
        latest = int(np.argmax(np.bincount(lateness.rank, lateness.late_us)))
        if table.per_step_ms(lateness.late_us[lateness.rank == latest]) >= NOTE_SHARE * table.mean_ms:
            axes.set_title(f"latest: rank {latest}", loc="left", fontsize="medium")
