"""Python's tracebacks, also when the lines of several ranks are mixed."""

from __future__ import annotations

import re

from ...core.stacks import Frame, Frames, is_the_recorders
from ..line import Line
from .rules import Role, Rule

WORDS = ("Traceback (most", "Error", "Exception", "Error in atexit", "Logging error")
RAISED, IGNORED = Rule(Role.CAUSE), Rule(Role.HINT)

_START = re.compile(r"Traceback \(most recent call last\)")
# Python prints these tracebacks, and goes on.
_IGNORING = re.compile(r"Exception ignored|Error in atexit|--- Logging error|Exception in thread")
_USUAL_NAME = r"(?:\w+\.)*(?:[A-Z]\w*)?(?:Error|Exception)"
_AT_THE_START = re.compile(rf"(?!Error\b){_USUAL_NAME}(?:: |:?\s*$)")
_ANYWHERE = re.compile(rf"(?:^|(?<=[\s:\]|)]))(?!Error\b){_USUAL_NAME}(?:: |:?\s*$)")
_ANY_NAME = re.compile(r"(?:[a-z_]\w*\.)*[A-Z][a-z]\w*(?:: |\s*$)")
_FRAME = re.compile(r'File "[^"]*", line \d')
# The traceback of an exception that nothing caught starts in one of these functions.
_OUTERMOST_FRAME = re.compile(r", in (?:<module>|_run_module_as_main|_bootstrap\w*)\s*$")
_WHOLE_FRAME = re.compile(r'File "([^"]*)", line (\d{1,9}), in (\S+)\s*$')
_MOST_FRAMES, _MOST_STREAMS = 100, 4096
_SOURCE = re.compile(r"(?<![\w'\"])(?:raise [\w.]+(?:\(|\s*$| from )|except [\w.(].*:\s*$)|\bframe #\d+: ")
# Frames of deep models, from many ranks at once, can take this many lines.
_LONGEST_TRACEBACK = 3000


def is_source_code(text: str) -> bool:
    """Such a line can hold the words of an error without being one."""
    return bool(_FRAME.search(text) or _SOURCE.search(text))


class TracebackFrames:
    """The frames of the open traceback of each rank that the launcher has tagged, or of all untagged ones together."""

    def __init__(self) -> None:
        self._open: dict[str, list[list[Frame]]] = {}
        self._mixed: set[str] = set()

    def read(self, line: Line) -> None:
        if _START.search(line.text):
            if line.stream in self._open:
                self._mixed.add(line.stream)
            if line.stream in self._open or len(self._open) < _MOST_STREAMS:
                self._open[line.stream] = [*self._open.get(line.stream, [])[-_MOST_STREAMS:], []]
        elif line.stream in self._open and (found := _WHOLE_FRAME.search(line.text)):
            frames = self._open[line.stream][-1]
            if not is_the_recorders(found[1]):
                frames.append(Frame(found[1], int(found[2]), found[3]))
            del frames[:-_MOST_FRAMES]

    def take(self, stream: str) -> Frames:
        """At the line of its exception."""
        if stream not in self._open:
            return ()
        frames, is_mixed = self._open[stream].pop(), stream in self._mixed
        if not self._open[stream]:
            del self._open[stream]
            self._mixed.discard(stream)
        return () if is_mixed else tuple(frames)


class Tracebacks:
    def __init__(self) -> None:
        self._open = 0  # tracebacks whose exception has not come yet
        self._ignored = 0  # those of them that end no process
        self._last_number = 0
        self._lines_since_frame = 0
        self._warning_number: int | None = None
        self._follows_warning = False  # true of the last traceback, until its first frame has come
        self.prefix = ""  # what stood in front of the last traceback's first line

    def note_warning(self, number: int) -> None:
        """A logger prints the traceback of a handled exception on the lines after its warning."""
        self._warning_number = number

    def starts(self, text: str, number: int) -> bool:
        is_frame = bool(_FRAME.search(text))
        self._lines_since_frame = 0 if is_frame else self._lines_since_frame + 1
        if is_frame and self._follows_warning:
            self._follows_warning = False
            if not _OUTERMOST_FRAME.search(text):
                self._ignored = max(self._ignored, 1)
        if number - self._last_number > _LONGEST_TRACEBACK:
            self._open = self._ignored = 0
        start, ignoring = _START.search(text), _IGNORING.search(text)
        if start:
            self._open += 1
            self.prefix = text[: start.start()]
            self._follows_warning = self._warning_number in (number - 1, number)
        if ignoring:
            self._ignored += 1
        if start or ignoring:
            self._last_number = number
        return bool(start or ignoring)

    def exception_in(self, text: str) -> tuple[Rule, int] | None:
        """The rule for a line that names an exception, and where that name starts."""
        match = _AT_THE_START.match(text)
        if self._open and not match:
            follows_a_frame = self._lines_since_frame <= 3 and not _START.search(text)
            match = _ANYWHERE.search(text) or (_ANY_NAME.match(text) if follows_a_frame else None)
        if not match:
            return None
        self._open = max(self._open - 1, 0)
        if self._ignored:
            self._ignored -= 1
            return IGNORED, match.start()
        return RAISED, match.start()

    @property
    def is_open(self) -> bool:
        return self._open > 0
