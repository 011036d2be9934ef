"""Entropy, negentropy and mutual information of samples, by a choice of method."""

import math
import numbers
import warnings
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike

from normalnorm._columns import Array, as_table
from normalnorm.information import samples
from normalnorm.information.binned import binned_entropy, binned_mutual_information
from normalnorm.information.gaussian import (
    gaussian_entropy,
    gaussian_mutual_information,
    rescale,
    whiten,
)
from normalnorm.information.neighbours import kozachenko_leonenko, ksg, ksg_ceiling


def _check_options(
    method: str, methods: tuple[str, ...], k: int, bins: int | None, n: int, d: int
) -> None:
    if method not in methods:
        raise ValueError(f"method must be one of {', '.join(map(repr, methods))}, got {method!r}.")
    if not (isinstance(k, numbers.Integral) and k >= 1):
        raise ValueError(f"k must be a whole number of neighbours, at least 1, got {k!r}.")
    if bins is not None and method != "binned":
        raise ValueError(f"bins applies only to method='binned', not {method!r}.")
    if bins is not None and not (isinstance(bins, numbers.Integral) and bins >= 2):
        raise ValueError(f"bins must be a whole number, at least 2, got {bins!r}.")
    needed = max({"knn": max(k, d), "ksg": k, "gaussian": d, "binned": 0}[method] + 1, 3)
    if n < needed:
        neighbours = f" and k={k}" if method in ("knn", "ksg") else ""
        raise ValueError(
            f"Too few rows: with {d} columns{neighbours}, method={method!r} needs at least "
            f"{needed}, got {n}. Rows are observations and columns are variables."
        )


def _too_sparse(n: int, d: int) -> bool:
    """Whether a box that holds a few rows spans much of every axis, and so is not local."""
    return d > 2 and n ** (1 / d) < 3


def _report(doubts: list[str]) -> None:
    for doubt in doubts:
        warnings.warn(doubt, samples.EstimateWarning, stacklevel=3)


def _entropy(x: Array, method: str, k: int, bins: int | None) -> tuple[float, list[str]]:
    """Return an estimate of entropy, and the reasons to doubt it."""
    n, d = x.shape
    no_density = "so x has no density and its differential entropy is -inf."
    if not (varies := samples.varying(x)).all():
        return -math.inf, [f"Column {varies.argmin()} is constant, {no_density}"]
    _, removed = whiten(x)
    if removed == -math.inf:
        return -math.inf, [f"The columns are linearly dependent, {no_density}"]

    doubts = []
    if columns := samples.monotone_columns(x):
        doubts.append(
            f"Column {columns[1]} is a monotone function of column {columns[0]} in this sample, "
            "so the true entropy is -inf and the estimate is at its floor."
        )
    if method == "gaussian":
        return gaussian_entropy(np.eye(d)) + removed, doubts

    repeats = samples.multiplicity(x).max(axis=0)
    ties = f"One value of column {repeats.argmax()} occurs {repeats.max()} times in {n} rows"
    if repeats.max() > max(3, n / 10):
        advice = "If the ties come from rounding, add uniform noise one step wide."
        return -math.inf, [f"{ties}, {no_density} {advice}"]
    if repeats.max() > 3:
        doubts.append(
            f"{ties}. The ties were taken for rounding and spread out; if they are real, as "
            "after a ReLU, the true entropy is -inf."
        )
    if _too_sparse(n, d):
        doubts.append(
            f"{n} rows are too few for method={method!r} in {d} dimensions. For many dimensions, "
            "average the score_samples of a normalnorm.flows.IterativeGaussianizer."
        )
    unit, removed = rescale(x)
    unit = samples.spread_ties(unit)
    if method == "binned":
        return binned_entropy(unit, bins) + removed, doubts
    white, whitening = whiten(unit) if d > 1 else (unit, 0.0)
    return kozachenko_leonenko(white, k) + whitening + removed, doubts


def entropy(
    x: ArrayLike,
    *,
    method: Literal["knn", "binned", "gaussian"] = "knn",
    k: int = 3,
    bins: int | None = None,
) -> float:
    r"""Estimate the differential entropy of a sample, in nats.

    Shifting a column leaves the estimate alone, and scaling it by :math:`a` adds
    :math:`\log|a|`, as it does to the truth. Either can be negative.

    Args:
        x: Shape ``(n,)`` or ``(n, d)``, a row for each observation.
        method: ``"knn"`` is Kozachenko and Leonenko's estimator, on the whitened sample.
            ``"binned"`` is the entropy of a histogram. ``"gaussian"`` is that of the normal law
            with the sample's covariance, an upper bound on the truth for large ``n``.
        k: The neighbour that ``"knn"`` measures to. A larger one trades variance for bias.
        bins: Bins a column for ``"binned"``, by default :math:`2 n^{1/(d+2)}`.

    Returns:
        The estimate. It is ``-inf`` if a column is constant or a linear function of others, and,
        except for ``"gaussian"``, if one value fills over a tenth of a column, as after a ReLU.
        Lighter ties are taken for rounding.

    Raises:
        ValueError: For NaN or infinity, too few rows, or an invalid option.

    Warns:
        EstimateWarning: If the result is ``-inf``, there are ties, one column is a monotone
            function of another, or there are too many dimensions for the rows.

    Example:
        >>> x = np.random.default_rng(0).uniform(0, 4, size=5000)
        >>> print(f"{entropy(x):.2f} against log 4 = {np.log(4):.2f}")
        1.40 against log 4 = 1.39
    """
    x = as_table(x, "x")
    _check_options(method, ("knn", "binned", "gaussian"), k, bins, *x.shape)
    estimate, doubts = _entropy(x, method, k, bins)
    _report(doubts)
    return estimate


def negentropy(
    x: ArrayLike,
    *,
    method: Literal["knn", "binned"] = "knn",
    k: int = 3,
    bins: int | None = None,
) -> float:
    """Estimate how far a sample's entropy falls below the Gaussian's of the same covariance.

    This is the KL divergence from that Gaussian: 0 for a Gaussian, positive otherwise, and free
    of units. The estimate for nearly Gaussian data can be slightly negative, and is not clipped.
    It is infinite where :func:`entropy` is ``-inf``; arguments, errors and warnings are the same.

    Example:
        >>> x = np.random.default_rng(0).exponential(size=5000)
        >>> round(negentropy(x), 1)
        0.4
    """
    x = as_table(x, "x")
    _check_options(method, ("knn", "binned"), k, bins, *x.shape)
    estimate, doubts = _entropy(x, method, k, bins)
    _report(doubts)
    return math.inf if estimate == -math.inf else _entropy(x, "gaussian", k, None)[0] - estimate


def mutual_information(
    x: ArrayLike,
    y: ArrayLike,
    *,
    method: Literal["ksg", "binned", "gaussian"] = "ksg",
    k: int = 3,
    bins: int | None = None,
) -> float:
    r"""Estimate the mutual information between two samples, in nats.

    Columns may be continuous, discrete, or mixed as after a ReLU. No method depends on units or
    offsets, and ``"ksg"`` and ``"binned"`` use only ranks, so an increasing map of a column
    leaves them unchanged. Constant columns carry no information and are ignored.

    On independent data ``"ksg"`` scatters around 0 and is often slightly negative. It is not
    clipped, because an average of clipped estimates would find dependence where there is none.
    The other two methods are never negative, and are biased upward there.

    Args:
        x: Shape ``(n,)`` or ``(n, d)``, a row for each observation.
        y: The same number of rows, and any number of columns.
        method: ``"ksg"`` is the nearest-neighbour estimator of Kraskov, Stögbauer and
            Grassberger, on normal scores and extended to ties. ``"binned"`` counts in quantile
            bins. ``"gaussian"`` assumes joint normality, so it sees only linear dependence.
        k: The neighbour that ``"ksg"`` measures to. A larger one trades variance for bias.
        bins: Bins a column for ``"binned"``, by default :math:`n^{1/(d+1)}` for :math:`d`
            columns in all.

    Raises:
        ValueError: For NaN or infinity, unequal lengths, too few rows, or an invalid option.

    Warns:
        EstimateWarning: If the estimate is at its ceiling, as when a continuous ``y`` is a
            monotone function of ``x`` and the truth is infinite; or if there are too many
            dimensions for the rows, where :func:`normalnorm.flows.mutual_information` copes.

    Example:
        >>> from normalnorm.distributions import CorrelationMixture
        >>> x, y = CorrelationMixture(rho=0.0, d=0.9).sample(5000, seed=0)
        >>> [round(mutual_information(x, y, method=m), 1) for m in ("ksg", "gaussian")]
        [0.4, 0.0]
    """
    x, y = samples.as_pair(x, y)
    n = len(x)
    _check_options(method, ("ksg", "binned", "gaussian"), k, bins, n, x.shape[1] + y.shape[1])
    columns = samples.monotone_columns(x, y)
    x, y = x[:, samples.varying(x)], y[:, samples.varying(y)]
    if not (x.size and y.size):
        return 0.0

    d = x.shape[1] + y.shape[1]
    if method == "gaussian":
        estimate = gaussian_mutual_information(x, y)
        saturated = estimate == math.inf
        # Chance correlations add about 1/(2n) for each pair of columns.
        crowded = d > 2 and x.shape[1] * y.shape[1] / (2 * n) > 0.1
    elif method == "binned":
        estimate, saturated = binned_mutual_information(x, y, bins), False
        crowded = _too_sparse(n, d)
    else:
        estimate = ksg(x, y, k)
        saturated, crowded = estimate > 0.75 * ksg_ceiling(n, k), _too_sparse(n, d)

    doubts = []
    if columns:
        doubts.append(
            f"Column {columns[1]} of y is a monotone function of column {columns[0]} of x in this "
            f"sample, so the true mutual information is infinite; the estimate, {estimate:.3g}, "
            "is only at its ceiling."
        )
    elif saturated:
        doubts.append(
            f"The estimate, {estimate:.3g}, is at or near its ceiling for method={method!r} and "
            f"{n} rows: y is almost a function of x, and the truth may be far from it."
        )
    if crowded:
        doubts.append(
            f"{n} rows are too few for method={method!r} in {d} dimensions, and the estimate may "
            "be far off. normalnorm.flows.mutual_information copes with many dimensions."
        )
    _report(doubts)
    return estimate
