"""`hvd-timeline run` and `hvd-mpirun`"""

from __future__ import annotations

import argparse
import contextlib
import shlex
import sys
from dataclasses import replace
from pathlib import Path

from ..store.run import RunRecord, claim_folder, is_filed
from .arguments import seconds
from .output import print_document, say
from .progress import reading_progress


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s [options] -- mpirun ..."
    parser.add_argument("--out", type=Path, metavar="DIR", help="the run folder (default: a new one under hvd-runs/)")
    parser.add_argument("--name-late-ranks", action="store_true", help="turn the response cache off; it hides them")
    parser.add_argument("--no-timeline", action="store_true", help="record the log alone; the timeline slows rank 0")
    parser.add_argument("--timeout", type=seconds, metavar="S", help="end the job after this long, and exit 124")
    parser.add_argument("--dry-run", action="store_true", help="print the command that would run")


def execute(args: argparse.Namespace) -> int:
    from ..jobs.plan import plan_run
    from ..jobs.preflight import require_program, require_runnable, setting_warnings
    from ..jobs.runner import run_job
    from ..launchers.detect import parse_launch

    launch = parse_launch(args.command)
    require_program(launch)
    for warning in setting_warnings(launch):
        say(f"warning: {warning}")
    if args.dry_run:
        folder = args.out or Path()
    else:
        require_runnable(launch)
        folder = claim_folder(args.out)
    plan, remarks = plan_run(launch, folder, timeline=not args.no_timeline, name_late_ranks=args.name_late_ranks)
    for remark in remarks:
        say(remark)
    if args.dry_run:
        print(plan.command)
        return 0
    record = run_job(replace(plan, timeout_s=args.timeout))
    # From here on nothing may change the job's status: not a closed terminal, a full disk or Ctrl-C.
    with contextlib.suppress(OSError, KeyboardInterrupt):
        _report(folder, record)
    return record.outcome.exit_code or 0


def _report(folder: Path, record: RunRecord) -> None:
    try:
        from ..analysis import study
        from ..reports.analysis import analysis_document

        with reading_progress() as progress:
            document = analysis_document(study(folder, progress=progress))
        print(file=sys.stderr)
        print_document(document, stream=sys.stderr)
        print(file=sys.stderr)
    except Exception as error:
        say(f"{record.outcome.reason}, but it could not be analysed: {error}")
    if not is_filed(folder, record):  # otherwise the report has shown them
        say("; ".join(record.notes))
    say(f"the run is in {folder}; for pictures: hvd-timeline analyze {shlex.quote(str(folder))} --html report.html")
