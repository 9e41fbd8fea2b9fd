"""One line of a log."""

from __future__ import annotations

from msgspec import Struct

_QUOTED_CHARACTERS = 200


class Line(Struct, frozen=True, gc=False):
    file: str
    number: int
    text: str  # without the launcher's prefix
    stream: str = ""  # the launcher's tag, where there is one
    stamp: str = ""  # the time that stood in front of the line, where there was one

    def with_text(self, text: str) -> Line:
        return Line(self.file, self.number, text, self.stream, self.stamp)

    def shortened(self) -> Line:
        most = 2 * _QUOTED_CHARACTERS
        return self if len(self.text) <= most else self.with_text(self.text[:most])

    def quote(self) -> str:
        text = " ".join(self.text.split())
        if len(text) > _QUOTED_CHARACTERS:
            text = f"{text[:_QUOTED_CHARACTERS]}..."
        return f"{self.file}:{self.number}: {text}"


def short_name(host: str) -> str:
    """NCCL cuts a host's name at the first dot, so facts do too."""
    return host if host[:1].isdigit() else host.partition(".")[0]
