"""Ranks the recipes of a hyperparameter search by their training and validation accuracy."""

from normalnorm.experiments.studies.recorded_results import Results, accuracy

#: The share of its training images, in percent, that a network must get right to count as fitted.
FITTED = 99


def rank_recipes(results: Results, prefix: str = "") -> list[str]:
    """Rank a tuning study's arms: first those that fit their training set, then by accuracy.

    ``prefix`` picks the arms of one network. An arm that diverged is left out. The fit is measured
    in evaluation, or on the last epoch's batches where a record has no ``training_score``.
    """

    def fits(arm: str) -> bool:
        record = results.records[arm][0]
        if "training_score" in record.probes:
            return accuracy(record, "training_score") >= FITTED
        return bool(results.training_accuracy(arm)[0] >= FITTED)

    diverged = {run.arm for run in results.failures}
    return sorted(
        (arm for arm in results.arms if arm.startswith(prefix) and arm not in diverged),
        key=lambda arm: (fits(arm), results.accuracy(arm)[0]),
        reverse=True,
    )
