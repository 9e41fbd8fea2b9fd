"""What `sweep`, `tune` and `scale` share: their flags, and running a series of jobs with progress."""

from __future__ import annotations

import argparse
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from .arguments import positive_integer, seconds
from .printing.output import say
from .printing.progress import trial_progress

if TYPE_CHECKING:
    from ..experiments.team import Alone
    from ..experiments.trials import TrialRunner
    from ..launchers.launch import Launch
    from ..store.sweep_record import SweepRecord
    from ..store.sweep_secrets import SweptSecrets

_LOG_LINES_SHOWN = 15


def add_series_arguments(parser: argparse.ArgumentParser, repeats: int) -> None:
    parser.add_argument(
        "--out", type=Path, metavar="DIR", help="the folder for the runs; the same command resumes in it"
    )
    parser.add_argument(
        "--repeats",
        type=positive_integer,
        default=repeats,
        metavar="N",
        help=f"the most runs of each (default: {repeats})",
    )
    parser.add_argument("--timeout", type=seconds, metavar="S", help="end a run after this long")
    parser.add_argument("--budget", type=seconds, metavar="S", help="the most time for all runs together")
    parser.add_argument("--dry-run", action="store_true", help="check and list what would run")


def checked_launch(command: Sequence[str], who: str, may_be_one_of_many: bool = False) -> Launch:
    """With `may_be_one_of_many`, the user may start the command on each of a known number of hosts."""
    from ..jobs.planning.preflight import require_program, setting_warnings
    from ..launchers.detect import parse_launch
    from ..launchers.script import require_all_ranks

    launch = parse_launch(command)
    require_program(launch)
    if not (may_be_one_of_many and launch.host_count):
        require_all_ranks(launch, who)
    for warning in dict.fromkeys(setting_warnings(launch)):
        say(f"warning: {warning}")
    return launch


def list_runs(record: SweepRecord) -> None:
    from ..reports.rendering.document import printable

    for configuration in record.configurations:
        print(f"# {printable(configuration.name)}\n{configuration.command}")


def run_series(
    args: argparse.Namespace,
    launch: Launch,
    record: SweepRecord,
    work: Callable[[TrialRunner], None],
    secrets: SweptSecrets | None = None,
    team: Alone | None = None,
) -> int:
    """The exit code: 0, 1 if the baseline failed, or 128 plus a signal."""
    from ..core.errors import InputError
    from ..experiments.results.measuring import log_tail
    from ..experiments.trials import Interrupted, Limits, Listener, TrialRunner
    from ..jobs.planning.preflight import require_runnable
    from ..store.sweep import SweepFolder

    if args.out is None:
        raise InputError("give --out DIR: a folder for the runs")
    require_runnable(launch)
    try:
        with trial_progress() as on_start:
            limits = Limits(timeout_s=args.timeout, budget_s=args.budget)
            runner = TrialRunner(SweepFolder(args.out), record, launch, limits, Listener(on_start, say), team=team)
            if secrets:
                runner.secrets = secrets
            work(runner)
    except (Interrupted, KeyboardInterrupt) as stop:
        say(f"interrupted; finished runs are in {args.out}, and the same command resumes")
        return stop.exit_code if isinstance(stop, Interrupted) else 130
    if runner.record.state != "baseline-failed":
        return 0
    path = next(path for trial, path in runner.done.values() if trial.configuration == 0 and trial.status != "ok")
    say(
        "\n  ".join(
            [f"stopped, since {record.configurations[0].name} failed. Its log ends:", *log_tail(path, _LOG_LINES_SHOWN)]
        )
    )
    return 1
