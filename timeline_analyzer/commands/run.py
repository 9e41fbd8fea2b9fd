"""`hvd-timeline run` and `hvd-mpirun`"""

from __future__ import annotations

import argparse
import contextlib
import re
import signal
import sys
import time
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from ..core.errors import InputError
from ..core.settings import Settings
from ..launchers.quoting import quote
from ..reports.rendering.document import Document
from ..store.run import RunRecord, claim_folder, is_filed
from ..store.run_parts import claim_part, earlier_parts, finished_at_s, is_unfinished, parts_in, unfinished_parts
from .arguments import add_fail_on_argument, add_prometheus_argument, duration, seconds
from .gate import gate_status
from .printing.output import add_redact_argument, print_document, redactor_for, say, silence
from .printing.progress import reading_progress

if TYPE_CHECKING:
    from ..analysis import Study
    from ..launchers.launch import Launch

_REPORT_LIMIT_S = 5
# After a job has ended by itself, the other hosts get this long to file their runs. The first error may be theirs.
_OTHER_HOSTS_S, _POLL_S = 20, 0.2
_SMALLEST_BYTES, _USUAL_TIMELINE_BYTES = 10**6, 10**9


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s [options] -- mpirun|srun|torchrun ...\n       %(prog)s [options] -- SCRIPT ..."
    parser.add_argument("--out", type=Path, metavar="DIR", help="the run folder (default: a new one under hvd-runs/)")
    parser.add_argument(
        "--name-late-ranks", action="store_true", help="name late ranks, by turning Horovod's response cache off"
    )
    parser.add_argument("--no-timeline", action="store_true", help="record the log alone; the timeline slows rank 0")
    parser.add_argument(
        "--profile-steps",
        type=_window,
        metavar="A:B",
        help="PyTorch: profile from step A up to B (default: 6:18); with none, only when `profile` asks",
    )
    parser.add_argument(
        "--profile-memory",
        type=_size,
        metavar="SIZE",
        help="PyTorch: the most memory that the profiler may add to a rank (default: 300MB)",
    )
    parser.add_argument(
        "--per-host", action="store_true", help="a script is started on each host, and all of them share --out"
    )
    parser.add_argument(
        "--max-timeline",
        type=_size_or_none,
        default=_USUAL_TIMELINE_BYTES,
        metavar="SIZE",
        help="the most disk for the timeline, such as 200MB, or none (default: 1GB)",
    )
    parser.add_argument("--timeout", type=seconds, metavar="S", help="end the job after this long, and exit 124")
    parser.add_argument(
        "--stop-if-hung",
        type=duration,
        metavar="DURATION",
        help="end a job that has hung for this long, such as 5m, and exit 124",
    )
    parser.add_argument("--no-stacks", action="store_true", help="put nothing into the ranks to ask where they are")
    for flag, what in (("--mca", "an MCA parameter"), ("--env", "a variable")):
        parser.add_argument(
            flag, action="append", default=[], type=_assignment, metavar="NAME=VALUE", help=f"set {what} on every rank"
        )
    add_prometheus_argument(parser)
    add_fail_on_argument(parser)
    add_redact_argument(parser)
    parser.add_argument("--dry-run", action="store_true", help="print the command that would run")


def _assignment(text: str) -> tuple[str, str]:
    name, equals, value = text.partition("=")
    if not equals or not name.isidentifier():
        raise argparse.ArgumentTypeError(f"{text!r} is not NAME=VALUE")
    return name, value


def _window(text: str) -> tuple[int, int] | Literal["none"]:
    if text == "none":
        return "none"
    found = re.fullmatch(r"(\d{1,12}):(\d{1,12})", text)
    if not found or not 0 < int(found[1]) < int(found[2]) - 1:
        raise argparse.ArgumentTypeError(
            f"{text!r} is not A:B with A above 0 and two steps or more, such as 100:112, or none"
        )
    return int(found[1]), int(found[2])


def _size_or_none(text: str) -> int | None:
    if text.strip().lower() == "none":
        return None
    try:
        return _size(text)
    except argparse.ArgumentTypeError as error:
        raise argparse.ArgumentTypeError(f"{error}, or none") from None


def _size(text: str) -> int:
    found = re.fullmatch(r"(\d{1,12}(?:\.\d+)?) ?([kmgt])(i?)b?", text.strip().lower())
    size = int(float(found[1]) * (1024 if found[3] else 1000) ** ("kmgt".index(found[2]) + 1)) if found else 0
    if size < _SMALLEST_BYTES:
        raise argparse.ArgumentTypeError(f"{text!r} is not a size of 1MB or more, such as 200MB or 2GiB")
    return size


def execute(args: argparse.Namespace) -> int:
    from ..jobs.planning.plan import RecordOptions, plan_run
    from ..jobs.planning.preflight import require_program, require_runnable, setting_warnings
    from ..jobs.process.orders import PASSED_ON
    from ..jobs.process.runner import run_job
    from ..launchers.detect import parse_launch
    from ..launchers.script import Script
    from .attendant import attending
    from .printing.hangs import telling_of_hangs

    launch = parse_launch(args.command)
    require_program(launch)
    if args.mca and not launch.has_mca:
        raise InputError(f"this launcher has no MCA parameters, so {args.mca[0][0]} cannot be set: use --env")
    if args.no_stacks and args.stop_if_hung:
        raise InputError("--stop-if-hung judges by the ranks' stacks: leave --no-stacks out, or use --timeout")
    if wanted := Settings(dict(args.mca), dict(args.env)):
        launch = launch.with_settings(wanted)
    for warning in setting_warnings(launch):
        say(f"warning: {warning}")
    is_part = args.per_host or (launch.host_count is not None and not isinstance(launch, Script))
    if args.dry_run:
        folder = args.out or Path()
    else:
        require_runnable(launch)
        folder = claim_part(args.out, launch.host_count) if is_part and args.out else claim_folder(args.out)
    usual = RecordOptions()
    record_options = RecordOptions(
        timeline=not args.no_timeline,
        name_late_ranks=args.name_late_ranks,
        is_live=True,
        max_timeline_bytes=args.max_timeline,
        window=None if args.profile_steps == "none" else args.profile_steps or usual.window,
        profile_bytes=args.profile_memory or usual.profile_bytes,
        stacks=not args.no_stacks,
        stop_if_hung_s=args.stop_if_hung,
    )
    plan, remarks = plan_run(launch, folder, record_options)
    for remark in remarks:
        say(remark)
    if args.stop_if_hung and not (plan.recorder and plan.recorder.answers):
        say("warning: this job's ranks cannot be asked where they are, so --stop-if-hung will not act: use --timeout")
    if args.dry_run:
        if plan.script:
            say("this is no launcher. Each launcher that it calls is rewritten when the call comes")
        elif plan.scratch and plan.our_timeline:
            say(f"only a real run makes {plan.scratch}. To record a job by hand, see `hvd-timeline env`")
        elif plan.scratch:
            say(f"only a real run makes {plan.scratch}, which holds the recorder")
        print(plan.command.without_secrets())
        return 0
    for number in PASSED_ON:  # they are for the job, also when it has just ended
        if signal.getsignal(number) == signal.SIG_DFL:
            signal.signal(number, lambda *_: None)
    whole = args.out if is_part and args.out else folder
    profiles_slowdowns = bool(plan.out_folder and record_options.timeline and record_options.window)
    with telling_of_hangs(folder, args), attending(whole, folder, profiles_slowdowns, args):
        ended = run_job(replace(plan, timeout_s=args.timeout))
    # From here on only --fail-on may change the job's status: not a closed terminal, a full disk or Ctrl-C.
    result = None
    is_awaited = bool(ended.signal or args.timeout or args.stop_if_hung)
    try:
        has_ended_by_itself = not ended.signal and ended.record.outcome.status == "exited"
        may_wait = whole != folder and has_ended_by_itself
        deadline = time.monotonic() + (_OTHER_HOSTS_S if may_wait else 0)
        reporter = _other_reporter(folder, may_wait, deadline) if whole != folder and not args.fail_on else None
        if reporter:
            document, remarks = None, [f"the wrapper of {reporter.name} prints the report"]
            remarks += _last_remarks(whole, folder, ended.record)
        else:
            while time.monotonic() < deadline and unfinished_parts(whole):
                time.sleep(_POLL_S)
            idle_hosts = launch if has_ended_by_itself else None
            result, document, remarks = _diagnosis(args, whole, folder, ended.record, idle_hosts)
        _report(document, remarks, is_awaited)
    except (OSError, KeyboardInterrupt):
        silence(sys.stderr)
    if ended.exit_code:
        return ended.exit_code
    with _time_limit(_REPORT_LIMIT_S if is_awaited else 0):
        return gate_status(result, args.fail_on)


def _other_reporter(own: Path, may_wait: bool, deadline: float) -> Path | None:
    """The whole run is analysed once, by the first host.

    If that one does not finish, or had given up waiting before this one finished, the next takes its place.
    """
    earlier = earlier_parts(own)
    if not earlier or not may_wait:
        return next(iter(earlier), None)
    while is_unfinished(earlier[0]) and time.monotonic() < deadline:
        time.sleep(_POLL_S)
    since_s = finished_at_s(own) - _OTHER_HOSTS_S
    return next((part for part in earlier if not is_unfinished(part) and finished_at_s(part) >= since_s), None)


def _diagnosis(
    args: argparse.Namespace, folder: Path, own_folder: Path, record: RunRecord, idle_hosts: Launch | None
) -> tuple[Study | None, Document | None, list[str]]:
    """`own_folder` is this host's part of the run, or all of it. `idle_hosts` may help to read the traces."""
    result, document, remarks = None, None, []
    if record.host_count and len(parts_in(folder)) < record.host_count:
        remarks.append("the other hosts have their own run folders. Copy them here, and give `analyze` all together")
    elif folder != own_folder and unfinished_parts(folder):
        remarks.append("some hosts had not finished when this report was made")
    try:
        from ..analysis import study
        from ..cluster.summaries import summary_of_run
        from ..jobs.remote.reading import workers_after
        from ..readers.pool import reading_on
        from ..reports.analysis.report import analysis_document
        from ..store.host_summary import write_host_summary

        workers = workers_after(idle_hosts, folder) if idle_hosts else "all cores"
        with reading_on(workers), reading_progress() as progress:
            result = study(folder, progress=progress)
        if result.record and not (folder != own_folder and unfinished_parts(folder)) and not result.heartbeat:
            with contextlib.suppress(OSError):  # `hosts` then analyses the run itself
                write_host_summary(own_folder, summary_of_run(result, folder))
        if args.prometheus:
            from .printing.metrics import MetricsFile

            MetricsFile(args.prometheus, folder, args.redact).write_the_end(result.analysis)
        whole, redactor = analysis_document(result), redactor_for(args, result)
        document = redactor.document(whole) if redactor else whole
    except Exception as error:
        remarks.append(f"{record.outcome.reason}, but it could not be analysed: {error}")
    return result, document, remarks + _last_remarks(folder, own_folder, record)


def _last_remarks(folder: Path, own_folder: Path, record: RunRecord) -> list[str]:
    where = f"the run is in {folder}; for pictures: hvd-timeline analyze {quote(str(folder))} --html report.html"
    if is_filed(own_folder, record):  # then the report shows the notes
        return [where]
    return ["; ".join(record.notes), where]


def _report(document: Document | None, remarks: list[str], is_awaited: bool) -> None:
    with _time_limit(_REPORT_LIMIT_S if is_awaited else 0):
        if document:
            print(file=sys.stderr)
            print_document(document, stream=sys.stderr)
            print(file=sys.stderr)
        for remark in remarks:
            say(remark)


@contextlib.contextmanager
def _time_limit(limit_s: int) -> Iterator[None]:
    """Raises TimeoutError in a write that nobody reads. 0 is no limit."""

    def give_up(*_: object) -> None:
        raise TimeoutError

    previous = signal.signal(signal.SIGALRM, give_up) if limit_s else None
    if limit_s:
        signal.alarm(limit_s)
    try:
        yield
    finally:
        if limit_s:
            signal.alarm(0)
            signal.signal(signal.SIGALRM, previous)
