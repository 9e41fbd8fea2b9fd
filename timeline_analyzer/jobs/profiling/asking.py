"""Carries an ask for a profile to the ranks, and brings their traces home while the job runs."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from ...store.profile_asks import open_profile_asks, take_profile_ask
from ..planning.plan import Plan
from ..remote.helpers import Remote, shell_script
from ..shipping.shipper import Shipper

_WRITE_THE_ASK = '[ -O "$1" ] && echo "$2 $3" >"$1/.profile.$$" && mv -- "$1/.profile.$$" "$1/profile"; exit 0'
_POLL_S, _LIMIT_S = 0.25, 120.0
# The traces are fetched once no host has got a new one for this long.
_SETTLING_S = 2.0


class Profiles:
    def __init__(self, plan: Plan, shipper: Shipper, should_stop: Callable[[], bool]) -> None:
        self._plan, self._shipper, self._should_stop = plan, shipper, should_stop
        self._traces_of_sampler: dict[tuple[str, int], int] = {}
        self._trace_came: float | None = None

    def take_sample(self, sample: dict[str, Any]) -> None:
        key, count = (sample["host"], sample["sampler"]), sample.pop("traces", 0)
        if count > self._traces_of_sampler.get(key, 0):
            self._traces_of_sampler[key], self._trace_came = count, time.monotonic()

    def run(self, ended: threading.Event) -> str | None:
        """Until the job has ended, or an ask could not be delivered. Then it says why."""
        folder, recorder = Path(self._plan.folder), self._plan.recorder
        assert recorder
        if recorder.may_profile:
            open_profile_asks(folder)
        while not ended.wait(_POLL_S):
            if window := take_profile_ask(folder):
                remote = self._remote()
                run = remote.run_here if remote.launch.runs_only_here() else remote.run
                if problem := run(shell_script(_WRITE_THE_ASK, recorder.folder, *map(str, window)), lambda _: None):
                    return problem
            if self._trace_came is not None and time.monotonic() - self._trace_came >= _SETTLING_S:
                self._trace_came = None
                self._shipper.copy_rank_files(self._remote())
        return None

    def _remote(self) -> Remote:
        return Remote(self._plan.user_launch(), _LIMIT_S, self._should_stop)
