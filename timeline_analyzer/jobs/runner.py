"""Runs a planned job under a keeper, and hands our signals on to it."""

from __future__ import annotations

import contextlib
import os
import signal
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

from ..store.files import decode, encode
from ..store.run import Outcome, RunRecord, write_run
from .keyboard import job_input
from .plan import Plan

# By path rather than by -m, so that a file in the job's folder cannot stand in for a module of ours.
_START_KEEPER = (
    "import sys; sys.path[0:1] = []; sys.path.append(sys.argv[1]); "
    "from timeline_analyzer.jobs.keeper import main; main(*map(int, sys.argv[2:]))"
)


def run_job(plan: Plan) -> RunRecord:
    with job_input() if plan.attached else contextlib.nullcontext(subprocess.DEVNULL) as stdin:
        return _run_under_a_keeper(plan, stdin)


def _run_under_a_keeper(plan: Plan, stdin: int | None) -> RunRecord:
    (orders_in, orders), (result, result_out) = os.pipe(), os.pipe()
    keeper = subprocess.Popen(
        [sys.executable, "-c", _START_KEEPER, str(Path(__file__).parents[2]), str(orders_in), str(result_out)],
        stdin=stdin,
        pass_fds=(orders_in, result_out),
        start_new_session=True,
    )
    os.close(orders_in)
    os.close(result_out)
    received: list[int] = []

    def hand_on(number: int, _: object) -> None:
        received.append(number)
        with contextlib.suppress(OSError):
            os.write(orders, bytes([number]))

    previous = {}
    try:
        content = encode(plan)
        with open(orders, "wb", closefd=False) as pipe:
            pipe.write(len(content).to_bytes(4, "big") + content)
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            if signal.getsignal(number) != signal.SIG_IGN:  # nohup
                previous[number] = signal.signal(number, hand_on)
        with open(result, "rb") as reply:
            answer = reply.read()
        keeper.wait()
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)
        os.close(orders)
    record = decode(answer, RunRecord) if answer else _after_losing_the_keeper(plan)
    if received and record.outcome.status != "interrupted":
        raise KeyboardInterrupt  # it came while the finished job was being filed
    return record


def _after_losing_the_keeper(plan: Plan) -> RunRecord:
    from .ending import end_local_processes, end_remote_processes

    end_local_processes(plan.record.id)
    end_remote_processes(plan.record.id, plan.user_launch())
    outcome = Outcome(
        status="wrapper-killed", exit_code=128 + signal.SIGKILL, reason="the process that watched the job was killed"
    )
    notes = [f"the timeline, if any, is still at {plan.timeline} on rank 0's host"] if plan.timeline else []
    record = replace(plan.record, outcome=outcome, notes=notes)
    with contextlib.suppress(OSError):
        write_run(Path(plan.folder), record)
    return record
