"""`hvd-timeline trim`"""

from __future__ import annotations

import argparse
import os
import shutil
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path

from ..core.errors import InputError
from ..core.units import counted, format_bytes
from ..streams import Pieces, Source
from .arguments import step_range
from .printing.output import say
from .printing.progress import reading_progress


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("path", metavar="TIMELINE", help="a timeline, a run folder, or - for standard input")
    parser.add_argument(
        "--steps", required=True, metavar="A:B", help="from step A up to but not including B; the first is 0"
    )
    parser.add_argument(
        "-o", "--out", required=True, type=Path, metavar="OUT.json", help="a file that does not exist yet"
    )


def execute(args: argparse.Namespace) -> int:
    from ..readers.inputs import find_inputs

    first, stop = step_range(args.steps)
    if args.out.exists():
        raise InputError(f"{args.out} exists: give -o a new name")
    inputs = find_inputs([args.path])
    if inputs.traces:
        raise InputError(f"{args.path} is of PyTorch's profiler. Only Horovod's timelines need trimming for a viewer")
    path = inputs.timeline
    if path is None:
        raise InputError(f"{args.path} holds no timeline")
    with ExitStack() as stack:
        if path == "-" or (Path(path).exists() and not Path(path).is_file() and not isinstance(path, Pieces)):
            # A pipe cannot be read twice.
            copy = stack.enter_context(tempfile.NamedTemporaryFile(prefix="standard-input-"))
            shutil.copyfileobj(sys.stdin.buffer if path == "-" else stack.enter_context(open(path, "rb")), copy)
            copy.flush()
            path = copy.name
        count = _trim(path, first, stop, args.out)
    say(f"wrote {counted(count, 'step')} to {args.out} ({format_bytes(args.out.stat().st_size)})")
    return 0


def _trim(path: str | os.PathLike[str], first: int, stop: int | None, out: Path) -> int:
    from ..readers.horovod.decoding.reader import read_trace
    from ..readers.horovod.inference.steps import find_steps
    from ..readers.horovod.trim import trimmed_text

    with reading_progress() as progress:
        trace = read_trace(path, progress=progress)
        steps = find_steps(trace).steps
        chosen = steps[(steps.number >= first) & (steps.number < (stop or sys.maxsize))]
        if trace.gaps and len(steps) and first <= steps.number[-1] and not chosen.measured.any():
            raise InputError(f"these steps were dropped from {path}. `hvd-timeline analyze` lists those that it has")
        if not len(chosen):
            count = int(steps.number[-1]) + 1 if len(steps) else 0
            raise InputError(f"{path} holds {counted(count, 'step')}, numbered from 0: there is no step {first}")
        text = trimmed_text(Source(path, progress), trace, int(chosen.begin_us[0]), int(chosen.end_us[-1]))
        with out.open("x") as file:
            try:
                file.writelines(text)
            except BaseException:
                out.unlink()
                raise
    return len(chosen)
