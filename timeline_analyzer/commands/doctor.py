"""`hvd-timeline doctor`"""

from __future__ import annotations

import argparse

from .arguments import add_fail_on_argument, fails, seconds
from .printing.output import add_report_arguments, print_report, say


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s [options] [-- mpirun|srun|torchrun ...]"
    parser.add_argument(
        "--timeout", type=seconds, metavar="S", help="give up after this long (default: 600, and 20 a host)"
    )
    parser.add_argument("--all-pairs", action="store_true", help="measure every pair of hosts, in as many rounds")
    add_fail_on_argument(parser)
    add_report_arguments(parser, pictures=False)


def execute(args: argparse.Namespace) -> int:
    from ..core.errors import InputError
    from ..core.finding_ids import FindingId
    from ..experiments.checkup import check_hosts, check_this_host, usual_timeout_s
    from ..experiments.trials import Interrupted
    from ..jobs.planning.preflight import require_runnable, setting_warnings
    from ..jobs.remote.recorder import uses_a_torch_launcher
    from ..jobs.remote.survey import is_probed_with_gloo
    from ..launchers.detect import parse_launch
    from ..launchers.script import require_a_launcher
    from ..reports.checkup import checkup_document, checkup_json

    if args.command:
        launch = parse_launch(args.command)
        require_a_launcher(launch, "doctor")
        if uses_a_torch_launcher(launch) and not is_probed_with_gloo(launch):
            raise InputError(
                "doctor must replace the job's program, and cannot find it here. "
                "Give it mpirun, srun or torchrun, or srun with torchrun straight after it"
            )
        require_runnable(launch)
        for warning in setting_warnings(launch):
            say(f"warning: {warning}")
        say("starting a probe on each host")
        try:
            checkup = check_hosts(launch, args.timeout or usual_timeout_s(launch), args.all_pairs, say)
        except Interrupted as stop:
            return stop.exit_code
    else:
        checkup = check_this_host()
    print_report(args, checkup, checkup_document(checkup), checkup_json(checkup))
    is_unchecked = args.fail_on and any(finding.id == FindingId.NOT_CHECKED for finding in checkup.findings)
    return 1 if is_unchecked or any(fails(finding, args.fail_on) for finding in checkup.findings) else 0
