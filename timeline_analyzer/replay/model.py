"""The one model that prices every fault and answers every forecast."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from ..recording.collective_kinds import ALLGATHER
from ..recording.columns import Array
from ..recording.steps import find_pauses
from ..recording.table import DEFAULT_CYCLE_US, Compute, StepTable
from .hosts import growth
from .link import fit_link
from .readings import Assumption, Reading, read
from .scenario import Loss, Scenario
from .schedule import segment_lengths, wait_for_cycle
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
        self.link = fit_link(table.rows, hosts or 2, finds_peers=not table.lacks_ranks)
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
        compute = self.table.compute
        if not compute or assumption is Assumption.TO_LINK or Loss.INPUT in scenario.without:
            return length_us
        same_collectives = Scenario(without=scenario.without & {Loss.LAUNCHES})
        if scenario == same_collectives:
            return length_us
        saved_us = self._replay(same_collectives, assumption) - length_us
        held_us: Array = length_us + np.clip(saved_us, 0, np.bincount(self.table.rows.step, compute.late_input_us))
        return held_us

    def _run(self, scenario: Scenario, assumption: Assumption, sends_gradients: bool) -> Array:
        if assumption not in self._readings:
            self._readings[assumption] = read(self.table, assumption)
        reading, rows, compute = self._readings[assumption], self.table.rows, self.table.compute
        work = self._work(scenario, assumption, sends_gradients)

        ready_us = reading.ready_us + (reading.exit_us + reading.polling_us) * np.float32(work.wire_factor - 1)
        if compute:  # a faster link first shortens the part of a transfer that sticks out behind the compute
            ready_us += np.maximum(compute.hidden_us * (work.wire_factor - 1), -reading.exit_us * work.wire_factor)
        if Loss.LATE_RANKS in scenario.without:
            ready_us -= reading.late_us
        if compute:
            ready_us -= _cured_idle_us(compute, scenario)
        np.maximum(ready_us, 0, out=ready_us)
        notice_us = self._notice_us(scenario, reading, ready_us, work)
        ready_us += notice_us if sends_gradients else notice_us * ~rows.is_gradient
        if Loss.SLOW_PEER not in scenario.without and self._peer_lag_us is not None:
            ready_us += self._peer_lag_us
        lengths_us = segment_lengths(reading.segments, ready_us, work.row_us, reading.last_share)
        if compute:  # however fast the link is, the program must finish what it computed beside it
            work_us = np.maximum(ready_us + compute.overlap_us, compute.usual_us - _cured_idle_us(compute, scenario))
            lengths_us = np.maximum(lengths_us, work_us[reading.segments.last_row])
        return np.bincount(reading.segments.step, lengths_us)

    @cached_property
    def _peer_lag_us(self) -> Array | None:
        """How long after rank 0 a slow peer was ready. A faster link does not bring that moment forward."""
        rows, wait_us = self.table.rows, self.link.peer_wait_us
        if not wait_us.any():
            return None
        peer_ready_at_us = rows.end_at_us - (rows.link_us - wait_us + rows.local_us).astype(np.int64)
        return np.where(wait_us > 0, np.maximum(peer_ready_at_us - rows.noticed_at_us, 0), 0).astype(np.float32)

    def _notice_us(self, scenario: Scenario, reading: Reading, ready_us: Array, work: _Work) -> Array:
        recorded_us = self.table.cycle.length_us
        cycle_us = scenario.cycle_us
        if cycle_us is None:
            cycle_us = DEFAULT_CYCLE_US if Loss.CYCLE in scenario.without else recorded_us
        if cycle_us > recorded_us:
            notice_us = wait_for_cycle(reading.segments, ready_us, work.row_us, cycle_us).astype(np.float32)
        else:
            notice_us = reading.notice_us * np.float32(cycle_us / recorded_us)
        if Loss.CALLS in scenario.without:
            notice_us *= (reading.segments.place == 0)[reading.segments.of_row]
        return notice_us

    def _work(self, scenario: Scenario, assumption: Assumption, sends_gradients: bool) -> _Work:
        rows, link, without = self.table.rows, self.link, scenario.without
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
            ends_step = np.diff(rows.step, append=-1) != 0
            latency_us = latency_us * ends_step
            local_us = np.maximum(local_us - self._usual_local_us, 0)
        row_us = wire_us + latency_us
        if Loss.COPIES not in without:
            row_us += local_us
        if Loss.SLOW_PEER not in without:
            row_us += rows.inside_us
        if not sends_gradients:
            row_us, wire_us = row_us * ~rows.is_gradient, wire_us * ~rows.is_gradient
        wire_factor = float(wire_us.sum(dtype=np.float64)) / self._total_wire_us if self._total_wire_us else 1.0
        return _Work(row_us + rows.drain_us * np.float32(wire_factor), wire_factor)

    def _wire_us(self, scenario: Scenario, size_factor: Array | float) -> Array:
        rows, link, without = self.table.rows, self.link, scenario.without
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
        rows = self.table.rows
        is_single = rows.tensors == 1
        return float(np.median(rows.local_us[is_single])) if is_single.any() else 0


def _cured_idle_us(compute: Compute, scenario: Scenario) -> Array:
    idle_us: Array = compute.input_us * (Loss.INPUT in scenario.without)
    idle_us += compute.launch_us * (Loss.LAUNCHES in scenario.without)
    return idle_us
