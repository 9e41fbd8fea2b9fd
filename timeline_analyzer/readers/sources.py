"""Finds the sources, and the one that a file is of. A source is a folder here with a `source.py`."""

from __future__ import annotations

from functools import cache
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from pkgutil import iter_modules

from .reader import PathLike, Reader


@cache
def _readers() -> list[Reader]:
    folders = [found.name for found in iter_modules(import_module(__package__).__path__) if found.ispkg]
    modules = [f"{__package__}.{name}.source" for name in folders]
    readers = [import_module(name).READER for name in modules if find_spec(name)]
    return sorted(readers, key=lambda reader: reader.has_no_mark)


def reader_of(path: PathLike) -> Reader | None:
    """None for a log."""
    return next((reader for reader in _readers() if reader.recognises(path)), None)


def files_in(folder: Path) -> tuple[Reader | None, list[Path]]:
    """The first source that has files there, and those files."""
    found = ((reader, reader.files_in(folder)) for reader in _readers())
    return next((entry for entry in found if entry[1]), (None, []))
