"""The report of `tune`. It ends with what was wrong, what fixed it, the gain, and the command."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import asdict, replace
from typing import Any

from ..analysis import Study
from ..comparison.ranking import Row
from ..core.errors import InputError
from ..core.findings import Finding
from ..core.units import counted
from ..diagnosis.ordering import finding_groups
from ..diagnosis.pricing import NOTE_SHARE
from ..experiments.configurations.grid import values_of
from ..experiments.configurations.safety import is_withheld
from ..experiments.results.confirming import unconfirmed_leader
from ..experiments.results.of_a_sweep import Results
from ..experiments.tuning.cures import BOUND, incurable
from ..experiments.tuning.script_changes import ScriptChange, script_changes
from ..forecasts.answers import Answer, forecast
from ..forecasts.question import Question
from ..options.script_options import short_name
from ..store.sweep_record import Configuration, SweepRecord, TriedCure, Tuning
from .analysis.findings import group_callout
from .analysis.report import describe_transport, verdict
from .ranking.data import ranking_json
from .ranking.report import ranking_details, ranking_document, speed_in_words, unconfirmed_commands
from .rendering.document import Block, Code, Document, Heading, Paragraph, Table


def _parts(results: Results) -> tuple[SweepRecord, Tuning]:
    assert results.record and results.record.tuning
    return results.record, results.record.tuning


def _faults(results: Results) -> list[Finding]:
    """The baseline's alarms, and what the links' measurement or a cure brought to light."""
    _, tuning = _parts(results)
    own = [f for f in results.baseline.analysis.findings if f.severity != "note"] if results.baseline else []
    for later in [*(tuning.checkup or []), *(cure.fault for cure in tuning.cures if cure.is_kept)]:
        if later.id not in {finding.id for finding in own}:
            own.append(replace(later, caused_by=None, cost_ms_per_step=None, cost_range_ms=None))
    return own


def _last_study(results: Results) -> Study | None:
    """That of the command that the user is left with."""
    is_changed = results.ranking.recommended is not results.ranking.baseline or unconfirmed_leader(results)
    return results.challenger if is_changed else results.baseline


def _suggestions(results: Results) -> list[Answer]:
    answers = []
    if study := _last_study(results):
        for question in (Question(fp16=True), Question(accumulate=2)):
            with suppress(InputError):
                answers += forecast(study, question).scenarios
    return [answer for answer in answers if answer.throughput_ratio >= 1 + NOTE_SHARE]


def _edits(results: Results) -> list[ScriptChange]:
    record, baseline = _parts(results)[0], results.baseline
    pick = record.configurations[(record.search and record.search.pick) or 0]
    recorder = baseline.analysis.recorder if baseline else None
    return script_changes(pick.settings, baseline.script if baseline else None, recorder.libraries if recorder else [])


def _command(results: Results, row: Row) -> str:
    """For the edited script, which needs none of the recorder's variables."""
    record = _parts(results)[0]
    pick = record.configurations[(record.search and record.search.pick) or 0]
    return pick.edited_command or row.entry.command or ""


def _what_to_paste(results: Results, row: Row) -> Iterator[Block]:
    edits, command = _edits(results), _command(results, row)
    if not edits or command != results.ranking.baseline.entry.command:
        yield from (Heading("The command"), Code(command))
    if edits:
        yield Heading("The lines to change")
    for edit in edits:
        place = f"{edit.file}:{edit.line}" if edit.file else "Your script"
        yield Paragraph(f"{place}: " + (f"in the call of {edit.call}, set" if edit.call else "before this line, add"))
        yield Code(edit.code)


def _tuning_json(results: Results) -> dict[str, Any]:
    (record, tuning), ranking = _parts(results), results.ranking
    faults, pick = _faults(results), record.search and record.search.pick
    is_improved = ranking.recommended is not None and not ranking.recommended.baseline
    cured = {cure.fault.id for cure in tuning.cures if cure.is_kept}
    studies = {"transport_before": results.baseline, "transport_after": results.challenger}
    return ranking_json(results) | {
        "tuning": {
            "faults": list(map(asdict, faults)),
            "incurable": [finding.id for finding in incurable(faults) if finding.id not in cured],
            "cures": [
                {"fault": cure.fault.id, "name": cure.name, "kept": cure.is_kept, "fault_is_gone": cure.is_gone}
                | {"change": cure.change, "reason": cure.reason}
                for cure in tuning.cures
            ],
            "why_no_search": tuning.why_no_search,
            "pick": record.configurations[pick].name if pick else None,
            "command": _command(results, ranking.recommended) if ranking.recommended and is_improved else None,
            "script_changes": list(map(asdict, _edits(results))) if is_improved else [],
            "suggestions": list(map(asdict, _suggestions(results))),
            **{name: study and asdict(study.analysis.transport) for name, study in studies.items()},
        }
    }


def document_of(results: Results) -> Document:
    """A tuning's, or else a ranking's."""
    return _tuning_document(results) if results.record and results.record.tuning else ranking_document(results)


def json_of(results: Results) -> dict[str, Any]:
    return _tuning_json(results) if results.record and results.record.tuning else ranking_json(results)


def _tuning_document(results: Results) -> Document:
    record, tuning = _parts(results)
    blocks: list[Block] = [*map(Paragraph, results.notes), *_cures_table(tuning)]
    if len(results.ranking.rows) > 1:
        blocks += ranking_details(results)
    if suggestions := _suggestions(results):
        lines = [
            f"With {a.name}, the throughput would rise by about {a.throughput_ratio - 1:.0%}." for a in suggestions
        ]
        blocks += [Heading("Not tried, since they change what the job computes"), *map(Paragraph, lines)]
    blocks += [Heading("What was wrong"), *_what_was_wrong(results)]
    if record.state != "baseline-failed":
        blocks += _conclusion(results)
    return Document(f"hvd-timeline: tuning in {results.name}", blocks)


def _cures_table(tuning: Tuning) -> Iterator[Block]:
    def outcome(cure: TriedCure) -> str:
        if cure.change is None:
            return f"dropped: {cure.reason}"
        if cure.fault.id == BOUND.id:
            return f"{'kept' if cure.is_kept else 'dropped'}; the recording itself can slow a bound rank"
        return f"{'kept' if cure.is_kept else 'dropped'}; the fault {'is gone' if cure.is_gone else 'may remain'}"

    if tuning.cures:
        rows = [[c.fault.id, c.name, "" if c.change is None else f"{c.change:+.0%}", outcome(c)] for c in tuning.cures]
        yield Heading("Cures, each tried in one run")
        yield Table(["fault", "cure", "change", "result"], rows, [2])


def _what_was_wrong(results: Results) -> Iterator[Block]:
    """A fault that was cured needs no advice."""
    baseline, faults = results.baseline, _faults(results)
    if baseline is None:
        yield Paragraph("The baseline's run cannot be read.")
        return
    if not faults:
        yield Paragraph(verdict(baseline.analysis))
    tried = {cure.fault.id for cure in _parts(results)[1].cures if cure.is_kept}
    step_ms = baseline.analysis.steps.mean_ms if baseline.analysis.steps else None
    for group in finding_groups(faults):
        callout = group_callout(group, step_ms, results.launcher, detailed=False)
        yield replace(callout, evidence=[], advice="", options="") if group[0].id in tried else callout


def _changes(record: SweepRecord, pick: Configuration) -> Iterator[Block]:
    assert record.tuning
    for cure in record.tuning.cures:
        if cure.is_kept:
            yield Paragraph(f"{cure.name}, for {cure.fault.id}")
    of_the_cures = values_of(record.configurations[record.tuning.cured])
    searched = {name: value for name, value in values_of(pick).items() if of_the_cures.get(name) != value}
    words = [f"{short_name(name)}={value}" for name, value in searched.items()]
    if pick.unbinds and not record.configurations[record.tuning.cured].unbinds:
        words.append("--bind-to none")
    if words:
        yield Paragraph(f"{' '.join(words)}, from the search")


def _conclusion(results: Results) -> Iterator[Block]:
    (record, tuning), ranking = _parts(results), results.ranking
    pick = record.configurations[record.search.pick] if record.search and record.search.pick else None
    row = next((row for row in ranking.rows if pick and row.entry.name == pick.name), None)
    if pick:
        is_fixed = any(cure.is_kept and cure.is_gone for cure in tuning.cures)
        helped = "What fixed it" if is_fixed else "What made it faster"
        yield Heading(helped if row is ranking.recommended else "What was tried")
        yield from _changes(record, pick)
        yield from _change_of_transport(results)
        if (after := results.challenger) and any(finding.severity != "note" for finding in after.analysis.findings):
            yield Paragraph(f"This remains: {verdict(after.analysis)}")
    yield Heading("The gain" if row and row is ranking.recommended else "The result")
    if tuning.why_no_search:
        settings = "further settings" if tuning.cures else "settings"
        yield Paragraph(f"No {settings} were searched: {tuning.why_no_search}.")
    if row is None:
        is_over = record.search and record.search.pick is not None
        yield Paragraph(
            "Nothing is recommended" + (": keep the command as it is." if is_over else " yet."), strong=True
        )
    else:
        yield from _measured(row, results)


def _change_of_transport(results: Results) -> Iterator[Block]:
    if results.baseline and results.challenger:
        before, after = results.baseline.analysis.transport, results.challenger.analysis.transport
        if before.verdict != after.verdict and "unknown" not in (before.verdict, after.verdict):
            basis = "the hosts' counters" if after.basis == "counters" else f"the {after.basis}"
            yield Paragraph(f"By {basis}, the transport is now {describe_transport(after)}.")


def _measured(row: Row, results: Results) -> Iterator[Block]:
    if is_withheld(row.entry.reason):
        yield Paragraph(f"Nothing is recommended, since this is {row.entry.reason}.", strong=True)
        yield Paragraph("To tune the job without it, use a new --out.")
        return
    if row.entry.status != "ok" or row.is_searched:
        why = row.entry.reason if row.entry.status in ("failed", "timeout") else "no runs were left for that"
        yield Paragraph(f"Nothing is recommended, since this could not be confirmed: {why}.", strong=True)
        return
    speed, pairs = speed_in_words(row, results), counted(len(row.entry.values), "fresh pair")
    measured = f"In {pairs} of runs, the job was {speed}."
    if row is results.ranking.recommended:
        yield from (Paragraph(measured, strong=True), *_what_to_paste(results, row))
    elif row is unconfirmed_leader(results):
        yield Paragraph(f"{measured} That is unconfirmed: so few runs cannot tell it from noise.", strong=True)
        yield from unconfirmed_commands(results, row)
        if _edits(results):
            yield from _what_to_paste(results, row)
    else:
        yield Paragraph(f"{measured} That shows no gain, so nothing is recommended.", strong=True)
        if row.entry.transport == "rdma" != results.ranking.baseline.entry.transport:
            yield from (
                Heading("The command that uses RDMA, although it was not faster"),
                Code(row.entry.command or ""),
            )
