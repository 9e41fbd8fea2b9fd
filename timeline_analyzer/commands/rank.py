"""`hvd-timeline rank`"""

from __future__ import annotations

import argparse
from collections.abc import Iterator
from functools import partial
from typing import TYPE_CHECKING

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
    from ..experiments.comparing import results_of

    check_metric(args)
    results = results_of(args.paths, args.metric, args.lower_is_better)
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
    from ..reports.ranking_data import ranking_csv
    from ..reports.tuning import document_of, json_of

    print_report(args, results, document_of(results), json_of(results), csv=partial(ranking_csv, results))
