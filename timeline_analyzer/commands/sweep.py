"""`hvd-timeline sweep`"""

from __future__ import annotations

import argparse

from .arguments import add_metric_arguments, check_metric
from .output import add_report_arguments, say
from .rank import FORMATS, show_ranking
from .series import add_series_arguments, list_runs, run_series


def add_arguments(parser: argparse.ArgumentParser) -> None:
    from ..store.sweep_file import shipped_files

    parser.usage = "%(prog)s [FILE.toml ...] --out DIR [options] -- mpirun ..."
    parser.add_argument(
        "files", nargs="*", metavar="FILE.toml", help=f"a path, or one of: {', '.join(shipped_files())}"
    )
    for flag, what in (("--mca", "an MCA parameter"), ("--env", "a variable")):
        parser.add_argument(
            flag, action="append", default=[], metavar="NAME=VALUE", help=f"a value of {what}; repeat it for a grid"
        )
    add_series_arguments(parser, repeats=10)
    add_metric_arguments(parser)
    parser.add_argument("--force", action="store_true", help="also run what would be skipped, or refused as unknown")
    add_report_arguments(parser, FORMATS)


def execute(args: argparse.Namespace) -> int:
    from ..experiments.grid import check_configurations, configurations_for
    from ..experiments.results import sweep_results
    from ..experiments.sweep import new_record, run_sweep
    from ..jobs.preflight import require_program, setting_warnings
    from ..launchers.detect import parse_launch
    from ..launchers.script import require_all_ranks
    from ..store.sweep import SweepFolder

    check_metric(args)
    configurations = configurations_for(args.out, args.files, args.mca, args.env)
    launch = parse_launch(args.command)
    require_program(launch)
    require_all_ranks(launch, "sweep")
    for warning in dict.fromkeys(check_configurations(configurations, launch, args.force) + setting_warnings(launch)):
        say(f"warning: {warning}")
    record = new_record(
        "sweep", launch, configurations, metric=args.metric, lower_is_better=args.lower_is_better, repeats=args.repeats
    )
    if args.dry_run:
        list_runs(record)
        most = len(configurations) * args.repeats + 2
        say(
            f"{len(configurations)} configurations, at most {most} runs; the baseline's first run decides "
            "which are skipped"
        )
        return 0
    code = run_series(args, launch, record, lambda runner: run_sweep(runner, args.force))
    if code == 0:
        show_ranking(sweep_results(SweepFolder(args.out)), args)
    return code
