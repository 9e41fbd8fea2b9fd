"""Tells by a name's words whether it stands for a secret: `--hub-token` does, and `--pad-token` does not."""

from __future__ import annotations

import re
from functools import lru_cache

_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+")
_PASSWORDS = ("password", "passwd", "passphrase")
# These also count at the end of a longer word, as in PGPASSWORD.
_ENDINGS = (*_PASSWORDS, "secret", "token", "apikey", "accesskey", "secretkey", "privatekey", "authkey")
_WHOLE_WORDS = ("key", "pass", "pwd", "auth", "authorization", "credential", "credentials", "jwt")
# Every name of a secret holds one of these.
STEMS = (*_PASSWORDS, "secret", "token", *_WHOLE_WORDS)

# Training has tokens, keys and passes of its own. The word before tells them apart.
_OF_TRAINING = ("token", "key", "pass")
_HARMLESS_BEFORE = frozenset(
    """
    pad padding eos bos eod eot unk sep cls mask start end stop special image audio video class per next last first
    max min num new sort group cache metric monitor label text input output target prompt response chat data dataset
    json column feature index primary partition model state query barrier forward backward second single multi one two
    """.split()  # noqa: SIM905
)
# With one of these after it, the name only says something about a secret, as in --token-file or KeyError.
_HARMLESS_AFTER = frozenset(
    """
    file path dir sock name type mode method policy format prefix field column url endpoint ttl timeout
    size len length count limit budget dim heads channels ids index drop dropout ratio rate prob loss weight cache
    error exception warning
    """.split()  # noqa: SIM905
)
_SWITCHES_OFF = ("no", "skip", "disable")

_SWITCH = re.compile(r"(?i)true|false|none|null|yes|no|on|off|auto|[\s*.]*")
_FIGURE = re.compile(r"[-+]?\d{1,12}(?:,\d{3})*(?:\.\d+)?(?:e[-+]?\d+)?(?:[mun]?s|[kKMB%]|/\w{1,12})?")
_PATH = re.compile(r"(?:~|\.\.?)?/\S*")
# Base64 has the slash too, so one key in 64 starts with it.
_BASE64 = re.compile(r"(?=.*[A-Z])(?=.*[a-z])[A-Za-z\d/+=]{32,}")


@lru_cache(maxsize=4096)
def words_of(name: str) -> tuple[str, ...]:
    return tuple(word.lower() for word in _WORD.findall(name))


def mentions_a_secret(name: str) -> bool:
    """Wider than `is_secret`: it also holds for KEY_FILE."""
    return any(map(_is_a_secrets_word, words_of(name)))


@lru_cache(maxsize=4096)
def is_secret(name: str) -> bool:
    words = words_of(name)
    if name == "PWD":
        return False
    for place, word in enumerate(words):
        before = words[place - 1] if place else ""
        is_of_training = word in _OF_TRAINING and before in _HARMLESS_BEFORE
        is_described = not _HARMLESS_AFTER.isdisjoint(words[place + 1 :])
        if _is_a_secrets_word(word) and not (is_of_training or is_described or before in _SWITCHES_OFF):
            return True
    return False


def holds_a_secret(name: str, value: str) -> bool:
    """A switch is no secret, whatever its name. Nor is a figure, or the path of the file that holds a key."""
    if not is_secret(name) or _SWITCH.fullmatch(value):
        return False
    if any(word.endswith((*_PASSWORDS, "pwd")) for word in words_of(name)):
        return True
    is_path = _PATH.fullmatch(value) and not _BASE64.fullmatch(value)
    return not (is_path or _FIGURE.fullmatch(value))


def _is_a_secrets_word(word: str) -> bool:
    return word in _WHOLE_WORDS or word.endswith(_ENDINGS)
