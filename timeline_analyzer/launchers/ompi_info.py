"""The MCA parameters that the user's own Open MPI knows."""

from __future__ import annotations

import os
import re
import shutil

from .detect import quiet_output
from .launch import Command, Launch


def installed_mca_names(launch: Launch) -> set[str]:
    """Takes 0.3 s, so ask only about names that the catalogue lacks. Empty if there is no ompi_info."""
    launcher = shutil.which(launch.executable, path=launch.shell.get("PATH")) or ""
    beside = os.path.join(os.path.dirname(launcher), "ompi_info")
    tool = beside if launcher and os.path.exists(beside) else "ompi_info"
    listing = quiet_output(Command([tool, "--all", "--parsable", "--internal"], launch.env))
    return set(re.findall(r":(?:param|synonym:name):(\w+)(?::value:|$)", listing, re.MULTILINE))
