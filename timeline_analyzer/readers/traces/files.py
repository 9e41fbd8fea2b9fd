"""Reduces a job's files to their ranks. A file that cannot be read costs only its own ranks."""

from __future__ import annotations

from collections.abc import Sequence

from ...core.errors import InputError
from ...core.units import counted
from ...streams import Progress
from ..pool import Read, Result, read_each
from ..reader import PathLike


def reduce_files(
    read: Read[list[Result]], paths: Sequence[PathLike], progress: Progress | None
) -> tuple[list[Result], list[str]]:
    """Also returns a remark on the files that were left out."""
    outcomes = read_each(read, paths, progress)
    errors = [outcome for outcome in outcomes if isinstance(outcome, InputError)]
    if len(errors) == len(outcomes):
        raise errors[0]
    ranks = [rank for outcome in outcomes if not isinstance(outcome, InputError) for rank in outcome]
    if not errors:
        return ranks, []
    which = "" if len(errors) == 1 else " This is the first:"
    return ranks, [f"{counted(len(errors), 'file')} could not be read.{which} {errors[0]}."]
