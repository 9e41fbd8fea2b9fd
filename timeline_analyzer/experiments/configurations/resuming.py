"""Lets a sweep resume although a shipped sweep file has changed since it was begun."""

from __future__ import annotations

from collections.abc import Sequence

from ...store.sweep_file import SweepFile, is_shipped, read_sweep_file
from ...store.sweep_record import Configuration
from .grid import Flags, choices_in, grids_of, values_of


def is_same_request(
    stored: Sequence[Configuration], wanted: Sequence[Configuration], files: Sequence[str], flags: Flags
) -> bool:
    """Whether these files and flags, which now give `wanted`, may have given `stored` in an earlier release.

    A record does not name its files. So the settings must be those of the files, and the flags' values the same.
    """
    if not files or not all(map(is_shipped, files)):
        return False
    stored_values, wanted_values = _values_by_name(stored), _values_by_name(wanted)
    if not stored_values.keys() <= wanted_values.keys():
        return False
    for file in files:
        names = _names_in([read_sweep_file(file)], Flags())
        if 2 * len(names & stored_values.keys()) < len(names):
            return False
    of_the_flags = _names_in([], flags) if flags.mca or flags.env or flags.args else set()
    return all(stored_values.get(name) == wanted_values[name] for name in of_the_flags)


def _names_in(files: Sequence[SweepFile], flags: Flags) -> set[str]:
    return {name for choice in choices_in(grids_of(files, flags)) for name in values_of(choice)}


def _values_by_name(configurations: Sequence[Configuration]) -> dict[str, set[str]]:
    values: dict[str, set[str]] = {}
    for configuration in configurations:
        for name, value in values_of(configuration).items():
            values.setdefault(name, set()).add(value)
    return values
