"""The scaling ladder: one rank, each host alone, then 2, 4, ... hosts."""

from __future__ import annotations

import statistics
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

from ..analysis import Study
from ..comparison.racing import BASELINE, Race
from ..comparison.results_table import ResultsTable, read_results_table
from ..comparison.scaling import Measurement, Reading, read_scaling
from ..comparison.thresholds import in_doubt
from ..comparison.work import Work, WorkQuestion
from ..core.context import PER_RANK
from ..core.errors import InputError
from ..core.finding_ids import FindingId
from ..core.findings import Finding, plain_note
from ..core.units import counted, format_names
from ..launchers.launch import Launch
from ..launchers.placement import placement
from ..launchers.pytorch.common import TorchLaunch
from ..launchers.pytorch.nested import ranks_of_each_agent, starts_agents
from ..launchers.quoting import quote
from ..launchers.script import require_a_launcher, require_all_ranks
from ..store.sweep import DIAGNOSED, SweepFolder
from ..store.sweep_record import Configuration, SweepRecord
from .results.measuring import question_of, without_its_scope
from .results.of_a_sweep import Trials, damage_notes, study_if_whole
from .results.of_sizes import Sizes, table_of_runs
from .sweep import in_its_folder
from .trials import OutOfBudget, TrialRunner

_RUNS_NEAR_A_THRESHOLD = (3, 5)


@dataclass(frozen=True, kw_only=True)
class Asked:
    work: Work | None = None
    least_efficiency: float | None = None  # one more threshold
    sizes: Sizes = field(default_factory=Sizes)


@dataclass(frozen=True, kw_only=True)
class Scaling:
    name: str
    reading: Reading
    unit: str
    findings: list[Finding]  # the reading's, and what limits it
    diagnosed: Study | None = None  # the rung with the worst loss
    condition: str | None = None  # all figures hold only if this does


def _doubling(largest: int) -> list[int]:
    return [*(1 << power for power in range(1, (largest - 1).bit_length())), largest]


def derive_ladder(launch: Launch) -> list[Configuration]:
    require_a_launcher(launch, "scale")
    require_all_ranks(launch, "scale")
    if len(launch.apps) > 1:
        raise InputError("a command with several programs (:) cannot be resized: give scale one program")
    hosts = {host.name: host.slots or 0 for host in placement(launch)}
    if not hosts and not launch.hosts():
        if not launch.runs_only_here():
            raise InputError(
                "the command does not show its hosts. Name them, or run it inside an allocation (salloc or sbatch)"
            )
        hosts = {"localhost": launch.ranks or 0}
    if not hosts or not all(hosts.values()):
        example = "--nproc-per-node=8" if isinstance(launch, TorchLaunch) else "-np 8 -H a:4,b:4"
        raise InputError(f"the command does not show how many ranks each host gets: give a number, as in `{example}`")
    if starts_agents(launch):
        hosts = dict.fromkeys(hosts, ranks_of_each_agent(launch))
    if sum(hosts.values()) < 2:
        raise InputError(
            "the command has one rank, so there is nothing to scale: give it all the ranks and hosts of the job"
        )
    first = next(iter(hosts))
    if len(hosts) == 1:
        rungs = [{first: ranks} for ranks in [1, *_doubling(hosts[first])]]
    else:
        rungs = [{first: 1}] if hosts[first] > 1 else []
        rungs += [{name: ranks} for name, ranks in hosts.items()]
        rungs += [dict(list(hosts.items())[:count]) for count in _doubling(len(hosts))]
    return [Configuration(name=str(_measurement(rung, 0)), hosts=rung) for rung in rungs]


def _measurement(hosts: dict[str, int], throughput: float) -> Measurement:
    return Measurement(hosts=len(hosts), ranks=sum(hosts.values()), throughput=throughput, host_names=list(hosts))


def run_ladder(runner: TrialRunner, asked: Asked, may_repeat: bool) -> None:
    """With `may_repeat`, a size near a threshold gets further runs."""
    with in_its_folder(runner):
        rungs, repeats = runner.record.configurations, runner.record.repeats
        race = Race(range(len(rungs)), repeats, runner.record.seed, dropping=False)
        # The cheapest rung goes first, to show that the job runs and prints a figure.
        if runner.trial(BASELINE, 1, runs_left=len(rungs) * repeats + 1, retry_failed=True).status != "ok":
            runner.update(state="baseline-failed")
            return
        for number, index in race:
            runs_left = len(rungs) * repeats + 1 - len(runner.done)
            race.record(index, runner.trial(index, number, runs_left=runs_left, retry_failed=True).value)
        with suppress(OutOfBudget):  # every size has its figure
            if may_repeat:
                _repeat_near_thresholds(runner, asked)
            if worst := read_scaling(list(_medians(runner.record, runner.done, asked).values())).worst:
                runner.trial([rung.name for rung in rungs].index(str(worst)), DIAGNOSED, runs_left=1, retry_failed=True)
        runner.update(state="finished")


def _repeat_near_thresholds(runner: TrialRunner, asked: Asked) -> None:
    """A size is judged after an odd number of runs, whose median one stray run cannot move."""
    for wanted in _RUNS_NEAR_A_THRESHOLD:
        doubtful = _in_doubt(runner.record, runner.done, asked)
        runs = [(index, number) for number in range(2, wanted + 1) for index in doubtful]
        for count, (index, number) in enumerate(runs):
            if runner.trial(index, number, runs_left=len(runs) - count + 1, retry_failed=True, reserve=1).value is None:
                return


def _figures(trials: Trials) -> dict[int, list[float]]:
    figures: dict[int, list[float]] = {}
    for (index, number), (trial, _) in sorted(trials.items(), key=lambda item: item[0]):
        if number != DIAGNOSED and trial.value:
            figures.setdefault(index, []).append(trial.value)
    return figures


def _medians(record: SweepRecord, trials: Trials, asked: Asked) -> dict[int, Measurement]:
    """Of the whole job, by rung."""
    figures, measurements = _figures(trials), []
    for index, values in figures.items():
        hosts = record.configurations[index].hosts
        ranks_left_out = sum(hosts.values()) if record.unit.endswith(PER_RANK) else 1
        measurements.append(_measurement(hosts, statistics.median(values) * ranks_left_out))
    if asked.work and (question := question_of(record.unit)):
        measurements = question.measurements_if(asked.work, measurements)
    return dict(zip(figures, measurements, strict=True))


def _in_doubt(record: SweepRecord, trials: Trials, asked: Asked) -> list[int]:
    shares = {index: [v / statistics.median(values) for v in values] for index, values in _figures(trials).items()}
    return in_doubt(_medians(record, trials, asked), shares, asked.least_efficiency)


def _noise_notes(record: SweepRecord, trials: Trials, asked: Asked) -> list[Finding]:
    doubtful = _in_doubt(record, trials, asked)
    if not doubtful:
        return []
    fewest = min(len(_figures(trials)[index]) for index in doubtful)
    names = format_names([record.configurations[index].name for index in doubtful])
    summary = f"The verdict lies near a threshold. Noise in the runs with {names} could change it."
    advice = f"Repeat its command with --repeats {2 * fewest + 1} to take medians."
    return [plain_note(FindingId.SINGLE_RUNS if fewest == 1 else FindingId.NEAR_THRESHOLD, summary, advice)]


def scaling_of(paths: Sequence[str], asked: Asked) -> Scaling:
    """Of a ladder's folder, of a table, or of a log or a run for each size."""
    if len(paths) > 1:
        return _table_results(format_names(paths, 3), table_of_runs(paths, asked.sizes), asked.work)
    if asked.sizes.ranks or asked.sizes.hosts:
        raise InputError("--ranks and --hosts are for several logs or runs, one for each size")
    folder = SweepFolder(Path(paths[0]))
    if not folder.path.is_dir():
        return _table_results(paths[0], read_results_table(paths[0]), asked.work)
    if not folder.exists():
        raise InputError(
            f"{folder.path} has no sweep.json: give a folder that `hvd-timeline scale --out` made, or a CSV file"
        )
    return _ladder_results(folder, asked)


def _ladder_results(folder: SweepFolder, asked: Asked) -> Scaling:
    record, trials = folder.read(), folder.trials()
    if record.kind != "scale":
        raise InputError(f"{folder.path} holds a sweep: read it with `hvd-timeline rank`")
    measurements = list(_medians(record, trials, asked).values())
    open_question = None if asked.work else question_of(record.unit)
    scaling = _scaling(str(folder.path), without_its_scope(record.unit), measurements, open_question)
    failures = [
        Finding(
            id=FindingId.RUNG_FAILED,
            severity="critical",
            summary=f"The run with {record.configurations[trial.configuration].name} gave no figure: {trial.reason}.",
            evidence=[],
            advice=f"Read its log, and `hvd-timeline analyze {quote(str(path))}`. The same command tries it again.",
        )
        for trial, path in trials.values()
        if trial.status != "ok" and trial.round != DIAGNOSED
    ]
    notes = [plain_note(FindingId.INCOMPLETE_RUN, note) for note in damage_notes(folder)]
    if record.state in ("unfinished", "out-of-budget"):
        missing = counted(len(record.configurations) - len(measurements), "size")
        notes.append(
            plain_note(
                FindingId.LADDER_UNFINISHED,
                f"The measurement stopped early, with {missing} unmeasured.",
                "Repeat its command to resume.",
            )
        )
    notes += _noise_notes(record, trials, asked)
    diagnosed = [path for (_, number), (_, path) in trials.items() if number == DIAGNOSED]
    return replace(
        scaling,
        findings=failures + scaling.findings + notes,
        diagnosed=study_if_whole(diagnosed[-1]) if diagnosed else None,
    )


def _table_results(name: str, table: ResultsTable, work: Work | None) -> Scaling:
    if table.question and work:
        scaling = _scaling(name, table.unit, table.question.measurements_if(work, table.measurements), None)
    else:
        scaling = _scaling(name, table.unit, table.measurements, table.question)
    notes = [plain_note(FindingId.TABLE_CONVERTED, sentence) for sentence in table.conversions]
    return replace(scaling, findings=scaling.findings + notes)


def _scaling(name: str, unit: str, measurements: list[Measurement], open_question: WorkQuestion | None) -> Scaling:
    if open_question is None or len({rung.ranks for rung in measurements}) < 2:
        reading = read_scaling(measurements)
        return Scaling(name=name, reading=reading, unit=unit, findings=reading.findings)
    reading, question = open_question.unanswered(measurements)
    condition = open_question.conditions[open_question.usual]
    return Scaling(name=name, reading=reading, unit=unit, findings=[*reading.findings, question], condition=condition)
