"""`hvd-timeline tune`"""

from __future__ import annotations

import argparse

from .arguments import add_metric_arguments, check_metric, positive_integer
from .printing.output import add_report_arguments, print_document, say
from .rank import FORMATS, show_ranking
from .series import add_series_arguments, checked_launch, run_series

_USUAL_RUNS = 30


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s --out DIR [options] -- mpirun|srun|torchrun ..."
    parser.add_argument(
        "--runs",
        type=positive_integer,
        default=_USUAL_RUNS,
        metavar="N",
        help=f"the most runs of the job, of all kinds together (default: {_USUAL_RUNS})",
    )
    add_series_arguments(parser, repeats=10)
    add_metric_arguments(parser)
    parser.add_argument(
        "--force", action="store_true", help="search even if the diagnosis says that no option will help"
    )
    add_report_arguments(parser, FORMATS)


def execute(args: argparse.Namespace) -> int:
    from ..experiments.configurations.grid import BASELINE_CONFIGURATION
    from ..experiments.results.of_a_sweep import sweep_results
    from ..experiments.searching import plan_search
    from ..experiments.sweep import new_record
    from ..experiments.team import Team
    from ..experiments.tuning.tune import run_tuning
    from ..reports.plans import tuning_plan
    from ..store.sweep import SweepFolder

    check_metric(args)
    launch = checked_launch(args.command, "tune", may_be_one_of_many=True)
    record = new_record(
        "tune",
        launch,
        [BASELINE_CONFIGURATION],
        metric=args.metric,
        lower_is_better=args.lower_is_better,
        repeats=args.repeats,
        search=plan_search(args.runs, args.repeats, None),
    )
    if args.dry_run:
        print_document(tuning_plan(record))
        return 0

    def tune(team: Team | None) -> int:
        return run_series(args, launch, record, lambda runner: run_tuning(runner, args.force), team=team)

    if launch.host_count and args.out:
        SweepFolder(args.out).require_no_other_files()
        team = Team(launch, args.out, say)
        with team.gathered():
            if not team.is_leader:
                return team.follow()
            code = team.exit_code = tune(team)
    else:
        code = tune(None)
    if code == 0:
        show_ranking(sweep_results(SweepFolder(args.out)), args)
    return code
