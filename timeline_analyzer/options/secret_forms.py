"""Finds secrets by what stands around them: in a command's words, and in any text."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from .secret_names import STEMS, holds_a_secret, is_secret, words_of


class Found(NamedTuple):
    start: int
    end: int
    name: str


_NAME = r"[A-Za-z_][\w.-]{0,100}"
_TAKES_NAME_AND_VALUE = r"--?(?:g?(?:o|prte|pmix)?mca|g?env|setenv)"
# Between two words of a command: in a script, or in a list that a program prints.
_GAP = r"""(?:[ \t]+(?:\\\n[ \t]*)?|['"],? ?(?=['"]))"""
_NAMED = re.compile(
    rf"(?<![\w.$-])(?:{_TAKES_NAME_AND_VALUE}{_GAP}['\"]?(?P<setting>\w{{1,100}}){_GAP}"
    rf"|--?(?P<flag>{_NAME}){_GAP}(?!['\"]?-)"
    rf"|-{{0,2}}(?P<assigned>{_NAME})=(?![= ])"
    # As in JSON, YAML, Python and Megatron's table of arguments.
    rf"|(?P<listed>{_NAME})(?:\\?['\"]\]? ?[:=] ?| {{0,80}}[:=] {{1,80}}| \.{{3,80}} ))"
)
_SCHEME = re.compile(r"(?:Bearer|Basic|Token) ")
_QUOTED = re.compile(r"""\\"(.{0,4096}?)\\"|"((?:\\.|[^"\\\n]){0,4096})"|'((?:'"'"'|'\\''|[^'\n]){0,4096})'""")
# A comma ends the value where another entry or a space follows.
_BARE = re.compile(r"""(?:\\[^\n'"]|[^\s\\'"`;&|<>,\x1b]|,(?![\w.-]{1,100}=|[A-Z_]{3,100}\b|\s|$))+""")
# A value that is no secret may hold one. A longer one is not searched again, which keeps the time linear.
_LONGEST_READ_TWICE = 1000
_CLOSING_MARKS = ".,:)]}"
_FROM_THE_SHELL = re.compile(r"""[\\'"]*\$(?:[{(]|[A-Z_][A-Z\d_]*\b|[a-z_]+\b)""")
# As in "pass --token to log in".
_PROSE = frozenset(("to", "is", "was", "and", "or", "if", "for", "with", "must", "flag", "option", "argument"))
_EVERYDAY_NAMES = ("key", "pass", "auth")
_RANDOM_RUN = re.compile(r"(?=[A-Za-z]{0,64}\d)(?=\d{0,64}[A-Za-z])[A-Za-z\d]{12}")

# These need no name. The group is the secret, and its name is the one that the usual tool reads.
_BY_SHAPE = re.compile(
    r"""://[^\s/:@'"]{0,200}:(?!\$\{)(?P<URL_PASSWORD>[^\s/'"]{1,400})@(?=[\w\[])"""
    r"|://(?P<URL_TOKEN>[\w-]{20,400})@"
    r"|[?&](?:sig|[\w-]{0,20}Signature)=(?P<URL_SECRET>[\w%+/=-]{16,})"
    r"|\bBearer (?P<BEARER_TOKEN>[\w.~+/=-]{16,})"
    r"|\bwandb login (?:--\w+ )?(?P<WANDB_API_KEY>\w[\w-]{19,})"
    r"|\b(?P<HF_TOKEN>hf_[A-Za-z\d]{30,})"
    r"|\b(?P<GITHUB_TOKEN>gh[pos]_[A-Za-z\d]{30,}|github_pat_\w{30,})"
)
_SIGNS_OF_A_SHAPE = ("://", "bearer ", "wandb login", "hf_", "ghp_", "gho_", "ghs_", "github_pat_")
# In lower case. A text that has none of these holds no secret that could be found.
SIGNS = (*STEMS, *_SIGNS_OF_A_SHAPE)
_ANY_SIGN = re.compile("|".join(SIGNS))
# A stem counts only at the end of a word. So "tokens" is no sign.
WHOLE_SIGN = re.compile(rf"""(?:{"|".join(STEMS)})[=: \t'"\\_.\d-]|{"|".join(_SIGNS_OF_A_SHAPE)}""".encode())

# After one of these, a word is a script or a list, and not one assignment.
_BEFORE_A_TEXT = re.compile(r"-[a-z]*c|--wrap|--export|mca_base_env_list")
_NEXT_ENTRY = re.compile(r"[;,]\w+=.*[^=]")


def secrets_in_text(text: str) -> list[Found]:
    """In their order. They do not overlap."""
    if not _ANY_SIGN.search(text.lower()):
        return []
    shaped = [Found(*match.span(name), name) for match in _BY_SHAPE.finditer(text) if (name := match.lastgroup)]
    found: list[Found] = []
    for place in sorted([*_named_values(text), *shaped], key=lambda place: place.start):
        if not found or place.start >= found[-1].end:
            found.append(place)
    return found


def secrets_in_words(words: Sequence[str]) -> Iterator[list[Found]]:
    """For each word. A program gets a word whole, so here a value can hold spaces and quotes."""
    for before_that, before, word in zip(["", "", *words], ["", *words], words, strict=False):
        whole = _whole_value(before_that, before, word)
        is_hidden = whole and word.startswith("${", whole.start)
        yield [whole] if whole and not is_hidden else secrets_in_text(word)


def _whole_value(before_that: str, before: str, word: str) -> Found | None:
    is_after_a_flag = re.fullmatch(rf"--?{_NAME}", before) and not word.startswith("-")
    is_after_a_setting = re.fullmatch(_TAKES_NAME_AND_VALUE, before_that) and before.isidentifier()
    if (is_after_a_flag or is_after_a_setting) and holds_a_secret(before, word):
        return Found(0, len(word), before)
    # As in NAME=VALUE, --name=VALUE, --env=NAME=VALUE, and Hydra's +name=VALUE.
    assigned = re.match(rf"(?:--(?:env|mca|arg)=)?[-+]{{0,2}}({_NAME})=", word)
    if not assigned or _BEFORE_A_TEXT.fullmatch(before):
        return None
    value = word[assigned.end() :]
    if holds_a_secret(assigned[1], value) and not _NEXT_ENTRY.search(value):
        return Found(assigned.end(), len(word), assigned[1])
    return None


def _named_values(text: str) -> Iterator[Found]:
    read_to = 0
    for named in _NAMED.finditer(text):
        form = named.lastgroup or ""
        name, start = named[form], named.end()
        if start < read_to or not is_secret(name) or _FROM_THE_SHELL.match(text, start):
            continue
        start, end, is_quoted = _value_at(text, start)
        value = text[start:end]
        if holds_a_secret(name, value) and "${" not in value and not _may_be_prose(form, name, value, is_quoted):
            read_to = end
            yield Found(start, end, name)
        elif len(value) > _LONGEST_READ_TWICE:
            read_to = end


def _value_at(text: str, start: int) -> tuple[int, int, bool]:
    """Its start and its end, and whether it is in quotes."""
    if quoted := _QUOTED.match(text, start):
        return *quoted.span(quoted.lastindex or 0), True
    if scheme := _SCHEME.match(text, start):
        start = scheme.end()
    start += text.startswith(("'", '"'), start)  # the line was cut before the closing quote
    bare = _BARE.match(text, start)
    value = bare[0] if bare else ""
    if "${" not in value:
        value = value.rstrip(_CLOSING_MARKS)
    return start, start + len(value), False


def _may_be_prose(form: str, name: str, value: str, is_quoted: bool) -> bool:
    """Messages and source code have such words too: "Missing key: fc.bias", "password: try again", `key=len`."""
    if form in ("flag", "setting"):
        return value in _PROSE
    if name in _EVERYDAY_NAMES:
        return not _RANDOM_RUN.search(value)
    is_code = not is_quoted and re.match(r"[A-Za-z_.]+[(\[]|(?:self|args|config|cfg)\.", value)
    if form == "assigned" or is_code:
        return bool(is_code)
    is_one_word = len(words_of(name)) == 1 and not name.isupper()
    return is_one_word and not is_quoted and not (len(value) > 5 and re.search(r"\d", value))
