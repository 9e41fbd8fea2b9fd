"""The scaling table that a log, or a run, for each size gives."""

from __future__ import annotations

import statistics
from collections.abc import Sequence
from dataclasses import dataclass

from ...analysis import Study, study
from ...comparison.results_table import ResultsTable
from ...comparison.scaling import Measurement
from ...comparison.work import OF_A_RATE
from ...core.context import PER_RANK
from ...core.errors import InputError
from ...core.units import counted
from ...logs.facts import Kind
from .measuring import available_measure, failure_of, figure_of, question_of, without_its_scope


@dataclass(frozen=True)
class Sizes:
    """What the user says of the logs, in their order."""

    ranks: Sequence[int] = ()
    hosts: Sequence[int] = ()
    metric: str | None = None


def table_of_runs(paths: Sequence[str], sizes: Sizes) -> ResultsTable:
    for flag, counts in (("--ranks", sizes.ranks), ("--hosts", sizes.hosts)):
        if counts and len(counts) != len(paths):
            raise InputError(f"{flag} has {counted(len(counts), 'number')} for {len(paths)} logs: give one for each")
    studies = [study(path, metric=sizes.metric) for path in paths]
    ranks, hosts = sizes.ranks or list(map(_ranks_of, studies)), sizes.hosts or list(map(_hosts_of, studies))
    if not all(hosts):
        hosts = [0] * len(paths)
    if any(count < host_count for count, host_count in zip(ranks, hosts, strict=True)):
        raise InputError("a size has more hosts than ranks: --ranks counts those of all hosts together")
    measure, unit = available_measure(studies, sizes.metric)
    if measure == "step-time":
        unit = "steps/s" + PER_RANK
    repeats: dict[tuple[int, int], list[float]] = {}
    for result, size in zip(studies, zip(hosts, ranks, strict=True), strict=True):
        status, reason = failure_of(result)
        value, reason = figure_of(result, measure, sizes.metric, unit) if status == "ok" else (None, reason)
        if value is None:
            raise InputError(f"{result.name} gives no figure: {reason}")
        rate = 1e3 / value if measure == "step-time" else value
        repeats.setdefault(size, []).append(rate * (size[1] if unit.endswith(PER_RANK) else 1))
    if len(repeats) < 2:
        raise InputError("all of these have one size. Scaling needs two; `hvd-timeline rank` compares runs of one size")
    measurements = [
        Measurement(hosts=size[0], ranks=size[1], throughput=statistics.median(rates))
        for size, rates in repeats.items()
    ]
    question = OF_A_RATE if measure == "metric" else question_of(unit)
    return ResultsTable(measurements, without_its_scope(unit), question, [])


def _ranks_of(result: Study) -> int:
    facts = result.facts
    of_nccl = [value.partition("/")[2] for value in facts.values(Kind.NCCL_RANK)]
    stated = [*facts.values(Kind.WORLD), *facts.values(Kind.STATED_WORLD), *of_nccl]
    if ranks := result.context.ranks or max(map(int, stated), default=0):
        return ranks
    raise InputError(f"{result.name} does not show how many ranks it had: give them in order, as in --ranks 8,16")


def _hosts_of(result: Study) -> int:
    """0 if that is not known."""
    of_nccl = [int(value.partition("/")[0]) for value in result.facts.values(Kind.NCCL_NODES)]
    return len(result.context.hosts) or max(of_nccl, default=0)
