"""What each rank's work would be, were no rank slow and no stage overloaded."""

from __future__ import annotations

from functools import cached_property

import numpy as np

from ..recording.columns import Array
from ..recording.grouped import number_rows, places_within
from ..recording.work import Pieces, Work
from .scenario import Loss, Scenario

# Ranks are named together if each has this share of the latest one's delays, in the same steps.
_SHARE_OF_LATEST = 0.6
# They do not merely take turns if the others are later by less than this share of their own lead.
_RIVAL_SHARE = 0.25
# Nor do they if all but this share of the steps have half of their mean delay.
_STEADY_QUANTILE = 0.2
# Work grows at most with this power of the input's size, as attention's does.
_STEEPEST_GROWTH = 2


class FairWork:
    """Ranks of one stage are compared piece by piece. A usual rank is the mean of those that are not slow."""

    def __init__(self, work: Work) -> None:
        self._work = work
        self._owner = work.cell_of_piece // work.begin_at_us.shape[1]
        self._stage = work.stage[self._owner]

    @cached_property
    def by_inputs_us(self) -> Array:
        """For each rank and step, how much of its distance from its stage's mean work the size of its input explains.

        The time for an element is fitted within each rank, so that a slow rank does not bend it.
        """
        work = self._work
        size, own_us = work.from_stage_mean(work.input_elements), work.from_stage_mean(work.own_us)
        by_inputs_us = np.zeros(size.shape)
        for members in (work.stage == stage for stage in np.unique(work.stage)):
            varying = size[members] - size[members].mean(axis=1, keepdims=True)
            fitted = varying if np.abs(varying).max() >= 1 else size[members]
            if work.input_elements[members].all() and np.abs(fitted).max() >= 1:
                slope = (fitted * own_us[members]).sum() / (fitted**2).sum()
                steepest = _STEEPEST_GROWTH * work.own_us[members].mean() / work.input_elements[members].mean()
                by_inputs_us[members] = np.clip(slope, 0, steepest) * size[members]
        return by_inputs_us

    @cached_property
    def slow_ranks(self) -> list[Array]:
        """Sets of ranks that work longer than their stage's others, as indexes. The latest set comes first.

        Say that rank 2 needs 100 ms more than the median rank, and rank 5 needs 40 ms more. They make two sets.
        """
        work, found = self._work, []
        width = np.bincount(work.stage)
        excess_us = work.above_stage_median(work.own_us - self.by_inputs_us)
        is_named = np.zeros(len(work.ranks), bool)
        while excess_us.any():
            latest_us = excess_us[excess_us.sum(axis=1).argmax()]
            is_latest = np.minimum(excess_us, latest_us).sum(axis=1) >= _SHARE_OF_LATEST * latest_us.sum()
            is_named |= is_latest
            is_most_of_a_stage = (2 * np.bincount(work.stage, is_named) > width).any()
            if is_most_of_a_stage or _take_turns(excess_us, is_latest):
                break
            found.append(np.flatnonzero(is_latest))
            excess_us[is_latest] = 0
        return found

    @cached_property
    def is_usual(self) -> Array:
        """For each rank, whether it is not among the slow ones."""
        return ~np.isin(np.arange(len(self._work.ranks)), [owner for owners in self.slow_ranks for owner in owners])

    @cached_property
    def stage_us(self) -> Array:
        """For each stage, a usual rank's forward and backward work in a step. That part moves with its layers."""
        per_rank_us = self._work.per_cell(_movable_us(self._usual)).mean(axis=1)
        stage_us: Array = np.bincount(self._work.stage, per_rank_us) / np.bincount(self._work.stage)
        return stage_us

    def pieces_us(self, scenario: Scenario) -> Array:
        work, without = self._work, scenario.without
        pieces, usual = work.pieces, self._usual
        is_chosen = True if scenario.ranks is None else np.isin(work.ranks, list(scenario.ranks))[self._owner]
        if Loss.LATE_RANKS in without:
            pieces = Pieces(*(np.where(is_chosen, vars(usual)[name], own) for name, own in vars(pieces).items()))
        own_us, factor = pieces.own_us, 1.0
        if Loss.STAGES in without and work.pipeline and work.pipeline.is_complete:
            factor = (self.stage_us.mean() / np.maximum(self.stage_us, 1))[self._stage]
            own_us = own_us + _movable_us(pieces) * (factor - 1)
        # What only one rank loses in these ways makes it a late rank.
        if Loss.INPUT in without:
            own_us = own_us - np.minimum(pieces.input_us, usual.input_us) * is_chosen
        if Loss.LAUNCHES in without:
            own_us = own_us - np.minimum(pieces.launch_us, usual.launch_us) * is_chosen * factor
        return np.maximum(own_us, 0)

    @cached_property
    def _usual(self) -> Pieces:
        """A call that only some ranks make, as for logging, cuts a piece in two. Its parts keep their proportions."""
        work, cell = self._work, self._work.cell_of_piece
        steps = work.begin_at_us.shape[1]
        begins_span = np.append(True, _ends_a_common_span(work)[:-1])
        span, span_cell = np.cumsum(begins_span) - 1, cell[begins_span]
        turn = places_within(span_cell, np.arange(len(span_cell)))
        place = number_rows(work.stage[span_cell // steps], span_cell % steps, turn)
        weight = self.is_usual[span_cell // steps]
        share = (work.pieces.own_us + 1e-3) / np.bincount(span, work.pieces.own_us + 1e-3)[span]
        columns = {}
        for name, own_us in vars(work.pieces).items():
            mean_us = np.bincount(place, np.bincount(span, own_us) * weight) / np.bincount(place, weight)
            columns[name] = (mean_us[place][span] * share).astype(np.float32)
        return Pieces(**columns)


def _ends_a_common_span(work: Work) -> Array:
    """For each piece, whether it ends with its step, or with a call that every rank of its stage makes."""
    operations, stage = work.operations, work.stage[work.owner]
    index = np.arange(len(operations))
    turn = places_within(number_rows(operations.cell, operations.kind), index)
    call = number_rows(stage, operations.cell % work.begin_at_us.shape[1], operations.kind, turn)
    ends = np.ones(len(work.pieces), bool)
    ends[index + operations.cell] = np.bincount(call)[call] == np.bincount(work.stage)[stage]
    return ends


def _take_turns(excess_us: Array, is_latest: Array) -> bool:
    """Whether these ranks are late only now and then, and other ranks are later in the other steps."""
    own_us = excess_us[is_latest].max(axis=0)
    lead_us = own_us - excess_us[~is_latest].max(axis=0, initial=0)
    is_steady = np.quantile(own_us, _STEADY_QUANTILE, method="lower") >= own_us.mean() / 2
    return not is_steady and bool(-lead_us[lead_us < 0].sum() > _RIVAL_SHARE * lead_us[lead_us > 0].sum())


def _movable_us(pieces: Pieces) -> Array:
    movable_us: Array = np.maximum(pieces.own_us - pieces.input_us - pieces.optimizer_us, 0)
    return movable_us
