"""`hvd-timeline env`"""

from __future__ import annotations

import argparse

from ..launchers.quoting import quote
from ..options.recording import variables_to_set
from .printing.output import print_json, say

_LINES = {"sh": "export {}={}", "csh": "setenv {} {}", "line": "{}={}"}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--format",
        choices=[*_LINES, "json"],
        default="sh",
        help="commands for a shell, one line to put before a command, or JSON (default: sh)",
    )
    parser.add_argument("--timeline", metavar="FILE", help="where rank 0 writes it (default: timeline.json here)")


def execute(args: argparse.Namespace) -> int:
    variables = variables_to_set(args.timeline)
    if args.format == "json":
        print_json({"schema": 1, "env": variables})
        return 0
    lines = [_LINES[args.format].format(name, quote(value)) for name, value in variables.items()]
    print(*lines, sep=" " if args.format == "line" else "\n")
    timeline = quote(variables["HOROVOD_TIMELINE"])
    say(f"every rank needs these. Keep the job's output, and then: hvd-timeline analyze {timeline} --log OUTPUT")
    return 0
