"""The figure of a set of comparisons: each seed a dot, above the mean and its interval."""

import re
from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from numpy.typing import ArrayLike

from normalnorm import _colours
from normalnorm.experiments.comparisons import Scores
from normalnorm.experiments.statistics import mean_interval

_COLOURS = {
    "batchnorm|plain": _colours.BEFORE,
    "squashing.*|extended.alone": _colours.GREEN,
    r"transform.alone|alpha.[\d.]+|two.steps": _colours.TRANSFORM_ALONE,
    "(noise|dropout).alone": _colours.NOISE,
}


def colour(arm: str) -> str:
    """Return the colour that stands for an arm, by how its name ends."""
    matches = (hue for name, hue in _COLOURS.items() if re.search(f"({name})$", arm, re.I))
    return next(matches, _colours.AFTER)


def draw_scores(scores: Scores) -> Figure:
    """Draw the comparisons that have an interval."""
    drawn = [c for c in scores.comparisons().values() if len(c.differences) > 1]
    rows = {f"{c.arm}\nless {c.baseline}": c.differences for c in drawn}
    fig = Figure(figsize=(5.8, 1.3 + len(rows) / 2), layout="constrained")
    label = f"difference in score ({'left' if scores.lower_is_better else 'right'} is better)"
    draw_seeds(fig.subplots(), rows, [colour(c.arm) for c in drawn], label)
    return fig


def draw_seeds(
    ax: Axes, rows: Mapping[str, ArrayLike], colours: Sequence[str], xlabel: str
) -> None:
    """Draw a row for each label, from its seeds' differences."""
    for row, (seeds, hue) in enumerate(zip(rows.values(), colours, strict=True)):
        gain = mean_interval(seeds)
        heights = row - np.linspace(0.14, 0.3, np.size(seeds))  # So that equal gains stay apart.
        ax.plot(seeds, heights, "o", color=hue, ms=5, alpha=0.8)
        ax.plot([gain.low, gain.high], [row + 0.08] * 2, color=hue, lw=3)
        ax.plot(gain.mean, row + 0.08, "D", color=hue, ms=8)
    ax.axvline(0, color=_colours.GAUSSIAN, ls="--", lw=1.2)
    ax.set_yticks(range(len(rows)), list(rows))
    ax.set(xlabel=xlabel, ylim=(len(rows) - 0.5, -0.6))
    ax.locator_params(axis="x", nbins=6)  # A score may have many decimals.
    ax.grid(axis="y", visible=False)
