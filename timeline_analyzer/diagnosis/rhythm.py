"""Whether something happens every so many steps, as checkpoints and validation do."""

from __future__ import annotations

import numpy as np

from ..recording.columns import Array

_FEWEST_EVENTS, _REGULAR_SHARE = 3, 0.8
# A rough period's distances differ by up to this share. Chance gives that easily, so it needs more events.
_ROUGH_SHARE, _FEWEST_ROUGH_EVENTS = 0.1, 5


def period_of(step_numbers: Array) -> int | None:
    """Steps 7, 15 and 23 have a period of 8. None if they follow no period, or come in every step."""
    if len(step_numbers) < _FEWEST_EVENTS:
        return None
    distances = np.diff(step_numbers)
    period = int(np.quantile(distances, 0.5, method="lower"))
    if period <= 1:
        return None
    # An event can fall into a step that was not measured, which doubles one distance.
    has_only_gaps = len(distances) >= _FEWEST_EVENTS and np.isin(distances, [period, 2 * period]).all()
    return period if has_only_gaps or (distances == period).mean() >= _REGULAR_SHARE else None


def rough_period_of(step_numbers: Array) -> int | None:
    """For what comes every so many minutes. Steps 100, 198, 301, 399 and 500 have a rough period of 100."""
    if len(step_numbers) < _FEWEST_ROUGH_EVENTS:
        return None
    distances = np.diff(step_numbers)
    period = round(float(np.median(distances)))
    is_near = np.abs(distances - period) <= _ROUGH_SHARE * period
    return period if period > 1 and is_near.mean() >= _REGULAR_SHARE else None
