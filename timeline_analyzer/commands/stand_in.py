"""Runs in place of a launcher that a wrapped script calls. What it cannot wrap, it runs as it is."""

from __future__ import annotations

import itertools
import os
import signal
from dataclasses import replace
from pathlib import Path

from ..core.errors import InputError
from ..jobs.planning.plan import Plan, ScriptOrder, plan_run
from ..jobs.planning.preflight import require_runnable, setting_warnings
from ..jobs.planning.secret_exchange import exchange_secrets
from ..jobs.planning.stand_ins import leave_stand_ins, restore_environment
from ..jobs.process.runner import run_job
from ..jobs.remote.ownership import SCRIPT_MARKER
from ..launchers.detect import parse_launch
from ..launchers.script import Script
from ..store.files import decode
from ..store.run import LAUNCH_FOLDER, claim_folder
from .printing.output import open_closed_streams, say

_NOT_FOUND_EXIT_CODE, _REFUSED_EXIT_CODE = 127, 2


def main(order_file: str, *argv: str) -> int:
    open_closed_streams()
    leave_stand_ins()
    try:
        order = decode(Path(order_file).read_bytes(), ScriptOrder)
        restore_environment(order)
        plan = _plan(order, argv)
    except _CannotBeSet as error:
        say(f"error: {error}")
        return _REFUSED_EXIT_CODE
    except (InputError, OSError) as error:
        say(f"this call of {argv[0]} is not recorded: {error}")
        plan = None
    if plan is None:
        return _become(argv)
    ended = run_job(replace(plan, secrets=exchange_secrets(os.path.dirname(order_file), plan.secrets)))
    if ended.signal == signal.SIGINT and ended.exit_code:
        # A shell goes on with its script unless its child has died of Ctrl-C.
        signal.signal(signal.SIGINT, signal.SIG_DFL)
        os.kill(os.getpid(), signal.SIGINT)
    return ended.exit_code


class _CannotBeSet(Exception):
    """The job must not run without the settings that it is meant to try."""


def _plan(order: ScriptOrder, argv: tuple[str, ...]) -> Plan | None:
    """None for a call that starts no job, such as --version, or that needs the terminal."""
    launch = parse_launch(argv)
    require_runnable(launch)
    if isinstance(launch, Script):  # such as `accelerate config`
        return None
    if launch.options("pty") or not (launch.apps[-1].program or launch.options("app", "configfile")):
        return None
    if order.settings.mca and not launch.has_mca:
        raise _CannotBeSet(f"{argv[0]} has no MCA parameters, so {next(iter(order.settings.mca))} cannot be set")
    try:
        launch = launch.with_settings(order.settings) if order.settings else launch
    except InputError as error:
        raise _CannotBeSet(str(error)) from error
    for warning in setting_warnings(launch):
        say(f"warning: {warning}")
    folder = claim_folder(_new_folder(Path(order.folder)))
    plan, remarks = plan_run(launch, folder, order.record_options)
    for remark in remarks:
        say(remark)
    return plan


def _new_folder(parent: Path) -> Path:
    """A script can start several launchers at once."""
    for number in itertools.count(1):
        try:
            (folder := parent / LAUNCH_FOLDER.format(number)).mkdir()
        except FileExistsError:
            continue
        break
    return folder


def _become(argv: tuple[str, ...]) -> int:
    os.environ.pop(SCRIPT_MARKER, None)
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)  # Python ignores it, and the launcher would inherit that
    try:
        os.execvp(argv[0], argv)
    except OSError:
        return _NOT_FOUND_EXIT_CODE
