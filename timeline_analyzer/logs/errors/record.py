"""An error that a log shows."""

from __future__ import annotations

from dataclasses import dataclass

from ...core.stacks import Frames
from ..line import Line
from .origin import Origin
from .rules import Role, Rule


@dataclass
class LoggedError:
    rule: Rule
    line: Line
    words: str  # the line from where its error starts
    origin: Origin
    stretch: int  # errors share this number if the log shows no progress between them
    survived: bool = False  # the log shows progress after it
    ends_log: bool = False  # it is on one of its file's last lines
    is_exception: bool = False  # Python's
    frames: Frames = ()  # of its traceback, unless other ranks' lines were mixed into that

    @property
    def proves_death(self) -> bool:
        """False for what a program may have caught and printed. That looks the same as what ends it."""
        if self.rule.often_handled:
            return bool(self.origin.pid) and not self.is_exception  # only NCCL's, MPI's and UCX's lines have a pid
        if self.is_exception and self.rule.role is Role.CAUSE:
            return False
        return self.rule.role.may_be_fatal
