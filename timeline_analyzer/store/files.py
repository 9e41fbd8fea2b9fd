"""Reads and writes the versioned JSON records of run and sweep folders. No secret gets into one."""

from __future__ import annotations

import contextlib
import json
import os
import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from ..core.errors import InputError
from ..options.secrets import known_secrets

_Record = TypeVar("_Record")


class DamagedRecord(InputError):
    """It could be read, but holds no such record."""


def encode(record: object) -> bytes:
    # The standard library's encoder, since an argument that is not UTF-8 reaches us as lone surrogates.
    return (json.dumps(msgspec.to_builtins(record), indent=2) + "\n").encode()


def decode(content: bytes, kind: type[_Record]) -> _Record:
    return msgspec.convert(json.loads(content), kind)


def without_secrets(record: object) -> Any:
    """As plain data."""
    return known_secrets().data(msgspec.to_builtins(record))


def is_temporary_of(name: str, record_name: str) -> bool:
    """Such a file is there while `new_file` works, and stays if that is killed."""
    return bool(re.fullmatch(rf"\.{re.escape(record_name)}\.\d+", name))


@contextlib.contextmanager
def new_file(path: Path, is_durable: bool = True) -> Iterator[Path]:
    """Gives a name to write to. The file appears whole or not at all, and with `is_durable` also after a crash."""
    temporary = path.with_name(f".{path.name}.{os.getpid()}")
    try:
        yield temporary
        if is_durable:
            with temporary.open("ab") as file:
                os.fsync(file.fileno())
        temporary.replace(path)
    finally:
        with contextlib.suppress(OSError):
            temporary.unlink()


def replace_content(path: Path, content: bytes, is_durable: bool = False) -> None:
    with new_file(path, is_durable) as temporary:
        temporary.write_bytes(content)


def write_record(path: Path, record: object) -> None:
    replace_content(path, encode(without_secrets(record)), is_durable=True)


def read_record(
    path: Path, kind: type[_Record], newest_format: int, prepare: Callable[[_Record], _Record] | None = None
) -> _Record:
    """Release 1.0 stored some secrets, so they are removed here too. `prepare` sees the record before that."""
    try:
        fields = json.loads(path.read_bytes())
        version = fields.get("format") if isinstance(fields, dict) else None
        if isinstance(version, int) and version > newest_format:
            raise InputError(f"{path} has format {version}, from a newer hvd-timeline: upgrade to read it")
        record = msgspec.convert(fields, kind)
        return msgspec.convert(without_secrets(prepare(record) if prepare else record), kind)
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from error
    except (ValueError, RecursionError) as error:
        raise DamagedRecord(f"{path} is damaged, or not hvd-timeline's ({error}): restore it from a copy") from error
