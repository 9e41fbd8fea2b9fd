"""`hvd-timeline profile`"""

from __future__ import annotations

import argparse
import time
from pathlib import Path
from typing import TYPE_CHECKING

from ..core.context import JobContext
from ..core.errors import InputError
from ..store.run import RECORD
from ..store.run_parts import parts_in
from .arguments import add_fail_on_argument, positive_integer
from .gate import gate_status
from .printing.output import add_report_arguments, print_report, say
from .reading import prepare_for_reading

if TYPE_CHECKING:
    from ..watching.sources import RunSource
    from ..watching.watcher import State, Watcher

_POLL_S = 0.5
# After the steps, the wait for the traces ends when none has come for this long.
_TRACES_S = 20.0
_SILENCE_S, _PATIENT_STEPS = 60.0, 5
_FEWEST_STEPS, _MOST_STEPS = 2, 10_000
_HANGS = ("stalled-rank", "no-progress")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("path", type=Path, metavar="RUN_DIR")
    parser.add_argument("--steps", type=positive_integer, metavar="N", help="how many steps to profile (default: 12)")
    add_report_arguments(parser)
    add_fail_on_argument(parser)


def execute(args: argparse.Namespace) -> int:
    prepare_for_reading()
    from ..analysis import study
    from ..reports.analysis.report import analysis_document, analysis_json
    from ..watching.next_steps import USUAL_STEPS, ask_for_a_profile
    from ..watching.sources import RunSource
    from ..watching.watcher import Watcher

    count = args.steps or USUAL_STEPS
    if not _FEWEST_STEPS <= count <= _MOST_STEPS:
        raise InputError(f"--steps takes {_FEWEST_STEPS} to {_MOST_STEPS:,} steps, not {count:,}")
    if not (args.path / RECORD).exists() and not parts_in(args.path):
        raise InputError(f"{args.path} is no run folder: give one that `hvd-timeline run` made")
    source = RunSource(args.path, [])
    source.refresh()
    if source.ending:
        raise InputError(f"the job in {args.path} is not running: `hvd-timeline analyze` reports on what it recorded")
    if source.inputs.record and source.inputs.record.no_timeline:
        raise InputError("this job was started with --no-timeline, so it cannot be profiled")

    watcher = Watcher(source, JobContext(), reads_traces=False)
    state = _wait_for_step(source, watcher, 1)
    if state.step is None or source.ending:
        raise InputError(f"the job ended before it could be profiled: {source.ending}")
    is_traced = bool(source.inputs.step_logs)  # otherwise its timeline has every step in detail anyway
    first, stop = (
        ask_for_a_profile(source.inputs, state, count) if is_traced else (state.step + 1, state.step + 1 + count)
    )
    say(f"the job is at step {state.step:,}; waiting for steps {first:,} to {stop - 1:,}")
    reached = _wait_for_step(source, watcher, stop).step
    if is_traced:
        _wait_for_traces(source, first)

    try:
        result = study(args.path, steps=(first, stop))
    except InputError as error:
        if source.ending and (reached or 0) < stop:
            raise InputError(f"the job ended before those steps: {source.ending}") from error
        raise
    if is_traced and not result.analysis.profile:
        say("no rank wrote a trace, so this report has only the phases of those steps")
    document = analysis_document(result, detailed=args.format == "markdown")
    page = analysis_document(result, detailed=True) if args.html or args.plots else None
    print_report(args, result, document, analysis_json(result), page=page)
    return gate_status(result, args.fail_on)


def _wait_for_step(source: RunSource, watcher: Watcher, step: int) -> State:
    """It also returns when the job has ended."""
    moved, latest = time.monotonic(), None
    while True:
        state = watcher.look()
        if source.ending or (state.step or 0) >= step:
            return state
        if state.step != latest:
            moved, latest = time.monotonic(), state.step
        is_hung = any(group[0].id in _HANGS and group[0].severity != "note" for group in state.groups)
        if is_hung or time.monotonic() - moved > max(
            _SILENCE_S, _PATIENT_STEPS * max(state.latest_ms, default=0) / 1e3
        ):
            raise InputError(f"the job ends no step: `hvd-timeline stacks {source.path}` shows where its ranks are")
        time.sleep(_POLL_S)
        source.refresh()


def _wait_for_traces(source: RunSource, first: int) -> None:
    from ..readers.job import count_traces

    came, known = time.monotonic(), 0
    while not source.ending:
        count, ranks = count_traces(source.inputs, first)
        if count != known:
            came, known = time.monotonic(), count
        if count >= ranks or time.monotonic() - came > _TRACES_S:
            return
        time.sleep(_POLL_S)
        source.refresh()
