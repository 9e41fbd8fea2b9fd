"""The report of `rank` and `sweep`."""

from __future__ import annotations

import math
from collections.abc import Iterator

from ...analysis import Study
from ...comparison.ranking import Row
from ...core.finding_ids import FindingId
from ...core.units import counted, format_figure, format_gbit_s, format_ms, format_names
from ...experiments.configurations.safety import is_withheld
from ...experiments.results.confirming import confirming_commands, speed_of, unconfirmed_leader
from ...experiments.results.of_a_sweep import Results
from ...recording.steps import PHASES
from ..analysis.report import describe_transport, group_callouts, verdict
from ..rendering.document import Block, Code, Document, Heading, Paragraph, Table
from ..rendering.pictures import PHASE_LABELS
from .effects import effect_blocks
from .pictures import ranking_pictures

# From this factor on, a gain is written as "2.5 times as fast".
_TIMES_FROM = 2
_SEARCHED_SHOWN, _NAME_WIDTH = 5, 40
_MEASURES = {
    "metric": "--metric",
    "throughput": "the job's own throughput",
    "step-time": "mean step time",
    "run-time": "the time of a whole run, with no timeline",
    "step-rate": "optimizer steps a second, counted without the profiler",
}


def ranking_document(results: Results) -> Document:
    blocks: list[Block] = [Paragraph(_headline(results), strong=True), *map(Paragraph, results.notes)]
    blocks += [*_fallback(results), *ranking_details(results), *_commands(results)]
    return Document(f"hvd-timeline: ranking of {results.name}", blocks)


def ranking_details(results: Results) -> Iterator[Block]:
    yield from _tables(results)
    yield from _not_ranked(results.ranking.rows)
    yield from ranking_pictures(results)
    yield from effect_blocks(results)
    yield from _differences(results)
    yield from _what_changed(results)


def speed_in_words(row: Row, results: Results, with_interval: bool = True) -> str:
    """Against the baseline, as in "12% faster (95% interval: +8% to +16%)"."""
    speed = speed_of(row.change or 0, results.lower_is_better)
    limits = sorted(speed_of(limit, results.lower_is_better) for limit in row.change_interval or ())
    if speed >= _TIMES_FROM:
        words, ends = f"{speed:.1f} times as fast", [f"{limit:.1f}" for limit in limits]
    elif min([speed, *limits]) > 0 and 1 / speed >= _TIMES_FROM:
        words, ends = f"{1 / speed:.1f} times as slow", [f"{1 / limit:.1f}" for limit in reversed(limits)]
    else:
        words = f"{abs(speed - 1):.1%} {'faster' if speed >= 1 else 'slower'}"
        ends = [f"{limit - 1:+.1%}" for limit in limits]
    return words + (f" (95% interval: {' to '.join(ends)})" if ends and with_interval else "")


def _headline(results: Results) -> str:
    ranking, leader = results.ranking, unconfirmed_leader(results)
    challenger, baseline = leader or ranking.challenger, ranking.baseline.entry
    if baseline.status != "ok":
        return f"Nothing is recommended, since the baseline failed: {baseline.reason}."
    if challenger is None or challenger.change is None:
        was_tried = any(row.entry.status in ("failed", "timeout") for row in ranking.rows)
        return f"No other configuration was {'confirmed to work' if was_tried else 'measured'}, so keep the baseline."
    name, speed = challenger.entry.name, speed_in_words(challenger, results)
    if results.record is None:
        change = f"{name} is {speed}, against {baseline.name}."
        if challenger is ranking.recommended:
            return f"{change} That is beyond noise."
        if not ranking.confirmed:
            return f"{change} Unconfirmed: single runs cannot tell a difference from noise."
        is_worse = speed_of(min(challenger.change_interval or [0], key=abs), results.lower_is_better) < 1
        is_shown = is_worse and math.prod(challenger.change_interval or [0]) > 0
        return f"{change} That is {'beyond noise' if is_shown else 'not shown to be more than noise'}."
    if challenger is ranking.recommended:
        return f"Use {name}: it beats the baseline beyond noise, and is {speed}."
    if leader:
        runs = "so few runs" if ranking.confirmed else "single runs"
        return f"Unconfirmed: {name} is {speed}, but {runs} cannot tell that from noise."
    if speed_of(challenger.change, results.lower_is_better) <= 1:
        doubt = "" if ranking.confirmed else " This rests on single runs."
        return f"Keep the baseline: nothing did better.{doubt}"
    return f"Keep the baseline: {name} is {speed}, but is not shown to differ from it."


def _fallback(results: Results) -> Iterator[Block]:
    if not results.baseline or not results.baseline.analysis.transport.fallback:
        return
    analysis = results.baseline.analysis
    on_rdma = [row.entry.name for row in results.ranking.rows if row.entry.transport == "rdma" and row.value]
    if on_rdma:
        yield Paragraph(f"The baseline fell back to TCP, but {on_rdma[0]} runs on RDMA.")
        return
    yield Paragraph(
        "The baseline fell back to TCP, and nothing here runs on RDMA. That cure may give more.", strong=True
    )
    summary = next(finding.summary for finding in analysis.findings if finding.id == FindingId.TCP_FALLBACK)
    yield from (callout for callout in group_callouts(analysis, results.launcher, False) if summary in callout.title)


def _commands(results: Results) -> Iterator[Block]:
    recommended = results.ranking.recommended
    if leader := unconfirmed_leader(results):
        yield from unconfirmed_commands(results, leader)
    elif recommended and recommended.entry.command:
        yield from (Heading("Recommended command"), Code(recommended.entry.command))


def unconfirmed_commands(results: Results, leader: Row) -> Iterator[Block]:
    if commands := confirming_commands(results, leader):
        yield from (Heading("The faster command, unconfirmed"), Code(leader.entry.command or ""))
        yield from (Heading("To confirm it"), Code(commands))
        if results.baseline and results.baseline.record and (results.baseline.record.host_count or 0) > 1:
            yield Paragraph(
                "These are one host's commands. Run them on each host, with its own rank, in a shared folder."
            )


def _tables(results: Results) -> Iterator[Block]:
    good = [row for row in results.ranking.rows if row.entry.status == "ok" and row.value]
    if not good or not results.measure:
        return
    compared, searched = ([row for row in good if row.is_searched == wanted] for wanted in (False, True))
    if results.record and results.record.search and len(compared) > 1:
        yield Heading("The confirmation, in fresh runs")
    yield _table(compared, results)
    legend = f"Ranked by {_MEASURES[results.measure]}; {'lower' if results.lower_is_better else 'higher'} is better."
    if results.ranking.confirmed and any(row.tied_with_best for row in compared[1:]):
        legend += " Tied: not shown to differ from the best."
    if any(row.entry.fell_back for row in good):
        legend += " Fell back: meant to use RDMA, but ran on TCP."
    yield Paragraph(legend)
    if searched:
        yield Heading(f"The search: {counted(len(searched), 'other configuration')}")
        yield _table(searched[:_SEARCHED_SHOWN], results)
        yield Paragraph("The first rows of a search are partly luck. The pick was chosen by a model of all its runs.")


def _table(rows: list[Row], results: Results) -> Table:
    def standing(row: Row) -> str:
        if row.is_searched:
            return ""
        return "best" if row is rows[0] else "tied" if row.tied_with_best and results.ranking.confirmed else ""

    cells = [
        [
            row.entry.name + (" (baseline)" if row.baseline and row.entry.name != "baseline" else ""),
            format_figure(row.value or 0),
            " to ".join(map(format_figure, row.interval)) if row.interval else "none",
            "" if row.change is None else f"{row.change:+.1%}",
            str(len(row.entry.values)),
            standing(row),
            row.entry.transport + (" (fell back)" if row.entry.fell_back else ""),
        ]
        for row in rows
    ]
    header = ["configuration", results.unit or "value", "95% interval", "change", "runs", "", "transport"]
    return Table(header, cells, [1, 2, 3, 4])


def _two_names(results: Results) -> list[str]:
    """Of the baseline and the run that it is compared with, short enough to head a column."""
    names = [results.ranking.baseline.entry.name, results.challenger_name or ""]
    if max(map(len, names)) <= _NAME_WIDTH:
        return names
    if results.record:
        return ["baseline", "the pick" if results.record.search else "the best other one"]
    return ["baseline", "the best other one" if len(results.ranking.rows) > 2 else "the other one"]


def _differences(results: Results) -> Iterator[Block]:
    before, after = results.baseline, results.challenger
    if results.differences and results.challenger_name:
        rows = [[d.part, d.name, d.before or "not set", d.after or "not set"] for d in results.differences]
        yield Heading("What differs")
        yield Table(["", "", *_two_names(results)], rows)
    elif not results.record and before and after and before.record and after.record:
        yield Paragraph("The two runs do not differ in any setting, version or fact of the hosts that was recorded.")


def _not_ranked(rows: list[Row]) -> Iterator[Block]:
    groups: dict[tuple[str, str], list[str]] = {}
    for row in rows:
        if row.entry.status != "ok":
            groups.setdefault((row.entry.status, row.entry.reason or ""), []).append(row.entry.name)
    if groups:
        heading = f"Not ranked: {counted(sum(map(len, groups.values())), 'configuration')}"
        withheld = [is_withheld(reason) for status, reason in groups if status == "skipped"]
        if not all(withheld):
            heading += " (--force runs the skipped, if safe)" if any(withheld) else " (--force runs the skipped)"
        yield Heading(heading)
        cells = [[status, reason, format_names(names, 3)] for (status, reason), names in groups.items()]
        yield Table(["status", "reason", "configurations"], cells)


def _figures(study: Study) -> dict[str, str]:
    steps, bandwidth = study.analysis.steps, study.analysis.bandwidth
    figures = {"transport": describe_transport(study.analysis.transport)}
    if steps and steps.mean_ms and steps.breakdown_ms:
        figures["step"] = format_ms(steps.mean_ms)
        figures |= {PHASE_LABELS[phase]: format_ms(steps.breakdown_ms[phase]) for phase in PHASES}
    return figures | ({"bus bandwidth": format_gbit_s(bandwidth.bus_gbit_s)} if bandwidth else {})


def _what_changed(results: Results) -> Iterator[Block]:
    if not (results.baseline and results.challenger and results.challenger_name):
        return
    before, after = _figures(results.baseline), _figures(results.challenger)
    names = _two_names(results)
    rows = [[name, before.get(name, ""), after.get(name, "")] for name in before | after]
    yield Heading("Where the time moved, in one diagnosed run of each")
    yield Table(["", *names], [row for row in rows if row[1:] != ["0 ms", "0 ms"]], [1, 2])
    for name, study in zip(names, (results.baseline, results.challenger), strict=True):
        yield Paragraph(f"{name}: {verdict(study.analysis)}")
