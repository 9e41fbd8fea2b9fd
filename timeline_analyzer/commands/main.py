"""The `hvd-timeline` command: picks the subcommand, and turns errors into messages and exit codes.

A subcommand is a module of this package with `add_arguments(parser)` and `execute(args) -> int`.
Only the chosen one is imported. `args.command` is whatever followed `--`, untouched.
"""

from __future__ import annotations

import argparse
import gc
import importlib
import io
import signal
import sys
from collections.abc import Sequence
from typing import NoReturn

from ..core.errors import InputError
from ..core.version import VERSION
from ..options.secrets import known_secrets, learn_secrets_anew
from .printing.output import open_closed_streams, say, silence

_COMMANDS = {
    "analyze": "diagnose a timeline, traces, a job's log, or a run folder",
    "watch": "follow a running job, and report faults as they begin",
    "stacks": "show where every rank of a running job is now",
    "profile": "profile the next steps of a running job, and report on them",
    "forecast": "say what a faster link, fp16, accumulation or more hosts would give",
    "run": "run a job under its launcher, record it and diagnose it",
    "env": "print the variables to set by hand, under a launcher that cannot be wrapped",
    "bench": "a tf_cnn_benchmarks-like training job, to start with mpirun",
    "tune": "diagnose a job, try its cures, search its options, and prove the gain",
    "sweep": "try MCA, NCCL and Horovod options on a job, and rank them",
    "rank": "rank a sweep, run folders or timelines",
    "scale": "find at which size a job stops scaling",
    "doctor": "check the hosts, their speeds and the links between them",
    "hosts": "say which hosts are bad, over many runs and saved checks",
    "trim": "cut chosen steps out of a timeline, or join all ranks' traces, for a trace viewer",
}
_MPIRUN_HELP = """usage: hvd-mpirun MPIRUN_ARGUMENTS...

Runs mpirun, records the job in a new folder under hvd-runs/, and diagnoses it.
For options of its own, and for other launchers, see `hvd-timeline run --help`."""
# Imports and readers make many objects and hardly a cycle. With Python's 700, it searches them again and again.
_OBJECTS_BETWEEN_COLLECTIONS = 100_000
_TAKE_A_LAUNCHER = {"run", "tune", "sweep", "scale", "doctor"}


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        """The message may quote an argument."""
        super().error(known_secrets().text(message))


def main(argv: Sequence[str] | None = None) -> int:
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    open_closed_streams()
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")  # login nodes often have an ASCII locale
    arguments = list(sys.argv[1:] if argv is None else argv)
    learn_secrets_anew(arguments)
    try:
        return _dispatch(arguments)
    except InputError as error:
        say(f"error: {error}")
        return 2
    except KeyboardInterrupt:
        say("interrupted")
        return 128 + signal.SIGINT
    except BrokenPipeError:
        silence(sys.stdout)
        return 128 + signal.SIGPIPE
    except OSError as error:
        say(f"error: {f'{error.filename}: ' if error.filename else ''}{error.strerror or error}")
        return 2


def hvd_mpirun(argv: Sequence[str]) -> int:
    if list(argv) in ([], ["-h"], ["--help"]):
        print(_MPIRUN_HELP)
        return 0
    return main(["--version"] if list(argv) == ["--version"] else ["run", "--", "mpirun", *argv])


def _dispatch(argv: list[str]) -> int:
    parser = _Parser(prog="hvd-timeline", description="Find out why a Horovod, PyTorch or JAX job is slow, or hangs.")
    parser.add_argument("--version", action="version", version=f"hvd-timeline {VERSION}")
    subparsers = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    chosen = argv[0] if argv else None
    for name in [chosen] if chosen in _COMMANDS else _COMMANDS:
        summary = _COMMANDS[name]
        # No abbreviations: one that works today would become ambiguous when a flag is added.
        subparser = subparsers.add_parser(name, help=summary, description=summary, allow_abbrev=False)
        if name == chosen:
            module = importlib.import_module(f"{__package__}.{name}")
            module.add_arguments(subparser)
            subparser.set_defaults(execute=module.execute)
    command: list[str] = []
    if chosen in _TAKE_A_LAUNCHER and "--" in argv:
        split = argv.index("--")
        argv, command = argv[:split], argv[split + 1 :]
    args, unknown = parser.parse_known_args(argv or ["--help"])
    if unknown:
        hint = "; put -- before the launcher's command" if chosen in _TAKE_A_LAUNCHER and not command else ""
        raise InputError(f"unknown arguments: {' '.join(unknown)}{hint} (see hvd-timeline {chosen} --help)")
    if command:
        from ..jobs.planning.stand_ins import leave_stand_ins

        leave_stand_ins()  # a wrapped script may call us
    args.command = command
    return int(args.execute(args))
