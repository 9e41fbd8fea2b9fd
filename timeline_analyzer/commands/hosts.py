"""`hvd-timeline hosts`"""

from __future__ import annotations

import argparse
import time
from typing import NamedTuple

from .printing.output import add_report_arguments, print_report, say

_PROGRESS_EVERY_S = 5


class _Private(NamedTuple):
    """What --redact replaces."""

    hosts: list[str]
    files: list[str]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "paths", nargs="+", metavar="RUN_DIR|FOLDER|DOCTOR_JSON", help="a folder is searched for runs and reports"
    )
    parser.add_argument("--hostfile", metavar="FILE", help="print this hostfile without the bad hosts")
    add_report_arguments(parser)


def execute(args: argparse.Namespace) -> int:
    from ..cluster.collecting import collect
    from ..cluster.review import review_hosts
    from ..launchers.hosts import parse_host_file
    from ..reports.hosts import hosts_document, hosts_json
    from ..streams import Source

    hostfile = Source(args.hostfile).text() if args.hostfile else None
    told = time.monotonic()

    def tell(done: int, count: int) -> None:
        nonlocal told
        if time.monotonic() - told > _PROGRESS_EVERY_S:
            told = time.monotonic()
            say(f"analysing the runs that have no summary: {done:,} of {count:,}")

    review = review_hosts(collect(args.paths, tell))
    own_hosts = [host.name for host in parse_host_file(hostfile or "")]
    files = [host.latest_trouble for host in review.verdicts if host.latest_trouble]
    private = _Private([*own_hosts, *(host.name for host in review.verdicts)], files)
    print_report(args, private, hosts_document(review, hostfile), hosts_json(review))
    return 0
