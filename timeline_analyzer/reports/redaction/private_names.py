"""Finds the names of hosts, users and files in what a report is made from."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, fields, is_dataclass

from msgspec import Struct

from ...host_state.facts import HostFacts
from ...host_state.samples import Sample
from .host_mentions import hosts_in

_HOST_FIELDS = ("host", "hosts", "host_names")
_PATH_FIELDS = ("command", "files", "file")
_HOME = re.compile(r"/(?:home\w*|[uU]sers?|people)/([A-Za-z][\w.-]*)")
_LOGIN = re.compile(r"(?<![\w.-])([A-Za-z][\w.-]*)@(?=[\w.-]*[A-Za-z])(\w[\w.-]*\w)")
# They write PROGRAM@HOST before their messages.
_PROGRAMS = ("mpiexec", "mpirun", "pdsh", "prterun", "git")
# Python ends the message of a failed call with the file's name.
_FILE_OF_AN_ERROR = re.compile(r"\[Errno \d+\] [\w ]+: '([^'/][^']*/[^']*)'")
_MOST_TEXT = 100_000


@dataclass
class PrivateNames:
    hosts: set[str] = field(default_factory=set)
    users: set[str] = field(default_factory=set)
    paths: set[str] = field(default_factory=set)  # relative ones; an absolute path is known by its form

    def find_in(self, subject: object) -> None:
        """It looks through all fields, however deep, so that a new field cannot be forgotten."""
        for name, text in set(_texts(subject, "", set())):
            if name in _HOST_FIELDS:
                self.hosts.add(text)
            if name in _PATH_FIELDS:
                self.add_paths(text)
            self.find_in_text(text[:_MOST_TEXT])

    def find_in_text(self, text: str) -> None:
        self.hosts.update(hosts_in(text))
        self.users.update(_HOME.findall(text))
        self.paths.update(map(os.path.normpath, _FILE_OF_AN_ERROR.findall(text)))
        for user, host in _LOGIN.findall(text):
            self.hosts.add(host)
            if user not in _PROGRAMS:
                self.users.add(user)

    def add_paths(self, words: str) -> None:
        for word in re.split(r"[\s='\",]+", words):
            if re.match(r"(?:\.{1,2}/)*[A-Za-z_.][^/]*/", word):
                self.paths.add(os.path.normpath(word))


def _texts(subject: object, name: str, seen: set[int]) -> Iterator[tuple[str, str]]:
    """Each text, with the name of the field that holds it."""
    if isinstance(subject, (str, os.PathLike)):
        yield name, os.fspath(subject)
    if isinstance(subject, (str, bytes, int, float)) or subject is None or id(subject) in seen:
        return
    if isinstance(subject, Sample):  # a long run has many, and their other fields are counters
        yield "host", subject.host
        return
    seen.add(id(subject))
    parts: list[tuple[str, object]] = []
    if isinstance(subject, HostFacts):
        yield "host", subject.name
    if hasattr(subject, "source") and hasattr(subject, "target"):  # a link. Elsewhere, a source is no host
        yield from (("host", str(end)) for end in (subject.source, subject.target))
    if is_dataclass(subject):
        parts = [(entry.name, getattr(subject, entry.name, None)) for entry in fields(subject)]
    elif isinstance(subject, Struct):
        parts = [(entry, getattr(subject, entry)) for entry in subject.__struct_fields__]
    elif isinstance(subject, tuple) and hasattr(subject, "_fields"):
        parts = list(zip(subject._fields, subject, strict=True))
    elif isinstance(subject, Mapping):
        by_host = name == "hosts" and all(isinstance(key, str) for key in subject)
        parts = [(name, key) for key in subject] if by_host else [(name, value) for value in subject.values()]
    elif isinstance(subject, (list, tuple, set, frozenset)):
        parts = [(name, value) for value in subject]
        if name == "command" and all(isinstance(word, str) for word in subject):
            yield "", " ".join(subject)
    for part_name, part in parts:
        yield from _texts(part, part_name, seen)
