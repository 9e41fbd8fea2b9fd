"""Keeps passwords and tokens out of what is stored or shown.

A process learns the values once, from its environment and its command, and `known_secrets()` holds them. They are
removed where text leaves the process: `store/files.py`, the job's log, and `commands/output.py`. Logs and records
also lose them as they are read, before any text is cut short.
"""

from __future__ import annotations

import contextlib
import os
import re
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import cache, lru_cache
from typing import TYPE_CHECKING, Any

from .secret_forms import SIGNS, WHOLE_SIGN, Found, secrets_in_text, secrets_in_words
from .secret_names import holds_a_secret
from .secret_values import LONG_VALUE, needles, spans_of, spellings

if TYPE_CHECKING:
    from ahocorasick_rs import BytesAhoCorasick

# It makes a letter's two cases equal, and keeps each byte in its place.
Fold = Callable[[bytes], bytes]

# It can hold any variable, with its value.
ENV_LIST_VARIABLE = "OMPI_MCA_mca_base_env_list"
PLACEHOLDER = re.compile(r"\$\{(\w+)\}")
# Fields whose words the program reads. They stay, even if a secret or a host is called so.
FIXED_FIELDS = (
    *("id", "severity", "cause", "caused_by", "status", "state", "verdict", "basis", "kind", "event", "part"),
    *("measure", "metric", "launcher"),
)
_FIELDS_OF_SETTINGS = ("env", "mca", "args", "environment")

# Each value slows the search, and a log may hold any number of them.
_MOST_VALUES_FROM_TEXT = 200
_LONGEST_SIGN = max(map(len, SIGNS))
_LARGEST_SCRIPT_BYTES = 1 << 18
# As in "ms per token 1.2", which some jobs print on every line.
_WORD_OF_A_SENTENCE = re.compile(rb"(?<= )(?<!mca )(?<!env )(?:token|key|pass) [\w|(]")
# As in "'mean_token_accuracy': 0.71", or NCCL's "fifoRkey=0x1f00".
# A figure is no secret, and reading such a line in full is slow.
_NAME_OF_A_FIGURE = re.compile(
    rb"""(?:token|key)[\w.-]{0,40}['"]?(?:: |=)(?:\d{1,12}(?:\.\d+)?|0x[\da-f]{1,8})(?:,? |}|\r?\n)"""
)


def placeholder(name: str) -> str:
    """What stands for a secret's value. A pasted command then takes the value from the shell."""
    with_gaps = re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name.lstrip("-"))
    return "${" + re.sub(r"\W", "_", with_gaps).upper() + "}"


class Secrets:
    def __init__(self, names: Mapping[str, str] | None = None) -> None:
        self.names = dict(names or {})  # by each spelling of each value
        self._lock = threading.Lock()

    def add(self, names: Mapping[str, str]) -> None:
        """The first name of a value stays. The dictionary is replaced, since other threads may be reading it."""
        with self._lock:
            self.names = {**names, **self.names}

    def learn(self, name: str, value: str) -> None:
        if value not in self.names:
            self.add(dict.fromkeys(spellings(value), name))

    def learn_settings(self, settings: Mapping[str, str]) -> None:
        for name, value in settings.items():
            if holds_a_secret(name, value):
                self.learn(name, value)
        self.learn_words(list(settings.values()))

    def learn_words(self, words: Sequence[str]) -> None:
        for word, places in zip(words, secrets_in_words(words), strict=True):
            for start, end, name in places:
                self.learn(name, word[start:end])
            self._learn_from_text(word, secrets_in_text(word))

    def learn_files(self, paths: Iterable[str]) -> None:
        """From those that are small files, such as a script or a program's settings."""
        for path in paths:
            with contextlib.suppress(OSError, ValueError):
                if os.path.isfile(path) and os.path.getsize(path) <= _LARGEST_SCRIPT_BYTES:
                    with open(path, "rb") as file:
                        self.log(file.read(_LARGEST_SCRIPT_BYTES))

    def _learn_from_text(self, text: str, places: Iterable[Found]) -> None:
        """What follows a name in free text may be an ordinary word, which must stay elsewhere."""
        for start, end, name in places:
            value = text[start:end]
            is_mixed = re.search(r"\d", value) and re.search(r"[A-Za-z]", value)
            if is_mixed and len(value) >= LONG_VALUE and len(self.names) < _MOST_VALUES_FROM_TEXT:
                self.learn(name, value)

    def text(self, text: str) -> str:
        """Without the known values, and without those that the text itself names as secrets."""
        named = secrets_in_text(text)
        self._learn_from_text(text, named)
        return self._with_placeholders(text, named)

    def words(self, words: Sequence[str]) -> list[str]:
        return list(map(self._with_placeholders, words, secrets_in_words(words)))

    def _with_placeholders(self, text: str, named: Iterable[Found] = ()) -> str:
        """Places that overlap become one. The name that the text gives comes before the one that was learnt."""
        known = [Found(*span, name) for value, name in self.names.items() for span in spans_of(value, text)]
        if known:
            taken = {place for found in PLACEHOLDER.finditer(text) for place in range(*found.span())}
            known = [found for found in known if found.start not in taken]
        parts, copied_to = [], 0
        for start, end, name in sorted([*named, *known], key=lambda found: found.start):
            if start >= copied_to:
                parts += [text[copied_to:start], placeholder(name)]
            copied_to = max(copied_to, end)
        return "".join([*parts, text[copied_to:]])

    def setting(self, name: str, value: str) -> str:
        if holds_a_secret(name, value) and not value.startswith("${"):
            return placeholder(name)
        return self.text(value)

    def log(self, block: bytes, fold: Fold = bytes.lower) -> bytes:
        """For whole lines. Only those that may hold a secret are decoded, and all other bytes stay as they are."""
        parts, copied_to = [], 0
        for start, end in lines_with_signs(block, fold):
            parts += [block[copied_to:start], os.fsencode(self.text(os.fsdecode(block[start:end])))]
            copied_to = end
        return self.without_known_values(b"".join([*parts, block[copied_to:]]))

    def without_known_values(self, block: bytes) -> bytes:
        wanted = tuple(needle for value in self.names for needle in needles(value))
        if wanted and _search_for(wanted).find_matches_as_indexes(block):
            return os.fsencode(self._with_placeholders(os.fsdecode(block)))
        return block

    def data(self, value: Any, field: str = "") -> Any:
        """For anything that JSON can hold."""
        if isinstance(value, str):
            return value if field in FIXED_FIELDS else self.text(value)
        if isinstance(value, dict):
            if field in _FIELDS_OF_SETTINGS and _are_texts(value.values()):
                return {name: self.setting(name, entry) for name, entry in value.items()}
            return {name: self.data(entry, name) for name, entry in value.items()}
        if isinstance(value, (list, tuple)):
            if field == "command" and _are_texts(value):
                self.learn_words(value)
                return self.words(value)
            return [self.data(entry) for entry in value]
        return value


@cache
def known_secrets() -> Secrets:
    """Those of this process."""
    secrets = Secrets()
    secrets.learn_settings(os.environ)
    return secrets


def learn_secrets_anew(arguments: Sequence[str]) -> None:
    """At the start of a command."""
    known_secrets.cache_clear()
    known_secrets().learn_words(arguments)


def is_same_but_for_secrets(stored: Sequence[str], wanted: Sequence[str]) -> bool:
    """A placeholder stands for any value: a token may have been renewed, or an earlier release hid another part."""
    return len(stored) == len(wanted) and all(map(_is_same_word, stored, wanted))


def _is_same_word(stored: str, wanted: str) -> bool:
    around = PLACEHOLDER.split(stored)[::2]
    return bool(re.fullmatch(".*".join(map(re.escape, around)), wanted, re.DOTALL))


def lines_with_signs(block: bytes, fold: Fold = bytes.lower) -> Iterator[tuple[int, int]]:
    """Where each line starts and ends that may name a secret."""
    end = 0
    for _, near, after in _search_for(SIGNS, fold).find_matches_as_indexes(fold(block)):
        # The search skips a word that overlaps the one before, as in "jwtoken". The pattern finds that too.
        sign = WHOLE_SIGN.search(block[near : after + _LONGEST_SIGN].lower()) if near >= end else None
        if sign is None:
            continue
        at = near + sign.start()
        if not (_WORD_OF_A_SENTENCE.match(block, at) or _NAME_OF_A_FIGURE.match(block, at)):
            start = max(block.rfind(b"\n", end, at) + 1, end)
            end = block.find(b"\n", at) + 1 or len(block)
            yield start, end


@lru_cache(maxsize=4)
def _search_for(words: tuple[str, ...], fold: Fold = bytes) -> BytesAhoCorasick:
    """With a few words, this kind of match lets it search with vector instructions, forty times as fast."""
    from ahocorasick_rs import BytesAhoCorasick, MatchKind

    return BytesAhoCorasick([fold(os.fsencode(word)) for word in words], MatchKind.LeftmostLongest)


def _are_texts(values: Iterable[object]) -> bool:
    return all(isinstance(value, str) for value in values)
