"""Gaussianize a batch: Newton's estimate of λ against the exact one."""

from functools import cache

import numpy as np
from scipy import stats

import normalnorm as nno
from normalnorm._columns import Array
from normalnorm.normality import qq_points
from normalnorm.viz import Choice, Frame, Plot, Slider, explorer, number, style
from normalnorm.viz.explorers._batches import MENU, fitted_histogram, from_menu

_GRID = np.linspace(-2, 3, 76)


@cache
def _landscape(batch: str) -> tuple[Array, Array, float]:
    """Return L on the grid, its parabola at λ = 1, and its minimizer."""
    h = from_menu(batch)
    slope, curvature = nno.nll_derivatives(h, 1)
    parabola = nno.nll(h, 1) + slope * (_GRID - 1) + curvature * (_GRID - 1) ** 2 / 2
    return nno.nll(h, _GRID), parabola, float(nno.mle_lambda(h))


def _likelihood(batch: str, lam: float) -> Plot:
    curve, parabola, best = _landscape(batch)
    plot = Plot("The score and its parabola", (-2, 3), (0.9, 2.1), "λ", "L(λ), nats")
    plot.line(_GRID, curve, label="L").line(_GRID, parabola, style.NEWTON, "parabola", dashed=True)
    plot.vline(best, style.EXACT, "exact λ*")
    return plot.points(lam, nno.nll(from_menu(batch), lam), style.NEWTON, "Newton’s λ̂", size=9)


def _quantiles(h: Array, x: Array) -> Plot:
    plot = Plot("Straight means Gaussian", (-3, 3), (-4, 4), "normal quantile", "standardized")
    plot.line((-3, 3), (-3, 3), style.GAUSSIAN, dashed=True)
    grid = np.linspace(-3, 3, 61)
    for values, colour, label in [(h, style.BEFORE, "before"), (x, style.AFTER, "after")]:
        plot.line(grid, np.interp(grid, *qq_points(nno.standardize(values))), colour, label)
    return plot


@explorer(
    batch=Choice("Batch", MENU, "lognormal, σ = 0.8"),
    alpha=Slider("Step size α", np.linspace(0, 2, 9), 1, digits=2),
    steps=Slider("Newton steps", range(1, 5), 1, digits=0),
)
def take_a_step(batch: str, alpha: float, steps: int) -> Frame:
    """Estimate λ by Newton's method, and transform the batch with it."""
    h = from_menu(batch)
    lam = float(nno.newton_lambda(h, alpha=alpha, steps=steps))
    x = nno.psi(h, lam)
    plots = [
        fitted_histogram("Before", h, style.BEFORE, "h"),
        fitted_histogram("After", x, style.AFTER, "x = ψ(h; λ̂)"),
        _likelihood(batch, lam),
        _quantiles(h, x),
    ]
    numbers = {
        "Newton’s λ̂": number(lam),
        "exact λ*": number(_landscape(batch)[2]),
        "skew before": number(stats.skew(h), 2),
        "skew after": number(stats.skew(x), 2),
    }
    return Frame(plots, numbers)
