"""The scaling ladder: one rank, each host alone, then 2, 4, ... hosts."""

from __future__ import annotations

import statistics
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from ..analysis import Study
from ..comparison.racing import BASELINE, Race
from ..comparison.results_table import read_results_table
from ..comparison.scaling import Measurement, Reading, read_scaling
from ..launchers.launch import Launch
from ..launchers.nested import ranks_of_each_agent, starts_agents
from ..launchers.placement import placement
from ..launchers.quoting import quote
from ..launchers.script import require_a_launcher, require_all_ranks
from ..launchers.torch import TorchLaunch
from ..logs.throughput.training import PER_RANK
from ..model import Finding, InputError, counted, plain_note
from ..store.sweep import DIAGNOSED, Configuration, SweepFolder, SweepRecord
from .results import Trials, damage_notes, study_if_whole
from .sweep import in_its_folder
from .trials import OutOfBudget, TrialRunner

_STEPS_SUMMARY = "The figures count steps. So each rank is taken to keep its batch size as the job grows."


@dataclass(frozen=True, kw_only=True)
class Scaling:
    name: str
    reading: Reading
    unit: str
    findings: list[Finding]  # the reading's, and what limits it
    diagnosed: Study | None = None  # the rung with the worst loss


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
        rungs = [{first: 1}] * (hosts[first] > 1) + [{name: ranks} for name, ranks in hosts.items()]
        rungs += [dict(list(hosts.items())[:count]) for count in _doubling(len(hosts))]
    return [Configuration(name=str(_measurement(rung, 0)), hosts=rung) for rung in rungs]


def _measurement(hosts: dict[str, int], throughput: float) -> Measurement:
    return Measurement(hosts=len(hosts), ranks=sum(hosts.values()), throughput=throughput, host_names=list(hosts))


def run_ladder(runner: TrialRunner) -> None:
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
        if worst := _read(runner.record, runner.done).worst:
            with suppress(OutOfBudget):  # the ladder does not need it
                runner.trial([rung.name for rung in rungs].index(str(worst)), DIAGNOSED, runs_left=1, retry_failed=True)
        runner.update(state="finished")


def _read(record: SweepRecord, trials: Trials) -> Reading:
    measurements = []
    for index, rung in enumerate(record.configurations):
        if values := [
            t.value for t, _ in trials.values() if t.configuration == index and t.round != DIAGNOSED and t.value
        ]:
            ranks_left_out = sum(rung.hosts.values()) if record.unit.endswith(PER_RANK) else 1
            measurements.append(_measurement(rung.hosts, statistics.median(values) * ranks_left_out))
    return read_scaling(measurements)


def scaling_of(path: str) -> Scaling:
    """Of a ladder's folder, or of a table."""
    folder = SweepFolder(Path(path))
    if folder.path.is_dir() and not folder.exists():
        raise InputError(
            f"{folder.path} has no sweep.json: give a folder that `hvd-timeline scale --out` made, or a CSV file"
        )
    return ladder_results(folder) if folder.path.is_dir() else table_results(path)


def ladder_results(folder: SweepFolder) -> Scaling:
    record, trials = folder.read(), folder.trials()
    if record.kind != "scale":
        raise InputError(f"{folder.path} holds a sweep: read it with `hvd-timeline rank`")
    reading = _read(record, trials)
    failures = [
        Finding(
            id="rung-failed",
            severity="critical",
            summary=f"The run with {record.configurations[trial.configuration].name} gave no figure: {trial.reason}.",
            evidence=[],
            advice=f"Read its log, and `hvd-timeline analyze {quote(str(path))}`. The same command tries it again.",
        )
        for trial, path in trials.values()
        if trial.status != "ok" and trial.round != DIAGNOSED
    ]
    notes = [plain_note("incomplete-run", note) for note in damage_notes(folder)]
    if record.state in ("unfinished", "out-of-budget"):
        missing = counted(len(record.configurations) - len(reading.points), "size")
        notes.append(
            plain_note(
                "ladder-unfinished",
                f"The measurement stopped early, with {missing} unmeasured.",
                "Repeat its command to resume.",
            )
        )
    if record.repeats == 1 and reading.points:
        notes.append(
            plain_note(
                "single-runs",
                "Each size ran once, so a figure near 80% may be noise.",
                "Repeat its command with --repeats 3 to take medians.",
            )
        )
    if record.measure == "step-rate":
        notes.append(
            plain_note(
                "equal-work-assumed", _STEPS_SUMMARY, "If it does not, print samples a second and give --metric."
            )
        )
    diagnosed = [path for (_, number), (_, path) in trials.items() if number == DIAGNOSED]
    return Scaling(
        name=str(folder.path),
        reading=reading,
        unit=record.unit.removesuffix(PER_RANK),
        findings=failures + reading.findings + notes,
        diagnosed=study_if_whole(diagnosed[-1]) if diagnosed else None,
    )


def table_results(path: str) -> Scaling:
    table = read_results_table(path)
    reading = read_scaling(table.measurements)
    notes = [plain_note("table-converted", sentence) for sentence in table.conversions]
    if table.equal_work_assumed:
        summary = "The table has only times, so every row is taken to have done the same work."
        advice = (
            "If each rank runs its own epoch, that is wrong. Then add a samples column, with the total of all ranks."
        )
        notes.append(plain_note("equal-work-assumed", summary, advice))
    if table.counts_steps:
        notes.append(plain_note("equal-work-assumed", _STEPS_SUMMARY, "If it does not, give samples a second instead."))
    return Scaling(name=path, reading=reading, unit=table.unit, findings=reading.findings + notes)
