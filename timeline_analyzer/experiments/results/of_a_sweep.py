"""The ranking of a sweep folder."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from ...analysis import Study, study
from ...comparison.effects import Effect, Sample, effects_of
from ...comparison.racing import BASELINE
from ...comparison.ranking import Entry, Ranking, rank, with_searched
from ...core.errors import InputError
from ...core.units import format_names
from ...store.sweep import DIAGNOSED, SweepFolder
from ...store.sweep_record import Measure, SweepRecord, Trial
from ..configurations.grid import choices_in, values_of
from ..configurations.restrictions import why_unsafe
from ..configurations.safety import Guard, is_withheld
from .differences import Difference

Trials = dict[tuple[int, int], tuple[Trial, Path]]

WRITER_SLOWS_A_BOUND_RANK = (
    "The timeline's writer slows a rank that is bound to one core, so these runs overstate the gain of unbinding."
)
_STATES = {
    "unfinished": "The sweep has not finished: repeat its command to resume it.",
    "out-of-budget": "The budget ran out before the last round: repeat the command with a larger --budget to go on.",
    "baseline-failed": "The sweep stopped because the baseline failed.",
}


@dataclass(frozen=True, kw_only=True)
class Results:
    name: str
    ranking: Ranking
    measure: Measure | None
    unit: str
    lower_is_better: bool
    launcher: str | None
    notes: list[str]
    baseline: Study | None  # diagnosed runs of the baseline, and of the best of the others
    challenger: Study | None
    challenger_name: str | None
    metric: str | None
    effects: Sequence[Effect] = ()
    differences: Sequence[Difference] = ()  # between those two runs, where they were not made by a sweep
    record: SweepRecord | None = None


def is_lower_better(record: SweepRecord) -> bool:
    return record.measure in ("step-time", "run-time") or record.lower_is_better


def one_transport(verdicts: Sequence[str]) -> str:
    known = set(verdicts) - {"unknown"}
    return known.pop() if len(known) == 1 else "mixed" if known else "unknown"


def _lacks_a_sample(record: SweepRecord, trials: Trials) -> bool:
    """Then the baseline's diagnosed run gives its figure."""
    numbers = {number for index, number in trials if index == BASELINE and not _is_of_a_search(record, number)}
    return numbers == {DIAGNOSED} and bool(trials[BASELINE, DIAGNOSED][0].value)


def _is_of_a_search(record: SweepRecord, number: int) -> bool:
    return record.search is not None and number > record.search.pairs


def _entry_of(record: SweepRecord, index: int, own: list[Trial], samples: list[Trial]) -> Entry:
    configuration = record.configurations[index]
    entry = Entry(
        name=configuration.name,
        settings=configuration.settings,
        args=configuration.args,
        command=configuration.command,
        values={trial.round: trial.value for trial in samples if trial.value},
        transport=one_transport([trial.transport for trial in own]),
        fell_back=any(trial.fell_back for trial in own),
    )
    # A challenger's diagnosed run is no sample. With the timeline on, it is also the likeliest to time out.
    counted_runs = own if index == BASELINE else samples
    if failed := next((trial for trial in counted_runs if trial.status != "ok"), None):
        return replace(entry, status=failed.status, reason=failed.reason)
    if configuration.name in record.skipped:
        return replace(entry, status="skipped", reason=record.skipped[configuration.name])
    if not entry.values and index != BASELINE:
        return replace(entry, status="skipped", reason="the sweep stopped before its first run")
    return entry


def _without_the_unsafe(record: SweepRecord, trials: Trials) -> tuple[SweepRecord, Trials]:
    """Earlier releases ran values that are now withheld. Those runs stay on disk, and count for nothing."""
    skipped = record.skipped | Guard.of(record).withheld(record.configurations)
    unsafe = {index for index, entry in enumerate(record.configurations) if is_withheld(skipped.get(entry.name))}
    return replace(record, skipped=skipped), {key: done for key, done in trials.items() if key[0] not in unsafe}


def _comparable(record: SweepRecord, trials: Trials) -> Trials:
    """Where the confirmation timed whole runs, the figures of all other runs are step times, and do not compare."""
    if record.measure != "run-time":
        return trials
    return {
        key: (replace(trial, value=trial.seconds) if trial.round == DIAGNOSED and trial.value else trial, path)
        for key, (trial, path) in trials.items()
        if not _is_of_a_search(record, trial.round)
    }


def sweep_ranking(record: SweepRecord, trials: Trials) -> Ranking:
    record, trials = _without_the_unsafe(record, trials)
    trials = _comparable(record, trials)
    by_configuration: dict[int, list[Trial]] = {}
    for trial, _ in trials.values():
        by_configuration.setdefault(trial.configuration, []).append(trial)
    compared, searched = [], []
    for index in range(len(record.configurations)):
        own = by_configuration.get(index, [])
        of_a_search = [trial for trial in own if _is_of_a_search(record, trial.round)]
        in_rounds = [trial for trial in own if trial.round != DIAGNOSED and trial not in of_a_search]
        if index == BASELINE or in_rounds or not record.search:
            counted = [trial for trial in own if trial.status == "ok" or trial not in of_a_search]
            compared.append(_entry_of(record, index, counted, in_rounds))
        elif of_a_search or not record.tuning or index == record.search.pick:  # a cure's run has a table of its own
            searched.append(_entry_of(record, index, own, of_a_search))
    if _lacks_a_sample(record, trials):
        compared[BASELINE] = replace(compared[BASELINE], values={DIAGNOSED: trials[BASELINE, DIAGNOSED][0].value or 0})
    ranking = rank(compared, lower_is_better=is_lower_better(record), in_rounds=True)
    return with_searched(ranking, searched, is_lower_better(record)) if searched else ranking


def _effects(record: SweepRecord, trials: Trials) -> list[Effect]:
    samples = [
        Sample(values_of(record.configurations[index]), 0 if _is_of_a_search(record, number) else number, trial.value)
        for (index, number), (trial, _) in trials.items()
        if trial.value and number != DIAGNOSED
    ]
    choices = choices_in(record.search.grids or []) if record.search else []
    order = [values_of(entry) for entry in (*choices, *record.configurations)]
    return effects_of(samples, record.settings.mca | record.settings.env, order)


def _safety_notes(record: SweepRecord) -> list[str]:
    """On the cures that were withheld, and on unsafe values that the user asked for."""
    listed = {entry.name for entry in record.configurations}
    notes = [f"The cure {name} is {reason}." for name, reason in record.skipped.items() if name not in listed]
    dangers = (why_unsafe(entry.settings) for entry in record.configurations if entry.name not in record.skipped)
    return notes + [
        f"{danger}. Check the job's results before you use it." for danger in dict.fromkeys(dangers) if danger
    ]


def _binding_notes(record: SweepRecord) -> list[str]:
    if not record.search or not record.configurations[record.search.pick or BASELINE].unbinds:
        return []
    if record.measure == "run-time":
        return [
            "The timeline's writer slows a rank that is bound to one core. So the confirmation ran without a timeline, "
            "and timed whole runs. Those include the job's start, so a longer job can gain more."
        ]
    if record.measure == "step-time":  # an earlier release confirmed it so
        return [f"{WRITER_SLOWS_A_BOUND_RANK} To measure the real gain, tune again with a new --out."]
    return []


def damage_notes(folder: SweepFolder) -> list[str]:
    return [
        f"{path} is damaged, so that run is left out. Repeating the command that made this folder mends it."
        for path in folder.damaged_trials()
    ]


def study_if_whole(path: Path) -> Study | None:
    """The figures do not depend on a diagnosed run."""
    try:
        return study(path)
    except InputError:
        return None


def sweep_results(folder: SweepFolder) -> Results:
    record, trials = _without_the_unsafe(folder.read(), folder.trials())
    if record.kind == "scale":
        raise InputError(f"{folder.path} holds a scaling ladder: read it with `hvd-timeline scale`")
    ranking = sweep_ranking(record, trials)
    names = [configuration.name for configuration in record.configurations]
    diagnosed = {
        names[index]: path
        for (index, number), (trial, path) in trials.items()
        if number == DIAGNOSED and (trial.status == "ok" or index == BASELINE)
    }
    others = [row.entry.name for row in ranking.rows if not row.baseline]
    if record.search:
        others = [names[record.search.pick]] if record.search.pick else []
    challenger = next((name for name in others if name in diagnosed), None)
    notes = [_STATES[record.state]] if record.state in _STATES else []
    notes += damage_notes(folder)
    notes += _safety_notes(record)
    notes += _binding_notes(record)
    notes += [
        f"The diagnosed run of {names[index]} failed, which does not count against it: {trial.reason}."
        for (index, number), (trial, _) in trials.items()
        if number == DIAGNOSED and index != BASELINE and trial.status != "ok" and names[index] in others
    ]
    if swept := sorted({name for entry in record.configurations for name in entry.args}):
        notes.append(
            f"The program's own flags can change what it computes: check that {format_names(swept)} may change."
        )
    if _lacks_a_sample(record, trials) and (len(ranking.rows) > 1 or not record.tuning):
        notes.append("The baseline's figure is from its one diagnosed run, with the timeline on.")
    return Results(
        name=str(folder.path),
        ranking=ranking,
        measure=record.measure,
        unit=record.unit,
        lower_is_better=is_lower_better(record),
        launcher=record.launcher,
        notes=notes,
        baseline=study_if_whole(diagnosed[names[BASELINE]]) if names[BASELINE] in diagnosed else None,
        challenger=study_if_whole(diagnosed[challenger]) if challenger else None,
        challenger_name=challenger,
        metric=record.metric,
        effects=_effects(record, _comparable(record, trials)),
        record=record,
    )
