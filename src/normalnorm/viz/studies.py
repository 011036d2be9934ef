"""Figures, tables and phrases for comparisons between arms."""

import base64
import io
import re
from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib.figure import Figure
from numpy.typing import ArrayLike

from normalnorm.experiments.comparisons import Comparison, Scores
from normalnorm.experiments.statistics import Estimate, mean_interval
from normalnorm.experiments.words import tables
from normalnorm.viz import style
from normalnorm.viz.display import figure, number, table

_COLOURS = {
    "batchnorm|plain": style.BEFORE,
    "squashing.*|extended.alone": style.GREEN,
    r"transform.alone|alpha.[\d.]+|two.steps": style.TRANSFORM_ALONE,
    "(noise|dropout).alone": style.NOISE,
}


def colour(arm: str) -> str:
    """Return the colour that stands for an arm, by how its name ends."""
    matches = (hue for name, hue in _COLOURS.items() if re.search(f"({name})$", arm, re.I))
    return next(matches, style.AFTER)


def interval(estimate: Estimate, digits: int = 1) -> str:
    """Write a mean with its sign, and its 95% interval in brackets.

    It takes more digits if an end would round to zero, which would hide the side that it is on.

    Example:
        >>> interval(Estimate(0.3, 0.1, 0.5)), interval(Estimate(0.3, -0.03, 0.63))
        ('+0.3 (0.1 to 0.5)', '+0.30 (−0.03 to 0.63)')
    """
    while any(end and not round(end, digits) for end in (estimate.low, estimate.high)):
        digits += 1
    mean, low, high = (number(value, digits) for value in estimate)
    return f"{'' if mean.startswith('−') else '+'}{mean} ({low} to {high})"


def finding(comparison: Comparison) -> str:
    """Write a comparison's verdict, and the difference that it rests on."""
    return f"**{comparison.verdict}**, {interval(comparison.estimate)}"


def comparison_table(rows: Mapping[str, Comparison]) -> None:
    """Display each labelled comparison's seeds, difference in points, and verdict."""
    table(
        ["Comparison", "Seeds", "Points (95%)", "Verdict"],
        [[k, len(c.differences), interval(c.estimate), c.verdict] for k, c in rows.items()],
    )


def comparison_plot(rows: Mapping[str, Comparison], xlabel: str) -> Figure:
    """Draw each labelled comparison's seeds as dots, above their mean and its 95% interval."""
    chosen = [colour(c.arm) for c in rows.values()]
    return seed_plot({label: c.differences for label, c in rows.items()}, chosen, xlabel)


def scores_plot(scores: Scores) -> Figure:
    """Draw the comparisons that have an interval."""
    rows = {
        f"{c.arm}\nless {c.baseline}": c
        for c in scores.comparisons().values()
        if len(c.differences) > 1
    }
    better = "left" if scores.lower_is_better else "right"
    return comparison_plot(rows, f"difference in score ({better} is better)")


def scores_bundle(scores: Scores) -> dict[str, str]:
    """Return the tables, the plot and the verdict as a notebook's output."""
    parts = [
        "\n".join(f"| {' | '.join(row)} |" for row in (header, [":--"] * len(header), *rows))
        for header, *rows in tables(scores)
    ]
    if scores.pairs:
        picture = io.BytesIO()
        scores_plot(scores).savefig(picture, format="png", dpi=100)
        address = f"data:image/png;base64,{base64.b64encode(picture.getvalue()).decode()}"
        parts.append(f"![For each comparison, the seeds as dots and an interval.]({address})")
    parts += scores.verdict.splitlines()
    return {"text/markdown": "\n\n".join(parts), "text/plain": repr(scores)}


def seed_plot(rows: Mapping[str, ArrayLike], colours: Sequence[str], xlabel: str) -> Figure:
    """Draw each seed's difference as a dot, above the row's mean and its 95% interval."""
    fig, ax = figure(height=1.3 + len(rows) / 2)
    for row, (seeds, hue) in enumerate(zip(rows.values(), colours, strict=True)):
        gain = mean_interval(seeds)
        heights = row - np.linspace(0.14, 0.3, np.size(seeds))  # So that equal gains stay apart.
        ax.plot(seeds, heights, "o", color=hue, ms=5, alpha=0.8)
        ax.plot([gain.low, gain.high], [row + 0.08] * 2, color=hue, lw=3)
        ax.plot(gain.mean, row + 0.08, "D", color=hue, ms=8)
    ax.axvline(0, color=style.GAUSSIAN, ls="--", lw=1.2)
    ax.set_yticks(range(len(rows)), list(rows))
    ax.set(xlabel=xlabel, ylim=(len(rows) - 0.5, -0.6))
    ax.grid(axis="y", visible=False)
    return fig
