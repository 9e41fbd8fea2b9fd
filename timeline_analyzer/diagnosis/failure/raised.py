"""Where the first error was raised: by the ranks' own notes, or else by the log's traceback."""

from __future__ import annotations

from collections.abc import Sequence

from ...core.snapshot import Raised
from ...logs.errors.record import LoggedError


def who_raised(error: LoggedError, raised: Sequence[Raised]) -> list[Raised]:
    """The ranks that raised this exception, the earliest first.

    Ranks that fail as a result often raise the same type. So its line must fit too, where the log shows that.
    """
    kind = error.words.partition(":")[0].strip().rpartition(".")[2]
    fitting = [one for one in raised if one.error == kind and one.frames] if error.is_exception else []
    if error.frames:
        fitting = [one for one in fitting if one.frames[-1] == error.frames[-1]]
    elif len({one.frames[-1] for one in fitting}) > 1:
        first = min(fitting, key=lambda one: one.time)
        fitting = [one for one in fitting if one.frames[-1] == first.frames[-1]]
    return sorted(fitting, key=lambda one: one.time)
