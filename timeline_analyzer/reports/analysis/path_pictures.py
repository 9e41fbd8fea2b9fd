"""The figure that singles a host's link out, for each path between the hosts."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from typing import TYPE_CHECKING

from ...diagnosis.load.path_words import figure_in_words
from ...host_state.slow_paths import SlowPaths
from ..rendering.document import Picture
from ..rendering.pictures import FAINT, PHASE_COLOURS, is_narrow, label

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_MOST_BARS = 12  # of the slow paths, and as many of the others
_TITLES = {
    "rate": "The rate of each path, while it had bytes under way",
    "loss": "The packets that each path lost",
    "rating": "The rating of each host's link",
    "delivery": "TCP's measure of the paths from each host",
}


def path_pictures(paths: SlowPaths | None) -> Iterator[Picture]:
    if paths is None:
        return
    shown, count = (
        min(len(paths.slow), _MOST_BARS) + min(len(paths.others), _MOST_BARS),
        len(paths.slow) + len(paths.others),
    )
    caption = "The coloured ones stand out." + (f" It shows {shown} of {count:,}." if shown < count else "")
    yield Picture("paths", _TITLES[paths.measure], partial(_draw, paths), caption, height_in=0.5 + 0.26 * shown)


def _draw(paths: SlowPaths, figure: Figure) -> None:
    slow, others = paths.slow[:_MOST_BARS], paths.others[:_MOST_BARS]
    shown, longest = [*slow, *others], 12 if is_narrow(figure) else 24
    names = [" to ".join(label(host, longest) for host in (one.host, one.peer) if host) for one in shown]
    colours = [PHASE_COLOURS["queue"]] * len(slow) + [FAINT] * len(others)
    axes = figure.subplots()
    bars = axes.barh(range(len(shown)), [one.value for one in shown], color=colours, tick_label=names)
    axes.bar_label(bars, [figure_in_words(paths, one.value) for one in shown], padding=3)
    axes.set(xticks=[], xlim=(0, 1.35 * max(one.value for one in shown)), ylim=(len(shown) - 0.5, -0.5))
    axes.spines["bottom"].set_visible(False)
