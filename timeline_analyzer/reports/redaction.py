"""`--redact`: replaces host names, addresses, user names and paths. Each gets one alias throughout a report."""

from __future__ import annotations

import contextlib
import getpass
import ipaddress
import os
import re
import socket
from dataclasses import fields, replace
from typing import Any, TypeVar

from .document import Document, Picture
from .private_names import PrivateNames

_Value = TypeVar("_Value")

# These say nothing of a site, and a shorter name would also match words of the report.
_HARMLESS, _SHORTEST_NAME = {"localhost", "root", "rdma", "tcp", "unknown", "mixed"}, 3
_FIXED_WORDS = ("id", "severity", "cause", "caused_by", "status", "verdict", "basis", "kind", "event", "part")
_SYSTEM_PATH = re.compile(
    r"/(?:dev|sys|proc|etc|bin|lib\w*)(?:/|$)|/usr/(?:bin|lib\w*|local/(?:gib|cuda))(?:/|$)"
    r"|/tmp(?:/timeline\.json)?$|~/\.nccl\.conf$|/path/to/"
)
_ALIAS = r"\b(?:HOST|USER|ADDRESS|PATH)\d+\b"
_IN_A_PATH = r"[^\s'\"`,:;()<>\[\]|]"
_ABSOLUTE = rf"(?<![\w./)\]*~])(?:~\w*|\.\.?)?/(?:/?[\w.]{_IN_A_PATH}*)(?<![.])"
_RELATIVE_FILE = r"(?<![\w./-])(?:[\w.-]+/)+[\w.-]+\.(?:py|sh|log|out|err|json|ya?ml|toml|txt|csv|gz)\b"
_QUOTED_PATH = r"(?<=['\"])[~.]*/[^'\"\n]*(?=['\"])"
_DOMAIN = r"(?<![\w.-])(?:[\w-]+\.)+(?:com|org|net|edu|gov|mil|io|ai|internal|local|localdomain|lan|cluster|corp)"
_COUNTRY_DOMAIN = r"(?<![\w.-])(?:[\w-]+\.){2,}(?:at|au|br|ca|ch|cn|de|dk|es|eu|fi|fr|il|in|it|jp|kr|nl|no|ru|se|sg|uk)"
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
        hosts = _worth_hiding({name.partition(".")[0].lower() for name in self._names.hosts if name[:1].isalpha()})
        users = _worth_hiding(self._names.users)
        # A host that differs from a known one only in its numbers is a host too, and so is Slurm's range of them.
        number = r"(?:\d*\[[\d,-]+\]|\d+)"
        forms = dict.fromkeys(number.join(map(re.escape, re.split(r"\d+", host))) for host in hosts)
        paths = sorted(self._names.paths, key=len, reverse=True)
        groups = {
            "alias": _ALIAS,
            "path": "|".join(
                [
                    *(rf"(?<![\w./-])(?:\./)?{re.escape(path)}(?:/{_IN_A_PATH}*)?(?![\w-])" for path in paths),
                    *(_QUOTED_PATH, _ABSOLUTE, _RELATIVE_FILE),
                ]
            ),
            "address": f"{_IPV4}|{_WITH_COLONS}",
            "domain": rf"(?:{_DOMAIN}|{_COUNTRY_DOMAIN})(?![\w-]|\.\w)",
            "host": rf"(?<![A-Za-z0-9])(?i:{'|'.join(forms) or '(?!)'})(?![A-Za-z0-9]){self._domains()}",
            "user": rf"(?<![A-Za-z0-9])(?:{'|'.join(map(re.escape, users)) or '(?!)'})(?![A-Za-z0-9])",
        }
        self._pattern = re.compile("|".join(f"(?P<{name}>{pattern})" for name, pattern in groups.items()))

    def _domains(self) -> str:
        domains = {name.partition(".")[2] for name in self._names.hosts if name[:1].isalpha()} - {""}
        return rf"(?:\.(?i:{'|'.join(map(re.escape, sorted(domains, key=len, reverse=True)))}))?" if domains else ""

    def text(self, text: str) -> str:
        return self._pattern.sub(self._replacement, text)

    def data(self, value: _Value, name: str = "") -> _Value:
        """Of anything that JSON can hold. Its fields' names and its fixed words stay, even if a host is called so."""
        changed: Any = value
        if isinstance(value, str) and name not in _FIXED_WORDS:
            changed = self.text(value)
        elif isinstance(value, dict):
            changed = {
                self.data(key) if name == "hosts" else key: self.data(entry, key) for key, entry in value.items()
            }
        elif isinstance(value, (list, tuple)):
            changed = list(map(self.data, value))
        return changed  # type: ignore[no-any-return]

    def document(self, document: Document) -> Document:
        blocks = []
        for block in document.blocks:
            changes = {field.name: self.data(getattr(block, field.name), field.name) for field in fields(block)}
            if isinstance(block, Picture):
                changes |= {"name": block.name, "redact": self.text}
            blocks.append(replace(block, **changes))
        return Document(self.text(document.title), blocks)

    def _alias(self, kind: str, name: str) -> str:
        known = self._aliases[kind]
        return known.setdefault(name, f"{kind}{len(known) + 1}")

    def _replacement(self, found: re.Match[str]) -> str:
        text, kind = found[0], found.lastgroup
        if kind == "path":
            return self._path(text)
        if kind == "address":
            return self._alias("ADDRESS", text.lower()) if _is_private_address(text) else text
        if kind in ("host", "domain"):
            return self._alias("HOST", text.partition(".")[0].lower())
        return self._alias("USER", text) if kind == "user" else text

    def _path(self, path: str) -> str:
        """A file keeps its own name, which a reader needs."""
        folder, name = os.path.split(path)
        if _SYSTEM_PATH.match(path) or folder in (".", "..") or re.match(_ALIAS, path):
            return f"{folder}/{self.text(name)}" if folder != "/" else path
        if re.search(r"\w\.[A-Za-z]\w{0,7}$|^python[\d.]*$", name):
            return f"{self._alias('PATH', os.path.normpath(folder))}/{self.text(name)}"
        return self._alias("PATH", os.path.normpath(path))


def _worth_hiding(names: set[str]) -> list[str]:
    """The longest comes first."""
    kept = [name for name in names - _HARMLESS if len(name) >= _SHORTEST_NAME or re.search(r"\d", name)]
    return sorted(kept, key=lambda name: (-len(name), name))


def _is_private_address(text: str) -> bool:
    """A time of day has colons too."""
    with contextlib.suppress(ValueError):
        address = ipaddress.ip_address(text)
        return not address.is_loopback and not address.is_unspecified
    return bool(re.fullmatch(r"(?:\w\w:){5,}\w\w|(?:\w{4}:){3}\w{4}", text))
