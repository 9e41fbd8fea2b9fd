"""The words on a progress bar. A frame is one drawing of the bar."""

from __future__ import annotations

import re
from functools import lru_cache
from typing import NamedTuple

# No job makes so many steps in a second. Such a bar counts bytes, rows or tokens.
MOST_STEPS_A_SECOND = 5000

_END = re.compile(r"(?:/s|s/[a-z]{2,5})(?:, [^\]]{0,1000})?\]")
_COUNTER = re.compile(r"(?<!\d)\d{1,3}%|\||(?<![\d/])\d+(?:/\d+ \d|[a-z]{2,5} \[)")
_LONGEST_TITLE = 120
_NAMED_FIGURE = re.compile(r"(?<![\w@/])[\w@/]+[:= ]+-?(?:\d+\.\d+(?:e[+-]?\d+)?|\de-\d+|nan\b|inf\b)")
_TRAINING = re.compile(r"(?i)train|epoch|\b(?:step|iter|iteration)s?\b|fine.?tun|\btuning")
_EPOCHS = re.compile(r"(?i)\W*(?:train(?:ing)? )?epochs?\W*")
_OTHER_WORK = re.compile(
    r"(?i)eval|valid|\bval\b|test|sanity|predict|infer|load|shard|fetch|tokeni|\bmap\b|filter|generat|pack|split|cach"
    r"|extract|process|convert|sampling|warm"
)


class Title(NamedTuple):
    words: str  # without the figures, which change while the bar runs
    names_training: bool
    names_other_work: bool
    names_only_epochs: bool  # as "Epoch" does, and "Epoch 3" does not


def split_frames(text: str) -> list[str]:
    """A bar does not end its line, so the job's next words follow it. A pasted log may have all frames in one line."""
    first = _END.search(text) if "]" in text else None
    if not first or first.end() == len(text):
        return [text]
    ends = [found.end() for found in _END.finditer(text)]
    parts = (text[start:end] for start, end in zip([0, *ends], [*ends, len(text)], strict=True))
    return [part for part in parts if part.strip()]


def title_of(frame: str) -> Title:
    counter = _COUNTER.search(frame)
    return _title(frame[: counter.start() if counter else 0].rstrip()[-_LONGEST_TITLE:])


@lru_cache(maxsize=64)
def _title(text: str) -> Title:
    words = re.sub(r"[\d\W]+", " ", _NAMED_FIGURE.sub("", text)).strip()
    return Title(words, bool(_TRAINING.search(words)), bool(_OTHER_WORK.search(words)), bool(_EPOCHS.fullmatch(text)))
