"""A job can be profiled several times. The recorder names each later trace after its window's first step."""

from __future__ import annotations

import os
import re
from collections import defaultdict
from collections.abc import Sequence

from ..reader import PathLike

_LATER_WINDOW = re.compile(r"rank-.*\.from-(\d{1,12})\.(?:json|xplane\.pb)(?:\.\w+)?")


def first_step_of(trace: PathLike) -> int:
    """0 for the window that the job was started with."""
    found = _LATER_WINDOW.fullmatch(os.path.basename(trace))
    return int(found[1]) if found else 0


def one_window(traces: Sequence[PathLike], steps: tuple[int, int | None] | None) -> list[PathLike]:
    """The latest of those with the most ranks. With `steps`, one that may hold some of them."""
    by_first: dict[int, list[PathLike]] = defaultdict(list)
    for trace in traces:
        by_first[first_step_of(trace)].append(trace)
    firsts = list(by_first)
    if steps:
        before = [first for first in firsts if steps[1] is None or first < steps[1]]
        firsts = [first for first in before if first >= steps[0]] or sorted(before)[-1:] or firsts
    return by_first[max(firsts, key=lambda first: (len(by_first[first]), first), default=0)]
