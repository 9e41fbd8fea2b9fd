"""Shows whether more workers would change a DataLoader's batches. It runs only in the diagnosed runs of `tune`.

Each worker has its own copy of the data set, and its own seeds. So a data set that draws random numbers, or that keeps
a state, gives other batches with another number of workers.
"""

from __future__ import annotations

import random
import sys
import zlib
from typing import Any

DRAWS = "its data set draws random numbers"
IS_ITERABLE = "its data set is an IterableDataset, which each worker would read whole"
_GENERATORS = ("Random", "RandomState", "Generator")
_DEPTH, _MOST_PARTS, _MOST_VALUES = 4, 64, 1 << 16


def random_states(torch: Any) -> tuple[object, ...]:
    numpy_random = sys.modules.get("numpy.random")
    of_numpy = numpy_random and numpy_random.get_state()
    return random.getstate(), torch.get_rng_state().tolist(), of_numpy and (of_numpy[1].tobytes(), *of_numpy[2:])


def holds_a_generator(thing: Any, depth: int = _DEPTH) -> bool:
    """Of random numbers, in a data set or in its transforms. It reads only dictionaries, and runs no property."""
    kind = type(thing)
    if kind.__name__ in _GENERATORS and kind.__module__.partition(".")[0] in ("random", "numpy", "torch"):
        return True
    if depth == 0 or isinstance(thing, (type, type(sys))):
        return False
    if kind in (list, tuple):
        parts = thing[:_MOST_PARTS]
    else:
        try:
            parts = (thing if kind is dict else object.__getattribute__(thing, "__dict__")).values()
        except AttributeError:
            return False
    return any(holds_a_generator(part, depth - 1) for _, part in zip(range(_MOST_PARTS), parts))  # noqa: B905


def checksum(torch: Any, batch: Any, start: int = 0) -> int:
    """Of a large tensor, it reads evenly spaced values."""
    if isinstance(batch, torch.Tensor):
        if batch.device.type != "cpu" or batch.layout != torch.strided or batch.is_nested:
            return start
        values = batch.detach().reshape(-1)
        batch = (tuple(batch.shape), values[:: len(values) // _MOST_VALUES + 1].tolist())
    elif hasattr(batch, "keys") and hasattr(batch, "values"):
        return checksum(torch, list(batch.values()), start)
    elif isinstance(batch, (list, tuple)):
        for part in batch[:_MOST_VALUES]:
            start = checksum(torch, part, start)
        return start
    elif hasattr(batch, "tobytes"):
        return zlib.crc32(batch.tobytes(), start)
    elif not isinstance(batch, (str, bytes, int, float)):
        return checksum(torch, getattr(batch, "__dict__", {}), start)
    return zlib.crc32(ascii(batch).encode(), start)
