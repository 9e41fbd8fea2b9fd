"""A job that lacked cores before its first step. Once there are steps, `load/starvation.py` judges those."""

from __future__ import annotations

from collections.abc import Iterator

from ...evidence import Evidence
from ...faults import Fault
from ...load.starvation import starved_start

# A job that nobody has stopped gets this long for its start.
_PATIENCE_S = 60.0


def detect(evidence: Evidence) -> Iterator[Fault]:
    context, samples = evidence.context, evidence.samples
    has_steps = evidence.replay or (evidence.history and evidence.history.whole())
    # A job that ended well did all that it had to, however slowly. The cores are not why it shows no step.
    if has_steps or not samples or context.exit_code == 0:
        return
    first_s, last_s = samples.span
    if not context.was_stopped and last_s - first_s < _PATIENCE_S:
        return
    if fault := starved_start(samples.load([samples.span])):
        yield fault
