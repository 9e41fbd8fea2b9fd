"""The pictures that show all ranks at once: where time is lost, and one step with its critical path."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from ...analysis import Study
from ...diagnosis.pricing import NOTE_SHARE
from ...recording.columns import Array
from ...recording.intervals import Intervals
from ...recording.table import StepTable
from ...recording.work import Work
from ...replay.graph import PathPart
from ...replay.model import Replay
from ..rendering.document import Picture
from ..rendering.pictures import INK, PHASE_COLOURS, is_narrow, label
from .mesh import Mesh, lay_out

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_MOST_NUMBERED_CELLS, _MOST_TICKS, _MOST_LANES, _COLUMNS = 32, 16, 32, 900
# The colours' scale reaches at least this share of the step, so that noise stays pale.
_LEAST_SCALE = 0.2
_LANE_COLOURS = {
    "own work": PHASE_COLOURS["outside"],
    "waiting for other ranks": PHASE_COLOURS["negotiation"],
    "waiting for a transfer": PHASE_COLOURS["transfer"],
}


def mesh_pictures(study: Study) -> Iterator[Picture]:
    evidence = study.diagnosis.evidence
    replay = evidence.replay
    work = replay.table.work if replay else None
    if replay is None or replay.all_ranks is None or work is None or len(work.ranks) < 2:
        return
    mesh = lay_out(replay.table, work, evidence.host_of_rank)
    extra_us, waiting_us = replay.all_ranks.lost_us()
    panels = {"work beyond a fair share": extra_us.mean(axis=1) / 1e3, "waiting": waiting_us.mean(axis=1) / 1e3}
    caption = "Each cell is a rank. A dark cell above makes the others wait. A dark cell below is a rank that waits."
    height_in = 2 * min(1.3 + 0.22 * len(mesh.row_labels), 3.4)
    draw = partial(_heat_maps, mesh, work.ranks, panels, replay.table.mean_ms)
    yield Picture("lost-time", "Lost time by rank, in a mean step", draw, caption, height_in)


def _heat_maps(mesh: Mesh, ranks: Array, panels: dict[str, Array], step_ms: float, figure: Figure) -> None:
    from matplotlib.colors import LinearSegmentedColormap

    for axes, (title, lost_ms), dark in zip(figure.subplots(2), panels.items(), ("#A02C00", "#004A75"), strict=True):
        grid = np.full((len(mesh.row_labels), mesh.column.max() + 1), np.nan)
        grid[mesh.row, mesh.column] = lost_ms
        colours = LinearSegmentedColormap.from_list(title, ["#F2F2F2", dark])
        top_ms = max(float(lost_ms.max()), _LEAST_SCALE * step_ms)
        is_small = len(ranks) <= _MOST_NUMBERED_CELLS and grid.shape[1] <= (4 if is_narrow(figure) else 8)
        cells = axes.pcolormesh(grid, cmap=colours, vmin=0, vmax=top_ms, ec="white", lw=1.5 if is_small else 0)
        figure.colorbar(cells, ax=axes, label="time (ms)")
        for rank, row, column, ms in zip(ranks, mesh.row, mesh.column, lost_ms, strict=True) if is_small else ():
            colour = "white" if ms > top_ms / 2 else INK
            axes.text(column + 0.5, row + 0.5, f"rank {rank}", ha="center", va="center", color=colour, size="small")
        worst = int(lost_ms.argmax())
        is_notable = lost_ms[worst] - np.median(lost_ms) >= NOTE_SHARE * step_ms and not is_small
        axes.set_title(f"{title}; most: rank {ranks[worst]}" if is_notable else title, loc="left", fontsize="medium")
        _label_the_mesh(axes, mesh, 10 if is_narrow(figure) else 24)
    axes.set(xlabel=mesh.column_title)


def _label_the_mesh(axes: Axes, mesh: Mesh, longest: int) -> None:
    rows = [row for row, text in enumerate(mesh.row_labels) if text]
    rows = rows[:: -(-len(rows) // _MOST_TICKS) or 1]
    axes.set_yticks([row + 0.5 for row in rows], [label(mesh.row_labels[row], longest) for row in rows], size="small")
    axes.set(ylabel=mesh.row_title, xticks=[], ylim=(len(mesh.row_labels), 0))
    axes.spines[:].set_visible(False)


def step_across_ranks(name: str, title: str, replay: Replay, step: int) -> Picture:
    work = replay.table.work
    assert work and replay.all_ranks
    path = replay.all_ranks.critical_path(step)
    lanes = _choose_lanes(work, path)
    caption = "The line is the critical path. Only a gain on that path shortens the step."
    if len(lanes) < len(work.ranks):
        caption += f" Of {len(work.ranks):,} ranks, these are longest on that path, with some others."
    draw = partial(_lanes, replay.table, work, step, lanes, path)
    return Picture(name, title, draw, caption, 1.7 + min(0.3 * len(lanes), 4.8))


def _choose_lanes(work: Work, path: list[PathPart]) -> Array:
    """As indexes into the ranks, by stage and then by rank."""
    on_path_us = np.zeros(len(work.ranks))
    for part in path:
        on_path_us[part.owner] += part.until_us - part.from_us
    spread = np.linspace(0, len(work.ranks) - 1, _MOST_LANES).round().astype(int)
    longest_first = np.argsort(-on_path_us, kind="stable")[: np.count_nonzero(on_path_us)]
    others = np.lexsort((work.ranks, work.stage))[spread]
    by_distance = [*others[::4], *others]  # those that lie far apart come first
    lanes = np.array(list(dict.fromkeys([*longest_first, *by_distance]))[:_MOST_LANES])
    ordered: Array = lanes[np.lexsort((work.ranks[lanes], work.stage[lanes]))]
    return ordered


def _lanes(table: StepTable, work: Work, step: int, lanes: Array, path: list[PathPart], figure: Figure) -> None:
    from matplotlib.colors import to_rgb
    from matplotlib.lines import Line2D
    from matplotlib.patches import Patch

    axes, origin_us = figure.subplots(), work.begin_at_us[lanes, step].min()
    edges_us = np.linspace(origin_us, work.end_at_us[lanes, step].max(), _COLUMNS + 1).astype(np.int64)
    length_ms = (edges_us[-1] - origin_us) / 1e3
    # Each column mixes the colours of what it holds. So a step of any number of calls takes the same ink.
    palette = np.array([to_rgb(colour) for colour in _LANE_COLOURS.values()])
    for lane, owner in enumerate(lanes.tolist()):
        shares = _shares(table, work, owner, step, edges_us)
        pixels = np.clip(1 - shares @ (1 - palette), 0, 1)[None]
        axes.imshow(pixels, extent=(0, length_ms, lane + 0.4, lane - 0.4), aspect="auto", interpolation="antialiased")

    lane_of = {owner: float(lane) for lane, owner in enumerate(lanes.tolist())}
    points = [
        ((at_us - origin_us) / 1e3, lane_of.get(part.owner, np.nan))
        for part in path
        if not part.is_transfer
        for at_us in (part.from_us, part.until_us)
    ]
    axes.plot(*zip(*points, strict=True), color=INK, linewidth=1.2)
    stages = work.stage if work.pipeline and work.pipeline.is_complete and not is_narrow(figure) else None
    names = [("" if stages is None else f"stage {stages[owner]}, ") + f"rank {work.ranks[owner]}" for owner in lanes]
    axes.set_yticks(range(len(lanes)), names, size="small")
    axes.set(xlabel="time since the first rank began the step (ms)", xlim=(0, length_ms), ylim=(len(lanes) - 0.5, -0.5))
    handles = [Patch(color=colour, label=name) for name, colour in _LANE_COLOURS.items()]
    critical = Line2D([], [], color=INK, label="critical path")
    figure.legend(handles=[*handles, critical], loc="outside lower center", ncols=2 if is_narrow(figure) else 4)


def _shares(table: StepTable, work: Work, owner: int, step: int, edges_us: Array) -> Array:
    """For each column of a lane, the shares of its own work, its waits for ranks, and its waits for transfers."""
    cell, rows = owner * len(table.steps) + step, table.collectives
    own = work.operations[slice(*np.searchsorted(work.operations.cell, [cell, cell + 1]))]
    whole = Intervals(work.begin_at_us[owner, step : step + 1], work.end_at_us[owner, step : step + 1])
    waiting = work.waiting[owner] & whole
    transfers = Intervals.of(rows.start_at_us[own.collective], rows.end_at_us[own.collective])
    parts = (whole - waiting, waiting - transfers, waiting & transfers)
    shares: Array = np.column_stack([np.diff(part.before(edges_us)) for part in parts])
    return shares / np.maximum(np.diff(edges_us), 1)[:, None]
