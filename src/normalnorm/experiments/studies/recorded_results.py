"""Reads a study's stored records, and computes its accuracies and planned comparisons.

An arm is one version of the model that is compared, such as the plain one or one with noise.
"""

from functools import reduce
from itertools import product
from operator import getitem
from pathlib import Path
from typing import Any

import numpy as np

from normalnorm._numerics.columns import Array
from normalnorm.experiments.comparison.scores import Run, Scores
from normalnorm.experiments.comparison.statistics import Comparison
from normalnorm.experiments.studies.jobs import Job, Study
from normalnorm.training.records import Record


class Results(Scores):
    """Holds the stored records of a study's runs, and compares their final accuracies.

    Args:
        study: The study.
        folder: Where its records are.
        score: Which of a record's final scores is the accuracy. The studies from ``rough-start``
            on also have ``"score_without_noise"`` and ``"training_score"``.

    Attributes:
        study: The study.
        records: Each arm's records, in the order of its seeds.

    Raises:
        FileNotFoundError: If a run has no record in the folder.
    """

    def __init__(self, study: Study, folder: Path | str, score: str = "score") -> None:
        self.study = study
        self.records: dict[str, list[Record]] = {
            arm.name: [Job(arm, seed).read(Path(folder)) for seed in arm.seeds]
            for arm in study.arms
        }
        runs = (_run(arm, each, score) for arm, records in self.records.items() for each in records)
        super().__init__(runs, study.comparisons)

    def accuracy(self, arm: str) -> Array:
        """Return each seed's final accuracy in percent, and NaN for a run that diverged."""
        return self.scores(arm)

    def training_accuracy(self, arm: str) -> Array:
        """Return each seed's accuracy in percent on the last epoch's batches, with any noise on."""
        return np.array(
            [
                100 * record.curves.train_accuracy[-1] if record.status == "finished" else np.nan
                for record in self.records[arm]
            ]
        )

    def cost(self, arm: str, baseline: str) -> float:
        """Return an arm's time over the baseline's on the same hardware, or NaN if there is none.

        A study may be continued on another machine. The ratio is then that of the hardware on
        which the two arms have the most pairs of runs.
        """
        ours, theirs = (
            [record for record in self.records[name] if record.status == "finished"]
            for name in (arm, baseline)
        )
        shared = [a.hardware for a, b in product(ours, theirs) if a.hardware == b.hardware]
        if not shared:
            return np.nan
        hardware = max(shared, key=shared.count)
        alike = (
            _run(name, record)
            for name in (arm, baseline)
            for record in self.records[name]
            if record.hardware == hardware
        )
        return Scores(alike).cost(arm, baseline)

    def probe(self, arm: str, *keys: str, mean: bool = False) -> Array:
        """Return one recorded measurement of an arm's layers, indexed by seed and then by layer.

        ``keys`` name the measurement, as in ``"before", "r2"``. With ``mean`` it is averaged over
        channels, so that layers may differ in width.

        Raises:
            ValueError: If a layer was probed in only some of the runs, so that a column would mix
                layers. One whose channels have all become constant is not probed.
        """
        probed = [set(record.probes["layers"]) for record in self.records[arm]]
        if missing := set.union(*probed) - set.intersection(*probed):
            raise ValueError(
                f"Some runs of {arm} have no probe of {', '.join(sorted(missing))}, whose values "
                "were constant there. channels() pools what was probed."
            )
        runs = self._measures(arm, keys)
        return np.array([[np.mean(v) if mean else v for v in run] for run in runs], dtype=float)

    def channels(self, arm: str, *keys: str) -> Array:
        """Return one recorded measurement of each of an arm's channels, over seeds and layers."""
        return np.concatenate([layer for run in self._measures(arm, keys) for layer in run])

    def r2_by_step(self, arm: str, over_layers: Any = np.mean) -> dict[int, Array]:
        """Return each seed's mean Q–Q :math:`R^2` after each number of steps that was probed.

        ``over_layers=min`` gives the worst layer's in place of the mean.
        """
        runs = [record.probes["r2_by_step"] for record in self.records[arm]]
        return {
            int(step): np.array([over_layers([r2 for _, r2 in run[step].values()]) for run in runs])
            for step in runs[0]
        }

    def comparisons(self) -> dict[tuple[str, str], Comparison]:
        """Return the planned comparisons, by (arm, baseline).

        Raises:
            ValueError: If a run of a compared arm diverged.
        """
        self.require_finished()
        return super().comparisons()

    def _measures(self, arm: str, keys: tuple[str, ...]) -> list[list[Any]]:
        runs = (record.probes["layers"].values() for record in self.records[arm])
        return [[reduce(getitem, keys, layer) for layer in layers] for layers in runs]


def accuracy(record: Record, score: str = "score") -> float:
    """Return one run's final accuracy in percent, or NaN if it diverged."""
    return 100 * record.probes[score]["accuracy"] if record.status == "finished" else np.nan


def _run(arm: str, record: Record, score: str = "score") -> Run:
    per_epoch = record.probes.get("cpu_seconds_per_epoch")
    seconds = record.seconds if per_epoch is None else per_epoch * record.recipe.epochs
    failure = None if record.status == "finished" else "it diverged"
    return Run(arm, record.recipe.seed, accuracy(record, score), seconds, failure)
