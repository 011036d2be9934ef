"""Draw the results of :func:`normalnorm.experiments.train_arms`. An arm is one kind of layer."""

from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from normalnorm.experiments.comparison.plot import colour
from normalnorm.experiments.comparison.statistics import Comparison, Estimate
from normalnorm.experiments.studies.arms import ARMS, Outcome, as_scores, final_accuracy
from normalnorm.viz.display import figure, number, table
from normalnorm.viz.studies import comparison_plot

Runs = Mapping[str, Sequence[Outcome]]

COLOURS = {arm: colour(arm) for arm in ARMS}


def gains(runs: Runs) -> dict[str, Estimate]:
    """Return each arm's final accuracy minus BatchNorm's, in points, paired by seed."""
    return {arm: comparison.estimate for arm, comparison in _against_batchnorm(runs).items()}


def accuracy_table(runs: Runs) -> None:
    """Display each arm's mean test accuracy, and its gain with the 95% interval."""
    compared = {
        name: [gain.mean, f"{number(gain.low, 1)} to {number(gain.high, 1)}"]
        for name, gain in gains(runs).items()
    }
    rows = [[n, final_accuracy(runs[n]).mean(), *compared.get(n, ["", ""])] for n in runs]
    table(["Arm", "Test, %", "Gain", "95% interval"], rows, digits=1)


def learning_curves(runs: Runs) -> Figure:
    """Draw training loss and test accuracy by epoch: each seed thin, and their mean thick."""
    fig, (left, right) = figure(1, 2, height=3.6)
    for name, outcomes in runs.items():
        loss = np.array([o.curves.train_loss for o in outcomes]).T
        accuracy = 100 * np.array([o.curves.held_out_accuracy for o in outcomes]).T
        epochs = np.arange(1, len(loss) + 1)
        for ax, values in (left, loss), (right, accuracy):
            ax.plot(epochs, values, color=colour(name), lw=0.6, alpha=0.45)
            ax.plot(epochs, values.mean(1), color=colour(name), label=name, zorder=3)
            ax.xaxis.set_major_locator(MaxNLocator(6, integer=True, min_n_ticks=1))
    left.set(title="Training loss, nats", xlabel="epoch")
    right.set(title="Test accuracy, %", xlabel="epoch")
    fig.legend(*left.get_legend_handles_labels(), loc="outside lower center", ncols=len(runs))
    return fig


def gain_plot(runs: Runs) -> Figure:
    """Draw each other arm's gain over BatchNorm, seed by seed."""
    return comparison_plot(_against_batchnorm(runs), "test accuracy minus BatchNorm's, points")


def _against_batchnorm(runs: Runs) -> dict[str, Comparison]:
    if len(runs["BatchNorm"]) < 2:
        raise ValueError("A gain's interval needs two seeds or more.")
    scores = as_scores(runs)
    scores.require_finished()
    return {arm: comparison for (arm, _), comparison in scores.comparisons().items()}
