"""Decides which configuration runs next: in rounds, each in a fresh order, dropping those that are clearly worse."""

from __future__ import annotations

import math
import random
from collections.abc import Iterator, Sequence
from statistics import fmean

from .statistics import paired_p

BASELINE = 0
# One-sided. Two runs give a t-test almost no power, so dropping starts with the third round.
ALPHA, _FIRST_DROPPING_ROUND = 0.025, 3


def score(value: float, lower_is_better: bool) -> float:
    """Higher is better."""
    return -math.log(value) if lower_is_better else math.log(value)


class Race:
    """Iterate over it, and `record` each run's result before asking for the next.

    Its decisions depend only on the seed and the results, so feeding it stored results resumes a sweep exactly.
    """

    def __init__(self, entrants: Sequence[int], repeats: int, seed: int, *, dropping: bool = True) -> None:
        self._repeats, self._seed, self._dropping = repeats, seed, dropping
        self._scores: dict[int, dict[int, float]] = {entrant: {} for entrant in entrants}
        self._round = 0
        self.active = list(entrants)

    def __iter__(self) -> Iterator[tuple[int, int]]:
        """Pairs of a round, counted from 1, and a configuration."""
        for self._round in range(1, self._repeats + 1):  # noqa: B020
            if self._dropping and len(self.active) < 2:
                return
            for entrant in random.Random(f"{self._seed}/{self._round}").sample(self.active, len(self.active)):
                yield self._round, entrant
            if self._dropping and self._round >= _FIRST_DROPPING_ROUND:
                self._drop_the_worse()

    def record(self, entrant: int, result: float | None) -> None:
        """A score, or None for a run that failed: that configuration can no longer be recommended."""
        if result is None:
            self.active.remove(entrant)
        else:
            self._scores[entrant][self._round] = result

    def runs_left(self) -> dict[int, int]:
        """The most that each configuration may still get."""
        return {entrant: self._repeats - len(self._scores[entrant]) for entrant in self.active}

    def _drop_the_worse(self) -> None:
        leader = self._scores[max(self.active, key=lambda entrant: fmean(self._scores[entrant].values()))]
        self.active = [e for e in self.active if e == BASELINE or paired_p(leader, self._scores[e]) >= ALPHA]
