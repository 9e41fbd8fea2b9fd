"""Follows a wrapped job, keeps its metrics, and has a lasting slowdown profiled.

It is a process of its own, at a low priority. Whatever happens to it, the wrapper and the job go on.
It ends when its standard input does.
"""

from __future__ import annotations

import argparse
import contextlib
import json
import os
import select
import signal
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path

from ..core.context import JobContext
from ..core.errors import InputError
from ..jobs.process.orders import PASSED_ON
from ..jobs.python import python_calling
from ..store.live import LIVE, running_launch
from ..store.run import STEP_LOG

# It looks this often for metrics, and else as seldom as the second figure. It takes this share of a core at most.
_METRICS_S, _SLOWDOWNS_S = 2.0, 5.0
_CPU_SHARE, _LONGEST_S = 0.02, 30.0
# A shorter job cannot have a lasting slowdown, so until then nothing is loaded.
_YOUNG_S = 15.0
_NICENESS, _ENDING_S = 10, 5.0


@contextlib.contextmanager
def attending(whole: Path, own: Path, profiles_slowdowns: bool, args: argparse.Namespace) -> Iterator[None]:
    """`own` is this wrapper's part of the run, or all of it."""
    process = None
    if profiles_slowdowns or args.prometheus:
        metrics = args.prometheus and os.fspath(args.prometheus)
        order = [os.fspath(whole), os.fspath(own), profiles_slowdowns, metrics, args.redact]
        with contextlib.suppress(OSError):
            process = subprocess.Popen(
                [*python_calling(__name__), json.dumps(order)],
                stdin=subprocess.PIPE,
                stdout=subprocess.DEVNULL,
                start_new_session=True,
            )
    try:
        yield
    finally:
        if process:
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.communicate(timeout=_ENDING_S if args.prometheus else 0)
            process.kill()
            process.wait()


def _has_ended_within(seconds: float) -> bool:
    return bool(select.select([sys.stdin], [], [], seconds)[0])


def _has_rank_0(own: Path) -> bool:
    return any(((running_launch(own) or own) / LIVE).glob(f"*{STEP_LOG}"))


def main(order: str) -> None:
    whole, own, profiles_slowdowns, metrics, is_redacted = json.loads(order)
    for number in PASSED_ON:  # a scheduler may send these to every process, and they are meant for the job
        signal.signal(number, signal.SIG_IGN)
    os.nice(_NICENESS)
    wait_s = _YOUNG_S
    while not metrics and (wait_s == _YOUNG_S or not _has_rank_0(Path(own))):
        if _has_ended_within(wait_s):
            return
        wait_s = _SLOWDOWNS_S
    try:
        _attend(Path(whole), Path(own), profiles_slowdowns, metrics and Path(metrics), is_redacted)
    except Exception as error:
        from .printing.output import say

        say(f"warning: the job goes on, but it is followed no longer for metrics or slowdowns: {error!r}")


def _attend(whole: Path, own: Path, profiles_slowdowns: bool, metrics_path: Path | None, is_redacted: bool) -> None:
    from .reading import prepare_for_reading

    prepare_for_reading()
    from ..watching.next_steps import USUAL_STEPS, SlowdownProfiler, ask_for_a_profile
    from ..watching.sources import RunSource
    from ..watching.watcher import Watcher
    from .printing.metrics import MetricsFile
    from .printing.output import say

    source, slowdowns = RunSource(whole, []), SlowdownProfiler()
    watcher = Watcher(source, JobContext(), reads_traces=metrics_path is not None)
    metrics = MetricsFile(metrics_path, whole, is_redacted)
    wait_s = 0.0
    while not _has_ended_within(wait_s):
        cpu_s = time.process_time()
        with contextlib.suppress(InputError):  # the run's record is not written yet, or some hosts cannot be asked
            source.refresh()
            state = watcher.look()
            metrics.write(state)
            if profiles_slowdowns and slowdowns.is_due(state, time.monotonic()) and _has_rank_0(own):
                first, stop = ask_for_a_profile(source.inputs, state, USUAL_STEPS)
                say(f"the job has become slower, so steps {first:,} to {stop - 1:,} will be profiled")
        least_s = _METRICS_S if metrics_path else _SLOWDOWNS_S
        wait_s = min(max(least_s, (time.process_time() - cpu_s) / _CPU_SHARE if wait_s else 0), _LONGEST_S)
    metrics.write_the_end()
