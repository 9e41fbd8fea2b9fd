"""Chooses the next steps of a running job, and asks its ranks to profile them."""

from __future__ import annotations

import math
import statistics
from dataclasses import dataclass

from ..core.errors import InputError
from ..core.finding_ids import FindingId
from ..readers.inputs import Inputs
from ..store.profile_asks import latest_profile_ask, leave_profile_ask, takes_profile_asks
from .watcher import State

USUAL_STEPS = 12
# The latest step that we know is this old, and the ask must then reach each rank. A launcher takes longer for that.
_LEAD_S, _LAUNCHER_S, _LAUNCHER_S_A_HOST = 4.0, 3.0, 0.02
# A rank watches its memory for two steps before the window, and the first profiled step is not measured.
_LEAD_STEPS = 4
_PACE_STEPS = 20

# A slowdown is profiled once it has stood for this long. One run gets only a few such profiles.
_LASTING_S, _MOST_PROFILES = 10.0, 3


def ask_for_a_profile(inputs: Inputs, state: State, count: int) -> tuple[int, int]:
    """Returns the first profiled step, and the one after the last. All hosts get the same steps."""
    assert state.step is not None and inputs.record
    folders, hosts = inputs.run_folders, len(inputs.record.hosts)
    if not all(map(takes_profile_asks, folders)):
        raise InputError("this job's ranks cannot be profiled: it was started with --no-timeline, or by `tune`")
    if len(folders) < (inputs.record.host_count or 0):
        raise InputError("this folder has only some of the job's hosts: give the --out that all of them share")
    earlier = latest_profile_ask(folders[0])
    if earlier and earlier[0] - _most_lead(state) <= state.step < earlier[1]:
        return earlier  # two windows cannot be open at once

    lead_s = _LEAD_S + (_LAUNCHER_S + _LAUNCHER_S_A_HOST * hosts if len(folders) < hosts else 0)
    first = state.step + _LEAD_STEPS + math.ceil(lead_s / _pace_s(state))
    try:
        for folder in folders:
            leave_profile_ask(folder, first, first + count)
    except PermissionError as error:
        raise InputError(f"only the user who started the job in {folders[0]} can profile it") from error
    return first, first + count


def _pace_s(state: State) -> float:
    return statistics.median(state.latest_ms[-_PACE_STEPS:] or [1e3]) / 1e3


def _most_lead(state: State) -> float:
    """An ask that lies further ahead than this is from before a restart."""
    return _LEAD_STEPS + 60 / _pace_s(state)


@dataclass
class SlowdownProfiler:
    """Says when a slowdown has lasted, which nothing explains and which has not been profiled yet."""

    _onset: int | None = None
    _since: float = 0.0
    _profiles: int = 0

    def is_due(self, state: State, now: float) -> bool:
        """`now` is a time of `time.monotonic`."""
        causes = (group[0] for group in state.groups)
        slowdown = next(
            (found for found in causes if found.id == FindingId.SLOWDOWN and found.severity != "note"), None
        )
        if slowdown is None or slowdown.cause not in (None, "link"):
            self._onset = None
            return False
        if self._onset != (onset := slowdown.from_step or 0):
            self._onset, self._since = onset, now
        if now - self._since < _LASTING_S or self._profiles >= _MOST_PROFILES:
            return False
        self._since, self._profiles = math.inf, self._profiles + 1
        return True
