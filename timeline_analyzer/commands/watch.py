"""`hvd-timeline watch`"""

from __future__ import annotations

import argparse
import contextlib
import time
from pathlib import Path
from typing import TYPE_CHECKING

from ..core.context import JobContext
from ..core.errors import InputError
from ..core.units import names_ethernet, parse_gbit_s
from ..store.run import RECORD
from ..store.run_parts import parts_in
from ..streams import plain_name
from .arguments import add_fail_on_argument, add_link_argument, add_prometheus_argument, fails, positive_integer
from .gate import gate_status
from .printing.output import add_redact_argument, redactor_for
from .reading import prepare_for_reading

if TYPE_CHECKING:
    from ..watching.sources import Source
    from .printing.metrics import MetricsFile
    from .printing.watch import Output

_REFRESH_S = 1.0
# Where a refresh takes long, refreshes come less often, so that they take no more than this share of a core.
_CPU_SHARE, _LONGEST_REFRESH_S = 0.1, 3.0
# It may be started together with its job.
_PATIENCE_S = 10


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("path", type=Path, metavar="RUN_DIR|TIMELINE|LOG")
    parser.add_argument("--log", type=Path, metavar="FILE", help="the job's output, beside a timeline")
    add_link_argument(parser)
    parser.add_argument("--ranks", type=positive_integer, metavar="N", help="where the timeline does not show it")
    parser.add_argument(
        "--format",
        choices=["text", "json"],
        default="text",
        help="text is a live view on a terminal, and plain lines otherwise; json is one object a line",
    )
    add_prometheus_argument(parser)
    add_fail_on_argument(parser)
    add_redact_argument(parser)


def execute(args: argparse.Namespace) -> int:
    prepare_for_reading()
    from ..watching.watcher import Watcher
    from .printing.metrics import MetricsFile
    from .printing.watch import choose_output

    link_gbit_s = None if args.link is None else parse_gbit_s(args.link)
    hints = JobContext(link_gbit_s=link_gbit_s, link_is_ethernet=names_ethernet(args.link or ""), ranks=args.ranks)
    source = _source(args.path, args.log)
    watcher, output = Watcher(source, hints), choose_output(args.format, str(args.path), redactor_for(args))
    metrics = MetricsFile(args.prometheus, args.path, args.redact)
    with contextlib.closing(output):
        source.refresh()
        while not source.ending:
            began, cpu_s = time.monotonic(), time.process_time()
            state = watcher.look()
            if state.news or state.groups or state.host_load:
                output.learn(state, source.inputs, source.facts() if state.news else None)
            output.show(state, source.context.spelling)
            metrics.write(state)
            if any(fails(finding, args.fail_on) for group in state.groups for finding in group):
                return 1
            refresh_s = min(max(_REFRESH_S, (time.process_time() - cpu_s) / _CPU_SHARE), _LONGEST_REFRESH_S)
            time.sleep(max(began + refresh_s - time.monotonic(), 0))
            source.refresh()
    return _conclude(source, hints, output, metrics, args)


def _source(path: Path, log: Path | None) -> Source:
    from ..logs.files import is_log
    from ..readers.inputs import find_inputs
    from ..watching.sources import LogSource, RunSource, TimelineSource

    deadline = time.monotonic() + _PATIENCE_S
    while not _is_there(path) and time.monotonic() < deadline:
        time.sleep(0.2)
    if not path.exists():
        raise InputError(f"{path}: no such file or folder. Start the job first, or check the path")
    if log and not log.is_file():
        raise InputError(f"{log}: no such file; check the path")
    logs = [log] if log else []
    if path.is_dir():
        return RunSource(path, logs)
    if is_log(str(path)) and plain_name(path) == path.name:
        return LogSource(path, logs)
    if not path.is_file() or (path.stat().st_size and not find_inputs([path]).timeline):
        raise InputError(f"{path} is no Horovod timeline or log in a plain file: give one, or the job's run folder")
    return TimelineSource(path, logs)


def _is_there(path: Path) -> bool:
    if path.is_dir():
        return (path / RECORD).exists() or bool(parts_in(path))
    return path.exists()


def _conclude(source: Source, hints: JobContext, output: Output, metrics: MetricsFile, args: argparse.Namespace) -> int:
    from ..analysis import study

    assert source.ending
    result = study(
        source.path,
        logs=source.logs,
        link_gbit_s=hints.link_gbit_s,
        link_is_ethernet=hints.link_is_ethernet,
        ranks=hints.ranks,
    )
    metrics.write_the_end(result.analysis)
    output.learn(result, source.ending)
    output.end(source.ending, result)
    if source.is_lost and args.fail_on is not None:
        return 1
    return gate_status(result, args.fail_on)
