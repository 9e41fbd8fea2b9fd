"""`hvd-timeline analyze`"""

from __future__ import annotations

import argparse

from ..core.units import names_ethernet, parse_gbit_s
from .arguments import (
    add_fail_on_argument,
    add_link_argument,
    add_metric_arguments,
    positive_integer,
    step_range,
)
from .gate import gate_status
from .mpi_workers import on_mpi_workers
from .printing.output import add_report_arguments, print_report
from .printing.progress import reading_progress
from .reading import prepare_for_reading


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "paths", nargs="*", metavar="TIMELINE|TRACES|RUN_DIR|LOG", help="- is a timeline on standard input"
    )
    parser.add_argument(
        "--log",
        action="append",
        nargs="+",
        default=[],
        metavar="FILE",
        help="the job's output: files, folders or patterns, or -",
    )
    add_link_argument(parser)
    parser.add_argument("--steps", metavar="A:B", help="look only at the steps from A up to but not including B")
    parser.add_argument("--ranks", type=positive_integer, metavar="N", help="where the timeline does not show it")
    add_metric_arguments(parser, with_direction=False)
    add_report_arguments(parser)
    add_fail_on_argument(parser)
    parser.add_argument("--mpi", action="store_true", help="under mpirun or srun: all ranks read the traces")


def execute(args: argparse.Namespace) -> int:
    prepare_for_reading()
    return on_mpi_workers(lambda: _analyze(args)) if args.mpi else _analyze(args)


def _analyze(args: argparse.Namespace) -> int:
    from ..analysis import study
    from ..reports.analysis.report import analysis_document, analysis_json

    link_gbit_s = None if args.link is None else parse_gbit_s(args.link)
    paths, logs = _timelines_and_logs(args.paths, args.log)
    with reading_progress() as progress:
        result = study(
            paths,
            logs=logs,
            link_gbit_s=link_gbit_s,
            ranks=args.ranks,
            metric=args.metric,
            steps=None if args.steps is None else step_range(args.steps),
            link_is_ethernet=names_ethernet(args.link or ""),
            progress=progress,
        )
    document = analysis_document(result, detailed=args.format == "markdown")
    page = analysis_document(result, detailed=True) if args.html or args.plots else None
    print_report(args, result, document, analysis_json(result), page=page)
    return gate_status(result, args.fail_on)


def _timelines_and_logs(paths: list[str], after_log: list[list[str]]) -> tuple[list[str], list[str]]:
    """`--log job.log timeline.json` is allowed, so the last name after --log can be the timeline."""
    from ..readers.inputs import is_timeline_or_run

    logs = [name for names in after_log for name in names]
    if len(paths) == 1:
        return paths, logs
    doubtful = paths + [names[-1] for names in after_log if len(names) > 1]
    timelines, logs = [name for name in doubtful if is_timeline_or_run(name)], paths + logs
    for name in timelines:
        logs.remove(name)
    return timelines, logs
