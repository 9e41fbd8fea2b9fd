"""`hvd-timeline sweep`"""

from __future__ import annotations

import argparse
from typing import TYPE_CHECKING

from .arguments import add_metric_arguments, check_metric, positive_integer
from .printing.output import add_report_arguments, print_document, say
from .rank import FORMATS, show_ranking
from .series import add_series_arguments, checked_launch, list_runs, run_series

if TYPE_CHECKING:
    from ..experiments.configurations.grid import Flags
    from ..store.sweep_record import Configuration, SearchPlan, SweepRecord

_MANY_RUNS = 200


def add_arguments(parser: argparse.ArgumentParser) -> None:
    from ..store.sweep_file import shipped_files

    parser.usage = "%(prog)s [FILE.toml ...] --out DIR [options] -- mpirun ..."
    parser.add_argument(
        "files", nargs="*", metavar="FILE.toml", help=f"a path, or one of: {', '.join(shipped_files())}"
    )
    for flag, what in (("--mca", "an MCA parameter"), ("--env", "a variable"), ("--arg", "the program's own flag")):
        parser.add_argument(
            flag, action="append", default=[], metavar="NAME=VALUE", help=f"a value of {what}; repeat it for a grid"
        )
    parser.add_argument(
        "--runs", type=positive_integer, metavar="N", help="the most runs of all kinds; a larger grid is searched"
    )
    add_series_arguments(parser, repeats=10)
    add_metric_arguments(parser)
    parser.add_argument("--force", action="store_true", help="also run what would be skipped, or refused as unknown")
    add_report_arguments(parser, FORMATS)


def execute(args: argparse.Namespace) -> int:
    from ..experiments.configurations.grid import Flags
    from ..experiments.configurations.resuming import is_same_request
    from ..experiments.configurations.vetting import check_configurations, each_choice_once
    from ..experiments.results.of_a_sweep import sweep_results
    from ..experiments.sweep import new_record, run_sweep
    from ..store.sweep import SweepFolder
    from ..store.sweep_secrets import SweptSecrets

    check_metric(args)
    flags = Flags(args.mca, args.env, args.arg)
    stored = SweepFolder(args.out).read() if args.out and SweepFolder(args.out).exists() else None
    configurations, search = _what_to_try(args, flags, was_searched=bool(stored and stored.search))
    launch = checked_launch(args.command, "sweep")
    checked = list(each_choice_once(search.grids or [])) if search else configurations
    for warning in dict.fromkeys(check_configurations(checked, launch, args.force)):
        say(f"warning: {warning}")
    secrets = SweptSecrets()
    configurations, search = secrets.take_out(configurations, search)
    if stored and not search and is_same_request(stored.configurations, configurations, args.files, flags):
        configurations = stored.configurations  # a shipped file may have changed since
    record = new_record(
        "sweep",
        launch,
        configurations,
        metric=args.metric,
        lower_is_better=args.lower_is_better,
        repeats=args.repeats,
        search=search,
    )
    _announce(record, args.dry_run)
    if args.dry_run:
        return 0
    code = run_series(args, launch, record, lambda runner: run_sweep(runner, args.force), secrets)
    if code == 0:
        show_ranking(sweep_results(SweepFolder(args.out)), args)
    return code


def _what_to_try(
    args: argparse.Namespace, flags: Flags, was_searched: bool
) -> tuple[list[Configuration], SearchPlan | None]:
    """All configurations, if they fit. Otherwise the baseline, and a search.

    A search stays one, although its shipped file may have become short enough to be run whole.
    """
    from ..experiments.configurations.grid import (
        BASELINE_CONFIGURATION,
        MOST_CONFIGURATIONS,
        count_of,
        expand,
        grids_of,
    )
    from ..experiments.searching import plan_search
    from ..experiments.sweep import most_runs
    from ..store.sweep_file import read_sweep_file

    files = list(map(read_sweep_file, args.files))
    if args.runs is None:
        return expand(files, flags.mca, flags.env, flags.args), None
    grids = grids_of(files, flags)
    if count_of(grids) <= MOST_CONFIGURATIONS and not was_searched:
        configurations = expand(files, flags.mca, flags.env, flags.args)
        if most_runs(len(configurations), args.repeats) <= args.runs:
            return configurations, None
    return [BASELINE_CONFIGURATION], plan_search(args.runs, args.repeats, grids)


def _announce(record: SweepRecord, is_dry_run: bool) -> None:
    from ..experiments.sweep import most_runs
    from ..reports.plans import search_plan

    if record.search:
        if is_dry_run:
            print_document(search_plan(record))
        return
    count, most = len(record.configurations), most_runs(len(record.configurations), record.repeats)
    if is_dry_run:
        list_runs(record)
        say(f"{count} configurations, at most {most} runs; the baseline's first run decides which are skipped")
    if most > _MANY_RUNS:
        say(f"this grid can take {most:,} runs. With --runs 60 it would be searched in 60")
