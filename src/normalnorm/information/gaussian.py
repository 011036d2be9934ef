"""What a covariance says about information, if the variables are jointly normal."""

import math

import numpy as np
from numpy.typing import ArrayLike

from normalnorm._columns import Array, as_float


def gaussian_entropy(covariance: ArrayLike) -> float:
    r"""Return :math:`\tfrac12 \log\det(2\pi e\,\Sigma)`, the entropy of a normal distribution.

    No distribution with the same covariance has more.

    Args:
        covariance: A variance, or a symmetric positive definite matrix.

    Example:
        >>> round(gaussian_entropy(1.0), 6)
        1.418939
    """
    sigma = np.atleast_2d(as_float(covariance, "covariance"))
    square = sigma.shape == (len(sigma), len(sigma))
    if not (square and np.abs(sigma - sigma.T).max() <= 1e-6 * np.abs(sigma).max()):
        raise ValueError("covariance must be a variance or a symmetric matrix, with no NaN.")
    # Cholesky's error, a ValueError, says so if the matrix is not positive definite.
    log_det = 2 * np.log(np.diag(np.linalg.cholesky(sigma))).sum()
    return float(len(sigma) * math.log(2 * math.pi * math.e) + log_det) / 2


def rescale(x: Array) -> tuple[Array, float]:
    """Give varying columns median 0 and range 1; also return the entropy taken out."""
    spread = np.ptp(x, axis=0)
    # Subtracting a mean that a long tail has dragged away would round the bulk to one value.
    return (x - np.median(x, axis=0)) / spread, float(np.log(spread).sum())


def whiten(x: Array) -> tuple[Array, float]:
    """Map varying columns linearly to identity covariance; also return the entropy taken out.

    Directions without variance are dropped, and make that entropy minus infinity.
    """
    unit, removed = rescale(x)
    basis, singular, _ = np.linalg.svd(unit - unit.mean(axis=0), full_matrices=False)
    kept = singular > 1e-12 * singular[0]
    root_n = math.sqrt(len(x))
    removed += float(np.log(singular / root_n).sum()) if kept.all() else -math.inf
    return basis[:, kept] * root_n, removed


def gaussian_mutual_information(x: Array, y: Array) -> float:
    """Return the mutual information of the normal law with the sample's covariance."""
    (x, _), (y, _) = whiten(x), whiten(y)
    canonical = np.linalg.svd(x.T @ y / len(x), compute_uv=False)
    if canonical[0] > 1 - 1e-13:
        return math.inf
    return 0.0 - float(np.log1p(-(canonical**2)).sum()) / 2
