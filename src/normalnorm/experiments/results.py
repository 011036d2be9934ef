"""From a folder of records to accuracies and planned comparisons."""

from functools import reduce
from operator import getitem
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from scipy.stats import ttest_1samp

from normalnorm._columns import Array
from normalnorm.experiments.statistics import Estimate, holm, mean_interval
from normalnorm.experiments.studies import Job, Study
from normalnorm.training.records import Record


class Comparison(NamedTuple):
    """One arm against another, in points of accuracy.

    Attributes:
        differences: ``arm - baseline``, for each seed that they share.
        estimate: Their mean and its 95% interval, which takes no account of other comparisons.
        p: The paired t-test's p-value, after Holm's correction over the study's comparisons.
    """

    arm: str
    baseline: str
    differences: Array
    estimate: Estimate
    p: float

    @property
    def verdict(self) -> str:
        """``"higher"`` or ``"lower"`` if ``p`` is below 0.05.

        If only the uncorrected interval excludes zero, that word follows ``"perhaps"``.
        Otherwise it is ``"no detectable difference"``.
        """
        if not self.estimate.excludes_zero:
            return "no detectable difference"
        direction = "higher" if self.estimate.mean > 0 else "lower"
        return direction if self.p < 0.05 else f"perhaps {direction}"


class Results:
    """A study's records, each checked against its arm's recipe.

    Attributes:
        study: The study.
        records: Each arm's records, in the order of its seeds.

    Raises:
        FileNotFoundError: If a run has no record in the folder.
    """

    def __init__(self, study: Study, folder: Path | str) -> None:
        self.study = study
        self.records: dict[str, list[Record]] = {
            arm.name: [Job(arm, seed).read(Path(folder)) for seed in arm.seeds]
            for arm in study.arms
        }

    def accuracy(self, arm: str) -> Array:
        """Return each seed's final accuracy in percent, and NaN for a run that diverged."""
        return np.array([accuracy(record) for record in self.records[arm]])

    def training_accuracy(self, arm: str) -> Array:
        """Return the same for the last epoch's training batches, with any noise on."""
        return np.array(
            [
                100 * record.curves.train_accuracy[-1] if record.status == "finished" else np.nan
                for record in self.records[arm]
            ]
        )

    def probe(self, arm: str, *keys: str, mean: bool = False) -> Array:
        """Return one measure of an inspected arm, with a row for each seed and then each layer.

        ``keys`` lead to it within a layer's probes. With ``mean`` it is averaged over channels,
        which lets layers differ in their number.
        """
        runs = self._measures(arm, keys)
        return np.array([[np.mean(v) if mean else v for v in run] for run in runs], dtype=float)

    def channels(self, arm: str, *keys: str) -> Array:
        """Return one measure of every probed channel of an arm, over all seeds and layers."""
        return np.concatenate([layer for run in self._measures(arm, keys) for layer in run])

    def comparisons(self) -> dict[tuple[str, str], Comparison]:
        """Return the planned comparisons, by (arm, baseline).

        Raises:
            ValueError: If a run that one needs diverged.
        """
        pairs = self.study.comparisons
        differences = [self._differences(*pair) for pair in pairs]
        estimates = [mean_interval(d) for d in differences]
        corrected = holm([ttest_1samp(d, 0).pvalue if d.any() else 1 for d in differences])
        return {
            pair: Comparison(*pair, d, estimate, float(p))
            for pair, d, estimate, p in zip(pairs, differences, estimates, corrected, strict=True)
        }

    def _measures(self, arm: str, keys: tuple[str, ...]) -> list[list[Any]]:
        runs = (record.probes["layers"].values() for record in self.records[arm])
        return [[reduce(getitem, keys, layer) for layer in layers] for layers in runs]

    def _differences(self, arm: str, baseline: str) -> Array:
        ours, theirs = (
            dict(zip((r.recipe.seed for r in self.records[name]), self.accuracy(name), strict=True))
            for name in (arm, baseline)
        )
        return np.array([ours[seed] - theirs[seed] for seed in ours if seed in theirs])


def accuracy(record: Record) -> float:
    """Return a study's run's final accuracy in percent, or NaN if it diverged."""
    return 100 * record.probes["score"]["accuracy"] if record.status == "finished" else np.nan
