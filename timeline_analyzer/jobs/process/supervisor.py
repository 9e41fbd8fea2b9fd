"""The process that owns a job: it starts it, ends it, and files what it recorded.

It runs in a session of its own. So Ctrl-C reaches the launcher once rather than twice, which would make Open MPI 4
abandon its ranks, and the job is still ended and filed after `kill -9` of the wrapper. The wrapper writes a plan to
the order pipe, and then a byte for each signal that it gets; the pipe's end means that the wrapper has died.
"""

from __future__ import annotations

import contextlib
import os
import signal
import time
from dataclasses import replace
from pathlib import Path

from ...core.errors import InputError
from ...host_state.probe_output import ProbeOutput
from ...options.secrets import known_secrets
from ...store.files import decode, encode
from ...store.run import LOG, Outcome, RunRecord, write_run
from ..planning.deepspeed_env import keeping_deepspeed_env_clean
from ..planning.plan import Ended, Plan
from ..planning.secret_exchange import answer_launches
from ..planning.stand_ins import FOLDER_VARIABLE, adopt_launch, with_stand_ins
from ..remote.helpers import USUAL_LIMIT_S, Remote
from ..remote.ownership import SCRIPT_MARKER
from ..remote.recorder import install_here
from ..remote.scratch import make_scratch, remove_scratch, try_in_the_container
from ..remote.survey import counters_program
from .job import Job
from .monitor import Monitor
from .orders import Orders
from .relay import JobLog

_NOT_STARTED_EXIT_CODE = 127
# Before the job, the hosts get this long to answer. A short --timeout shortens it, down to the second figure.
_PREPARING_S, _SHORTEST_PREPARING_S = 20.0, 5.0
# Someone is waiting for a job that was stopped. So its hosts get less time, unless they were slow before it too.
_AFTER_A_STOP_S, _SLOWNESS_FACTOR = 10.0, 4
_LAST_OUTPUT_S = 2.0
_POLL_S = 0.05


def supervise(plan: Plan, orders: Orders) -> Ended:
    known_secrets().add(plan.secrets)
    _write(plan, plan.record)
    survey, began = ProbeOutput(), time.monotonic()
    plan, were_reached = _prepare(plan, orders, survey)
    if plan.recorder and not plan.scratch:
        with contextlib.suppress(OSError):  # a full disk costs the recording, never the job
            install_here(plan.recorder)
    answer_s = time.monotonic() - began if were_reached else 0
    log, started = JobLog(Path(plan.folder, LOG)), time.time()
    monitor = Monitor(plan, started)
    with with_stand_ins(plan) as environment, keeping_deepspeed_env_clean(plan, environment):
        answer_launches(environment.get(FOLDER_VARIABLE))
        job, outcome = _run(plan, environment, log, orders, monitor)
    ended = time.monotonic()
    record = replace(
        plan.record,
        launched_at=round(started, 3),
        outcome=replace(outcome, seconds=round(time.time() - started, 3)),
        silent_s=monitor.progress.silent_s((job and job.stopped_at) or ended),
        was_examined=monitor.examination.ranks_answer,
    )
    _write(plan, replace(record, is_being_filed=True))
    monitor.stop(outcome.succeeded)

    limit_s = USUAL_LIMIT_S if outcome.status == "exited" else max(_AFTER_A_STOP_S, _SLOWNESS_FACTOR * answer_s)
    remote = Remote(plan.user_launch(), limit_s, lambda: orders.cuts_filing_short(ended))
    if job:
        from .filing import file_run  # only now, to keep its imports out of the time before the job starts

        record = file_run(plan, record, remote, job.relays, survey, monitor)
    elif plan.scratch and were_reached:
        remove_scratch(plan.scratch, remote, with_recording=False)
    if log.error:
        record = replace(record, notes=[*record.notes, f"job.log is incomplete: {log.error.strerror}"])
    if job and plan.script:
        record = adopt_launch(Path(plan.folder), record)
    if problem := _write(plan, record):
        record = replace(record, notes=[*record.notes, f"run.json could not be written: {problem}"])
    if job:
        _show_the_last_output(job, outcome, orders, ended)
    return Ended(record, outcome.exit_code or 0)


def _write(plan: Plan, record: RunRecord) -> str | None:
    try:
        write_run(Path(plan.folder), record)
    except OSError as error:
        return error.strerror
    return None


def _is_cancelled(orders: Orders) -> bool:
    orders.wait(0)
    return orders.wrapper_died or bool(orders.endings())


def _prepare(plan: Plan, orders: Orders, survey: ProbeOutput) -> tuple[Plan, bool]:
    """Makes the private folders, and reads the counters. Returns the plan to follow, and whether the hosts answered."""
    launch = plan.user_launch()
    limit_s = min(_PREPARING_S, max(plan.timeout_s or _PREPARING_S, _SHORTEST_PREPARING_S))
    remote = Remote(launch, limit_s, lambda: _is_cancelled(orders))
    counters = counters_program(launch) if plan.survey and plan.has_several_hosts else []
    try:
        if plan.scratch:
            problem = make_scratch(plan.scratch, remote, plan.recorder, counters, survey.take_bytes)
            problem = problem or try_in_the_container(plan.scratch, remote, plan.timeout_s)
        else:
            problem = remote.run(counters, survey.take_bytes) if counters else None
    except InputError as error:  # the job may cope with what we cannot read
        problem = str(error)
    if not problem or not plan.scratch:
        return plan, not problem
    with contextlib.suppress(InputError):
        remove_scratch(plan.scratch, remote, with_recording=False)
    return plan.without_scratch(
        f"{plan.scratch} could not be used, so the recording went to the run folder: {problem}"
    ), False


def _run(
    plan: Plan, environment: dict[str, str], log: JobLog, orders: Orders, monitor: Monitor
) -> tuple[Job | None, Outcome]:
    if _is_cancelled(orders):
        number = signal.SIGKILL if orders.wrapper_died else orders.endings()[0]
        return None, Outcome(
            status="wrapper-killed" if orders.wrapper_died else "interrupted",
            exit_code=128 + number,
            reason=f"{signal.Signals(number).name} came before the job was started",
        )
    orders.forget_the_pending()
    try:
        job = Job(plan, environment, log)
    except OSError as error:
        reason = f"{plan.command.argv[0]} could not be started: {error.strerror}"
        return None, Outcome(status="not-started", exit_code=_NOT_STARTED_EXIT_CODE, reason=reason)
    monitor.start()
    return job, job.watch(orders, monitor.examination)


def _show_the_last_output(job: Job, outcome: Outcome, orders: Orders, ended: float) -> None:
    """A slow reader gets all of it, as from the launcher itself. But it cannot outlast a signal or --timeout."""
    deadline = time.monotonic() + _LAST_OUTPUT_S
    while any(relay.is_behind for relay in job.relays):
        is_stopped = outcome.status != "exited" or job.is_late or orders.wrapper_died or orders.endings(ended)
        if is_stopped and time.monotonic() > deadline:
            return
        orders.wait(_POLL_S)


def main(*descriptors: str) -> None:
    order_pipe, result_pipe = map(int, descriptors)
    for descriptor in (order_pipe, result_pipe):
        os.set_inheritable(descriptor, False)
    os.environ.pop(SCRIPT_MARKER, None)  # it is ours, and not the job's
    orders = Orders(order_pipe)
    size, content = int.from_bytes(os.read(order_pipe, 4), "big"), b""
    while len(content) < size and (part := os.read(order_pipe, size - len(content))):
        content += part
    if content and len(content) == size:
        ended = supervise(decode(content, Plan), orders)
        with contextlib.suppress(BrokenPipeError), open(result_pipe, "wb") as result:
            result.write(encode(ended))
