"""`--redact`: replaces host names, addresses, user names and paths. Each gets one alias throughout a report."""

from __future__ import annotations

import contextlib
import getpass
import ipaddress
import os
import re
import socket
from dataclasses import replace
from typing import Any, TypeVar

from ...options.secrets import FIXED_FIELDS
from ..rendering.document import Document, Picture
from .private_names import PrivateNames

_Value = TypeVar("_Value")

# These say nothing of a site, and are also words of the report.
_HARMLESS = {"localhost", "root", "rdma", "tcp", "unknown", "mixed"}
_SHORT_WORDS = (
    "am an as at be by do gb go ib id if in io ip is it kb mb ms my no np of ok on or pt py sh so to up us we"
)
_SYSTEM_PATH = re.compile(
    r"/(?:dev(?!/shm/.)|sys|proc|etc|bin|lib(?:32|64)?)(?:/|$)|/usr/(?:bin|lib(?:32|64)?|local/(?:gib|cuda))(?:/|$)"
    r"|/tmp(?:/timeline\.json)?$|~/\.nccl\.conf$|/path/to(?:/|$)"
)
_ALIAS = r"\b(?:HOST|USER|ADDRESS|PATH)\d+\b"
# "..." marks where a quote was cut short. Part of a name cannot be recognised, so the word that was cut goes.
_CUT_WORD = r"(?<![^\s\"])[^\s\"]+\.\.\.(?![\w./])|(?<=: )\.\.\. \S+"
_IN_A_PATH = r"[^\s'\"`,:;()<>\[\]|]"
# A folder's name can hold these marks too, as in run(2)/ and 10:30/.
_REST_OF_A_PATH = rf"{_IN_A_PATH}*(?:(?:[,:(\[]{_IN_A_PATH}+[)\]]?{_IN_A_PATH}*)/{_IN_A_PATH}*)*(?<![.])"
_PATH_STARTS = r"(?!(?<=\w:)//)(?:(?<![\w./)\]*~])|(?<=\\[nt])|(?<= -[IL]))"
_ABSOLUTE = rf"{_PATH_STARTS}(?:~\w*|\.\.?|\$\w+|\$\{{\w+\}})?//?[\w.@+]{_REST_OF_A_PATH}"
_FILE_ENDINGS = (
    "py|sh|log|out|err|jsonl?|ya?ml|toml|txt|csv|gz|zst|xz|bz2|tar|zip|cfg|conf|ini|so|sif|sqsh|sbatch|slurm"
    "|bin|idx|pt|pth|ckpt|safetensors|h5|hdf5|np[yz]|pkl|parquet|arrow|tfrecords?|jpe?g|png|html|steps"
)
_RELATIVE_FILE = rf"(?<![\w./-])(?:[\w.-]+/)+[\w.-]+\.(?:{_FILE_ENDINGS})\b"
_QUOTED_PATH = r"(?<=['\"])[~.]*/[^'\"\n]*(?=['\"]|(?<=\.\.\.)$)"
_URL = r"(?<=\w://)[^\s'\"`<>|]*[^\s'\"`<>|.,;:)\]]"
_PARTS_OF_A_URL = re.compile(r"(?:([^/:@]*)(:[^/@]*)?@)?(\[[^\]/]*\]|[^/:?]*)(:\d+)?(.*)")
_DOMAIN = r"(?<![\w.-])(?:[\w-]+\.)+(?:com|org|net|edu|gov|mil|io|ai|internal|local|localdomain|lan|cluster|corp)"
_COUNTRY_DOMAIN = r"(?<![\w.-])(?:[\w-]+\.){2,}(?:at|au|br|ca|ch|cn|de|dk|es|eu|fi|fr|il|in|it|jp|kr|nl|no|ru|se|sg|uk)"
# What follows a known host's name after a dot is its domain, unless it is a file's ending.
_ANY_DOMAIN = rf"(?:\.(?!(?:{_FILE_ENDINGS})\b)[A-Za-z][A-Za-z\d-]*)*"
# Some containers are named by twelve digits. A shorter number is a figure of the report.
_SHORTEST_NUMBER_AS_NAME = 8
_IPV4 = r"(?<![\w.])(?:\d{1,3}\.){3}\d{1,3}(?!\w|\.\d)"
# IPv6, a MAC address or an InfiniBand GUID.
_WITH_COLONS = r"(?<![\w:])(?:[0-9A-Fa-f]{0,4}:){2,19}(?:[0-9A-Fa-f]{1,4}(?:\.\d+){0,3})?(?![\w:])"


class Redactor:
    def __init__(self, *subjects: object) -> None:
        self._names = PrivateNames(hosts={socket.gethostname()})
        with contextlib.suppress(KeyError, OSError):  # a container's user can have no name
            self._names.users.add(getpass.getuser())
        self._aliases: dict[str, dict[str, str]] = {"HOST": {}, "USER": {}, "ADDRESS": {}, "PATH": {}}
        self.learn(*subjects)

    def learn(self, *subjects: object) -> None:
        """A path among the subjects counts as one, whatever its form."""
        for subject in subjects:
            self._names.find_in(subject)
            if isinstance(subject, os.PathLike) and len(parts := os.path.normpath(subject).split(os.sep)) > 1:
                self._names.paths.add(os.sep.join(parts))
        names = [name for name in self._names.hosts if not re.fullmatch(rf"{_IPV4}|.*:.*", name)]
        forms = dict.fromkeys(map(_form_of, _worth_hiding({name.partition(".")[0].lower() for name in names})))
        domains = sorted({name.partition(".")[2] for name in names} - {""}, key=len, reverse=True)
        known_domain = rf"(?:\.(?i:{'|'.join(map(re.escape, domains)) or '(?!)'}))?"
        users = _worth_hiding(self._names.users)
        paths = sorted(self._names.paths, key=len, reverse=True)
        groups = {
            "cut": _CUT_WORD,
            "alias": _ALIAS,
            "url": _URL,
            "path": "|".join(
                [
                    *(rf"(?<![\w./-])(?:\./)?{re.escape(path)}(?:/{_IN_A_PATH}*)?(?![\w-])" for path in paths),
                    *(_QUOTED_PATH, _ABSOLUTE, _RELATIVE_FILE),
                ]
            ),
            "address": f"{_IPV4}|{_WITH_COLONS}",
            "domain": rf"(?:{_DOMAIN}|{_COUNTRY_DOMAIN})(?![A-Za-z\d-]|\.\w|_\D)",
            "host": rf"(?<![A-Za-z0-9])(?i:{'|'.join(forms) or '(?!)'})(?![A-Za-z0-9]){known_domain}{_ANY_DOMAIN}",
            "user": rf"(?<![A-Za-z0-9])(?:{'|'.join(map(re.escape, users)) or '(?!)'})(?![A-Za-z0-9])",
        }
        self._pattern = re.compile("|".join(f"(?P<{name}>{pattern})" for name, pattern in groups.items()))

    def text(self, text: str) -> str:
        return self._pattern.sub(self._replacement, text)

    def data(self, value: _Value, name: str = "") -> _Value:
        """Of anything that JSON can hold. Its fields' names and its fixed words stay, even if a host is called so."""
        changed: Any = value
        if isinstance(value, str) and name not in FIXED_FIELDS:
            changed = self.text(value)
        elif isinstance(value, dict):
            changed = {
                self.data(key) if name == "hosts" else key: self.data(entry, key) for key, entry in value.items()
            }
        elif isinstance(value, (list, tuple)):
            changed = list(map(self.data, value))
        return changed  # type: ignore[no-any-return]

    def document(self, document: Document) -> Document:
        redacted = document.rewritten(self.data)
        blocks = [
            replace(block, redact=self.text) if isinstance(block, Picture) else block for block in redacted.blocks
        ]
        return Document(redacted.title, blocks)

    def _alias(self, kind: str, name: str) -> str:
        known = self._aliases[kind]
        return known.setdefault(name, f"{kind}{len(known) + 1}")

    def _replacement(self, found: re.Match[str]) -> str:
        text, kind = found[0], found.lastgroup
        if kind == "cut":
            return "..."
        if kind == "url":
            return self._url(text)
        if kind == "path":
            return self._path(text)
        if kind == "address":
            return self._alias("ADDRESS", text.lower()) if _is_private_address(text) else text
        if kind in ("host", "domain"):
            return self._alias("HOST", text.partition(".")[0].lower())
        return self._alias("USER", text) if kind == "user" else text

    def _url(self, address: str) -> str:
        """For what follows the scheme. A bucket counts as a host."""
        parts = _PARTS_OF_A_URL.fullmatch(address)
        assert parts
        user, password, host, port, path = parts.groups("")
        if user and not re.match(rf"{_ALIAS}|\$", user):
            user = self._alias("USER", user)
        if re.fullmatch(rf"\[.*\]|{_IPV4}|{_ALIAS}|localhost|", host):
            host = self.text(host)
        else:
            host = self._alias("HOST", host.partition(".")[0].lower())
        login = f"{user}{password}@" if user or password else ""
        hidden_path = "/" + self._path(path.removeprefix("/") if re.match(f"/{_ALIAS}", path) else path).lstrip("/")
        return f"{login}{host}{port}{hidden_path if path.strip('/') else path}"

    def _path(self, path: str) -> str:
        """A file keeps its own name, which a reader needs."""
        folder, name = os.path.split(path)
        if _SYSTEM_PATH.match(os.path.normpath(path)) or folder in (".", "..") or re.match(_ALIAS, path):
            return "/".join(map(self.text, path.split("/")))
        if re.search(r"\w\.[A-Za-z]\w{0,7}$|^python[\d.]*$", name):
            return f"{self._alias('PATH', os.path.normpath(folder))}/{self.text(name)}"
        return self._alias("PATH", os.path.normpath(path))


def _worth_hiding(names: set[str]) -> list[str]:
    """The longest comes first."""
    words = _HARMLESS.union(_SHORT_WORDS.split())
    kept = [name for name in names - words if len(name) >= (_SHORTEST_NUMBER_AS_NAME if name.isdecimal() else 2)]
    return sorted(kept, key=lambda name: (-len(name), name))


def _form_of(host: str) -> str:
    """A name that differs from a known host's only in its numbers is a host too, and so is Slurm's range of them."""
    letters = re.split(r"\d+", host)
    if not letters[0] and len("".join(letters)) < 3:  # else a host called 8x would hide every "2x"
        return re.escape(host)
    return r"(?:\d*\[[\d,-]+\]|\d+)".join(map(re.escape, letters))


def _is_private_address(text: str) -> bool:
    """A time of day has colons too."""
    with contextlib.suppress(ValueError):
        address = ipaddress.ip_address(text)
        return not address.is_loopback and not address.is_unspecified
    return bool(re.fullmatch(r"(?:\w\w:){5,}\w\w|(?:\w{4}:){3}\w{4}", text))
