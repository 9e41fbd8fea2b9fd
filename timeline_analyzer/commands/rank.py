"""`hvd-timeline rank`"""

from __future__ import annotations

import argparse
import sys
from pathlib import Path
from typing import TYPE_CHECKING

from ..model import InputError
from .arguments import add_metric_arguments, check_metric
from .output import add_report_arguments, print_report

if TYPE_CHECKING:
    from ..experiments.results import Results

FORMATS = ("text", "json", "markdown", "csv")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "paths", nargs="+", metavar="SWEEP_DIR|RUN_DIR|TIMELINE", help="of several, the first is the baseline"
    )
    add_metric_arguments(parser)
    add_report_arguments(parser, FORMATS)


def execute(args: argparse.Namespace) -> int:
    from ..experiments.results import path_results, sweep_results
    from ..store.sweep import SweepFolder

    check_metric(args)
    sweeps = [folder for folder in (SweepFolder(Path(path)) for path in args.paths) if folder.exists()]
    if sweeps and len(args.paths) > 1:
        raise InputError(f"{sweeps[0].path} is a sweep, which is ranked on its own: give it alone")
    if sweeps and args.metric not in (None, sweeps[0].read().metric):
        raise InputError(
            f"{sweeps[0].path} chose its runs by its own measure; for another, rank {sweeps[0].path}/runs/c*-r*"
        )
    show_ranking(
        sweep_results(sweeps[0]) if sweeps else path_results(args.paths, args.metric, args.lower_is_better), args
    )
    return 0


def show_ranking(results: Results, args: argparse.Namespace) -> None:
    from ..reports.ranking import ranking_csv, ranking_document, ranking_json

    if args.format == "csv":
        sys.stdout.write(ranking_csv(results))
    print_report(args, ranking_document(results), ranking_json(results))
