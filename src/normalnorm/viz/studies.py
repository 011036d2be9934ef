"""Figures, tables and phrases for comparisons between arms."""

from collections.abc import Mapping, Sequence

from matplotlib.figure import Figure
from numpy.typing import ArrayLike

from normalnorm.experiments.comparisons import Comparison
from normalnorm.experiments.seed_plots import colour, draw_seeds
from normalnorm.experiments.statistics import Estimate
from normalnorm.viz.display import figure, number, table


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


def seed_plot(rows: Mapping[str, ArrayLike], colours: Sequence[str], xlabel: str) -> Figure:
    """Draw each seed's difference as a dot, above the row's mean and its 95% interval."""
    fig, ax = figure(height=1.3 + len(rows) / 2)
    draw_seeds(ax, rows, colours, xlabel)
    return fig
