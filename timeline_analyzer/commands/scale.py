"""`hvd-timeline scale`"""

from __future__ import annotations

import argparse
from typing import TYPE_CHECKING

from ..core.errors import InputError
from ..core.finding_ids import FindingId
from .arguments import add_metric_arguments, check_metric, positive_integer, share
from .printing.output import add_report_arguments, print_report, say
from .series import add_series_arguments, list_runs, run_series

if TYPE_CHECKING:
    from ..experiments.ladder import Asked, Scaling


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s --out DIR [options] -- mpirun ...\n       %(prog)s DIR|RESULTS.csv|LOG... [options]"
    parser.add_argument(
        "paths",
        nargs="*",
        metavar="DIR|RESULTS.csv|LOG",
        help="an earlier ladder, figures of your own, or a log or a run for each size",
    )
    for name in ("ranks", "hosts"):
        parser.add_argument(
            f"--{name}", type=_counts, default=(), metavar="N,N,...", help=f"the {name} of each log, in their order"
        )
    add_series_arguments(parser, repeats=1)
    parser.set_defaults(repeats=None)  # then a size near a threshold gets more
    parser.add_argument(
        "--work",
        choices=("fixed", "per-rank"),
        help="for times or steps: whether all sizes share one amount of work, or each rank brings its own",
    )
    add_metric_arguments(parser, with_direction=False)
    parser.add_argument(
        "--min-efficiency", type=share, metavar="PERCENT", help="exit 1 if the largest point is below this, as in 80%%"
    )
    add_report_arguments(parser)


def _counts(text: str) -> list[int]:
    return [positive_integer(word.strip()) for word in text.split(",")]


def execute(args: argparse.Namespace) -> int:
    from ..experiments.ladder import Asked, scaling_of
    from ..experiments.results.of_sizes import Sizes
    from ..reports.scaling import scaling_document, scaling_json

    if bool(args.paths) == bool(args.command):
        raise InputError(
            "give either `--out DIR -- mpirun ...` to run a ladder, or a ladder's folder, a table or logs to read"
        )
    if args.command and (args.ranks or args.hosts):
        raise InputError("--ranks and --hosts are for logs. A ladder takes its sizes from the command")
    asked = Asked(
        work=args.work, least_efficiency=args.min_efficiency, sizes=Sizes(args.ranks, args.hosts, args.metric)
    )
    if args.command and ((code := _climb(args, asked)) or args.dry_run):
        return code
    scaling = scaling_of([str(args.out)] if args.command else args.paths, asked)
    print_report(args, scaling, scaling_document(scaling), scaling_json(scaling))
    breach = None if args.min_efficiency is None else _breach(scaling, args.min_efficiency)
    if breach:
        say(f"--min-efficiency: {breach}")
    return int(bool(breach))


def _breach(scaling: Scaling, least_share: float) -> str | None:
    from ..comparison.thresholds import largest_efficiency

    points = scaling.reading.points
    if len(points) < 2 or any(
        finding.id in (FindingId.RUNG_FAILED, FindingId.LADDER_UNFINISHED) for finding in scaling.findings
    ):
        return "not all sizes were measured"
    efficiency = largest_efficiency(scaling.reading)
    if efficiency >= least_share - 1e-9:
        return None
    condition = f", if {scaling.condition} (see --work)" if scaling.condition else ""
    return f"{points[-1].ranks:,} ranks reach {efficiency:.1%}{condition}"


def _climb(args: argparse.Namespace, asked: Asked) -> int:
    from ..experiments.ladder import derive_ladder, run_ladder
    from ..experiments.sweep import new_record
    from ..jobs.planning.preflight import require_program, setting_warnings
    from ..launchers.detect import parse_launch

    check_metric(args)
    launch = parse_launch(args.command)
    require_program(launch)
    for warning in setting_warnings(launch):
        say(f"warning: {warning}")
    record = new_record(
        "scale", launch, derive_ladder(launch), metric=args.metric, lower_is_better=False, repeats=args.repeats or 1
    )
    if args.dry_run:
        list_runs(record)
        return 0
    return run_series(args, launch, record, lambda runner: run_ladder(runner, asked, args.repeats is None))
