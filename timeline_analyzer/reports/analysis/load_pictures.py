"""The hosts' samples, drawn over the same steps as the step times above them."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from typing import TYPE_CHECKING

import numpy as np

from ...host_state.load import HostLoad, links_in_use
from ...host_state.samples import Samples
from ...recording.columns import Array
from ...recording.history import StepHistory
from ..rendering.document import Picture
from ..rendering.pictures import FAINT, is_narrow, label

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_MOST_COLUMNS, _SHORTEST_COLUMN_S = 120, 1.5
_COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7")


@dataclass(frozen=True)
class _Panel:
    title: str
    value: Callable[[HostLoad], float]
    least_top: float  # so that noise looks flat
    needs_gpus: bool = False


def _most(values: Iterator[float]) -> float:
    return max(values, default=np.nan)


_PANELS = (
    _Panel("the job's CPU use (cores)", lambda host: sum(rank.cpu_cores for rank in host.ranks), 1),
    _Panel("other processes (cores)", lambda host: host.others_cores, 1),
    _Panel("longest wait for a core (%)", lambda host: _most(100 * rank.wait_share for rank in host.ranks), 100),
    _Panel("wait for a disk (%)", lambda host: _most(100 * rank.disk_share for rank in host.ranks), 100),
    _Panel("sent (Gbit/s)", lambda host: sum(link.sent_gbit_s for _, link in links_in_use([host])), 0.01),
    _Panel("packets lost (%)", lambda host: _most(100 * link.lost_share for _, link in links_in_use([host])), 1),
    _Panel("slowest GPU (MHz)", lambda host: -_most(-gpu.clock_mhz for gpu in host.gpus if gpu.loaded_s), 100, True),
    _Panel("a GPU at PCIe Gen 1 (%)", lambda host: _most(100 * gpu.gen1_share for gpu in host.gpus), 100, True),
)


def load_pictures(history: StepHistory | None, samples: Samples, named_hosts: list[str]) -> Iterator[Picture]:
    """Hosts that a finding names get a colour first."""
    steps = history.steps[history.steps.measured] if history else None
    if not samples or not history or not steps or history.epoch_us is None:
        return
    times_s = (np.append(steps.begin_us, steps.end_us[-1]) + history.epoch_us) / 1e6
    columns = int(np.clip((times_s[-1] - times_s[0]) / _SHORTEST_COLUMN_S, 1, _MOST_COLUMNS))
    places = np.unique(np.linspace(0, len(steps), columns + 1).round().astype(int))
    loads = [{load.host: load for load in samples.load([span], shortest_s=0.1)} for span in pairwise(times_s[places])]
    hosts = [host for host in dict.fromkeys(named_hosts + sorted(set().union(*loads))) if any(host in c for c in loads)]
    if hosts:
        has_gpus = any(load.gpus for column in loads for load in column.values())
        panels = [panel for panel in _PANELS if has_gpus or not panel.needs_gpus]
        edges = np.append(steps.number, steps.number[-1] + 1)[places] - 0.5
        caption = "A line for each host. Where a host has several ranks, it shows the worst of them."
        draw = partial(_draw, panels, hosts, loads, edges)
        yield Picture("hosts", "The hosts over the same steps", draw, caption, height_in=1.05 * len(panels) + 0.8)


def _draw(
    panels: list[_Panel], hosts: list[str], loads: list[dict[str, HostLoad]], edges: Array, figure: Figure
) -> None:
    from matplotlib.lines import Line2D

    colours = dict(zip(hosts, _COLOURS, strict=False))
    for panel, axes in zip(panels, figure.subplots(len(panels), sharex=True), strict=True):
        for host in reversed(hosts):
            values = np.array([panel.value(column[host]) if host in column else np.nan for column in loads])
            width = 1.4 if host in colours else 0.4
            axes.step(edges, np.append(values, values[-1]), where="post", color=colours.get(host, FAINT), lw=width)
        top = max(axes.get_ylim()[1], panel.least_top)
        axes.set(xlim=(edges[0], edges[-1]), ylim=(-top / 30, top))
        axes.set_title(panel.title, loc="left", fontsize="medium", pad=2)
    axes.set_xlabel("step (number)")
    axes.locator_params(axis="x", integer=True)
    handles = [Line2D([], [], color=colour) for colour in colours.values()]
    names = [f" {label(host, 24)}" for host in colours]  # a legend leaves out a name that begins with an underscore
    figure.legend(handles, names, loc="outside lower center", ncols=2 if is_narrow(figure) else len(_COLOURS))
