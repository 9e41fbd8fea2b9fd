"""Where in the user's own code a call comes from, and which training libraries it passes through."""

from __future__ import annotations

import os
import sys
from collections.abc import Iterator
from types import FrameType

_OF_LIBRARIES = (os.path.dirname(os.__file__) + os.sep, os.path.dirname(os.path.dirname(__file__)) + os.sep, "<")
_PACKAGE_FOLDERS = ("/site-packages/", "/dist-packages/")
_LIBRARY_OF_MODULE = {
    "lightning.pytorch.": "lightning",
    "pytorch_lightning.": "lightning",
    "transformers.trainer": "trainer",
}


def _callers() -> Iterator[FrameType]:
    frame: FrameType | None = sys._getframe()
    while frame:
        yield frame
        frame = frame.f_back


def _is_the_users(file: str) -> bool:
    return not file.startswith(_OF_LIBRARIES) and not any(folder in file for folder in _PACKAGE_FOLDERS)


def users_frames() -> list[tuple[str, int]]:
    """The file and the line of each running call that lies in no installed package. The innermost comes first."""
    return [
        (frame.f_code.co_filename, frame.f_lineno) for frame in _callers() if _is_the_users(frame.f_code.co_filename)
    ]


def calling_libraries() -> set[str]:
    modules = {str(frame.f_globals.get("__name__")) for frame in _callers()}
    return {name for start, name in _LIBRARY_OF_MODULE.items() if any(module.startswith(start) for module in modules)}
