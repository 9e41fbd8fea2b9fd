"""`hvd-timeline rank`"""

from __future__ import annotations

import argparse
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from ..launchers.quoting import quote
from ..model import InputError
from .arguments import add_metric_arguments, check_metric, share
from .output import add_report_arguments, print_report, say

if TYPE_CHECKING:
    from ..experiments.results import Results

FORMATS = ("text", "json", "markdown", "csv")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "paths", nargs="+", metavar="SWEEP_DIR|RUN_DIR|TIMELINE", help="of several, the first is the baseline"
    )
    add_metric_arguments(parser)
    parser.add_argument(
        "--max-slowdown",
        type=share,
        metavar="PERCENT",
        help="exit 1 if any failed, or takes this much longer than the first, as in 10%%",
    )
    add_report_arguments(parser, FORMATS)


def execute(args: argparse.Namespace) -> int:
    from ..experiments.comparing import path_results
    from ..experiments.results import sweep_results
    from ..store.sweep import SweepFolder

    check_metric(args)
    sweeps = [folder for folder in (SweepFolder(Path(path)) for path in args.paths) if folder.exists()]
    if sweeps and len(args.paths) > 1:
        raise InputError(f"{sweeps[0].path} is a sweep, which is ranked on its own: give it alone")
    if sweeps and args.metric not in (None, sweeps[0].read().metric):
        raise InputError(
            f"{sweeps[0].path} chose its runs by its own measure; for another, give `rank` its runs: "
            f"{quote(str(sweeps[0].path))}/runs/c*-r*"
        )
    results = sweep_results(sweeps[0]) if sweeps else path_results(args.paths, args.metric, args.lower_is_better)
    show_ranking(results, args)
    breaches = [] if args.max_slowdown is None else list(_breaches(results, args.max_slowdown))
    for breach in breaches:
        say(f"--max-slowdown: {breach}")
    return int(bool(breaches))


def _breaches(results: Results, most_share: float) -> Iterator[str]:
    """A slowdown is the share by which the same work takes longer."""
    from ..experiments.confirming import speed_of

    measured = [row for row in results.ranking.rows if row.entry.status != "skipped"]
    if len(measured) < 2:
        yield "there is nothing to compare with the first"
    for row in measured:
        slowdown = 1 / speed_of(row.change or 0, results.lower_is_better) - 1
        if row.entry.status != "ok":
            yield f"{row.entry.name} gave no figure: {row.entry.reason}"
        elif slowdown > most_share + 1e-9:
            yield f"{row.entry.name} takes {slowdown:.1%} longer for the same work"


def show_ranking(results: Results, args: argparse.Namespace) -> None:
    from ..reports.ranking import ranking_document
    from ..reports.ranking_data import ranking_csv, ranking_json
    from ..reports.tuning import tuning_document, tuning_json

    if args.format == "csv":
        sys.stdout.write(ranking_csv(results))
    if results.record and results.record.tuning:
        print_report(args, tuning_document(results), tuning_json(results))
    else:
        print_report(args, ranking_document(results), ranking_json(results))
