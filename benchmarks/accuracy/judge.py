"""Compares what `analyze` says of a pair's timelines with what the jobs' own clocks measured."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path

from timeline_analyzer import Analysis, analyze
from timeline_analyzer.analysis import study
from timeline_analyzer.diagnosis.pricing import NOTE_SHARE
from timeline_analyzer.forecasts.answers import Answer, forecast
from timeline_analyzer.forecasts.question import Question

from .hybrid_pairs import HybridJob
from .pairs import CAUSES, PHASES, Job, Pair
from .record import View, folder_of, own_compute_ms, own_step_ms, recording_of

# Shares of the step. A fault that loses less than the first needs no finding, and a cost may be off by as much.
TOLERANCE, LARGE_LOSS = 0.1, 0.2


@dataclass(frozen=True)
class Verdict:
    pair: Pair
    step_ms: float
    true_ms: float
    cost_ms: float
    range_ms: tuple[float, float]
    named: list[str]  # the findings that have a cost
    doubtful: list[str]  # of those, the ones that are only said to be possible
    alarms: list[str]  # the warnings and the critical findings
    ranks: list[int]
    phases: list[str]  # in which a late rank is said to lose its time
    all_clear: bool
    twin_alarms: list[str]
    twin_loses_ms: float | None  # by its own clock, beyond its compute; blocking calls and uneven cores cost time too
    twin_ms: float

    @property
    def has_right_cause(self) -> bool:
        """Every fault is named, the first alarm is about one of them, and no other rank or phase is blamed."""
        causes = CAUSES[self.pair.fault]
        # The test hosts do have a faster interface beside the slow link, and a run folder shows that.
        alarms = [name for name in self.alarms if name != "faster-interface" or not self.pair.faulty.link_mbit_s]
        if alarms and alarms[0] not in causes:
            return False
        if self.ranks not in ([], [self.pair.faulty.late_rank]) and self.pair.faulty.late_rank is not None:
            return False
        if self.pair.fault in PHASES and self.phases not in ([], [PHASES[self.pair.fault]]):
            return False
        return self.true_ms < TOLERANCE * self.step_ms or set(causes) <= set(self.named)

    @property
    def is_only_suspected(self) -> bool:
        return self.true_ms >= TOLERANCE * self.step_ms and bool(set(CAUSES[self.pair.fault]) & set(self.doubtful))

    @property
    def error(self) -> float:
        return abs(self.cost_ms - self.true_ms) / self.step_ms

    @property
    def is_in_range(self) -> bool:
        return self.range_ms[0] <= self.true_ms <= self.range_ms[1]

    @property
    def cost_holds(self) -> bool:
        return self.is_in_range or self.error <= TOLERANCE

    @property
    def twin_is_healthy(self) -> bool:
        """A warning says that a tenth of the step is lost. On such a twin, that is false."""
        return self.twin_loses_ms is not None and self.twin_loses_ms < TOLERANCE * self.twin_ms

    @property
    def is_false_all_clear(self) -> bool:
        return self.all_clear and self.true_ms >= LARGE_LOSS * self.step_ms


def own_ms(job: Job | HybridJob, root: Path) -> float:
    step_ms = own_step_ms(job, root)
    if step_ms is None:
        raise ValueError(f"{folder_of(job, root)} holds no finished job")
    return step_ms


def _alarms(analysis: Analysis) -> list[str]:
    return [finding.id for finding in analysis.findings if finding.severity != "note"]


def judge(pair: Pair, root: Path, view: View = recording_of) -> Verdict:
    analysis, twin = (analyze(view(job, root)) for job in (pair.faulty, pair.twin))
    step_ms, twin_ms = own_ms(pair.faulty, root), own_ms(pair.twin, root)
    computed_ms = own_compute_ms(pair.twin, root)
    priced = [finding for finding in analysis.findings if finding.cost_ms_per_step is not None]
    causes = CAUSES[pair.fault]
    cost_ms, limits_ms = 0.0, None
    if len(causes) > 1 and analysis.steps:
        cost_ms, limits_ms = analysis.steps.lost_ms or 0, analysis.steps.lost_range_ms
    elif found := [finding for finding in priced if finding.id in causes]:
        cost_ms, limits_ms = found[0].cost_ms_per_step or 0, found[0].cost_range_ms
    return Verdict(
        pair=pair,
        step_ms=step_ms,
        true_ms=step_ms - twin_ms,
        cost_ms=cost_ms,
        range_ms=(limits_ms[0], limits_ms[1]) if limits_ms else (cost_ms, cost_ms),
        named=[finding.id for finding in priced],
        doubtful=[finding.id for finding in priced if (finding.cost_ms_per_step or 0) < NOTE_SHARE * step_ms],
        alarms=_alarms(analysis),
        ranks=[rank for finding in priced for rank in finding.ranks],
        phases=[finding.cause for finding in priced if finding.id == "negotiation-delay" and finding.cause],
        all_clear=any(finding.id == "compute-bound" for finding in analysis.findings),
        twin_alarms=_alarms(twin),
        twin_loses_ms=None if computed_ms is None else twin_ms - computed_ms,
        twin_ms=twin_ms,
    )


def judge_hosts(pair: Pair, root: Path) -> tuple[Answer, float]:
    """The forecast from the first job for the second one's hosts, and the second one's own step time."""
    recorded = study(recording_of(pair.faulty, root))
    [answer] = forecast(recorded, Question(hosts=pair.twin.hosts)).scenarios
    return answer, own_ms(pair.twin, root)
