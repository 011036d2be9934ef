"""The menu of batches that explorers offer, and the panel that draws one."""

from functools import cache

import numpy as np
from scipy import stats

from normalnorm._columns import Array
from normalnorm.batches import quantile_batch
from normalnorm.viz import Plot, style

MENU = {
    "mild skew": "lognormal 0.1",
    "lognormal, σ = 0.4": "lognormal 0.4",
    "lognormal, σ = 0.8": "lognormal 0.8",
    "left skew": "negative gamma 3",
    "Student-t": "student-t 5",
    "bimodal": "bimodal",
}


@cache
def from_menu(label: str) -> Array:
    """Return the standardized batch that an entry of the menu stands for."""
    return quantile_batch(MENU[label])


def fitted_histogram(title: str, values: Array, colour: str, name: str, top: float = 1.1) -> Plot:
    """Draw a batch under the Gaussian that has its mean and variance."""
    grid = np.linspace(-4, 4, 81)
    gaussian = stats.norm.pdf(grid, values.mean(), values.std())
    plot = Plot(title, (-4, 4), (0, top), name, "density").histogram(values, colour, bins=40)
    return plot.line(grid, gaussian, style.GAUSSIAN, "best-fitting Gaussian", dashed=True)
