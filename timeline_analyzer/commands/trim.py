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
from ..streams import Pieces
from .arguments import step_range
from .printing.output import say
from .printing.progress import reading_progress


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("paths", nargs="+", metavar="TIMELINE|TRACES|RUN_DIR", help="- is a timeline on standard input")
    parser.add_argument(
        "--steps", default="0:", metavar="A:B", help="from step A up to but not including B (default: all)"
    )
    parser.add_argument(
        "-o", "--out", required=True, type=Path, metavar="OUT.json", help="a file that does not exist yet"
    )


def execute(args: argparse.Namespace) -> int:
    from ..readers.inputs import find_inputs
    from ..readers.job import files_of_steps

    first, stop = step_range(args.steps)
    if args.out.exists():
        raise InputError(f"{args.out} exists: give -o a new name")
    inputs = find_inputs(args.paths)
    if not inputs.reader or not inputs.files:
        raise InputError(f"{args.paths[0]} holds no timeline and no trace")
    with ExitStack() as stack:
        paths = [_as_a_file(path, stack) for path in files_of_steps(inputs, (first, stop))]
        count, text = inputs.reader.trimmed(paths, first, stop, stack.enter_context(reading_progress()))
        with args.out.open("x") as file:
            try:
                file.writelines(text)
            except BaseException:
                args.out.unlink()
                raise
    say(f"wrote {counted(count, 'step')} to {args.out} ({format_bytes(args.out.stat().st_size)})")
    return 0


def _as_a_file(path: str | os.PathLike[str], stack: ExitStack) -> str | os.PathLike[str]:
    """A pipe cannot be read twice, so it is copied."""
    if path != "-" and (isinstance(path, Pieces) or Path(path).is_file() or not Path(path).exists()):
        return path
    copy = stack.enter_context(tempfile.NamedTemporaryFile(prefix="standard-input-"))  # noqa: SIM115
    shutil.copyfileobj(sys.stdin.buffer if path == "-" else stack.enter_context(open(path, "rb")), copy)  # noqa: SIM115
    copy.flush()
    return copy.name
