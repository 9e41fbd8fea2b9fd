"""Tables as dataclasses of NumPy columns. pandas would cost 0.4 s to import, and more for each small piece."""

from __future__ import annotations

from dataclasses import dataclass, fields
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
_Table = TypeVar("_Table", bound="Columns")


@dataclass
class Columns:
    def __len__(self) -> int:
        return len(getattr(self, fields(self)[0].name))

    def __getitem__(self: _Table, rows: Array | slice) -> _Table:
        return type(self)(**{column.name: getattr(self, column.name)[rows] for column in fields(self)})

    @classmethod
    def join(cls: type[_Table], parts: list[_Table]) -> _Table:
        return cls(**{c.name: np.concatenate([getattr(part, c.name) for part in parts]) for c in fields(cls)})


def zeros(count: int) -> Array:
    """A column that takes no memory, and cannot be changed."""
    return np.broadcast_to(np.float32(0), count)


def changes(values: Array) -> Array:
    """True at the first of each run of equal values."""
    first = np.ones(len(values), bool)
    first[1:] = values[1:] != values[:-1]
    return first


def stable_order(keys: Array) -> Array:
    """NumPy sorts 16-bit keys by radix, several times as fast as wider ones."""
    if len(keys) and int(keys.max()) - int(keys.min()) < 1 << 16:
        keys = (keys - keys.min()).astype(np.uint16)
    return np.argsort(keys, kind="stable")


class Growing:
    """A column that grows in place. Joining a list of parts at the end would need its memory twice."""

    def __init__(self) -> None:
        self._bytes = bytearray()
        self._dtype = np.dtype(np.int64)

    def extend(self, values: Array) -> None:
        self._dtype = values.dtype
        self._bytes += np.ascontiguousarray(values).data

    def array(self) -> Array:
        return np.frombuffer(self._bytes, self._dtype)


class GrowingTable:
    def __init__(self) -> None:
        self._columns: dict[str, Growing] = {}

    def extend(self, part: Columns) -> None:
        for column in fields(part):
            self._columns.setdefault(column.name, Growing()).extend(getattr(part, column.name))

    def finish(self, kind: type[_Table]) -> _Table:
        """Hands the rows over, and keeps none."""
        return kind(**{c.name: self._columns.pop(c.name, Growing()).array() for c in fields(kind)})
