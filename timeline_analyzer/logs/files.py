"""Finds the log files that a user means by a name, a folder or a pattern."""

from __future__ import annotations

import glob
import os
import re
from collections.abc import Iterator, Sequence

from msgspec import Struct

from ..core.errors import InputError
from ..core.units import natural_order
from ..streams import Source, plain_name
from .blocks import is_binary

# What a job leaves beside its logs. Source code must not be read: it holds the text of errors that never happened.
_NOT_LOGS = re.compile(
    r"\.(?:py[ci]?|ipynb|sh|bash|sbatch|slurm|pbs|c|cc|cpp|cu|h|md|rst|html|xml|jsonl?|ya?ml|toml|cfg|ini|conf"
    r"|[ct]sv|png|jpe?g|svg|pdf|pth?|ckpt|bin|safetensors|h5|np[yz]|pkl|pb|so|zip|tar|steps)$|\.json\.tmp$|tfevents|^core(?:\.\d+)?$"
)
# NCCL_DEBUG_FILE's stand-ins for the host and the process.
_NCCL_ESCAPE = re.compile(r"%[hp]")
_HEAD_BYTES = 1 << 14
_JSON_START = re.compile(rb'\s*(?:\[\s*(?:[{\]]|$)|\{\s*"(?!log")|\{\s*\})')


class LogFile(Struct, frozen=True):
    path: str
    was_named: bool  # by the user, and not merely found in a folder


def find_logs(names: Sequence[str | os.PathLike[str]]) -> list[LogFile]:
    """Each file comes once, however often it is named."""
    found: dict[str, LogFile] = {}
    for name in names:
        for file in _files_of(os.fspath(name)):
            found.setdefault(os.path.realpath(file.path), file)
    return list(found.values())


def logs_in(folder: str) -> list[str]:
    paths = []
    for parent, folders, names in os.walk(folder):
        folders[:] = [name for name in folders if not name.startswith(".")]
        paths += [os.path.join(parent, name) for name in names if _may_be_a_log(name)]
    return sorted(filter(os.path.isfile, paths), key=natural_order)


def is_log(path: str) -> bool:
    """Whether a name that could be a timeline's is a log's. A pipe cannot be looked into, and so is not."""
    if not os.path.exists(path):
        return bool(_matches(path)) and not plain_name(path).endswith(".json")
    if not os.path.isfile(path) or plain_name(path).endswith(".json"):
        return False
    head = next(Source(path).blocks(_HEAD_BYTES)).replace(b"\0", b"")
    if not head.strip():
        return plain_name(path).endswith((".log", ".out", ".err"))
    return not (is_binary(head) or _JSON_START.match(head) or b'"ph":' in head)


def short_names(paths: Sequence[str]) -> list[str]:
    """The shortest names that tell the files apart."""
    names = [os.path.basename(path) for path in paths]
    if len(set(names)) == len(paths):
        return names
    common = os.path.commonpath([os.path.abspath(path) for path in paths])
    return [os.path.relpath(path, common) for path in paths]


def _files_of(name: str) -> Iterator[LogFile]:
    if os.path.isdir(name):
        if not (paths := logs_in(name)):
            raise InputError(f"the folder {name} holds no log: give the job's output")
        yield from (LogFile(path, was_named=False) for path in paths)
    elif name != "-" and not os.path.exists(name) and (matches := _matches(name)):
        for match in matches:
            paths = logs_in(match) if os.path.isdir(match) else [match]
            yield from (LogFile(path, was_named=False) for path in paths)
    else:
        yield LogFile(name, was_named=True)


def _matches(pattern: str) -> list[str]:
    return sorted(glob.glob(_NCCL_ESCAPE.sub("*", pattern), recursive=True), key=natural_order)


def _may_be_a_log(name: str) -> bool:
    return not name.startswith(".") and not _NOT_LOGS.search(plain_name(name))
