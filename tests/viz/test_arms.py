import pytest

from normalnorm.experiments.studies.arms import Outcome
from normalnorm.training.records import Curves
from normalnorm.viz.arms import gains


def outcomes(*accuracies):
    return [Outcome(None, Curves([1], [1], [1], [accuracy]), False) for accuracy in accuracies]


def test_a_gain_needs_two_seeds():
    runs = {"BatchNorm": outcomes(0.5, 0.6), "both": outcomes(0.51, 0.63)}
    assert gains(runs)["both"].mean == pytest.approx(2)
    with pytest.raises(ValueError, match="two seeds"):
        gains({arm: each[:1] for arm, each in runs.items()})
