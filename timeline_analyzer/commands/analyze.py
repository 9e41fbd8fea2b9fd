"""`hvd-timeline analyze`"""

from __future__ import annotations

import argparse
import ctypes
import gc
import os
import sys

from ..model import SEVERITIES, parse_gbit_s
from .arguments import add_metric_arguments, positive_integer
from .output import add_report_arguments, print_document, print_json, write_pictures
from .progress import reading_progress

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("path", nargs="?", metavar="TIMELINE|RUN_DIR", help="- reads a timeline from standard input")
    parser.add_argument(
        "--log", action="append", default=[], metavar="FILE", help="the job's output, or -; may be repeated"
    )
    parser.add_argument("--link", metavar="RATE", help="the RDMA fabric's rate per host, such as 100Gb/s")
    parser.add_argument("--ranks", type=positive_integer, metavar="N", help="where the timeline does not show it")
    add_metric_arguments(parser, with_direction=False)
    add_report_arguments(parser)
    parser.add_argument("--fail-on", choices=["warning", "critical"], help="exit 1 on a finding this grave or graver")


def _prepare_for_reading() -> None:
    """Settings for the whole process, which a library must not make. They shorten a long read by about a tenth."""
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # its idle threads spin, and nothing here uses them
    sys.setswitchinterval(0.0002)  # a thread that has finished a NumPy call waits this long for the interpreter
    gc.set_threshold(100_000)  # imports and tensor names make many objects, and few cycles
    if mallopt := getattr(ctypes.CDLL(None), "mallopt", None) if sys.platform == "linux" else None:
        # Else glibc gives each piece's arrays back to the kernel, and the next piece faults them in again.
        mallopt(_M_TRIM_THRESHOLD, 64 << 20)
        mallopt(_M_MMAP_THRESHOLD, 16 << 20)


def execute(args: argparse.Namespace) -> int:
    _prepare_for_reading()
    from ..analysis import study
    from ..reports.analysis import analysis_document, analysis_json

    link_gbit_s = None if args.link is None else parse_gbit_s(args.link)
    with reading_progress() as progress:
        result = study(
            args.path, logs=args.log, link_gbit_s=link_gbit_s, ranks=args.ranks, metric=args.metric, progress=progress
        )
    if args.format == "json":
        print_json(analysis_json(result))
    else:
        print_document(analysis_document(result, detailed=args.format == "markdown"), args.format)
    if args.html or args.plots:
        write_pictures(analysis_document(result, detailed=True), args.html, args.plots)
    failing = SEVERITIES[: SEVERITIES.index(args.fail_on) + 1] if args.fail_on else ()
    return int(any(finding.severity in failing for finding in result.analysis.findings))
