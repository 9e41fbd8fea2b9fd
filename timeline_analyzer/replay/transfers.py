"""What each collective takes in a scenario."""

from __future__ import annotations

from functools import cached_property

import numpy as np
from msgspec import Struct

from ..recording.collective_kinds import ALLGATHER
from ..recording.columns import Array
from ..recording.table import StepTable
from .hosts import growth
from .link import Link
from .scenario import Loss, Scenario

# A transfer has stalled for as long as it takes more than this many times its usual time.
_STALL_FACTOR = 2


class Transfers(Struct, frozen=True):
    row_us: Array
    wire_factor: float  # all rows' time on the wire, against the recording's
    has_gradients: bool  # a pass under accumulation sends none


class TransferModel:
    def __init__(self, table: StepTable, link: Link, hosts: int | None) -> None:
        self._table, self._link, self._hosts = table, link, hosts

    def transfers(self, scenario: Scenario, at_worst: bool, has_gradients: bool = True) -> Transfers:
        """`at_worst` is for the top of the range, where hosts are added."""
        table, rows, link, without = self._table, self._table.collectives, self._link, scenario.without
        latency_us, local_us = link.latency_us, rows.local_us
        factor: Array | float = 1.0
        if scenario.fp16:
            factor = np.where(rows.bytes > 0, rows.fp16_bytes / np.maximum(rows.bytes, 1), 1)
        leaves_host = link.leaves_host
        if scenario.hosts:
            hosts = self._hosts or max(int(rows.ranks.max()), 2)
            bytes_factor, latency_factor = growth(table, hosts, scenario, at_worst)
            factor, latency_us = factor * bytes_factor, latency_us * latency_factor
            if scenario.hosts > hosts:
                leaves_host = leaves_host | table.grows_with_hosts
        wire_us = self._wire_us(scenario, factor * self._rate_factor(scenario, leaves_host))

        if Loss.CALLS in without:
            latency_us = latency_us * table.ends_a_step
            local_us = np.maximum(local_us - self._usual_local_us, 0)
        if scenario.microbatches and table.pipeline:
            more_calls = scenario.microbatches / table.pipeline.microbatches
            latency_us = latency_us * np.where(table.grows_with_hosts, 1, more_calls)
        row_us = wire_us + latency_us
        if Loss.COPIES not in without:
            row_us += local_us
        if Loss.SLOW_PEER not in without:
            row_us += rows.inside_us
        if scenario.groups is not None:
            is_chosen = np.isin(rows.group, list(scenario.groups))
            recorded_us = link.wire_us + link.latency_us + rows.local_us + rows.inside_us
            row_us, wire_us = np.where(is_chosen, row_us, recorded_us), np.where(is_chosen, wire_us, link.wire_us)
        if Loss.REPEATS in without:
            row_us, wire_us = row_us * ~table.is_repeated, wire_us * ~table.is_repeated
        if not has_gradients:
            row_us, wire_us = row_us * ~rows.is_gradient, wire_us * ~rows.is_gradient
        wire_factor = float(wire_us.sum(dtype=np.float64)) / self._total_wire_us if self._total_wire_us else 1.0
        return Transfers(row_us + rows.drain_us * np.float32(wire_factor), wire_factor, has_gradients)

    def _rate_factor(self, scenario: Scenario, leaves_host: Array) -> Array | float:
        """On each collective's time for a byte. Another link changes only the collectives that leave a host."""
        link, group = self._link, self._table.collectives.group
        is_changed = scenario.bandwidth_factor != 1 or scenario.bus_gbit_s or scenario.hosts or scenario.rates
        if not is_changed:
            return 1.0
        own_gbit_s = link.group_gbit_s[group]
        gbit_s = np.where(leaves_host & ~link.leaves_host, np.fmin(link.gbit_s or np.nan, own_gbit_s), own_gbit_s)
        if scenario.bus_gbit_s:
            gbit_s = np.full(len(group), scenario.bus_gbit_s)
        wanted_gbit_s = np.full(len(link.group_gbit_s), np.nan)
        wanted_gbit_s[[index for index, _ in scenario.rates]] = [rate for _, rate in scenario.rates]
        by_link = np.where(leaves_host, np.nan_to_num(own_gbit_s / gbit_s, nan=1) / scenario.bandwidth_factor, 1)
        by_group = own_gbit_s / wanted_gbit_s[group]
        return np.where(np.isnan(by_group), by_link, by_group)

    def _wire_us(self, scenario: Scenario, factor: Array | float) -> Array:
        rows, link, without = self._table.collectives, self._link, scenario.without
        if Loss.LINK in without:
            return np.zeros_like(link.wire_us)
        wire_us = link.wire_us
        if Loss.STALLS in without:
            wire_us = np.minimum(wire_us, _STALL_FACTOR * link.usual_wire_us)
        if Loss.GATHERS in without:
            wire_us = wire_us * ~(rows.is_gradient & (rows.operation == ALLGATHER))
        if np.all(factor == 1):
            return wire_us
        # A slower link adds the time of the bytes. It does not stretch the jitter that was recorded.
        scaled_us: Array = wire_us * np.minimum(factor, 1) + self._mean_wire_us * np.maximum(factor - 1, 0)
        return scaled_us

    @cached_property
    def _mean_wire_us(self) -> Array:
        link = self._link
        by_size_us = np.nan_to_num(link.sent_bytes * 8e-3 / link.group_gbit_s[self._table.collectives.group])
        return np.where(link.sent_bytes > 0, by_size_us, link.usual_wire_us)

    @cached_property
    def _total_wire_us(self) -> float:
        return float(self._link.wire_us.sum(dtype=np.float64))

    @cached_property
    def _usual_local_us(self) -> float:
        """The library's own work for a collective that needs no copy."""
        rows = self._table.collectives
        is_single = rows.tensors == 1
        return float(np.median(rows.local_us[is_single])) if is_single.any() else 0
