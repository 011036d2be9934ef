"""What a few seeds say about a mean, about a difference, and about many differences."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import stdtr, stdtrit

from normalnorm._columns import Array, as_float


class Estimate(NamedTuple):
    """A mean over seeds, with the ends of its 95% interval."""

    mean: float
    low: float
    high: float

    @property
    def excludes_zero(self) -> bool:
        """Whether the whole interval is on one side of zero."""
        return self.low > 0 or self.high < 0


def mean_interval(values: ArrayLike) -> Estimate:
    r"""Return Student's 95% interval, :math:`\bar v \pm t_{n-1} \hat\sigma / \sqrt n`.

    Args:
        values: One for each seed.

    Raises:
        ValueError: If there are fewer than two, or one is not finite.
    """
    v = as_float(values, "values")
    if v.ndim != 1 or len(v) < 2:
        raise ValueError(f"An interval needs one value each from two seeds or more, not {v.shape}.")
    if not np.isfinite(v).all():
        raise ValueError("A value is not finite. Report the run that diverged; do not average it.")
    mean = float(v.mean())
    margin = float(stdtrit(len(v) - 1, 0.975) * v.std(ddof=1) / np.sqrt(len(v)))
    return Estimate(mean, mean - margin, mean + margin)


def paired_difference(values: ArrayLike, baseline: ArrayLike) -> Estimate:
    """Estimate ``values - baseline``, where entries in the same place share a seed.

    Whatever a seed does to both arms cancels.

    Example:
        >>> gain = paired_difference([61.0, 71.2, 81.1], [60.0, 70.0, 80.0])
        >>> [round(end, 2) for end in gain], gain.excludes_zero
        ([1.1, 0.85, 1.35], True)
    """
    if np.shape(values) != np.shape(baseline):
        raise ValueError(f"Arms must share seeds: got {np.shape(values)} and {np.shape(baseline)}.")
    return mean_interval(as_float(values, "values") - as_float(baseline, "baseline"))


def p_value(differences: Array) -> float:
    """Return the two-sided p-value of Student's test that these differences have a mean of zero."""
    n, error = len(differences), differences.std(ddof=1) / np.sqrt(len(differences))
    if error == 0:
        return 0.0 if differences.any() else 1.0
    return float(2 * stdtr(n - 1, -abs(differences.mean()) / error))


def detectable(differences: ArrayLike) -> float:
    r"""Return about the least true mean that the 95% interval would tell from zero 4 times in 5.

    It is :math:`(t_{0.975} + t_{0.8}) \hat\sigma / \sqrt n`, for this many seeds and this scatter.
    """
    mean, _, high = mean_interval(differences)
    freedom = np.size(differences) - 1
    return float((high - mean) * (1 + stdtrit(freedom, 0.8) / stdtrit(freedom, 0.975)))


def holm(p_values: ArrayLike) -> Array:
    """Correct p-values by Holm's method, so that 0.05 bounds the chance of any false finding.

    Example:
        >>> holm([0.01, 0.04, 0.03])
        array([0.03, 0.06, 0.06])
    """
    p = as_float(p_values, "p_values")
    order = p.argsort()
    corrected = np.empty_like(p)
    corrected[order] = np.maximum.accumulate(p[order] * np.arange(len(p), 0, -1))
    return np.minimum(corrected, 1)
