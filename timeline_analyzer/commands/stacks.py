"""`hvd-timeline stacks`"""

from __future__ import annotations

import argparse
import time
from pathlib import Path

from ..core.errors import InputError
from ..core.snapshot import Snapshot, joined
from ..reports.stacks import stacks_document, stacks_json
from ..store import hang, live
from ..store.run import RECORD, read_run
from ..store.run_parts import parts_in
from .printing.output import add_report_arguments, print_report

# The wrapper waits 12 s at most for its hosts.
_PATIENCE_S, _POLL_S = 25.0, 0.1


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("path", type=Path, metavar="RUN_DIR")
    add_report_arguments(parser, pictures=False)


def execute(args: argparse.Namespace) -> int:
    parts = parts_in(args.path) or [args.path]
    if not (parts[0] / RECORD).exists():
        raise InputError(f"{args.path} is no run folder: give one that `hvd-timeline run` made")
    running = [live.running_launch(part) or part for part in parts if _is_running(part)]
    snapshot, remark = (_ask(running), None) if running else _stored(args.path, parts)
    print_report(args, snapshot, stacks_document(str(args.path), snapshot, remark), stacks_json(snapshot))
    return 0


def _is_running(part: Path) -> bool:
    """A wrapper that has only just started has no heartbeat yet."""
    heartbeat = live.read_heartbeat(part)
    is_stale = heartbeat is not None and time.time() - heartbeat.time > live.STALE_S
    return read_run(part).outcome.status == "running" and not is_stale


def _ask(parts: list[Path]) -> Snapshot:
    deadline, asks, answers = time.monotonic() + _PATIENCE_S, dict[Path, str](), dict[Path, Snapshot]()
    while len(answers) < len(parts) and time.monotonic() < deadline:
        for part in (part for part in parts if part not in answers):
            if part not in asks and (part / live.LIVE / live.ASKS).exists():
                asks[part] = _leave_ask(part)
            elif (record := hang.read_ranks(part)) and asks.get(part) in record.asks:
                answers[part] = record.snapshot()
        if not any(map(_is_running, parts)):
            raise InputError("the job ended before its ranks had answered")
        time.sleep(_POLL_S)
    if not asks:
        raise InputError("this job's ranks cannot be asked: it runs no Python, or it was started with --no-stacks")
    if not answers:
        raise InputError(f"the job's wrapper gave no answer in {_PATIENCE_S:.0f} s: it may be stopped or killed")
    snapshot = joined(list(answers.values()))
    if not snapshot.ranks:
        raise InputError("no rank has answered. The job may still be starting, or its hosts have no Python 3.7")
    return snapshot


def _leave_ask(part: Path) -> str:
    try:
        return hang.leave_ask(part)
    except PermissionError as error:
        raise InputError(f"only the user who started the job in {part} can ask its ranks") from error


def _stored(folder: Path, parts: list[Path]) -> tuple[Snapshot, str]:
    records = [record for record in map(hang.read_hang, parts) if record and record.verdict]
    if not records:
        raise InputError(f"the job in {folder} is not running, and it did not hang, so there are no stacks to show")
    when = time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(max(record.time for record in records)))
    return joined([record.snapshot() for record in records]), f"The job is not running. These stacks are from {when}."
