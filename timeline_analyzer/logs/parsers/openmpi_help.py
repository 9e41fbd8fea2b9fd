"""Open MPI's help messages. They are hard-wrapped, and name their host some lines later."""

from __future__ import annotations

import re
from dataclasses import dataclass

from ..facts import Kind, LogFacts
from ..line import Line
from ..parser import Parser

# A fragment of each message, or its topic in a line that stands for repeats.
_HELP = {
    Kind.OPENIB_UNUSED: r"Module: OpenFabrics \(openib\)",
    Kind.OPENIB_NOT_ALLOWED: r"infiniband ports on a device are not used by default|openib.txt / ib port not selected",
    Kind.OPENIB_INIT_FAILED: r"error initializing an OpenFabrics device|openib.txt / error in device init",
    Kind.PORT_DOWN: r"no active ports detected|openib.txt / no active ports found",
    Kind.OPENIB_NO_CONNECTION_SCHEME: r"No OpenFabrics connection schemes reported|no cpcs for port"
    r"|An invalid CPC name was specified|cpc name not found",
    Kind.MEMLOCK: r"while trying to allocate some locked memory|Memlock limit:|openib.txt / init-fail-no-mem",
    Kind.QUEUES_REJECTED: r"BTL will (?:therefore )?be deactivated for this run"
    r"|receive queue configuration for the OpenFabrics devices on two nodes",
    Kind.MPI_UNREACHABLE: r"MPI processes are unable to reach each other",
    Kind.MPI_COMPONENT_FAILED: r"No components were able to be opened in the (?:pml|btl) framework"
    r"|A requested component was not found|PML \w+ cannot be selected",
}
_HELP_PATTERN = re.compile("|".join(f"(?P<{kind.name}>{pattern})" for kind, pattern in _HELP.items()))
# A message starts after a rule. An excerpt may lack that, so each fragment's first words count too.
_RULE = "-" * 70
_OPENING_WORDS = (
    *("OpenFabrics", "openib.txt", "infiniband ports", "error initializing", "no active ports", "CPC", "cpc"),
    *("while trying to", "locked memory", "Memlock", "BTL will", "receive queue", "MPI processes"),
    *("components were", "requested component", "cannot be selected"),
)
_OPENING = re.compile("|".join(map(re.escape, (_RULE, *_OPENING_WORDS))))
_HOST = re.compile(r"(?:Local host|Host): +([\w.-]{1,64})\s*$")
_TRIED = re.compile(r"(?:CPCs attempted|All possible valid names): +(\w[\w, ]*)")
_FULL_STOP = re.compile(r"[.!](?: |$)")
# The longest message names its host this many lines after its fragment.
_MOST_LINES = 30
# Other ranks' lines can come between a message's own.
_LINES_TO_READ = 5 * _MOST_LINES
_KEPT_CHARACTERS, _MOST_STREAMS = 200, 10_000


@dataclass
class _Message:
    kind: Kind
    line: Line  # its text is the sentence that holds the fragment, as far as it has been read
    is_whole: bool = False
    lines_read: int = 0

    def extend(self, words: str) -> None:
        self.lines_read += 1
        if not self.is_whole:
            stop = _FULL_STOP.search(words)
            self.line = self.line.with_text(f"{self.line.text} {words[: stop.end() if stop else None]}".strip())
            self.is_whole = bool(stop) or not words


class HelpParser(Parser):
    WORDS = (*_OPENING_WORDS, f"{_RULE}\n")

    def __init__(self, facts: LogFacts) -> None:
        super().__init__(facts)
        self._recent: dict[str, str] = {}
        self._open: dict[str, _Message] = {}

    def read(self, line: Line) -> None:
        words = " ".join(line.text[:300].split())
        if _OPENING.search(words):
            self.lines_wanted = _LINES_TO_READ
        before = self._recent.pop(line.stream, "")
        if tried := _TRIED.match(words):
            self.facts.note(Kind.OPENIB_TRIED, line, value=tried[1])
        if "-----" in words:
            self._close(line.stream)
        elif match := _HELP_PATTERN.search(f"{before} {words}"):
            self._close(line.stream)
            self._begin(match, len(before), line)
        else:
            self._go_on(line.stream, words)
            if words and len(self._recent) < _MOST_STREAMS:
                self._recent[line.stream] = f"{before} {words}"[-_KEPT_CHARACTERS:]
        if not self.lines_wanted:
            self.end_file()

    def end_file(self) -> None:
        self._recent.clear()
        for stream in list(self._open):
            self._close(stream)

    def _begin(self, match: re.Match[str], line_start: int, line: Line) -> None:
        """The quote starts with the fragment's sentence. A line with a prefix or a label stands alone."""
        text, kind = match.string, Kind[str(match.lastgroup)]
        stands_alone = match.start() > line_start and bool(re.match(r" (?:\[|Module:|Memlock)", text[line_start:]))
        start = line_start if stands_alone else text.rfind(". ", 0, match.start()) + 1
        if match.start() == line_start + 1:
            start = line_start
        stop = _FULL_STOP.search(text, match.end())
        quoted = line.with_text(text[start : stop.end() if stop else None].strip())
        self._open[line.stream] = _Message(kind, quoted, is_whole=bool(stop) or stands_alone)
        if len(self._open) > _MOST_STREAMS:
            self._close(line.stream)

    def _go_on(self, stream: str, words: str) -> None:
        if not (message := self._open.get(stream)):
            return
        if host := _HOST.match(words):
            self._close(stream, host[1])
        elif message.lines_read > _MOST_LINES:
            self._close(stream)
        elif not words.startswith("["):  # a verbose line, spliced in
            message.extend(words)

    def _close(self, stream: str, host: str = "") -> None:
        if message := self._open.pop(stream, None):
            self.facts.note(message.kind, message.line, host, "mpi")
