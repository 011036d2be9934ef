"""Pickle fitted estimators with their results. Run it with the release to be kept on the path.

python make.py estimators-0.1.0.pickle
"""

import pickle
import sys
from pathlib import Path

import numpy as np

from normalnorm.flows import GaussianizationFlow, IterativeGaussianizer, PowerGaussianizer

METHODS = ["transform", "score_samples", "log_det_jacobian", "negentropy_removed"]


def main(path):
    rng = np.random.default_rng(0)
    table = rng.gamma(2, size=(310, 3)) @ np.triu(np.ones((3, 3)))
    train, test = table[:300], table[300:]
    stored = []
    for estimator in (
        PowerGaussianizer(),
        PowerGaussianizer(solver="newton", standardize=False),
        IterativeGaussianizer(n_layers=6, random_state=0),
        GaussianizationFlow(n_layers=2, max_steps=40, random_state=0),
    ):
        estimator.fit(train)
        calls = [(method, test) for method in METHODS if hasattr(estimator, method)]
        calls.append(("inverse_transform", estimator.transform(test)))
        if hasattr(estimator, "sample"):
            calls.append(("sample", 5))
        results = [(method, x, getattr(estimator, method)(x)) for method, x in calls]
        stored.append((estimator, train, results))
    path.write_bytes(pickle.dumps(stored, protocol=4))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
