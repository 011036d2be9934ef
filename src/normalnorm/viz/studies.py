"""Figures, tables and phrases for the comparisons of :class:`normalnorm.experiments.Results`."""

from collections.abc import Mapping

from matplotlib.figure import Figure

from normalnorm.experiments.results import Comparison
from normalnorm.experiments.statistics import Estimate
from normalnorm.viz import style
from normalnorm.viz.arms import seed_plot
from normalnorm.viz.display import number, table

_COLOURS = {
    "batchnorm": style.BEFORE,
    **dict.fromkeys(
        ("transform-alone", "alpha-0.5", "alpha-1.5", "two-steps"), style.TRANSFORM_ALONE
    ),
    **dict.fromkeys(("noise-alone", "full-noise-alone"), style.NOISE),
    **dict.fromkeys(("squashing-alone", "squashing-and-noise"), style.GREEN),
}


def colour(arm: str) -> str:
    """Return the colour that stands for a study's arm."""
    return _COLOURS.get(arm, style.AFTER)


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
