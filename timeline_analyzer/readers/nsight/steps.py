"""Where a device's steps begin: at the script's marks, or where its kernels repeat. Else the capture is one step."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum

import numpy as np

from ...recording.columns import Array, Columns
from ..traces.rank.marks import Marks
from ..traces.rank.spans import Span
from .periods import find_period

# A thread with less than this share of the kernels is a library's.
_OWN_THREAD_SHARE = 0.2
STEP_NAME = re.compile(
    r"((?:profiler|train(?:ing)?|global)?[ _-]?(?:step|iter(?:ation)?|batch))[ _#:=-]*(\d{1,15})?$", re.IGNORECASE
)


class StepsBy(Enum):
    """What the steps come from."""

    NUMBERED_MARKS, MARKS, UPDATES, PERIOD, WHOLE_CAPTURE = range(5)


@dataclass
class Kernels(Columns):
    """Those that compute and whose launch was captured, in the order of their launches."""

    launched_us: Array
    thread: Array
    begin_us: Array
    end_us: Array
    name: Array  # an index into the kernels' names


def marked_steps(ranges: Sequence[Span]) -> tuple[Marks, StepsBy] | None:
    """Of ranges with several names, such as "iteration 3" and "step", those that cover most time are the steps."""
    by_name: dict[str, list[tuple[Span, str | None]]] = defaultdict(list)
    for span in sorted(ranges, key=lambda span: span.begin_us):
        if named := STEP_NAME.match(span.name):
            by_name[named[1]].append((span, named[2]))
    repeated = [marks for marks in by_name.values() if len(marks) > 1]
    if not repeated:
        return None
    marks = max(repeated, key=lambda marks: sum(span.end_us - span.begin_us for span, _ in marks))
    edges_us = [*(span.begin_us for span, _ in marks), marks[-1][0].end_us]
    numbers = [int(number) for _, number in marks if number]
    if len(numbers) == len(marks) and (np.diff(numbers) > 0).all():
        return Marks.between(edges_us, [*numbers, 0]), StepsBy.NUMBERED_MARKS
    return Marks.between(edges_us), StepsBy.MARKS


def unmarked_steps(kernels: Kernels, names: Sequence[str], called_us: Array) -> tuple[Marks, StepsBy]:
    """`called_us` has the launch of each collective, in order."""
    times_us = np.concatenate([kernels.launched_us, called_us])
    whole = Marks.between([times_us.min(), times_us.max() + 1] if len(times_us) else [])
    idle_us = kernels.begin_us - np.append(kernels.begin_us[:1], np.maximum.accumulate(kernels.end_us)[:-1])
    # A library's own thread, such as Horovod's, launches its kernels at another place in each step.
    threads, counts = np.unique(kernels.thread, return_counts=True)
    callers = threads[counts >= _OWN_THREAD_SHARE * len(kernels)]
    own = np.isin(kernels.thread, callers)
    if not own.any():
        return whole, StepsBy.WHOLE_CAPTURE
    launched_us = kernels.launched_us[own]
    firsts = find_period(kernels.name[own], names, idle_us[own], np.searchsorted(called_us, launched_us))
    return (
        (Marks.between(launched_us[firsts].tolist()), StepsBy.PERIOD) if len(firsts) else (whole, StepsBy.WHOLE_CAPTURE)
    )
