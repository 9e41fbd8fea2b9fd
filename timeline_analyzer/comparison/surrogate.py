"""A Gaussian process that predicts a configuration's score from the runs so far.

Its kernel is a sum: one term for each setting, one for all pairs of settings, one for the cluster's drift, and noise.
A setting's term is 1 for two runs with the same value of it, and 0 otherwise. So one run informs every configuration
that shares a value with it. The terms' variances are fitted by the MM algorithm (Zhou, Hu, Zhou and Lange, 2019).
"""

from __future__ import annotations

import numpy as np
import numpy.typing as npt
from scipy.linalg import cho_factor, cho_solve

Floats = npt.NDArray[np.float64]
Points = npt.NDArray[np.int64]  # a row for each configuration, with the number of each setting's value

_ITERATIONS = 15
# No term's variance falls below this share of the noise. Else a setting that looks idle is never tried again.
_LEAST_SHARE = 0.1
_LEAST_NOISE = 0.002**2


class Surrogate:
    def __init__(self, points: Points, scores: Floats) -> None:
        """The runs come in the order in which they were made."""
        self._points, self._mean = points, float(scores.mean())
        count, settings = points.shape
        spread = max(float(scores.var()), _LEAST_NOISE)
        self._variances, self._pair_variance = np.full(settings, spread / settings), spread / 10
        self._level_variance = 10 * spread
        same = _same(points, points)
        time = np.linspace(0, 1, count)
        drift = np.exp(-8 * (time[:, None] - time) ** 2)
        others = np.array([spread / 20, spread / 2])  # the variances of the drift and the noise
        for iteration in range(1, _ITERATIONS + 1):
            covariance = self._kernel(same) + others[0] * drift + others[1] * np.eye(count)
            self._inverse = cho_solve(cho_factor(covariance, check_finite=False), np.eye(count), check_finite=False)
            self._weights = self._inverse @ (scores - self._mean)
            if iteration == _ITERATIONS:
                break
            terms = np.concatenate([same, [self._pairs(same), drift, np.eye(count)]])
            explained = np.maximum(terms @ self._weights @ self._weights, 0)
            expected = np.maximum((terms * self._inverse).sum(axis=(1, 2)), 1e-12)
            fitted = np.append(self._variances, [self._pair_variance, *others]) * np.sqrt(explained / expected)
            noise = max(float(fitted[-1]), _LEAST_NOISE)
            fitted = np.maximum(fitted, _LEAST_SHARE * noise)
            self._variances, self._pair_variance, others = fitted[:-3], fitted[-3], np.array([fitted[-2], noise])

    def scores(self, points: Points) -> Floats:
        predicted: Floats = self._mean + self._kernel(_same(points, self._points)) @ self._weights
        return predicted

    def against(self, points: Points, other: Points) -> tuple[Floats, Floats]:
        """By how much each configuration beats that other one, and the standard deviation of this."""
        between = self._kernel(_same(points, self._points)) - self._kernel(_same(other, self._points))
        prior = 2 * (self._kernel(_same(other, other)) - self._kernel(_same(points, other)))[:, 0]
        variance = prior - ((between @ self._inverse) * between).sum(axis=1)
        return between @ self._weights, np.sqrt(np.maximum(variance, 1e-12))

    def _kernel(self, same: Floats) -> Floats:
        singles = np.tensordot(self._variances, same, 1)
        kernel: Floats = self._level_variance + singles + self._pair_variance * self._pairs(same)
        return kernel

    def _pairs(self, same: Floats) -> Floats:
        """Settings that matter alone are the likeliest to interact. This is 1 for two equal configurations."""
        shares = np.sqrt(self._variances) / np.sqrt(self._variances).sum()
        twice = np.tensordot(shares, same, 1) ** 2 - np.tensordot(shares**2, same, 1)
        pairs: Floats = twice / max(1 - float(shares @ shares), 1e-12)
        return pairs


def _same(first: Points, second: Points) -> Floats:
    """For each setting, a table that says which of these configurations have the same value of it."""
    same: Floats = (first.T[:, :, None] == second.T[:, None, :]).astype(np.float64)
    return same
