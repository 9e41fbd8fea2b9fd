"""Words as they must be typed into a shell."""

from __future__ import annotations

import os
import shlex
from collections.abc import Iterable

from ..options.secret_names import mentions_a_secret
from ..options.secrets import ENV_LIST_VARIABLE, PLACEHOLDER


def quote(word: str) -> str:
    """The result is one printable line. The place of a secret stays open for the shell to fill."""
    for match in PLACEHOLDER.finditer(word):
        if (mentions_a_secret(match[1]) and match[1] != "PWD") or match[1] == ENV_LIST_VARIABLE:
            before, after = word[: match.start()], word[match.end() :]
            return f'{before and quote(before)}"{match[0]}"{after and quote(after)}'
    if word.isprintable():
        return shlex.quote(word)
    return "$'" + "".join(map(_escaped, word)) + "'"  # bash, zsh and ksh know this form


def join(words: Iterable[str]) -> str:
    return " ".join(map(quote, words))


def _escaped(character: str) -> str:
    if character.isprintable():
        return "\\" + character if character in "\\'" else character
    return {"\n": "\\n", "\t": "\\t"}.get(character) or "".join(f"\\x{byte:02x}" for byte in os.fsencode(character))
