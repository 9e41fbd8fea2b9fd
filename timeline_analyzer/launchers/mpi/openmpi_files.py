"""What Open MPI's own files say, where that changes how its command must be written."""

from __future__ import annotations

import contextlib
import os
import re
import shutil
from collections.abc import Iterator, Mapping
from pathlib import Path

from ...streams import text_of

_PARAMETER = re.compile(r"(?m)^[ \t]*(?:--?mca[ \t]+)?(\w+)[ \t]*[= \t][ \t]*(.*?)[ \t]*$")


def file_parameters(executable: str, shell: Mapping[str, str], mca: Mapping[str, str]) -> dict[str, str]:
    """The first file that sets a parameter wins."""
    named = mca.get("mca_base_param_files") or mca.get("mca_param_files")
    usual = [Path(shell.get("HOME", "/"), ".openmpi", "mca-params.conf")]
    usual += [folder / "openmpi-mca-params.conf" for folder in _system_folders(executable, shell)]
    parameters: dict[str, str] = {}
    for path in map(Path, re.split("[,:]", named)) if named else usual:
        parameters = {name: value.strip('"') for name, value in _PARAMETER.findall(_content_of(path))} | parameters
    return parameters


def has_default_hosts(executable: str, shell: Mapping[str, str]) -> bool:
    names = ("openmpi-default-hostfile", "prte-default-hostfile")
    texts = (_content_of(folder / name) for folder in _system_folders(executable, shell) for name in names)
    return any(re.search(r"(?m)^[ \t]*[^#\s]", text) for text in texts)


def _system_folders(executable: str, shell: Mapping[str, str]) -> Iterator[Path]:
    found = shutil.which(executable, path=shell.get("PATH"))
    if prefix := shell.get("OPAL_PREFIX") or (found and str(Path(os.path.realpath(found)).parents[1])):
        yield Path("/etc/openmpi") if prefix == "/usr" else Path(prefix, "etc")


def _content_of(path: Path) -> str:
    with contextlib.suppress(OSError):
        return text_of(path.read_bytes())
    return ""
