"""JAX's profiler as a source."""

from __future__ import annotations

import os
import re
from collections.abc import Sequence
from pathlib import Path

from ...core.context import JobContext
from ...core.errors import InputError
from ...core.frameworks import JAX
from ...recording.recording import Recording
from ...store.run import XLA_PROFILE
from ...streams import Progress, Source, plain_name, plain_or_compressed
from ..reader import PathLike, Reader

# The profiler writes FOLDER/plugins/profile/DATE/HOST.xplane.pb. Each process may have a folder of its own.
_PLACES = ("", "*/", "profile/*/", "plugins/profile/*/", "*/plugins/profile/*/", "*/*/plugins/profile/*/")
# Beside it, the profiler writes this for a trace viewer. It lacks the HLO and the time of day.
_FOR_A_VIEWER, _HEAD_BYTES = ".trace.json", 1 << 18
_OF_XLA = re.compile(rb'"name"\s*:\s*"/(?:host:CPU|device:[GT]PU)|"hlo_(?:op|module)"|"highres-ticks"')


class JaxProfiles(Reader):
    framework = JAX

    def recognises(self, path: PathLike) -> bool:
        if not os.path.isfile(path):
            return False
        return plain_name(path).endswith(XLA_PROFILE) or _is_for_a_viewer(path)

    def files_in(self, folder: Path) -> list[Path]:
        for ending in (XLA_PROFILE, _FOR_A_VIEWER):
            for place in _PLACES:
                if found := list(filter(self.recognises, sorted(folder.glob(f"{place}[!.]*{ending}*")))):
                    return found
        return []

    def read(self, paths: Sequence[PathLike], context: JobContext, progress: Progress | None) -> Recording:
        from .job import read_profiles  # every command asks each source, so it must be quick to import

        profiles = list({os.path.realpath(path): path for path in map(_profile_of, paths)}.values())
        return read_profiles(profiles, context, progress)


def _is_for_a_viewer(path: PathLike) -> bool:
    return plain_name(path).endswith(_FOR_A_VIEWER) and bool(_OF_XLA.search(next(Source(path).blocks(_HEAD_BYTES))))


def _profile_of(path: PathLike) -> PathLike:
    name = plain_name(path)
    if name.endswith(XLA_PROFILE):
        return path
    beside = Path(path).with_name(name.removesuffix(_FOR_A_VIEWER) + XLA_PROFILE)
    if profile := plain_or_compressed(beside):
        return profile
    raise InputError(f"{os.fspath(path)} is JAX's trace for a viewer: give {beside.name}, which JAX wrote beside it")


READER = JaxProfiles()
