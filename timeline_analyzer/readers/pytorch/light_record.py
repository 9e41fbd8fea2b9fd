"""Joins the step logs of one attempt with its ranks' rows of phases."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from ...recording.columns import Array
from ...recording.history import StepHistory
from ...recording.phases import PhaseRecord
from ...recording.steps import Steps
from .phase_rows import by_rank, each_step_once, history_of, read_rows, record_of
from .step_logs import Attempt, stem_of

# Hosts' clocks are taken to differ by less than this, where rows are matched with an attempt by their time.
_CLOCKS_DIFFER_S = 3600


def read_light_record(attempt: Attempt, paths: Sequence[Path]) -> tuple[PhaseRecord | None, StepHistory | None]:
    """The history is the step logs' own where there are no rows."""
    if not attempt.step_times or not attempt.history or not paths:
        return None, attempt.history
    world, logs = attempt.step_times.ranks, attempt.logs
    files: dict[str, list[Path]] = defaultdict(list)
    for path in paths:
        files[stem_of(path) if path.name.startswith("rank-") else ""].append(path)
    shipped = _of_the_attempt(read_rows(files[""]), attempt)

    def rows_of(rank: int) -> Array:
        own = read_rows(files[logs[rank].stem] if rank in logs else [])
        return each_step_once(np.concatenate([own, shipped.get(rank, own[:0])]), world)

    ranks = sorted({*logs, *shipped})
    steps = attempt.step_times.steps
    leader = rows_of(min(rank for rank, log in logs.items() if log.last >= steps))
    if not len(leader):
        return None, attempt.history
    record = record_of(leader, ranks, rows_of, world, {rank: log.groups for rank, log in logs.items()})
    if record:
        record = replace(
            record, places={phase: line for log in [*logs.values()][::-1] for phase, line in log.places.items()}
        )
    return record, _with_the_gaps_filled(history_of(leader, record), leader, attempt.history)


def _with_the_gaps_filled(history: StepHistory, rows: Array, counted: StepHistory) -> StepHistory:
    """With the step log's lines wherever no row holds their step, as in the older steps of a job that still runs."""
    lasts, numbers = rows["last"].astype(np.int64) - 1, counted.steps.number
    places = np.minimum(np.searchsorted(lasts, numbers), len(rows) - 1)
    is_held = (numbers <= lasts[places]) & (numbers > lasts[places] - rows["count"][places])
    steps = Steps.join([history.steps, counted.steps[~is_held]])
    return replace(history, steps=steps[np.argsort(steps.number, kind="stable")], profiled=counted.profiled)


def _of_the_attempt(rows: Array, attempt: Attempt) -> dict[int, Array]:
    """The rows that came while the job ran are of its latest attempts."""
    log = next(iter(attempt.logs.values()))
    if any(other.header.time > log.header.time for other in attempt.others):
        return {}
    return by_rank(rows[(rows["rank"] < log.header.world) & (rows["time"] > log.header.time - _CLOCKS_DIFFER_S)])
