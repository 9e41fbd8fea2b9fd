"""Picks the error that a job died of, from among those that followed from it."""

from __future__ import annotations

from collections.abc import Sequence

from msgspec import Struct

from ...logs.errors.record import LoggedError
from ...logs.errors.rules import Role

# Python prints an error that was raised while it handled another one within this many lines.
_CHAIN_LINES = 80
# One message can take this many lines.
_MESSAGE_LINES = 3
# The message of a failed Horovod operation comes many lines after these words.
_TENSORFLOWS_HEADING = "UnknownError: Graph execution error"
# Where no time tells which of several files' errors came first, the one that says most is taken.
_ORDER_OF_ROLES = (Role.CAUSE, Role.ERROR, Role.END, Role.HINT, Role.FOLLOWS)


class FirstError(Struct, frozen=True):
    error: LoggedError
    rival: LoggedError | None = None  # another file's first error, where no time shows which came first


def first_error(errors: Sequence[LoggedError], has_died: bool) -> FirstError | None:
    """`errors` are in the order of their files and lines. `has_died` says that a line or the exit status shows it."""
    standing = [error for error in errors if not error.survived]
    consequences = _with_role(standing, Role.FOLLOWS)
    candidates = _without_later_errors(_with_role(standing, Role.CAUSE, Role.END, Role.ERROR), consequences)
    candidates = [error for error in candidates if not _introduces(error, consequences)]
    if _with_role(candidates, Role.CAUSE):
        candidates = [error for error in candidates if error.rule.name or error.rule.role is Role.CAUSE]
    if candidates:
        first = _earliest(candidates)
        return FirstError(_explained(first.error, candidates), first.rival)

    if from_outside := _ended_from_outside(standing):
        return FirstError(from_outside)
    known = [error for error in consequences if error.rule.name and not error.rule.from_outside]
    overtaken = _overtaken(errors, consequences) if has_died else None
    if overtaken and (not known or any(_is_soon_after(overtaken, error) for error in standing)):
        return FirstError(overtaken)
    if known:
        return FirstError(_earliest(known).error)
    hints = _with_role(standing, Role.HINT)
    if consequences:
        first = _earliest([error for error in consequences if not error.rule.from_outside] or consequences)
        reason = _hint_just_before(first.error, hints + _with_role(standing, Role.CLUE))
        # mpirun can print its first banner before the rank's last words, and its summary after them.
        reason = reason or _hint_just_before(consequences[-1], hints)
        # And it can lose that summary.
        last_words = (hint for hint in hints if hint.ends_log and _is_soon_after(consequences[-1], hint))
        return FirstError(reason or next(last_words, first.error))
    return FirstError(next((hint for hint in hints if hint.ends_log), hints[-1])) if hints else None


def _ended_from_outside(standing: list[LoggedError]) -> LoggedError | None:
    """Only if no process is known to have failed by itself. Ranks that then lose their peers are no such ones."""
    firsts = {error.line.file: error for error in reversed(standing) if error.rule.role is not Role.CLUE}
    if not all(error.rule.name or error.rule.role is Role.HINT for error in firsts.values()):
        return None
    signalled = [error for error in reversed(firsts.values()) if error.rule.from_outside]
    return _by_time(signalled) if signalled else None


def _with_role(errors: Sequence[LoggedError], *roles: Role) -> list[LoggedError]:
    return [error for error in errors if error.rule.role in roles]


def _is_soon_after(first: LoggedError, later: LoggedError) -> bool:
    return later.line.file == first.line.file and 0 < later.line.number - first.line.number <= _CHAIN_LINES


def _introduces(error: LoggedError, consequences: list[LoggedError]) -> bool:
    """Whether it is only TensorFlow's heading of a message that says that another rank has gone."""
    if _TENSORFLOWS_HEADING not in error.words:
        return False
    return any(later.rule.name and _is_soon_after(error, later) for later in consequences)


def _without_later_errors(candidates: list[LoggedError], consequences: list[LoggedError]) -> list[LoggedError]:
    """A library that has lost its peer fails in many ways afterwards."""
    since = {error.origin[:2]: error.line.number for error in reversed(consequences) if error.origin.pid}
    return [
        error
        for error in candidates
        if error.rule.role is not Role.ERROR or error.line.number <= since.get(error.origin[:2], error.line.number)
    ]


def _earliest(errors: list[LoggedError]) -> FirstError:
    by_file: dict[str, list[LoggedError]] = {}
    for error in errors:
        by_file.setdefault(error.line.file, []).append(error)
    firsts = [_by_time(of_file) for of_file in by_file.values()]
    clocks = {error.origin.time.clock if error.origin.time else None for error in firsts}
    if len(clocks) == 1 and None not in clocks:
        return FirstError(_by_time(firsts))
    has_a_known_one = any(error.rule.name for error in firsts)
    telling = [error for error in firsts if error.rule.name or error.rule.role is not Role.ERROR or not has_a_known_one]
    first = min(telling, key=lambda error: _ORDER_OF_ROLES.index(error.rule.role))
    rivals = (error for error in firsts if error.rule.role is first.rule.role and not is_alike(error, first))
    return FirstError(first, next(rivals, None))


def _by_time(errors: list[LoggedError]) -> LoggedError:
    """Ranks buffer their output, so a log's order can be wrong. If its first error has a time, times decide."""
    first = errors[0]
    for error in errors:
        time, earliest = error.origin.time, first.origin.time
        if time and earliest and time.clock == earliest.clock and time.seconds < earliest.seconds:
            first = error
    return first


def _explained(first: LoggedError, candidates: list[LoggedError]) -> LoggedError:
    """An error that no rule knows is often the first line of one that a rule does know."""
    if first.rule.name:
        return next(
            (error for error in candidates if first.rule.unless and error.rule.name == first.rule.unless), first
        )
    for error in candidates:
        is_near = _is_soon_after(first, error)
        is_same_writer = error.origin.host in ("", first.origin.host) and error.origin.rank in (None, first.origin.rank)
        # An exception can be the true cause of a later timeout. A library's remark, or the line just before, is none.
        is_its_message = error.line.number - first.line.number <= _MESSAGE_LINES and not error.rule.any_level
        says_little = first.rule.role is Role.ERROR or is_its_message
        is_as_telling = error.rule.role in (Role.CAUSE, first.rule.role) or (says_little and not error.rule.signals)
        if is_near and is_same_writer and error.rule.name and is_as_telling:
            return error
    return first


def _overtaken(errors: Sequence[LoggedError], consequences: list[LoggedError]) -> LoggedError | None:
    """Other ranks flush their old output when they are ended. That looks like progress after the fatal error."""
    fatal = [error for error in _with_role(errors, Role.CAUSE) if error.survived]
    if not fatal or any(error.stretch > fatal[-1].stretch + 1 for error in consequences):
        return None
    return next(error for error in fatal if error.stretch == fatal[-1].stretch)


def _hint_just_before(death: LoggedError, hints: list[LoggedError]) -> LoggedError | None:
    in_file = [hint for hint in hints if hint.line.file == death.line.file]
    return next((hint for hint in in_file if 0 < death.line.number - hint.line.number <= _CHAIN_LINES // 4), None)


def is_alike(one: LoggedError, other: LoggedError) -> bool:
    if one.rule.name or other.rule.name:
        return one.rule.name == other.rule.name
    return one.words.partition(":")[0] == other.words.partition(":")[0]
