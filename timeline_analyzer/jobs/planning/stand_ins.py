"""Catches the launchers that a script calls. Each call is recorded in a folder of its own, and one becomes the run.

A stand-in of each launcher's name comes first on PATH. A script that loads a module or an environment puts the real one
before it again, so bash also gets a function of that name (`bash_functions`).
"""

from __future__ import annotations

import contextlib
import os
import shlex
import shutil
import tempfile
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from ...core.errors import InputError
from ...launchers.python_path import VARIABLE
from ...launchers.pytorch.common import TORCH_LAUNCHERS
from ...store.files import encode
from ...store.run import LAUNCH_FOLDER, LOG, RECORD, SCRIPT_LOG, TIMELINE, TRACES, RunRecord, read_run
from ..python import python_calling
from ..remote.ownership import MARKER, SCRIPT_MARKER
from .bash_functions import PREFIX, startup_script
from .plan import Plan, ScriptOrder
from .secret_exchange import write_for_launches

FOLDER_VARIABLE = "HVD_TIMELINE_STAND_INS"
_NAMES = ("mpirun", "mpiexec", "orterun", "mpirun.openmpi", "mpiexec.hydra", "horovodrun", "srun", *TORCH_LAUNCHERS)
_STARTUP_VARIABLE, _USERS_STARTUP_VARIABLE = "BASH_ENV", "HVD_TIMELINE_BASH_ENV"
_NOT_CAUGHT = (
    "the command called no launcher that could be wrapped, so only its output and this host were recorded. "
    "A launcher must be called by its bare name, or as `hvd-timeline run -- /path/to/mpirun ...`"
)


@contextlib.contextmanager
def with_stand_ins(plan: Plan) -> Iterator[dict[str, str]]:
    """The environment to start the job in."""
    environment = plan.command.environment()
    with contextlib.ExitStack() as stack:
        if plan.script:
            with contextlib.suppress(OSError):  # a full disk costs the recording, never the job
                folder = stack.enter_context(
                    tempfile.TemporaryDirectory(prefix="hvd-timeline-", ignore_cleanup_errors=True)
                )
                environment |= _install(Path(folder), plan, environment)
        yield environment


def _install(folder: Path, plan: Plan, environment: dict[str, str]) -> dict[str, str]:
    path = environment.get("PATH", os.defpath)
    (folder / "bin").mkdir()
    write_for_launches(folder / "order.json", encode(plan.script))
    wrapper = shlex.join([*python_calling("timeline_analyzer.commands.stand_in"), str(folder / "order.json")])
    variables = {"PATH": f"{folder / 'bin'}{os.pathsep}{path}", FOLDER_VARIABLE: str(folder)}
    for name in _NAMES:
        stand_in = folder / name
        stand_in.write_text(
            f'#!/bin/sh\nunset {MARKER}\n{SCRIPT_MARKER}={plan.record.id} exec {wrapper} {name} "$@"\n',
            errors="surrogateescape",
        )
        stand_in.chmod(0o700)
        if shutil.which(name, path=path):  # a script may ask which launchers there are
            (folder / "bin" / name).symlink_to(stand_in)
    users_startup = environment.get(_STARTUP_VARIABLE)
    startup = startup_script(folder, [name for name in _NAMES if name.isidentifier()], users_startup)
    (folder / "startup.bash").write_text(startup, errors="surrogateescape")
    variables[_STARTUP_VARIABLE] = str(folder / "startup.bash")
    if users_startup:
        variables[_USERS_STARTUP_VARIABLE] = users_startup
    return variables


def leave_stand_ins() -> None:
    """From now on, this process and its children reach the real launchers."""
    if folder := os.environ.pop(FOLDER_VARIABLE, None):
        search = os.environ.get("PATH", "").split(os.pathsep)
        os.environ["PATH"] = os.pathsep.join(entry for entry in search if entry != os.path.join(folder, "bin"))
        users_startup = os.environ.pop(_USERS_STARTUP_VARIABLE, None)
        if os.environ.get(_STARTUP_VARIABLE, "").startswith(folder):
            del os.environ[_STARTUP_VARIABLE]
            os.environ.update({_STARTUP_VARIABLE: users_startup} if users_startup else {})
        for name in list(os.environ):  # `set -a` exports the shell's variables and functions
            if name.removeprefix("BASH_FUNC_").startswith(PREFIX) or f"${PREFIX}" in os.environ[name]:
                del os.environ[name]


def restore_environment(order: ScriptOrder) -> None:
    """Takes back what the wrapper gave the script, unless the script has changed it. A launch gets its own."""
    for name, (ours, original) in order.variables.items():
        if name == VARIABLE and name in os.environ and os.environ[name] != ours:
            entries = os.environ[name].split(os.pathsep)
            os.environ[name] = os.pathsep.join(entry for entry in entries if entry != ours.split(os.pathsep)[0])
        elif os.environ.get(name) == ours:
            del os.environ[name]
            os.environ.update({} if original is None else {name: original})


def launch_folders(folder: Path) -> list[Path]:
    return sorted(folder.glob(LAUNCH_FOLDER.format("*")), key=lambda path: (len(path.name), path.name))


def adopt_launch(folder: Path, script: RunRecord) -> RunRecord:
    """Moves the files of the script's main launch up into its folder, and returns the record of both together."""
    launches = {}
    for path in launch_folders(folder):
        with contextlib.suppress(InputError):
            launches[path] = read_run(path)
    has_own_steps = (folder / TRACES).exists()
    if not launches:
        return script if has_own_steps else replace(script, notes=[*script.notes, _NOT_CAUGHT])
    if has_own_steps and not any(map(_has_recording, launches)):
        return replace(script, notes=[*script.notes, _about_others(launches)])
    main = _main_launch(launches, script)
    launch, notes = launches.pop(main), list(script.notes)
    try:
        if has_own_steps:
            (folder / TRACES).replace(folder / f"script-{TRACES}")
        (folder / LOG).replace(folder / SCRIPT_LOG)
        for path in [path for path in main.iterdir() if path.name != RECORD]:
            path.replace(folder / path.name)
        (main / RECORD).unlink()
        main.rmdir()
    except OSError as error:
        notes.append(f"some of the launch's files are still in {main.name}: {error.strerror}")
    if launches:
        notes.append(_about_others(launches))
    # A script often ends with a command that succeeds, whatever became of its job.
    outcome = launch.outcome if script.outcome.succeeded and not launch.outcome.succeeded else script.outcome
    return replace(
        launch, command=script.command, environment=script.environment, outcome=outcome, notes=launch.notes + notes
    )


def _about_others(launches: dict[Path, RunRecord]) -> str:
    others = ", ".join(path.name for path in launches)
    return f"the script started other launches too, and their run folders are inside this one: {others}"


def _has_recording(folder: Path) -> bool:
    return (folder / TIMELINE).exists() or (folder / TRACES).exists()


def _main_launch(launches: dict[Path, RunRecord], script: RunRecord) -> Path:
    """The one that a failed script ended with; or else one with a recording; or else the longest."""
    last = list(launches)[-1]
    if not script.outcome.succeeded and not launches[last].outcome.succeeded:
        return last
    return max(launches, key=lambda path: (_has_recording(path), launches[path].outcome.seconds or 0))
