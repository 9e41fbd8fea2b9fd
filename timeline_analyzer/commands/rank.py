"""`hvd-timeline rank`"""

from __future__ import annotations

import argparse
from functools import partial
from typing import TYPE_CHECKING

from .arguments import add_metric_arguments, check_metric, share
from .printing.output import add_report_arguments, print_report, say

if TYPE_CHECKING:
    from ..experiments.results.of_a_sweep import Results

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
    from ..experiments.results.of_runs import results_of
    from ..experiments.results.slowdowns import slowdowns

    check_metric(args)
    results = results_of(args.paths, args.metric, args.lower_is_better)
    show_ranking(results, args)
    if args.max_slowdown is None:
        return 0
    remarks = list(slowdowns(results, args.max_slowdown))
    for remark in remarks:
        say(f"--max-slowdown: {remark.text}")
    return int(any(remark.is_breach for remark in remarks))


def show_ranking(results: Results, args: argparse.Namespace) -> None:
    from ..reports.ranking.data import ranking_csv
    from ..reports.tuning import document_of, json_of

    print_report(args, results, document_of(results), json_of(results), csv=partial(ranking_csv, results))
