"""The one model that prices every fault and answers every forecast."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from ..recording.collective_kinds import ALLGATHER
from ..recording.columns import Array
from ..recording.operations import LAST_RANK
from ..recording.steps import find_pauses
from ..recording.table import DEFAULT_CYCLE_US, StepTable
from .hosts import growth
from .link import fit_link
from .readings import Assumption, Reading, read
from .scenario import Loss, Scenario
from .schedule import leg_times_us, wait_for_cycle
from .unseen import UnseenCost

# If the unchanged replay misses the measured step by more than this share, its other results mean little.
LARGEST_ERROR = 0.15
# A transfer has stalled for as long as it takes more than this many times its usual time.
_STALL_FACTOR = 2
# The optimizer's update is not repeated with each pass. A recording does not show it; it may be this share of a pass.
_LARGEST_UPDATE_SHARE = 0.1
_AS_RECORDED = Scenario()


@dataclass(frozen=True)
class Estimate:
    ms: float
    low_ms: float
    high_ms: float


@dataclass(frozen=True)
class _Work:
    """What the collectives take in one scenario."""

    row_us: Array
    wire_factor: float  # all rows' time on the wire, against the recording's


class Replay:
    """Every result is a difference from the unchanged replay, so what the model leaves out stays as measured."""

    def __init__(self, table: StepTable, hosts: int | None = None, unseen: UnseenCost | None = None) -> None:
        """`hosts` is the number of hosts in the recording, if that is known."""
        self.table, self.hosts, self.unseen = table, hosts, unseen or UnseenCost()
        self.link = fit_link(table.collectives, hosts or 2, finds_peers=not table.lacks_ranks)
        self._readings: dict[Assumption, Reading] = {}
        self._replays: dict[tuple[Scenario, Assumption], Array] = {}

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
        if assumption not in self._readings:
            self._readings[assumption] = read(self.table, assumption)
        table, reading = self.table, self._readings[assumption]
        work = self._work(scenario, assumption, sends_gradients)
        work_us = table.at_operations(work.row_us)

        ready_us = self._ready_us(scenario, reading, work.wire_factor)
        notice_us = self._notice_us(scenario, reading, ready_us, work_us)
        ready_us += notice_us if sends_gradients else notice_us * ~table.at_operations(table.collectives.is_gradient)
        if Loss.SLOW_PEER not in scenario.without and self._peer_lag_us is not None:
            ready_us += table.at_operations(self._peer_lag_us)
        transfers_end_us, busy_us = leg_times_us(reading.graph, ready_us, work_us, reading.last_share)

        # However fast the link is, a rank must finish what it computed beside it.
        work_end_us, last = np.zeros(len(busy_us)), reading.graph.last_row
        if table.shows_work:
            overlap_us = table.operations.overlap_us
            if Loss.LATE_RANKS in scenario.without:
                overlap_us = overlap_us - self._of_chosen_ranks(scenario, table.operations.late_overlap_us)
            work_end_us = ready_us[last] + overlap_us[last]
        return reading.graph.step_lengths_us(transfers_end_us, busy_us, work_end_us)

    def _ready_us(self, scenario: Scenario, reading: Reading, wire_factor: float) -> Array:
        """When each rank is ready for each of its collectives, counted from its last wait."""
        operations = self.table.operations
        ready_us: Array = reading.ready_us + (reading.held_up_us + reading.polling_us) * np.float32(wire_factor - 1)
        if self.table.shows_work:  # a faster link first shortens the part of a transfer that sticks out behind compute
            ready_us += np.maximum(operations.hidden_us * (wire_factor - 1), -reading.held_up_us * wire_factor)
        own_losses_us = {
            Loss.LATE_RANKS: reading.late_us,
            Loss.INPUT: operations.input_us,
            Loss.LAUNCHES: operations.launch_us,
        }
        for loss, lost_us in own_losses_us.items():
            if loss in scenario.without:
                ready_us -= self._of_chosen_ranks(scenario, lost_us)
        np.maximum(ready_us, 0, out=ready_us)
        return ready_us

    def _of_chosen_ranks(self, scenario: Scenario, times_us: Array) -> Array:
        if scenario.ranks is None:
            return times_us
        chosen_us: Array = times_us * np.isin(self.table.operations.rank, [LAST_RANK, *scenario.ranks])
        return chosen_us

    @cached_property
    def _peer_lag_us(self) -> Array | None:
        """How long after rank 0 a slow peer was ready. A faster link does not bring that moment forward."""
        rows, wait_us = self.table.collectives, self.link.peer_wait_us
        if not wait_us.any():
            return None
        peer_ready_at_us = rows.end_at_us - (rows.link_us - wait_us + rows.local_us).astype(np.int64)
        return np.where(wait_us > 0, np.maximum(peer_ready_at_us - rows.noticed_at_us, 0), 0).astype(np.float32)

    def _notice_us(self, scenario: Scenario, reading: Reading, ready_us: Array, work_us: Array) -> Array:
        recorded_us = self.table.cycle.length_us
        cycle_us = scenario.cycle_us
        if cycle_us is None:
            cycle_us = DEFAULT_CYCLE_US if Loss.CYCLE in scenario.without else recorded_us
        if cycle_us > recorded_us:
            notice_us = wait_for_cycle(reading.graph, ready_us, work_us, cycle_us).astype(np.float32)
        else:
            notice_us = reading.notice_us * np.float32(cycle_us / recorded_us)
        if Loss.CALLS in scenario.without:
            notice_us *= reading.graph.ends_step[reading.graph.of_row]
        return notice_us

    def _work(self, scenario: Scenario, assumption: Assumption, sends_gradients: bool) -> _Work:
        rows, link, without = self.table.collectives, self.link, scenario.without
        latency_us, local_us = link.latency_us, rows.local_us
        size_factor: Array | float = 1.0
        if scenario.fp16:
            size_factor = np.where(rows.bytes > 0, rows.fp16_bytes / np.maximum(rows.bytes, 1), 1)
        if scenario.hosts:
            hosts = self.hosts or max(int(rows.ranks.max()), 2)
            bytes_factor, latency_factor = growth(
                self.table, hosts, scenario.hosts, at_worst=assumption is Assumption.FROM_LINK
            )
            size_factor, latency_us = size_factor * bytes_factor, latency_us * latency_factor
        wire_us = self._wire_us(scenario, size_factor)

        if Loss.CALLS in without:
            latency_us = latency_us * self._ends_a_step
            local_us = np.maximum(local_us - self._usual_local_us, 0)
        row_us = wire_us + latency_us
        if Loss.COPIES not in without:
            row_us += local_us
        if Loss.SLOW_PEER not in without:
            row_us += rows.inside_us
        if scenario.groups is not None:
            is_chosen = np.isin(rows.group, list(scenario.groups))
            row_us = np.where(is_chosen, row_us, link.wire_us + link.latency_us + rows.local_us + rows.inside_us)
            wire_us = np.where(is_chosen, wire_us, link.wire_us)
        if not sends_gradients:
            row_us, wire_us = row_us * ~rows.is_gradient, wire_us * ~rows.is_gradient
        wire_factor = float(wire_us.sum(dtype=np.float64)) / self._total_wire_us if self._total_wire_us else 1.0
        return _Work(row_us + rows.drain_us * np.float32(wire_factor), wire_factor)

    def _wire_us(self, scenario: Scenario, size_factor: Array | float) -> Array:
        rows, link, without = self.table.collectives, self.link, scenario.without
        if Loss.LINK in without:
            return np.zeros_like(link.wire_us)
        wire_us = link.wire_us
        if Loss.STALLS in without:
            wire_us = np.minimum(wire_us, _STALL_FACTOR * link.usual_wire_us)
        if Loss.GATHERS in without:
            wire_us = wire_us * ~(rows.is_gradient & (rows.operation == ALLGATHER))
        factor = size_factor / scenario.bandwidth_factor
        if scenario.bus_gbit_s and link.gbit_s:
            factor = size_factor * link.gbit_s / scenario.bus_gbit_s
        if np.all(factor == 1):
            return wire_us
        # A slower link adds the time of the bytes. It does not stretch the jitter that was recorded.
        scaled_us: Array = wire_us * np.minimum(factor, 1) + self._mean_wire_us * np.maximum(factor - 1, 0)
        return scaled_us

    @cached_property
    def _ends_a_step(self) -> Array:
        """For each collective, whether it is the last of a step on one of its ranks."""
        table = self.table
        step = table.at_operations(table.collectives.step)
        return table.most_of_any_rank(np.diff(step, append=-1) != 0)

    @cached_property
    def _mean_wire_us(self) -> Array:
        link = self.link
        by_size_us = link.sent_bytes * (8e-3 / link.gbit_s if link.gbit_s else 0)
        return np.where(link.sent_bytes > 0, by_size_us, link.usual_wire_us)

    @cached_property
    def _total_wire_us(self) -> float:
        return float(self.link.wire_us.sum(dtype=np.float64))

    @cached_property
    def _usual_local_us(self) -> float:
        """The library's own work for a collective that needs no copy."""
        rows = self.table.collectives
        is_single = rows.tensors == 1
        return float(np.median(rows.local_us[is_single])) if is_single.any() else 0
