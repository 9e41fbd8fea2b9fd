"""`hvd-timeline doctor`"""

from __future__ import annotations

import argparse

from .arguments import seconds
from .printing.output import add_report_arguments, print_report, say


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s [options] [-- mpirun -np 2 -H a,b]"
    parser.add_argument(
        "--timeout", type=seconds, metavar="S", help="give up after this long (default: 600, and 20 a host)"
    )
    add_report_arguments(parser, pictures=False)


def execute(args: argparse.Namespace) -> int:
    from ..core.errors import InputError
    from ..experiments.checkup import check_hosts, check_this_host, usual_timeout_s
    from ..experiments.trials import Interrupted
    from ..jobs.planning.preflight import require_runnable, setting_warnings
    from ..jobs.remote.recorder import uses_a_torch_launcher
    from ..launchers.detect import parse_launch
    from ..launchers.script import require_a_launcher
    from ..reports.checkup import checkup_document, checkup_json

    if args.command:
        launch = parse_launch(args.command)
        require_a_launcher(launch, "doctor")
        if uses_a_torch_launcher(launch):
            raise InputError(
                "doctor measures links through MPI, so it needs mpirun or srun with no PyTorch launcher after it. "
                "Without MPI, run `hvd-timeline doctor` with no command on each host"
            )
        require_runnable(launch)
        for warning in setting_warnings(launch):
            say(f"warning: {warning}")
        say("checking the hosts and measuring the links")
        try:
            checkup = check_hosts(launch, args.timeout or usual_timeout_s(launch))
        except Interrupted as stop:
            return stop.exit_code
    else:
        checkup = check_this_host()
    print_report(args, checkup, checkup_document(checkup), checkup_json(checkup))
    return 0
