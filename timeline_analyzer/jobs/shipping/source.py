"""Where a job writes its timeline, and whether a file at that path is this job's."""

from __future__ import annotations

import os
from dataclasses import dataclass
from pathlib import Path

from ..planning.plan import Plan

# Hosts' clocks, and a file server's, may differ by this much.
_CLOCK_SLACK_S = 5


@dataclass(frozen=True)
class TimelineSource:
    path: str
    is_ours: bool  # we chose the path, in a folder that is new for each run
    not_before: int  # a timeline that was last changed before this time is an earlier job's

    @classmethod
    def of(cls, plan: Plan, started: float) -> TimelineSource | None:
        is_ours = plan.our_timeline is not None
        return cls(plan.timeline, is_ours, 0 if is_ours else int(started) - _CLOCK_SLACK_S) if plan.timeline else None

    def __str__(self) -> str:
        return self.path

    def is_at(self, place: Path) -> bool:
        return Path(self.path).absolute() == place

    def is_here(self) -> bool:
        """If the job does not run on this host, another user may have made a folder of our name here."""
        if not os.path.isfile(self.path) or os.path.getmtime(self.path) < self.not_before:
            return False
        return not self.is_ours or os.lstat(os.path.dirname(self.path)).st_uid == os.geteuid()
