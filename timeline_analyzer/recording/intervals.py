"""Unions of stretches of time. A fused collective is written once per tensor, so sums of spans overcount."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from .columns import Array, Columns


@dataclass
class Intervals(Columns):
    """Disjoint and in order, when made by `of` or `|`."""

    begin_us: Array
    end_us: Array

    @classmethod
    def of(cls, begin_us: Array, end_us: Array) -> Intervals:
        if not len(begin_us):
            return cls.empty()
        if (begin_us[1:] < begin_us[:-1]).any():
            order = np.argsort(begin_us, kind="stable")
            begin_us, end_us = begin_us[order], end_us[order]
        reach = np.maximum.accumulate(end_us)
        last = np.flatnonzero(begin_us[1:] > reach[:-1])
        return cls(begin_us[np.append(0, last + 1)], reach[np.append(last, len(reach) - 1)])

    @classmethod
    def empty(cls) -> Intervals:
        return cls(np.zeros(0, np.int64), np.zeros(0, np.int64))

    def __or__(self, other: Intervals) -> Intervals:
        if not len(self) or not len(other):
            return self if len(self) else other
        both = Intervals.join([self, other])
        return Intervals.of(both.begin_us, both.end_us)

    def __sub__(self, other: Intervals) -> Intervals:
        if not len(self) or not len(other):
            return self
        edges_us = np.unique(np.concatenate([self.begin_us, self.end_us, other.begin_us, other.end_us]))
        begin_us, end_us = edges_us[:-1], edges_us[1:]
        is_left = (self.within(begin_us, end_us) > 0) & (other.within(begin_us, end_us) == 0)
        return Intervals.of(begin_us[is_left], end_us[is_left])

    def __and__(self, other: Intervals) -> Intervals:
        return self - (self - other)

    @property
    def total_us(self) -> int:
        return int(self.end_us.sum() - self.begin_us.sum())

    @cached_property
    def _covered_us(self) -> Array:
        return np.cumsum(self.end_us - self.begin_us)

    def before(self, times_us: Array) -> Array:
        """The time covered before each instant."""
        if not len(self):
            return np.zeros(len(times_us), np.int64)
        last = np.searchsorted(self.begin_us, times_us, "right") - 1
        return np.where(last < 0, 0, self._covered_us[last] - np.maximum(self.end_us[last] - times_us, 0))

    def holds(self, times_us: Array) -> Array:
        """Whether each instant is covered, give or take the rounding to microseconds."""
        inside: Array = self.within(times_us - 1, times_us + 1) > 0
        return inside

    def within(self, begin_us: Array, end_us: Array) -> Array:
        """The time covered inside each window."""
        covered: Array = self.before(end_us) - self.before(begin_us)
        return covered
