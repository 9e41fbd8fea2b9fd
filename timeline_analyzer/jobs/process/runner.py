"""Runs a planned job under a supervisor, and hands our signals on to it."""

from __future__ import annotations

import contextlib
import os
import select
import signal
import subprocess
from dataclasses import replace
from pathlib import Path

from ...core.errors import InputError
from ...store.files import decode, encode
from ...store.run import Outcome, read_run, write_run
from ..planning.deepspeed_env import keeping_deepspeed_env_clean
from ..planning.plan import Ended, Plan
from ..python import python_calling
from .keyboard import job_input
from .orders import ENDING, PASSED_ON, PAUSING

_SIGNAL_POLL_S = 0.2


def run_job(plan: Plan) -> Ended:
    with (
        job_input() if plan.attached else contextlib.nullcontext(subprocess.DEVNULL) as stdin,
        keeping_deepspeed_env_clean(
            plan, plan.command.environment()
        ),  # the supervisor does that too, unless it is killed
    ):
        return _run_under_a_supervisor(plan, stdin)


def _run_under_a_supervisor(plan: Plan, stdin: int | None) -> Ended:
    (orders_in, orders), (result, result_out) = os.pipe(), os.pipe()
    supervisor = subprocess.Popen(
        [*python_calling("timeline_analyzer.jobs.process.supervisor"), str(orders_in), str(result_out)],
        stdin=stdin,
        pass_fds=(orders_in, result_out),
        start_new_session=True,
    )
    os.close(orders_in)
    os.close(result_out)
    endings: list[int] = []

    def hand_on(number: int, _: object) -> None:
        if number in ENDING:
            endings.append(number)
        with contextlib.suppress(OSError):
            os.write(orders, bytes([number]))
        if number == signal.SIGTSTP:
            os.kill(os.getpid(), signal.SIGSTOP)

    previous = {}
    try:
        content = encode(plan)
        with open(orders, "wb", closefd=False) as pipe:
            pipe.write(len(content).to_bytes(4, "big") + content)
        for number in (*ENDING, *PASSED_ON, *PAUSING):
            if signal.getsignal(number) != signal.SIG_IGN:  # nohup
                previous[number] = signal.signal(number, hand_on)
        with open(result, "rb") as reply:
            # A signal that another thread has taken interrupts no call here, and its handler must still run.
            while not select.select([reply], [], [], _SIGNAL_POLL_S)[0]:
                pass
            answer = reply.read()
        supervisor.wait()
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)
        os.close(orders)
    ended = decode(answer, Ended) if answer else _after_losing_the_supervisor(plan)
    return replace(ended, signal=next(iter(endings), None))


def _after_losing_the_supervisor(plan: Plan) -> Ended:
    from ..remote.leftovers import end_leftovers

    folder = Path(plan.folder)
    notes = [f"the timeline, if any, is still at {plan.timeline} on rank 0's host"] if plan.timeline else []
    if plan.out_folder and not plan.timeline:
        notes.append(f"the traces, if any, are still in {plan.out_folder} on their hosts")
    outcome = Outcome(
        status="wrapper-killed", exit_code=128 + signal.SIGKILL, reason="the process that watched the job was killed"
    )
    with contextlib.suppress(InputError):
        if (stored := read_run(folder).outcome).status != "running":  # the job had ended by then
            outcome = stored
    if outcome.status != "exited":
        end_leftovers(plan.record.id, plan.user_launch())
    record = replace(plan.record, outcome=outcome, notes=notes)
    with contextlib.suppress(OSError):
        write_run(folder, record)
    return Ended(record, outcome.exit_code or 0)
