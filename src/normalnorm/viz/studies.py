"""Draw and describe comparisons between two training setups, paired by seed."""

from collections.abc import Mapping

from matplotlib.figure import Figure

from normalnorm.experiments.comparison.plot import draw_seeds
from normalnorm.experiments.comparison.statistics import Comparison, Estimate, format_interval
from normalnorm.viz.display import figure, table


def interval(estimate: Estimate, digits: int = 1) -> str:
    """Format a mean and its 95% interval for the book, with real minus signs."""
    return format_interval(estimate, digits).replace("-", "−")


def finding(comparison: Comparison) -> str:
    """Return a sentence with a comparison's verdict and the difference that it rests on."""
    return f"**{comparison.verdict}**, {interval(comparison.estimate)}"


def comparison_table(rows: Mapping[str, Comparison], heading: str = "Comparison") -> None:
    """Display each labelled comparison's seeds, difference in points, and verdict."""
    table(
        [heading, "Seeds", "Points (95%)", "Verdict"],
        [[k, len(c.differences), interval(c.estimate), c.verdict] for k, c in rows.items()],
    )


def comparison_plot(rows: Mapping[str, Comparison], xlabel: str) -> Figure:
    """Draw each labelled comparison's seeds as dots, above their mean and its 95% interval."""
    fig, ax = figure(height=1.3 + len(rows) / 2)
    draw_seeds(ax, rows, xlabel)
    return fig
