"""Which findings stand, and when each is news. A fault is told once, and so is its end."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import Literal

from ..core.finding_ids import FindingId
from ..core.findings import SEVERITIES, Finding
from ..diagnosis.history.onsets import SAME_COST_SHARE, GroupKey, key_of
from ..diagnosis.kinds import kind_of
from ..diagnosis.ordering import finding_groups, gravity
from ..recording.bursts import SMALLEST_FACTOR
from ..recording.levels import Change

# A finding is told once it has stood for this long. A fatal one is told at once.
_SETTLING_S = 1.5
# The hosts' samples can show a fault before noisy steps prove a new level. It waits this long for its onset.
# A small loss waits as long. It is no alarm, and it may be the start of a larger one.
_WAIT_FOR_AN_ONSET_S = 15
# It is over once it has been missing for this long, or for the second figure after the step time has changed.
_GONE_S, _GONE_AFTER_A_CHANGE_S = 30, 2
# A fault that shows this soon after a new level could first be judged began with that level.
_WITH_THE_CHANGE_S = 4
# So did one that shows later, if it costs this share of the rise.
_SHARE_OF_THE_RISE = 0.5
_MOST_RISES = 20
_HANGS = (FindingId.STALLED_RANK, FindingId.NO_PROGRESS)
_NOTE = SEVERITIES.index("note")

FindingGroup = list[Finding]  # a cause, and then its effects


@dataclass(frozen=True)
class News:
    kind: Literal["finding", "cleared"]
    group: FindingGroup


@dataclass(frozen=True)
class _Rise:
    """A slower level of the step time."""

    onset: tuple[int, str | None]  # its first step, and that step's time of day
    old_us: float
    ms: float
    costs_before_ms: dict[GroupKey, float]


@dataclass
class _Standing:
    group: FindingGroup
    since: float
    seen: float
    onset: tuple[int | None, str | None] = (None, None)
    told_gravity: int | None = None
    dated_after: _Rise | None = None  # the latest rise when it got its onset; only a later one can give it another


class Alarms:
    """Times are those of `time.monotonic`."""

    def __init__(self) -> None:
        self._standing: dict[GroupKey, _Standing] = {}
        self._told_notes: set[object] = set()
        self._rises: list[_Rise] = []  # those that have not been undone
        self._judged_since: float | None = None

    @property
    def groups(self) -> list[FindingGroup]:
        told = [standing.group for standing in self._standing.values() if standing.told_gravity is not None]
        return sorted(told, key=gravity)

    def change_level(self, change: Change, time_of_day: str | None, before: list[Finding] | None) -> None:
        """`before` has the findings of the level that has ended, if enough of its steps are still there.

        Only a rise is an onset. It stays one until the steps are as fast as before it.
        """
        self._judged_since = None
        if change.new_us > change.old_us:
            groups = self.groups if before is None else finding_groups(before)
            costs_ms = {key_of(group): group[0].cost_ms_per_step or 0 for group in groups}
            rise = _Rise((change.step, time_of_day), change.old_us, (change.new_us - change.old_us) / 1e3, costs_ms)
            self._rises = [*self._rises[-_MOST_RISES:], rise]
        else:
            self._rises = [rise for rise in self._rises if change.new_us >= SMALLEST_FACTOR * rise.old_us]

    def update(self, findings: list[Finding], now: float, has_steps: bool, may_be_rising: bool = False) -> list[News]:
        """Without steps that could be judged, a missing finding proves nothing.

        With `may_be_rising`, the latest steps are slower, but are no new level yet.
        """
        if has_steps and self._judged_since is None:
            self._judged_since = now
        news = list(filter(None, [self._see(group, now, may_be_rising) for group in finding_groups(findings)]))
        for key, standing in list(self._standing.items()):
            is_fatal = kind_of(standing.group[0]).is_fatal
            is_of_an_earlier_level = standing.seen < (self._judged_since or 0)
            patience_s = _GONE_AFTER_A_CHANGE_S if is_of_an_earlier_level or is_fatal else _GONE_S
            is_a_hang = standing.group[0].id in _HANGS
            judged_since = 0 if is_a_hang else self._judged_since or now if has_steps else now
            missing_s = now - max(standing.seen, judged_since)
            if is_a_hang and standing.seen < now and any(finding.id in _HANGS for finding in findings):
                del self._standing[key]  # the job still hangs, and more is known of that now
                continue
            if standing.seen < now and (standing.told_gravity is None or missing_s >= patience_s):
                del self._standing[key]
                if standing.told_gravity not in (None, _NOTE):
                    news.append(News("cleared", standing.group))
        return news

    def _first_onset(self, finding: Finding) -> tuple[int | None, str | None]:
        """A fault keeps its onset when more of it becomes known, such as its rank or its link's state."""
        for standing in self._standing.values():
            if standing.group[0].id == finding.id and standing.seen >= (self._judged_since or math.inf):
                return standing.onset
        return finding.from_step, finding.from_time

    def _rise_that_brought(self, group: FindingGroup, now: float, is_new: bool) -> _Rise | None:
        """A fault can wobble between several levels before one lasts long enough to be judged.

        So a new fault may have come with an earlier rise: the last large one before which it cost much less.
        If none is large beside its cost, it came with the largest.
        """
        if self._judged_since is None:
            return None
        cost_ms, is_soon_after = group[0].cost_ms_per_step or 0, now - self._judged_since < _WITH_THE_CHANGE_S

        def cost_before_ms(rise: _Rise) -> float:
            return rise.costs_before_ms.get(key_of(group), 0)

        rises = self._rises if is_new else self._rises[-1:]
        rises = [rise for rise in rises if cost_before_ms(rise) < SAME_COST_SHARE * cost_ms]
        if not rises:
            return None
        large = [rise for rise in rises if rise.ms >= _SHARE_OF_THE_RISE * (cost_ms - cost_before_ms(rise))]
        rise = large[-1] if large else max(rises, key=lambda rise: rise.ms)
        explains_the_rise = cost_ms - cost_before_ms(rise) >= _SHARE_OF_THE_RISE * rise.ms
        return rise if is_soon_after or explains_the_rise else None

    def _see(self, group: FindingGroup, now: float, may_be_rising: bool) -> News | None:
        standing = self._standing.setdefault(key_of(group), _Standing(group, now, now, self._first_onset(group[0])))
        rise = self._rise_that_brought(group, now, is_new=standing.told_gravity is None and standing.onset[0] is None)
        if rise and standing.onset != rise.onset and standing.dated_after is not self._rises[-1]:
            standing.dated_after = self._rises[-1]
            standing.onset, standing.since, standing.told_gravity = rise.onset, now, None
        standing.group, standing.seen = [_dated(finding, standing.onset) for finding in group], now
        # An earlier rise gives only a guess, for as long as a later one may be proved.
        awaits_its_onset = may_be_rising and group[0].cost_ms_per_step and group[0].from_step is None
        is_a_small_loss = group[0].cost_ms_per_step and gravity(group) == _NOTE
        settling_s = _WAIT_FOR_AN_ONSET_S if awaits_its_onset or is_a_small_loss else _SETTLING_S
        is_settled = now - standing.since >= settling_s or kind_of(group[0]).is_fatal
        if not is_settled or (standing.told_gravity is not None and gravity(group) >= standing.told_gravity):
            return None
        standing.told_gravity = gravity(group)
        if gravity(group) == _NOTE:
            if group[0].id in self._told_notes:
                return None
            self._told_notes.add(group[0].id)
        return News("finding", standing.group)


def _dated(finding: Finding, onset: tuple[int | None, str | None]) -> Finding:
    """A fallback to TCP has no onset, although it takes the cost of its effects."""
    is_of_steps = finding.cost_ms_per_step is not None and finding.id != FindingId.TCP_FALLBACK
    return replace(finding, from_step=onset[0], from_time=onset[1]) if is_of_steps and onset[0] else finding
