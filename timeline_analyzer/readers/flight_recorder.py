"""The dumps of PyTorch's Flight Recorder: a pickle or a JSON file for each rank. Only a file's name gives its rank."""

from __future__ import annotations

import contextlib
import io
import os
import pickle
import re
import resource
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NoReturn

import msgspec
import orjson

from ..core.errors import InputError
from ..core.snapshot import RankState, Snapshot
from ..core.units import counted, format_names, format_ranks
from ..payloads.sampler.flight import reduce_entries
from ..streams import Source, plain_name
from .pool import map_on_all_cores

# A full buffer of 2,000 entries with their stacks takes a few megabytes.
_LARGEST_BYTES, _HEAD_BYTES, _MOST_RANKS = 64 << 20, 1 << 12, 10**6
_SPARE_BYTES = 900 << 20
_PICKLED_DICT = re.compile(rb"\x80[\x02\x03]\}|\x80[\x04\x05]\x95.{8}\}", re.DOTALL)
_FIRST_KEYS = re.compile(rb"pg_config|pg_status|nccl_comm_state|comm_lib_version|collective_seq_id|profiling_name")
_RANK_IN_A_NAME = re.compile(r"rank\D?(\d{1,6})(?!\d)(?!.*rank)|(?<!\d)(\d{1,6})\D*$")
_DAMAGE = (pickle.UnpicklingError, EOFError, MemoryError, RecursionError, OverflowError, InputError)
_OTHER_FORM = (KeyError, IndexError, TypeError, ValueError, AttributeError)


class _PlainData(pickle.Unpickler):
    """A pickle runs code only through the classes and functions that it names."""

    def find_class(self, module: str, name: str) -> NoReturn:
        raise pickle.UnpicklingError("it names code")


def is_dump(path: str | os.PathLike[str]) -> bool:
    if not os.path.isfile(path):
        return False
    try:
        head = next(Source(path).blocks(_HEAD_BYTES))[:_HEAD_BYTES]
    except InputError:
        return False
    is_a_dict = bool(_PICKLED_DICT.match(head)) or (head.lstrip().startswith(b"{") and b'"traceEvents"' not in head)
    return is_a_dict and bool(_FIRST_KEYS.search(head)) and b"distributedInfo" not in head


def dumps_in(folder: Path) -> list[Path]:
    """A file that is named like the dumps beside it is one too, however damaged it is."""
    numbered = [path for path in sorted(folder.glob("[!.]*")) if _rank_of(path) is not None and path.is_file()]
    forms: set[str] = set()
    for path in numbered:
        if _form_of(path) not in forms and is_dump(path):
            forms.add(_form_of(path))
    return [path for path in numbered if _form_of(path) in forms]


def _form_of(path: Path) -> str:
    return re.sub(r"\d+", "0", plain_name(path))


def _rank_of(path: Path) -> int | None:
    found = _RANK_IN_A_NAME.search(plain_name(path))
    return int(found[1] or found[2]) if found else None


@contextlib.contextmanager
def _bounded_memory() -> Iterator[None]:
    """Five damaged bytes of a pickle can ask for many gigabytes. This turns that into a MemoryError."""
    import psutil  # only now, since most analyses read no dump

    limits = resource.getrlimit(resource.RLIMIT_AS)
    bound = psutil.Process().memory_info().vms + _SPARE_BYTES
    with contextlib.suppress(ValueError, OSError):  # the limit is lower already
        if limits[0] == resource.RLIM_INFINITY or bound < limits[0]:
            resource.setrlimit(resource.RLIMIT_AS, (bound, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_AS, limits)


@_bounded_memory()
def read_dumps(paths: Sequence[Path]) -> Snapshot:
    """Each file is reduced as it is read, so a process holds only one of them."""
    of_rank = _by_rank(paths)
    states: dict[int, RankState] = {}
    groups: dict[str, list[int]] = {}
    damaged: dict[int, str] = {}
    for (rank, path), reduced in zip(of_rank.items(), map_on_all_cores(_reduce, list(of_rank.values())), strict=True):
        if isinstance(reduced, str):
            damaged[rank] = f"{path.name}{reduced}"
            continue
        try:
            groups |= _new_groups(reduced.pop("config"), groups)
            states[rank] = msgspec.convert({"rank": rank, **reduced}, RankState)
        except _OTHER_FORM:
            damaged[rank] = path.name
    if not states:
        raise InputError(f"no Flight Recorder dump could be read: {format_names(list(damaged.values()))}")
    world = max([*states, *damaged, *(rank for members in groups.values() for rank in members)]) + 1
    remarks = (
        [f"{counted(len(damaged), 'dump')} could not be read: {format_names(list(damaged.values()))}"]
        if damaged
        else []
    )
    if missing := sorted(set(range(world)) - states.keys() - damaged.keys()):
        remarks.append(f"there is no dump of {format_ranks(missing)}")
    return Snapshot(ranks=list(states.values()), world=world, groups=groups, remarks=remarks)


def _by_rank(paths: Sequence[Path]) -> dict[int, Path]:
    of_rank: dict[int, Path] = {}
    for path in paths:
        rank = _rank_of(path)
        if rank is None:
            raise InputError(f"only its name can give the rank of the dump {path}: rename it, as in dump_3")
        if of_rank.setdefault(rank, path) is not path:
            raise InputError(f"{path} is the second dump of rank {rank}: give the dumps of one job, one for each rank")
    return of_rank


def _reduce(path: Path) -> dict[str, Any] | str:
    """If the dump is of no use, it gives what is to be said after the file's name."""
    try:
        dump = _load(path)
        if not dump.get("entries") and not dump.get("pg_status"):
            return " (it is empty: Flight Recorder was off)"
        return {"config": dump.get("pg_config", {}), **reduce_entries(dump.get("entries", []))}
    except (*_DAMAGE, *_OTHER_FORM):
        return ""


def _load(path: Path) -> Any:
    content = bytearray()
    for block in Source(path).blocks(1 << 20):
        content += block
        if len(content) > _LARGEST_BYTES:
            raise InputError(f"{path} is too large for a dump")
    if not content.startswith(b"\x80"):
        return orjson.loads(content)
    return _PlainData(
        io.BufferedReader(io.BytesIO(content), 1 << 20)
    ).load()  # it is three times as fast if it can peek


def _new_groups(config: dict[str, Any], known: dict[str, list[int]]) -> dict[str, list[int]]:
    """Gloo's dumps have one group with no name and no ranks."""
    listed = {str(name): group["ranks"] for name, group in config.items() if name and name not in known}
    groups = {name: orjson.loads(ranks) if isinstance(ranks, str) else ranks for name, ranks in listed.items()}
    groups = msgspec.convert(groups, dict[str, list[int]])
    if any(not 0 <= rank < _MOST_RANKS for members in groups.values() for rank in members):
        raise ValueError("a rank's number is out of range")
    return {name: members for name, members in groups.items() if members}
