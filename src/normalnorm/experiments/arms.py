"""The layer with each of its two additions on or off, trained over shared seeds."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from joblib import Parallel, delayed
from torch import nn

from normalnorm._columns import Array
from normalnorm.training.data import Dataset
from normalnorm.training.loop import Trainer
from normalnorm.training.recipe import Recipe
from normalnorm.training.records import Curves

#: Each arm's changes to a recipe.
ARMS: dict[str, dict[str, Any]] = {
    "BatchNorm": {"norm": "batch"},
    "transform alone": {"norm": "batch-normal", "noise_factor": 0.0},
    "noise alone": {"norm": "batch-normal", "alpha": 0.0},
    "both": {"norm": "batch-normal"},
}


class Outcome(NamedTuple):
    """What one arm and one seed gave."""

    model: nn.Module
    curves: Curves
    diverged: bool


def train_arms(
    recipe: Recipe,
    data: Dataset,
    seeds: Iterable[int],
    arms: Mapping[str, Mapping[str, Any]] = ARMS,
    *,
    jobs: int = 1,
) -> dict[str, list[Outcome]]:
    """Train every arm with every seed.

    Args:
        recipe: What the arms share.
        data: The recipe's data.
        seeds: Each gives all arms the same initial weights and order of data.
        arms: Each arm's changes to the recipe.
        jobs: How many runs to make at once, in separate processes; -1 is one for each core.

    Returns:
        Each arm's outcomes, in the order of the seeds.
    """
    shared = [replace(recipe, seed=seed) for seed in seeds]
    recipes = [replace(each, **changes) for changes in arms.values() for each in shared]
    outcomes = iter(Parallel(n_jobs=jobs)(delayed(_train)(each, data) for each in recipes))
    return {name: [next(outcomes) for _ in shared] for name in arms}


def final_accuracy(outcomes: Sequence[Outcome]) -> Array:
    """Return each run's last held-out accuracy in percent, and NaN for a run that diverged."""
    return 100 * np.array(
        [np.nan if o.diverged else o.curves.held_out_accuracy[-1] for o in outcomes]
    )


def _train(recipe: Recipe, data: Dataset) -> Outcome:
    trainer = Trainer(recipe, data).fit()
    return Outcome(trainer.model, trainer.curves, trainer.diverged)
