"""Finds the steps of a device whose trace marks none, from the kernels that it repeats."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence

import numpy as np

from ...recording.columns import Array

_FEWEST_PERIODS = 3
# This share of the kernels must lie in periods that are exactly alike. The rest is start-up, logging and the like.
_REGULAR_SHARE = 0.7
_MOST_ANCHORS = 64


def find_period(kernel: Array, names: Sequence[str], idle_us: Array, calls_before: Array) -> Array:
    """The index of each step's first kernel. Empty if nothing repeats.

    `kernel` has an index into `names` for each kernel, in the program's order. The two other arrays say how long the
    device was idle just before each one, and how many collectives had been called by then.

    All ranks must cut between the same two collectives, although their traces begin at different places.
    So the program alone chooses the stretch for the cut: it is the longest one with no collective.
    Within it, the step begins where the device is idle longest.
    """
    firsts, length = _repeats(kernel)
    if not length:
        return firsts
    rows = firsts[:, None] + np.arange(length)
    follows_a_call = (np.diff(calls_before, prepend=calls_before[0])[rows] > 0).mean(axis=0) > 0.5
    places = _longest_stretch(follows_a_call, [names[index] for index in kernel[rows[0]]])
    place = int(places[np.argmax(np.median(idle_us[rows], axis=0)[places])])

    anchors = np.flatnonzero(kernel == kernel[firsts[0]])
    cuts = np.append(anchors[0] - length, anchors) + place
    cuts = np.unique(cuts[(cuts >= 0) & (cuts < len(kernel))])
    sound: Array = cuts[kernel[cuts] == kernel[firsts[0] + place]]
    return sound


def _repeats(kernel: Array) -> tuple[Array, int]:
    """Each begin of the shortest sequence that fills most of the trace, and its length."""
    counts = np.bincount(kernel)
    usable = np.flatnonzero(counts > _FEWEST_PERIODS)
    one_of_each_count = usable[np.unique(counts[usable], return_index=True)[1]][:_MOST_ANCHORS]
    for anchor in one_of_each_count[::-1]:
        firsts = np.flatnonzero(kernel == anchor)
        keys = [hash(part.tobytes()) for part in np.split(kernel, firsts)[1:-1]]
        usual, count = Counter(keys).most_common(1)[0]
        alike = np.flatnonzero(np.array(keys) == usual)
        length = int(np.diff(firsts)[alike[0]])
        # The trace may begin and end in the middle of a period.
        if count >= _FEWEST_PERIODS and (count + 1) * length >= _REGULAR_SHARE * len(kernel):
            return firsts[alike], length
    return np.zeros(0, np.int64), 0


def _longest_stretch(follows_a_call: Array, names: list[str]) -> Array:
    """The places in a period from one collective to the next. Among equally long ones, the kernels' names decide."""
    length, starts = len(names), np.flatnonzero(follows_a_call)
    if not len(starts):
        return np.arange(length)
    lengths = np.diff(starts, append=starts[0] + length)
    start = min(starts[lengths == lengths.max()].tolist(), key=lambda start: names[start:] + names[:start])
    places: Array = (start + np.arange(lengths.max())) % length
    return places
