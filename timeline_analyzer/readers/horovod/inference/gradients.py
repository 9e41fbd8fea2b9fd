"""Tells the gradients from the other tensors. Horovod marks neither them nor the steps."""

from __future__ import annotations

import re
from dataclasses import dataclass, field

import numpy as np

from ....recording.collective_kinds import ADASUM, REDUCESCATTER
from ....recording.columns import Array, changes, stable_order
from ....recording.grouped import group_max
from ..decoding.trace import Trace

# A loss or a metric is one number, and is often averaged in every step, after the gradients.
_SCALAR_BYTES = 8
# A retraced graph renames every gradient. More generations than this are not looked for.
_MOST_GENERATIONS = 8
# A set of tensors is a network if it has this share of the largest set's bytes, and was updated this often.
_NETWORK_SHARE, _FEWEST_UPDATES = 0.02, 3
# A critic is usually updated up to five times a step. What comes more rarely than this is no part of a step.
_MOST_UPDATES = 8
# Of a sequence of sizes, the share that must recur one period later.
_PERIODIC_SHARE = 0.9
# PyTorch's and MXNet's counters for unnamed calls; the optimizer's `allreduce.allreduce.noname.3` is stable.
_UNNAMED = re.compile(r"\w+\.noname\.\d+(_\d+of\d+)?")


@dataclass
class Gradients:
    rows: Array  # of the recording's members
    key: Array  # equal for one gradient in different steps
    generation: Array
    by_size: bool = False  # names did not tell the gradients apart
    # A second network that is updated several times in each step, such as a GAN's critic.
    repeated_rows: Array = field(default_factory=lambda: np.zeros(0, np.int64))


def find_gradients(trace: Trace) -> Gradients:
    members = trace.members
    operation = trace.collectives.operation[members.collective]
    rows = np.flatnonzero(operation <= REDUCESCATTER)
    if (members.bytes[rows] > _SCALAR_BYTES).any():
        rows = rows[members.bytes[rows] > _SCALAR_BYTES]
    if not len(rows):
        return Gradients(rows, rows, rows)
    tensor, size = members.tensor[rows], members.bytes[rows]
    slots = int(tensor.max()) + 1
    count, volume = np.bincount(tensor, minlength=slots), np.bincount(tensor, size + 1.0, slots)

    is_reduced = np.zeros(slots, bool)
    is_reduced[tensor[operation[rows] <= ADASUM]] = True
    # TensorFlow's eager calls all share one name, so its size varies.
    anonymous = is_reduced & ((group_max(tensor, size, slots) + 1.0) * count > volume * 1.01)
    once = np.flatnonzero(count == 1)
    unnamed = [number for number, name in trace.tensor_names.items() if ".noname." in name and _UNNAMED.fullmatch(name)]
    anonymous[once] = np.isin(once, unnamed)
    if volume[anonymous].sum() > volume[~anonymous].sum():
        return _by_size(rows[anonymous[tensor]], size[anonymous[tensor]])

    count[anonymous] = 0
    damaged = len(trace.breaks_us) > 0
    repeated = _repeated(tensor, np.where(is_reduced, count, 0), volume, damaged)
    generation = _generations(tensor, np.where(repeated, 0, count), volume, damaged)[tensor]
    chosen = generation >= 0
    repeated_rows = rows[repeated[tensor]]
    if not chosen.all():
        rows, tensor, generation = rows[chosen], tensor[chosen], generation[chosen]
    return Gradients(rows, tensor, generation, repeated_rows=repeated_rows)


def _slack(count: int, damaged: bool) -> int:
    """By how much the counts of one network's tensors can differ. A recording can be cut at either end."""
    return 2 + count // 10 if damaged else 1


def _repeated(tensor: Array, count: Array, volume: Array, damaged: bool) -> Array:
    """For each tensor, whether it belongs to a network that is updated several times for one update of another.

    A critic's tensors that occur 60 times, between a generator's that occur 20 times, make 20 steps.
    """
    seen = count >= _FEWEST_UPDATES
    size = np.bincount(count[seen], volume[seen] / count[seen], minlength=1)
    tensors = np.bincount(count[seen], minlength=1)
    networks = np.flatnonzero((size >= _NETWORK_SHARE * size.max()) & (tensors >= 2)).tolist()
    repeated = np.zeros(len(count), bool)
    for often in networks[1:]:
        steps = networks[0]
        times = round(often / steps)
        if 2 <= times <= _MOST_UPDATES and abs(often - times * steps) <= times * _slack(steps, damaged):
            repeated |= np.abs(count - often) <= _slack(often, damaged)
    if not repeated.any():
        return repeated
    # The networks must take turns. One that follows the other is a retraced graph, or a second phase of training.
    is_repeated = repeated[tensor[repeated[tensor] | (count == networks[0])[tensor]]]
    turns = np.count_nonzero(is_repeated[1:] & ~is_repeated[:-1])
    return repeated if turns >= networks[0] / 2 else np.zeros(len(count), bool)


def _generations(tensor: Array, count: Array, volume: Array, damaged: bool) -> Array:
    """For each tensor, which set of gradients it belongs to, or -1."""
    position = np.arange(len(tensor))
    last, first = group_max(tensor, position, len(count)), -group_max(tensor, -position, len(count), -len(tensor))
    result = np.full(len(count), -1, np.int8)
    left, model_bytes = count > 0, 0.0
    for generation in range(_MOST_GENERATIONS):
        if not left.any():
            break
        # The count that carries the most bytes a step; one more or less where the recording is cut at an end.
        weights = np.bincount(count[left], volume[left] / count[left])
        common = int(np.argmax(weights * np.minimum(np.arange(len(weights)), 4)))
        chosen = left & (np.abs(count - common) <= _slack(common, damaged))
        size = float((volume[chosen] / count[chosen]).sum())
        if size < model_bytes / 2:
            break
        model_bytes = max(model_bytes, size)
        result[chosen] = generation
        left &= (last < first[chosen].min()) | (first > last[chosen].max())
    return result


def _by_size(rows: Array, size: Array) -> Gradients:
    """Unnamed calls come in the program's order, so their sizes repeat with the step."""
    order = stable_order(size.astype(np.int64))
    starts = np.flatnonzero(changes(size[order]))
    lengths = np.diff(starts, append=len(order))
    heaviest = np.argmax(size[order[starts]] * lengths * (lengths > 1))
    places = order[starts[heaviest] :][: lengths[heaviest]][:256]
    for period in (places[1:] - places[0]).tolist():
        if len(size) >= 2 * period and np.mean(size[period:] == size[:-period]) >= _PERIODIC_SHARE:
            return Gradients(rows, np.arange(len(rows)) % period, np.zeros(len(rows), np.int8), by_size=True)
    return Gradients(rows[:0], rows[:0], rows[:0], by_size=True)
