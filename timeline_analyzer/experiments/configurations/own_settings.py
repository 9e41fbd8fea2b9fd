"""All that a job's user and their site have set, wherever they wrote it."""

from __future__ import annotations

import contextlib
import os
import re
from collections.abc import Mapping, Sequence

from ...analysis import Study
from ...core.settings import Settings
from ...launchers.launch import Launch, split_environment
from ...launchers.mpi.openmpi_files import file_parameters
from ...streams import text_of

_ASSIGNMENT = re.compile(r"(?m)^[ \t]*((?:NCCL|UCX)_\w+)[ \t]*=[ \t]*(.*?)\s*$")


def own_settings(launch: Launch, baseline: Study) -> Settings:
    """The files are this host's. The baseline's log adds what other hosts, a container or the program have set.

    A variable that is not forwarded counts too, since it holds for the ranks on this host.
    """
    shell, given = launch.shell, launch.settings_of_the_program()
    recorded = baseline.record.settings if baseline.record else Settings()  # of the launcher that a script called
    mpirun = launch.executable if launch.NAME == "openmpi" else "mpirun"
    mca_files = file_parameters(mpirun, shell, given.mca) if launch.has_mca else {}
    variables = shell | given.env | recorded.env
    in_files = Settings(mca_files, _read(_nccl_files(variables)) | _read(_ucx_files(variables)))
    return in_files | split_environment(shell) | given | recorded | baseline.facts.settings


def _nccl_files(variables: Mapping[str, str]) -> list[str]:
    users = variables.get("NCCL_CONF_FILE") or os.path.join(variables.get("HOME", "/"), ".nccl.conf")
    return ["/etc/nccl.conf", users]


def _ucx_files(variables: Mapping[str, str]) -> list[str]:
    folders = ["/etc/ucx", variables.get("HOME"), variables.get("UCX_CONFIG_DIR"), "."]
    return [os.path.join(folder, "ucx.conf") for folder in folders if folder]


def _read(paths: Sequence[str]) -> dict[str, str]:
    """A later file wins."""
    values: dict[str, str] = {}
    for path in filter(os.path.isfile, paths):
        with contextlib.suppress(OSError), open(path, "rb") as file:
            values.update(_ASSIGNMENT.findall(text_of(file.read())))
    return values
