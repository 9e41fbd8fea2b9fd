"""A job's steps, where only its log shows them."""

from __future__ import annotations

import numpy as np

from ..logs.steps.series import LoggedSteps
from ..recording.columns import Array
from ..recording.history import InputWaits, StepHistory, counted_steps
from ..recording.steps import Steps


def logged_history(logged: LoggedSteps) -> StepHistory:
    steps = counted_steps(logged.number, logged.end_s, logged.step_s, ~logged.is_warm_up)
    if not logged.is_one_step:
        steps = _with_starts(steps, logged.number - logged.count)
    return StepHistory(
        steps,
        epoch_us=None if logged.midnight_s is None else round(1e6 * logged.midnight_s),
        is_counted=not logged.is_one_step,
        is_logged=True,
        input_waits=None if logged.data_s is None else InputWaits(logged.number, 1e6 * logged.data_s),
    )


def _with_starts(steps: Steps, starts: Array) -> Steps:
    """A row stands for all steps since the row before it. So where the log has a gap, an unmeasured row ends that."""
    follows_a_gap = starts > np.append(starts[0] - 1, steps.number[:-1])
    ends = steps[follows_a_gap]
    ends.number, ends.measured = starts[follows_a_gap], np.zeros(len(ends), bool)
    joined = Steps.join([steps, ends])
    return joined[np.argsort(joined.number, kind="stable")]
