"""A running job's state as Prometheus metrics. No label names a rank or a host, so their number does not grow."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from ..watching.watcher import State

_PREFIX = "hvd_timeline_"


@dataclass(frozen=True, eq=False)
class JobMetrics(Collector):
    run: str  # tells the jobs of one host apart
    state: State
    is_running: bool
    progress_age_s: float
    time: float

    def collect(self) -> Iterator[Metric]:
        state = self.state
        yield self._gauge("running", "1 while the job runs, and 0 once it has ended.", self.is_running)
        yield self._gauge("update_timestamp_seconds", "When this file was written.", self.time)
        if state.step is not None and state.is_numbered:
            steps = CounterMetricFamily(f"{_PREFIX}steps", "The steps that have ended.", labels=["run"])
            steps.add_metric([self.run], state.step + 1)
            yield steps
        if not self.is_running:
            return
        yield self._gauge("progress_age_seconds", "The time since the job's last progress.", self.progress_age_s)
        if state.step_ms:
            yield self._gauge("step_seconds", "The mean of the latest steps.", state.step_ms / 1e3)
        phases = GaugeMetricFamily(f"{_PREFIX}phase_seconds", "A phase's part of a step.", labels=["run", "phase"])
        for phase, ms in (state.breakdown_ms or state.phase_ms or {}).items():
            phases.add_metric([self.run, phase], ms / 1e3)
        yield phases
        yield from self._findings()

    def _findings(self) -> Iterator[Metric]:
        costs_ms: dict[tuple[str, str], float] = {}
        for finding in (finding for group in self.state.groups for finding in group):
            key: tuple[str, str] = finding.id, finding.severity
            costs_ms[key] = costs_ms.get(key, 0) + (finding.cost_ms_per_step or 0)
        labels = ["run", "id", "severity"]
        standing = GaugeMetricFamily(f"{_PREFIX}finding", "1 for each finding that stands now.", labels=labels)
        costs = GaugeMetricFamily(f"{_PREFIX}finding_cost_seconds", "What it costs in each step.", labels=labels)
        for key, ms in costs_ms.items():
            standing.add_metric([self.run, *key], 1)
            if ms:
                costs.add_metric([self.run, *key], ms / 1e3)
        yield from (standing, costs)

    def _gauge(self, name: str, meaning: str, value: float) -> Metric:
        gauge = GaugeMetricFamily(_PREFIX + name, meaning, labels=["run"])
        gauge.add_metric([self.run], value)
        return gauge
