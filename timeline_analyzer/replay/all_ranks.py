"""Gives the graph its lengths where the recording has each rank's own work."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from ..recording.collectives import queue_of_groups
from ..recording.columns import Array
from ..recording.grouped import number_rows
from ..recording.roles import PIPELINE
from ..recording.table import StepTable
from ..recording.work import Work
from .fair_work import FairWork
from .graph import Graph, Lengths, PathPart
from .scenario import Assumption, Loss, Scenario, without
from .traced_programs import TracedPrograms
from .transfers import Transfers


class AllRanks:
    def __init__(self, table: StepTable, work: Work, hosts: int | None) -> None:
        self._work, rows = work, table.collectives
        self._hosts, self._replicas = hosts or int(rows.ranks.max()), table.replicas
        self._link_us = rows.link_us
        queue = number_rows(queue_of_groups(table.groups)[rows.group], rows.step)
        self._traced = TracedPrograms(work, rows, queue)
        self._graph = Graph(self._traced.programs, rows, queue)
        self.fair = FairWork(work)
        is_between_stages = np.array([group.role == PIPELINE and group.is_one_way for group in table.groups])
        self._is_between_stages = is_between_stages[rows.group]

    def differs_under(self, assumption: Assumption) -> bool:
        """Only a wait can be in doubt here, since every rank's own time is measured."""
        return assumption is Assumption.FROM_LINK and self._traced.has_doubts

    def step_lengths_us(self, scenario: Scenario, assumption: Assumption, transfers: Transfers) -> Array:
        length_us = self._graph.step_lengths_us(self._lengths(scenario, assumption, transfers.row_us))
        pipeline = self._work.pipeline
        if scenario.microbatches and pipeline:
            # Filling and draining the pipeline takes one micro-batch's way through the other stages.
            bubble_us = self.bubble_us(scenario, assumption, transfers)
            length_us = length_us + bubble_us * (pipeline.microbatches / scenario.microbatches - 1)
        return length_us + self._wider_spread_us(scenario)

    def bubble_us(self, scenario: Scenario, assumption: Assumption, transfers: Transfers) -> Array:
        """How much longer each step is than it would be if no stage waited for another. Sends take no time in both."""
        lengths = self._lengths(scenario, assumption, transfers.row_us * ~self._is_between_stages)
        is_free = lengths.is_free | self._is_between_stages[self._traced.needed]
        apart_us = self._graph.lengths_from_one_start_us(replace(lengths, is_free=is_free))
        bubble_us: Array = np.maximum(self._graph.step_lengths_us(lengths) - apart_us, 0)
        return bubble_us

    def critical_path(self, step: int) -> list[PathPart]:
        """Of a step as it was recorded."""
        return self._graph.critical_path(self._traced.lengths(self._work.pieces.own_us, self._link_us), step)

    def lost_us(self) -> tuple[Array, Array]:
        """For each rank and step: the work that it has beyond a fair share, and its wait for others."""
        work = self._work
        fair_us = work.per_cell(self.fair.pieces_us(without(Loss.LATE_RANKS, Loss.STAGES)))
        return np.maximum(work.own_us - fair_us, 0), np.maximum(work.end_at_us - work.begin_at_us - work.own_us, 0)

    def idle_us(self, scenario: Scenario) -> Array:
        """For each step, how long even its busiest rank would wait, if no collective took any time."""
        piece_us = self.fair.pieces_us(scenario)
        length_us = self._graph.step_lengths_us(self._traced.lengths(piece_us, np.zeros(len(self._link_us))))
        idle_us: Array = np.maximum(length_us - self._work.per_cell(piece_us).max(axis=0), 0)
        return idle_us

    def _wider_spread_us(self, scenario: Scenario) -> float:
        """Where the ranks take turns as the slowest, the slowest of more replicas is slower.

        Each replica's work is drawn from the recorded ones. So it is never longer than the longest that was seen.
        """
        work = self._work
        if not scenario.hosts or Loss.LATE_RANKS in scenario.without or self._replicas < 2:
            return 0
        is_usual = self.fair.is_usual & (work.stage == self.fair.stage_us.argmax())
        spread_us = np.sort(work.from_stage_mean(work.own_us, is_usual)[is_usual].ravel())
        below = np.arange(len(spread_us) + 1) / len(spread_us)

        def longest_us(replicas: float) -> float:
            return float(spread_us @ np.diff(below**replicas))

        return longest_us(max(self._replicas * scenario.hosts / self._hosts, 1)) - longest_us(self._replicas)

    def _lengths(self, scenario: Scenario, assumption: Assumption, row_us: Array) -> Lengths:
        operations = self._work.operations
        ahead_us: Array | float = 0
        if Loss.BUCKETS in scenario.without:
            # In small buckets, the gradients leave as they come. Only the largest one cannot be split.
            ahead_us = np.minimum(operations.filling_us, row_us[operations.collective] * (1 - operations.largest_share))
        return self._traced.lengths(self.fair.pieces_us(scenario), row_us, ahead_us, assumption is Assumption.FROM_LINK)
