"""The one model that prices every fault and answers every forecast."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from ..recording.columns import Array
from ..recording.steps import find_pauses
from ..recording.table import StepTable
from .all_ranks import AllRanks
from .inferred_rank import InferredRank
from .link import Link, fit_link
from .scenario import Assumption, Loss, Scenario, without
from .transfers import TransferModel
from .unseen import UnseenCost

# If the unchanged replay misses the measured step by more than this share, its other results mean little.
LARGEST_ERROR = 0.15
# The optimizer's update is not repeated with each pass. A recording does not show it; it may be this share of a pass.
_LARGEST_UPDATE_SHARE = 0.1
_AS_RECORDED = Scenario()


@dataclass(frozen=True)
class Estimate:
    ms: float
    low_ms: float
    high_ms: float


def _ranks_of(table: StepTable, link: Link, hosts: int | None) -> AllRanks | InferredRank:
    if table.work:
        return AllRanks(table, table.work, hosts)
    assert table.last_rank
    return InferredRank(table, table.last_rank, link)


class Replay:
    """Every result is a difference from the unchanged replay, so what the model leaves out stays as measured."""

    def __init__(self, table: StepTable, hosts: int | None = None, unseen: UnseenCost | None = None) -> None:
        """`hosts` is the number of hosts in the recording, if that is known."""
        self.table, self.hosts, self.unseen = table, hosts, unseen or UnseenCost()
        self.link = fit_link(table, hosts or 2)
        self._transfers = TransferModel(table, self.link, hosts)
        self._ranks = _ranks_of(table, self.link, hosts)
        self._replays: dict[tuple[Scenario, Assumption], Array] = {}
        self._runs: dict[tuple[Scenario, Assumption, bool], Array] = {}

    @property
    def all_ranks(self) -> AllRanks | None:
        """None unless the recording has each rank's own work."""
        return self._ranks if isinstance(self._ranks, AllRanks) else None

    @cached_property
    def bubble_ms(self) -> float:
        """In a step, a pipeline's busiest stage waits this long for the others to fill and to drain it."""
        if not self.all_ranks:
            return 0
        transfers = self._transfers.transfers(_AS_RECORDED, at_worst=False)
        return self.table.per_step_ms(self.all_ranks.bubble_us(_AS_RECORDED, Assumption.LIKELY, transfers))

    @cached_property
    def idle_ms(self) -> float:
        """Without any fault, even the busiest rank would wait this long in a step. A pipeline's bubble is left out."""
        if not self.all_ranks or self.table.is_pipeline:
            return 0
        return self.table.per_step_ms(self.all_ranks.idle_us(without(*Loss)))

    @cached_property
    def missing_ms(self) -> float:
        """The part of the mean step that the unchanged replay lacks."""
        return self.table.mean_ms - self.table.per_step_ms(self._replay(_AS_RECORDED, Assumption.LIKELY))

    @property
    def error(self) -> float:
        return abs(self.missing_ms) / self.table.mean_ms

    @property
    def is_reliable(self) -> bool:
        return self.error <= LARGEST_ERROR

    @cached_property
    def pauses_us(self) -> Array:
        compute_us = self._replay(Scenario(without=frozenset(Loss) - {Loss.PAUSES}), Assumption.LIKELY)
        return find_pauses(compute_us, self.table.median_ms * 1e3)

    def step_lengths_us(self, scenario: Scenario) -> Array:
        """By the replay alone, with nothing added for what it misses."""
        return self._replay(scenario, Assumption.LIKELY)

    def saved_us(self, scenario: Scenario, assumption: Assumption = Assumption.LIKELY) -> Array:
        """For each step, how much shorter the scenario makes it."""
        saved: Array = self._replay(_AS_RECORDED, assumption) - self._replay(scenario, assumption)
        return saved

    def saved_ms(self, scenario: Scenario) -> float:
        """The best estimate alone, which takes a third of the time of `saving`."""
        return self.table.per_step_ms(self.saved_us(scenario))

    def saving(self, scenario: Scenario, after: Scenario = _AS_RECORDED) -> Estimate:
        """How much shorter the mean step is in `scenario` than in `after`."""
        savings = [
            self.table.per_step_ms(self._replay(after, assumption) - self._replay(scenario, assumption))
            for assumption in Assumption
        ]
        removes_link = Loss.LINK in scenario.without - after.without
        unseen_ms = self.unseen.total_ms if removes_link else 0
        return Estimate(savings[0], min(savings), max(savings) + unseen_ms)

    def step(self, scenario: Scenario) -> Estimate:
        saving, mean_ms = self.saving(scenario), self.table.mean_ms
        low_ms = mean_ms - saving.high_ms
        low_ms *= 1 - _LARGEST_UPDATE_SHARE * (scenario.passes - 1) / scenario.passes
        return Estimate(mean_ms - saving.ms, max(low_ms, 0), mean_ms - saving.low_ms)

    def _replay(self, scenario: Scenario, assumption: Assumption) -> Array:
        """Each step's length."""
        if (scenario, assumption) not in self._replays:
            one_pass = replace(scenario, passes=1, without=scenario.without - {Loss.PAUSES})
            if one_pass == scenario:
                length_us = self._held_by_input(
                    self._run(scenario, assumption, sends_gradients=True), scenario, assumption
                )
            else:
                length_us = self._replay(one_pass, assumption)
            if scenario.passes > 1:
                silent_pass_us = self._run(one_pass, assumption, sends_gradients=False) - self.pauses_us
                length_us = length_us + (scenario.passes - 1) * silent_pass_us
            if Loss.PAUSES in scenario.without:
                length_us = length_us - self.pauses_us
            self._replays[scenario, assumption] = length_us
        return self._replays[scenario, assumption]

    def _held_by_input(self, length_us: Array, scenario: Scenario, assumption: Assumption) -> Array:
        """While a GPU also waits for its next batch, a shorter wait for a collective gains nothing."""
        late_input_us = self.table.late_input_us
        if not late_input_us.any() or assumption is Assumption.TO_LINK or Loss.INPUT in scenario.without:
            return length_us
        same_collectives = Scenario(without=scenario.without & {Loss.LAUNCHES}, ranks=scenario.ranks)
        if scenario == same_collectives:
            return length_us
        saved_us = self._replay(same_collectives, assumption) - length_us
        held_us: Array = length_us + np.clip(saved_us, 0, late_input_us)
        return held_us

    def _run(self, scenario: Scenario, assumption: Assumption, sends_gradients: bool) -> Array:
        at_worst = assumption is Assumption.FROM_LINK and bool(scenario.hosts)
        if not at_worst and not self._ranks.differs_under(assumption):
            assumption = Assumption.LIKELY
        key = scenario, assumption, sends_gradients
        if key not in self._runs:
            transfers = self._transfers.transfers(scenario, at_worst, sends_gradients)
            self._runs[key] = self._ranks.step_lengths_us(scenario, assumption, transfers)
        return self._runs[key]
