"""The noise model: value = the subject's level + the host's drift + the boot's offset + the run's noise.

Drift and boot offsets are multiples of the run noise σ, taken from a small grid. Each point of the grid is
a *setting*, and every result is an average over the settings by how well they fit.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.linalg.lapack import dptsv
from scipy.special import stdtr, stdtrit

from bisectperf.search.arrays import Floats, normalised
from bisectperf.search.noise.observations import Observations

DRIFTS = {0.0: 0.6, 0.2: 0.17, 0.7: 0.14, 2.5: 0.09}  # the random walk's step per run, in σ: prior
BOOT_OFFSETS = {0.0: 0.45, 1.0: 0.33, 3.5: 0.16, 12.0: 0.06}  # in σ: prior
NEGLIGIBLE = 1e-4
TIE = 1e4  # in runs: how firmly the subjects of one kernel are held to one level


@dataclass(frozen=True)
class Contrast:
    """A weighted sum of levels, known up to a mixture of Student distributions."""

    weights: Floats
    means: Floats
    errors: Floats
    freedom: float

    @cached_property
    def value(self) -> float:
        return float(self.weights @ self.means)

    @cached_property
    def error(self) -> float:
        return math.sqrt(self.weights @ (self.errors**2 + (self.means - self.value) ** 2))

    def below(self, limit: float) -> float:
        """The probability that the true value is under the limit."""
        return float(self.weights @ stdtr(self.freedom, (limit - self.means) / self.errors))

    def margin(self, coverage: float = 0.95) -> float:
        """Half the width of the interval."""
        return float(stdtrit(self.freedom, (1 + coverage) / 2)) * self.error


@dataclass(frozen=True)
class Fit:
    """All that the runs say about the subjects' levels, assuming nothing about culprits.

    Arrays run over the settings first. Variances are in σ².
    """

    drift: Floats
    boot: Floats
    log_weight: Floats  # the prior, and the likelihood's determinant
    products: Floats  # [Z y]' V⁻¹ [Z y], where Z says which subject each visit was to
    host: Floats  # by machine: its level at its latest visit is host · [-levels, 1]
    host_variance: Floats
    freedom: float
    # The rest holds where each kernel has a free level.
    weights: Floats
    sigma: Floats
    levels: Floats
    covariance: Floats
    spare_freedom: float

    def contrast(self, terms: dict[int, float]) -> Contrast:
        """The factors, by subject, must add up to zero."""
        places, factors = list(terms), np.array(list(terms.values()))
        variances = self.covariance[:, places][:, :, places] @ factors @ factors
        errors = self.sigma * np.sqrt(np.maximum(variances, 1e-12))
        return Contrast(self.weights, self.levels[:, places] @ factors, errors, self.spare_freedom)

    def difference(self, after: int, before: int) -> Contrast:
        return self.contrast({after: 1.0, before: -1.0})

    def visit_variance(self, runs: float) -> float:
        """What one visit adds to the variance of a comparison with the visit next to it."""
        return float(self.weights @ (self.sigma**2 * (1 / runs + self.boot**2 + self.drift**2 * runs / 2)))


def fit_noise(seen: Observations, guess: float) -> Fit:
    """`guess` is a σ that counts as much as one run, so that a few equal values prove no perfect host.

    Differences between successive visits have no unknown host level, and their covariance is tridiagonal.
    """
    count = len(seen.subjects)
    design = np.zeros((len(seen.value), count + 1))
    design[np.arange(len(seen.value)), seen.subject] = 1
    design[:, count] = seen.value
    later = np.flatnonzero(np.diff(seen.period) == 0) + 1
    elapsed = (seen.runs[later] + seen.runs[later - 1]) / 2
    adjoining = np.diff(later) == 1
    latest = (later[:, None] == seen.latest).astype(np.float64)
    differences = np.column_stack([design[later] - design[later - 1], latest])

    boots = BOOT_OFFSETS if seen.runs.max() > 1 else {0.0: 1.0}  # else they are part of σ
    settings = [(drift, boot) for drift in DRIFTS for boot in boots]
    products = np.empty((len(settings), differences.shape[1], differences.shape[1]))
    log_weight = np.empty(len(settings))
    for place, (drift, boot) in enumerate(settings):
        own = 1 / seen.weight + boot**2
        diagonal = own[later] + own[later - 1] + drift**2 * elapsed
        solved, log_determinant = _solve(diagonal, -own[later[:-1]] * adjoining, differences)
        products[place] = differences.T @ solved
        log_weight[place] = math.log(DRIFTS[drift] * boots[boot]) - log_determinant / 2

    drifts, offsets = np.array(settings).T
    own = 1 / seen.weight[seen.latest] + offsets[:, None] ** 2
    host = design[seen.latest] - own[:, :, None] * products[:, count + 1 :, : count + 1]
    host_variance = np.maximum(own - own**2 * np.diagonal(products, axis1=1, axis2=2)[:, count + 1 :], 0)
    products = products[:, : count + 1, : count + 1]
    products[:, count, count] += seen.within_squares + guess**2 + max(seen.freedom, 0) * seen.rounding**2

    # Levels are known only up to a constant, so the first is pinned at zero. The faint ridge leaves a
    # subject that shares no period with the others with a huge variance.
    precision = products[:, :count, :count] + 1e-9 * np.eye(count)
    precision[:, 0, 0] += 1
    same = seen.kernels[:, None] == seen.kernels
    precision += TIE * (np.diag(same.sum(axis=1)) - same)
    covariance = np.asarray(np.linalg.inv(precision), np.float64)
    levels = (covariance @ products[:, :count, count:])[:, :, 0]
    squares = products[:, count, count] - np.sum(levels * products[:, :count, count], axis=1)
    squares = np.maximum(squares, guess**2)
    spare = max(seen.freedom - int(seen.kernels.max()), 0) + 1
    weights = normalised(log_weight - np.linalg.slogdet(precision)[1] / 2 - spare / 2 * np.log(squares))
    keep = weights > NEGLIGIBLE
    return Fit(
        drift=drifts[keep],
        boot=offsets[keep],
        log_weight=log_weight[keep],
        products=products[keep],
        host=host[keep],
        host_variance=host_variance[keep],
        freedom=max(seen.freedom, 0) + 1,
        weights=weights[keep] / weights[keep].sum(),
        sigma=np.sqrt(squares[keep] / spare),
        levels=levels[keep],
        covariance=covariance[keep],
        spare_freedom=spare,
    )


def _solve(diagonal: Floats, beside: Floats, right: Floats) -> tuple[Floats, float]:
    """The solution of a symmetric tridiagonal system, and the logarithm of its determinant."""
    if len(diagonal) < 2:  # LAPACK's wrapper refuses these
        return right / diagonal[:, None], float(np.log(diagonal).sum())
    pivots, _, solution, _ = dptsv(diagonal, beside, right)
    return solution, float(np.log(pivots).sum())
