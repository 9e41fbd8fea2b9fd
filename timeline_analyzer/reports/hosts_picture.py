"""Draws the hosts against their runs."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING

from ..cluster.review import HostVerdict, Review
from ..store.host_summary import HostSummary
from .rendering.document import Picture
from .rendering.pictures import PHASE_COLOURS, is_narrow, label

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_MOST_HOSTS, _MOST_RUNS = 40, 120
_STATES = {
    "not in the run": "#FFFFFF",
    "not compared": "#E5E5E5",
    "no trouble": PHASE_COLOURS["copy"],
    "trouble, not placed": "#F0E442",
    "trouble here": PHASE_COLOURS["queue"],
}
_ABSENT, _NOT_COMPARED, _HEALTHY, _AMONG, _NAMED = range(len(_STATES))


def hosts_picture(review: Review) -> Picture:
    hosts, summaries = review.verdicts[:_MOST_HOSTS], review.collection.summaries
    first = {host.name for host in hosts if host.verdict in ("bad", "suspect")} or {host.name for host in hosts}
    runs = summaries if len(summaries) <= _MOST_RUNS else [one for one in summaries if not first.isdisjoint(one.hosts)]
    runs = runs[-_MOST_RUNS:]
    caption = "A row for each host, the worst first. A column for each run or check, the oldest first."
    if len(hosts) < len(review.verdicts) or len(runs) < len(summaries):
        caption += f" It shows {len(hosts):,} hosts, and the latest {len(runs):,} runs of the worst."
    return Picture(
        "hosts", "Hosts against runs", partial(_draw, hosts, runs), caption, height_in=1.3 + 0.2 * len(hosts)
    )


def _state(host: str, run: HostSummary) -> int:
    if host not in run.hosts:
        return _ABSENT
    states = [_AMONG if trouble.basis == "among" else _NAMED for trouble in run.troubles if host in trouble.hosts]
    return max(states, default=_HEALTHY if run.shows_speed else _NOT_COMPARED)


def _draw(hosts: Sequence[HostVerdict], runs: Sequence[HostSummary], figure: Figure) -> None:
    from matplotlib.colors import ListedColormap
    from matplotlib.patches import Patch

    axes, states = figure.subplots(), [[_state(host.name, run) for run in runs] for host in hosts]
    columns, rows = ([number + 0.5 for number in range(len(items) + 1)] for items in (runs, hosts))
    colours = ListedColormap(list(_STATES.values()))
    axes.pcolormesh(columns, rows, states, cmap=colours, vmin=0, vmax=_NAMED, edgecolors="white", linewidth=0.4)
    names = [f"{label(host.name, 14 if is_narrow(figure) else 28)} ({host.verdict})" for host in hosts]
    axes.set_yticks(range(1, len(hosts) + 1), names)
    axes.set(xlabel="run (number)", ylim=(rows[-1], rows[0]))
    axes.locator_params(axis="x", integer=True, min_n_ticks=1)
    patches = [Patch(color=colour, label=name) for name, colour in list(_STATES.items())[1:]]
    figure.legend(handles=patches, loc="outside lower center", ncols=2 if is_narrow(figure) else len(patches))
