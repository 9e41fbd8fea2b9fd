"""`hvd-timeline trim`"""

from __future__ import annotations

import argparse
import re
import shutil
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path

from ..model import InputError, counted, format_bytes
from .output import say
from .progress import reading_progress


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("path", metavar="TIMELINE", help="a timeline, a run folder, or - for standard input")
    parser.add_argument(
        "--steps", required=True, metavar="A:B", help="from step A up to but not including B; the first is 0"
    )
    parser.add_argument(
        "-o", "--out", required=True, type=Path, metavar="OUT.json", help="a file that does not exist yet"
    )


def execute(args: argparse.Namespace) -> int:
    from ..inputs import find_inputs

    wanted = re.fullmatch(r"(\d*):(\d*)", args.steps)
    if not wanted or (wanted[2] and int(wanted[2]) <= int(wanted[1] or 0)):
        raise InputError(f"--steps {args.steps}: write A:B with A below B, such as 10:12 for steps 10 and 11")
    if args.out.exists():
        raise InputError(f"{args.out} exists: give -o a new name")
    inputs = find_inputs([args.path])
    if inputs.traces:
        raise InputError(f"{args.path} is of PyTorch's profiler. Only Horovod's timelines need trimming for a viewer")
    path = inputs.timeline
    if path is None:
        raise InputError(f"{args.path} holds no timeline")
    with ExitStack() as stack:
        if path == "-" or (Path(path).exists() and not Path(path).is_file()):  # a pipe cannot be read twice
            copy = stack.enter_context(tempfile.NamedTemporaryFile(prefix="standard-input-"))
            shutil.copyfileobj(sys.stdin.buffer if path == "-" else stack.enter_context(open(path, "rb")), copy)
            copy.flush()
            path = copy.name
        count = _trim(Path(path), int(wanted[1] or 0), int(wanted[2]) if wanted[2] else None, args.out)
    say(f"wrote {counted(count, 'step')} to {args.out} ({format_bytes(args.out.stat().st_size)})")
    return 0


def _trim(path: Path, first: int, stop: int | None, out: Path) -> int:
    from ..streams import Source
    from ..timeline.horovod.reader import read_trace
    from ..timeline.horovod.steps import find_steps
    from ..timeline.horovod.trim import trimmed_text

    with reading_progress() as progress:
        trace = read_trace(path, progress=progress)
        steps = find_steps(trace).steps
        if first >= len(steps):
            raise InputError(f"{path} holds {counted(len(steps), 'step')}, numbered from 0: there is no step {first}")
        ends_us = steps.end_us[first:stop]
        text = trimmed_text(Source(path, progress), trace, int(steps.begin_us[first]), int(ends_us[-1]))
        with out.open("x") as file:
            try:
                file.writelines(text)
            except BaseException:
                out.unlink()
                raise
    return len(ends_us)
