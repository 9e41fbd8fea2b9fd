"""One device's runs of programs, and the steps and phases that they make."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ...recording.columns import Array, Columns
from ...recording.grouped import group_max, number_rows
from ..traces.rank.marks import Marks
from ..traces.rank.phases import BACKWARD, FORWARD, INPUT, OPTIMIZER
from .xplane import NO_RUN, Kind, Process

_NO_PHASE = -1
# A run with less than this share of its program's usual spans was cut by the profile's start or end.
_WHOLE_SHARE = 0.9


@dataclass
class DeviceSpans(Columns):
    """In the order of their begins."""

    begin_us: Array
    end_us: Array
    kind: Array  # an index into the process's kinds
    run: Array  # an index into the device's runs


@dataclass
class Runs(Columns):
    """A row for each time that a program ran, in their order."""

    begin_us: Array
    end_us: Array
    module: Array  # a program keeps this name when it is compiled again
    is_whole: Array


def find_runs(process: Process, device: int) -> tuple[DeviceSpans, Runs]:
    kinds = process.kinds
    spans = DeviceSpans(*np.asarray(process.spans[device]).reshape(-1, 4).T)
    spans = spans[np.argsort(spans.begin_us, kind="stable")]
    spans = spans[~np.array([kind.operation.holds_others for kind in kinds])[spans.kind]]
    program = np.unique([str(kind.program) for kind in kinds], return_inverse=True)[1][spans.kind]
    run = number_rows(program, _count_runs(spans.kind, program) if (spans.run == NO_RUN).all() else spans.run)
    firsts = np.unique(run, return_index=True)[1]
    spans.run, firsts = np.argsort(np.argsort(firsts))[run], np.sort(firsts)

    sizes, is_whole = np.bincount(spans.run), np.ones(len(firsts), bool)
    for edge in {0, len(firsts) - 1} if len(firsts) else ():
        is_whole[edge] = sizes[edge] >= _WHOLE_SHARE * np.median(sizes[program[firsts] == program[firsts[edge]]])
    modules = np.array([kind.module for kind in kinds])[spans.kind[firsts]]
    return spans, Runs(spans.begin_us[firsts], group_max(spans.run, spans.end_us, len(firsts)), modules, is_whole)


def _count_runs(kind: Array, program: Array) -> Array:
    """A GPU's kernels do not name their run. A run begins with the operation that its program has first."""
    run = np.zeros(len(kind), np.int64)
    for rows in (np.flatnonzero(program == number) for number in np.unique(program)):
        own = kind[rows]
        turns = own[np.diff(own, prepend=-1) != 0]  # one operation can launch several kernels
        counts = np.bincount(turns)
        # Operations in a loop come more often. Those of a rare branch, or of a run that is cut, come less often.
        usual = np.quantile(counts[counts > 0], 0.1, method="higher")
        first = turns[np.argmax(counts[turns] <= usual + 1)]
        begins = (own == first) & (np.diff(own, prepend=-1) != 0)
        run[rows] = np.maximum(np.cumsum(begins), 1) if own[0] == first else _from_the_loop_before(own, begins)
    return run


def _from_the_loop_before(kind: Array, follows_the_loop: Array) -> Array:
    """A program may begin with a loop. Its run then begins with the first of that loop's operations."""
    firsts = np.flatnonzero(follows_the_loop)
    begins = np.zeros(len(kind), bool)
    begins[np.maximum(firsts - firsts[0], 0)] = True
    return np.cumsum(begins)


def find_steps(runs: Runs, process: Process) -> tuple[Marks, Array]:
    """The steps, and whether each is whole. A step ends with a run of the program that takes most time.

    Where the script marks steps that hold several such runs, as under accumulation, they make one step.
    """
    modules, module = np.unique(runs.module, return_inverse=True)
    total_us, counts = np.bincount(module, runs.end_us - runs.begin_us), np.bincount(module)
    main = runs[runs.module == modules[np.argmax(total_us * (counts >= min(counts.max(), 2)))]]
    marks = sorted(process.own_marks or process.marks)
    each = max(round(len(main) / len(marks)), 1) if marks and not process.own_marks else 1
    if each > 1:
        main = main[main.begin_us >= marks[0][0]]
    last = np.arange(each - 1, len(main), each)
    if not len(last):
        return Marks.between([]), np.zeros(0, bool)
    ends_us = np.maximum.accumulate(main.end_us[last])
    numbers = _first_number(marks, main.begin_us[last]) + np.arange(len(last))
    return Marks(numbers, np.append(main.begin_us[0], ends_us[:-1]), ends_us), main.is_whole[last]


def _first_number(marks: list[tuple[int, int]], begins_us: Array) -> int:
    """A device can be behind its host. So the run that is least behind its mark counts."""
    if not marks:
        return 0
    times_us, numbers = np.array(marks).T
    latest = np.searchsorted(times_us, begins_us, "right") - 1
    firsts = (numbers[latest] - np.arange(len(latest)))[(latest >= 0) & (latest < len(marks) - 1)]
    return max(int(firsts.min() if len(firsts) else numbers[0]), 0)


def phase_changes(spans: DeviceSpans, runs: Runs, kinds: Sequence[Kind]) -> tuple[Array, Array]:
    """When the device entered a phase, and which. Between two programs, it waits for its host: that counts as input.

    HLO marks what belongs to the two passes. What follows the backward pass is the update.
    """
    marked = np.array([_NO_PHASE if kind.operation.phase is None else kind.operation.phase for kind in kinds])
    phase, place = marked[spans.kind], np.arange(len(spans))
    last_backward = group_max(spans.run, np.where(phase == BACKWARD, place, -1), len(runs), -1)[spans.run]
    latest_marked = np.maximum.accumulate(np.where(phase == _NO_PHASE, 0, place))
    phase = np.where((spans.run[latest_marked] == spans.run) & (phase[latest_marked] == BACKWARD), BACKWARD, FORWARD)
    phase[(last_backward >= 0) & (place > last_backward)] = OPTIMIZER

    times_us = np.concatenate([[0], runs.end_us, spans.begin_us])
    phases = np.concatenate([np.full(len(runs) + 1, INPUT), phase])
    order = np.argsort(times_us, kind="stable")
    is_change = np.diff(phases[order], prepend=-1) != 0
    return times_us[order][is_change], phases[order][is_change]
