"""Samples of discrete columns."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from normalnorm.flows import GaussianizationFlow, IterativeGaussianizer
from normalnorm.information import EstimateWarning

pytestmark = pytest.mark.filterwarnings("error")

RNG = np.random.default_rng(0)
Z = RNG.normal(size=1000)


def fitted(column, flow=None):
    flow = flow or IterativeGaussianizer(random_state=0)
    with pytest.warns(EstimateWarning, match="has ties"):
        return flow.fit(pd.DataFrame({"visits": column, "z": Z}))


@pytest.mark.parametrize("rate", [0.3, 1, 5])
def test_counts_are_sampled_as_counts(rate):
    counts = fitted(RNG.poisson(rate, 1000)).sample(4000)[:, 0]
    assert counts.min() == 0 and (counts == counts.round()).all()
    shares = np.bincount(counts.astype(int), minlength=6)[:6] / 4000
    assert shares == pytest.approx(stats.poisson.pmf(range(6), rate), abs=0.07)


@pytest.mark.parametrize(
    "kind", [IterativeGaussianizer(n_layers=5), GaussianizationFlow(max_steps=2)]
)
@pytest.mark.parametrize("levels", [[0, 1], [0.5, 1, 1.5, 2], [-3, 10, 1000]])
def test_levels_are_kept_and_other_columns_are_untouched(kind, levels):
    flow = fitted(RNG.choice(levels, 1000), kind.set_params(random_state=0))
    drawn = flow.sample(500)
    assert np.unique(drawn[:, 0]).tolist() == levels and len(np.unique(drawn[:, 1])) == 500


def test_large_counts_stay_whole_and_are_not_only_those_seen():
    counts = RNG.geometric(0.001, (300, 1)) - 1
    drawn = IterativeGaussianizer(random_state=0).fit(counts).sample(2000)
    assert drawn.min() >= 0 and (drawn == drawn.round()).all()
    assert np.isin(drawn, counts).mean() < 0.5


@pytest.mark.parametrize("amount", [np.exp(RNG.normal(size=1000)), RNG.geometric(0.001, 1000)])
def test_a_spike_that_cannot_be_kept_is_named_at_sample(amount):
    flow = fitted(amount * (np.arange(1000) % 2), IterativeGaussianizer(n_layers=2))
    with pytest.warns(EstimateWarning, match="'visits' has ties: 500 of 1000.*blur") as caught:
        flow.sample()
    assert caught[0].filename == __file__
