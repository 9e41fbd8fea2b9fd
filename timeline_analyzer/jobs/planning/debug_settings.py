"""The debug options that the wrapper turns on, and the lines of theirs that it keeps off the terminal."""

from __future__ import annotations

import shlex

from ...core.settings import Settings
from ...launchers.launch import Launch
from ...launchers.pytorch.common import TorchLaunch
from ...launchers.script import Script
from ...options.recording import PROOF_OF_MPI, PROOF_OF_NCCL
from ...options.values import c_number

_UCX_LEVELS_WITH_INFO = ("info", "debug", "trace", "req", "data", "async", "func", "poll")


def _nccl_debug_settings(own: Settings) -> tuple[dict[str, str], list[str], list[str]]:
    level, file = own.env.get("NCCL_DEBUG", ""), own.env.get("NCCL_DEBUG_FILE")
    remarks = []
    if file:
        remarks.append(
            f"NCCL_DEBUG_FILE keeps NCCL's lines out of job.log, so the report cannot show its transport or errors. "
            f"Remove it, or add --log {shlex.quote(file)} to `analyze` afterwards"
        )
    if level.upper() not in ("INFO", "TRACE"):
        if level:
            raised = f"raised NCCL_DEBUG from {level} to INFO, which shows the transport"
            remarks.append(f"{raised}; its lines go to {file or 'job.log'}")
        hidden = ["nccl"] if level.upper() in ("VERSION", "WARN") else ["nccl", "nccl-version"]
        # The user's subsystems were silent. At INFO, COLL or ALL would log every collective.
        return dict(PROOF_OF_NCCL.env), hidden, remarks
    needed = PROOF_OF_NCCL.env["NCCL_DEBUG_SUBSYS"]
    subsystems = own.env.get("NCCL_DEBUG_SUBSYS", needed)
    chosen = subsystems.upper().split(",")
    if not subsystems.startswith("^") and "ALL" not in chosen:
        subsystems = ",".join(dict.fromkeys(filter(None, chosen + needed.split(","))))
    return {"NCCL_DEBUG": level, "NCCL_DEBUG_SUBSYS": subsystems}, [], remarks


def debug_settings(launch: Launch, own: Settings) -> tuple[Settings, list[str], list[str]]:
    """Never lowers what the user asked for, and hides only what they did not ask for."""
    env, hidden, remarks = _nccl_debug_settings(own)
    mca, hidden = {}, ["exports", *hidden]
    may_use_mpi = not isinstance(launch, (Script, TorchLaunch))  # a script's launchers get their own options
    if may_use_mpi and own.env.get("UCX_LOG_LEVEL", "").lower() not in _UCX_LEVELS_WITH_INFO:
        env |= PROOF_OF_MPI.env
        hidden.append("ucx")
    if may_use_mpi and launch.has_mca:
        for name, value in PROOF_OF_MPI.mca.items():
            if name not in own.mca or (own.mca[name].isdecimal() and int(own.mca[name]) < c_number(value)):
                mca[name] = value
                hidden.append(name)
    elif "Intel" in launch.version and c_number(own.env.get("I_MPI_DEBUG", "")) < 4:
        env["I_MPI_DEBUG"] = "4"
        hidden.append("intel")
    if launch.NAME != "openmpi":  # the others give ranks pipes, on which Python holds its output until it exits
        env["PYTHONUNBUFFERED"] = own.env.get("PYTHONUNBUFFERED", "1")
    return Settings(mca, env), hidden, remarks
