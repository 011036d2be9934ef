"""Estimators that version 0.1.0 pickled, with the results that it gave. See stored/make.py."""

import pickle
from pathlib import Path

import numpy as np
import pytest
from sklearn.base import clone

pytestmark = pytest.mark.filterwarnings("error")


@pytest.fixture(params=range(4), ids=["power", "newton", "iterative", "trained"])
def stored(request):
    path = Path(__file__).parent / "stored/estimators-0.1.0.pickle"
    return pickle.loads(path.read_bytes())[request.param]


def test_it_gives_the_same_numbers(stored):
    estimator, _, results = stored
    for method, argument, expected in results:
        actual = getattr(estimator, method)(argument)
        np.testing.assert_allclose(actual, expected, rtol=1e-10, atol=1e-12, err_msg=method)


def test_it_can_be_shown_cloned_and_fitted_again_to_the_same_map(stored):
    estimator, train, [(_, test, expected), *_] = stored
    assert repr(estimator) == repr(clone(estimator))
    np.testing.assert_allclose(clone(estimator).fit(train).transform(test), expected, atol=1e-6)
