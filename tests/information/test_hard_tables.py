"""Tables on which an estimator must give the right value, or warn of the cause."""

import warnings

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from sklearn import datasets

from normalnorm import flows
from normalnorm.information import (
    EstimateWarning,
    doubts,
    entropy,
    mutual_information,
    mutual_information_scores,
    negentropy,
)

pytestmark = pytest.mark.filterwarnings("error")
local_methods = pytest.mark.parametrize("method", ["knn", "binned"])
seeds = pytest.mark.parametrize("seed", range(3))

N = 2000
Z = np.random.default_rng(0).normal(size=(N, 2))
H = stats.norm.entropy()


def pair(rng, rho, n=N):
    return rng.normal(size=(n, 2)) @ [[1, rho], [0, np.sqrt(1 - rho**2)]]


def spoiled(x, value, where=(3, 1)):
    x = x.copy()
    x[where] = value
    return x


@pytest.fixture
def few_layers(monkeypatch):
    """The flows warn before they search, so the search can be short."""
    monkeypatch.setattr(flows.measures, "PATIENCE", 1)


class TestCopiedRows:
    @pytest.mark.parametrize(
        "estimate",
        [
            lambda x: entropy(x[:, 0]),
            entropy,
            negentropy,
            lambda x: mutual_information(*x.T),
            lambda x: mutual_information(*x.T, method="binned"),
            lambda x: mutual_information_scores(*x.T),
            lambda x: flows.mutual_information(*x.T),
            flows.entropy,
            flows.total_correlation,
            flows.IterativeGaussianizer(n_layers=2).fit,
        ],
    )
    def test_each_row_twice(self, estimate, few_layers):
        with pytest.warns(EstimateWarning, match=r"20\d\d of the 4000 rows are copies"):
            estimate(np.tile(Z, (2, 1)))

    @seeds
    @pytest.mark.parametrize(
        "kind",
        [np.copy, lambda x: x.round(2), lambda x: x.clip(0), lambda x: np.c_[x[:, 0], x[:, 1] > 0]],
        ids=["continuous", "rounded", "rectified", "with classes"],
    )
    def test_resampling(self, kind, seed):
        rng = np.random.default_rng(seed)
        x = kind(pair(rng, 0.5, 1000))
        for rows in rng.integers(1000, size=1000), np.r_[:1000, :200], np.repeat(range(100), 20):
            with pytest.warns(EstimateWarning, match="copies"):
                mutual_information(*x[rows].T)
        mutual_information(*x[rng.permutation(1000)[:600]].T)

    @pytest.mark.parametrize("copy", [Z.astype(np.float32), Z + 0.1 - 0.1, Z + 1e-8 * Z[::-1]])
    def test_copies_that_differ_in_their_last_digits(self, copy):
        with pytest.warns(EstimateWarning, match="rows are copies"):
            mutual_information(*np.vstack([Z, copy]).T)

    def test_a_covariance_does_not_mind(self):
        assert entropy(np.tile(Z, (2, 1)), method="gaussian") == pytest.approx(2 * H, abs=0.03)

    @pytest.mark.parametrize("levels", [10, 100])
    def test_a_function_of_a_discrete_column_is_no_copy(self, levels):
        x = np.arange(N) % levels
        assert mutual_information(x, np.sin(x)) == pytest.approx(np.log(levels), abs=0.03)


class TestOutliers:
    @local_methods
    @pytest.mark.parametrize("value", [30, 1e5, -1e10])
    @pytest.mark.parametrize("where", [(3, 1), 3], ids=["cell", "row"])
    def test_one_wild_value(self, method, value, where):
        x = spoiled(Z, value, where)
        assert entropy(x, method=method) == pytest.approx(2 * H, abs=0.05)
        assert entropy(x[:, 1], method=method) == pytest.approx(H, abs=0.05)

    def test_a_wild_row_is_no_linear_relation(self):
        assert entropy(spoiled(Z, 1e15, 3)) == pytest.approx(2 * H, abs=0.05)

    @pytest.mark.parametrize("value", [10, 1e5])
    @pytest.mark.parametrize("thickness", [1e-2, 1e-3, 1e-5])
    def test_beside_a_tight_linear_relation(self, thickness, value):
        x = spoiled(Z @ [[1, 1], [0, thickness]], value)
        assert entropy(x) == pytest.approx(2 * H + np.log(thickness), abs=0.05)
        with pytest.warns(EstimateWarning, match="bins are too wide"):
            entropy(x, method="binned")
        with pytest.warns(EstimateWarning, match="row 3"):
            mutual_information(*x.T, method="gaussian")

    def test_a_curve_too_thin_to_measure(self):
        with pytest.warns(EstimateWarning, match="too close to a curve"):
            entropy(np.c_[Z[:, 0], np.exp(2 * Z[:, 0] + 1e-3 * Z[:, 1])])

    @pytest.mark.parametrize("estimate", [entropy, flows.entropy])
    @pytest.mark.parametrize(("rows", "value"), [(100, 1e10), (N, 1e300), (N, -1.7e308)])
    def test_one_that_adds_visibly_is_named(self, estimate, rows, value, few_layers):
        x = pd.DataFrame(spoiled(Z[:rows], value), columns=["age", "dose"])
        with pytest.warns(EstimateWarning, match="outlier in column 'dose'.* row 3"):
            assert estimate(x) == pytest.approx(2 * H, abs=0.6)

    @pytest.mark.parametrize(
        "estimate",
        [
            negentropy,
            lambda x: entropy(x, method="gaussian"),
            lambda x: mutual_information(*x.T, method="gaussian"),
        ],
    )
    @pytest.mark.parametrize(
        "x", [spoiled(Z, 100), spoiled(Z, -999, np.s_[:3, 1]), stats.cauchy.ppf(stats.norm.cdf(Z))]
    )
    def test_what_rests_on_a_covariance_warns(self, estimate, x):
        with pytest.warns(EstimateWarning, match="set by a few extreme values"):
            estimate(x)

    @seeds
    @pytest.mark.parametrize("method", ["ksg", "binned"])
    def test_ranks_do_not_mind(self, method, seed):
        x = pair(np.random.default_rng(seed), 0.8, 500)
        expected = mutual_information(*x.T, method=method)
        assert mutual_information(*spoiled(x, 1e300).T, method=method) == pytest.approx(
            expected, abs=0.03
        )

    @local_methods
    @pytest.mark.parametrize("rho", [0, 0.8])
    @pytest.mark.parametrize(
        "law", [stats.cauchy(), stats.t(2), stats.lognorm(3), stats.lognorm(8), stats.pareto(0.5)]
    )
    def test_heavy_tails(self, method, rho, law):
        x = law.ppf(stats.norm.cdf(pair(np.random.default_rng(1), rho)))
        # The mean surprise of these very rows, whose scatter no estimator could avoid.
        truth = -law.logpdf(x).sum(axis=1).mean() + np.log(1 - rho**2) / 2
        assert entropy(x, method=method) == pytest.approx(truth, abs=0.1)

    @local_methods
    def test_distant_modes(self, method):
        x = Z + np.outer(np.arange(N) % 2, [1e4, 0])
        assert entropy(x, method=method) == pytest.approx(2 * H + np.log(2), abs=0.06)


def classes(count, size, spread, seed):
    """A measurement, its class numbered in order and at random, and their mutual information."""
    rng = np.random.default_rng(seed)
    centres, y = np.sort(rng.normal(size=count)), np.repeat(range(count), size)
    x = rng.normal(centres[y], spread)
    marginal = stats.norm.pdf(x[:, None], centres, spread).mean(axis=1)
    truth = np.mean(stats.norm.logpdf(x, centres[y], spread) - np.log(marginal))
    return x, y, rng.permutation(count)[y], truth


@seeds
@pytest.mark.parametrize("spread", [0.1, 1])
class TestClassLabels:
    @pytest.mark.parametrize(("count", "size"), [(5, 200), (100, 20)])
    def test_the_numbering_of_ample_classes_does_not_matter(self, count, size, spread, seed):
        x, y, renumbered, truth = classes(count, size, spread, seed)
        assert mutual_information(x, y) == pytest.approx(truth, abs=0.08)
        assert mutual_information(renumbered, x) == pytest.approx(mutual_information(x, y))

    @pytest.mark.parametrize("method", ["ksg", "binned", "gaussian"])
    @pytest.mark.parametrize(("count", "size"), [(200, 10), (500, 3)])
    def test_small_classes_warn_where_it_does(self, count, size, method, spread, seed):
        x, y, renumbered, truth = classes(count, size, spread, seed)
        assert mutual_information(x, y) == pytest.approx(truth, abs=0.1)
        with pytest.warns(EstimateWarning, match=f"{count} values of column 0 of y act as class"):
            mutual_information(x, renumbered, method=method)


def test_the_flows_warn_of_class_labels(few_layers):
    x, _, renumbered, _ = classes(50, 20, spread=1, seed=0)
    with pytest.warns(EstimateWarning, match="column 0 of y act as class labels"):
        flows.mutual_information(x, renumbered)
    with pytest.warns(EstimateWarning, match="column 1 act as class labels"):
        flows.total_correlation(np.c_[x, renumbered])


KINDS = {
    "normal": np.copy,
    "lognormal": np.exp,
    "rounded": lambda z: z.round(1),
    "finely rounded": lambda z: z.round(3),
    "float16": lambda z: z.astype(np.float16).astype(float),
    "counts": lambda z: np.floor(np.exp(1 + z)),
    "rectified": lambda z: z.clip(0),
    "with classes": lambda z: np.c_[z[:, 0], np.floor(10 * stats.norm.cdf(z[:, 1]))],
}


@pytest.mark.parametrize("kind", KINDS.values(), ids=list(KINDS))
class TestCleanSamples:
    @seeds
    def test_row_order_and_shifts_change_nothing(self, kind, seed):
        rng = np.random.default_rng(seed)
        x = kind(pair(rng, 0.6, 500))
        moved = rng.permutation(x) + np.array([1024, -64])
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "One value of column")
            for estimate in entropy, lambda t: entropy(t, method="binned"):
                assert estimate(rng.permutation(x)) == pytest.approx(estimate(x), abs=1e-9)
            assert entropy(moved) == pytest.approx(entropy(x), abs=1e-6)
        assert mutual_information(*moved.T) == pytest.approx(mutual_information(*x.T))

    def test_nothing_is_doubted(self, kind):
        rng = np.random.default_rng(0)
        for n in 50, 300, 2000:
            for rho in 0, 0.5, 0.9:
                x = kind(pair(rng, rho, n))
                assert not doubts.copied_rows(x) and not doubts.copied_rows(x[:, :1])
                assert not doubts.wild_cells(x, "ab") and not doubts.costly_cells(x, "ab")
                assert not doubts.unordered_classes(x[:, 1:], "b", x[:, :1])


@pytest.mark.parametrize("name", ["iris", "wine", "diabetes", "breast_cancer"])
def test_real_tables_are_quiet_until_they_are_resampled(name):
    X, y = getattr(datasets, f"load_{name}")(return_X_y=True)
    assert mutual_information_scores(X, y).max() > 0.1
    rows = np.random.default_rng(0).integers(len(X), size=len(X))
    with pytest.warns(EstimateWarning, match="copies") as caught:
        mutual_information_scores(X[rows], y[rows])
    assert len(caught) == 1 and caught[0].filename == __file__


class TestTotals:
    PARTS = np.exp(Z) + 3
    TABLE = np.c_[PARTS, PARTS.sum(axis=1)]

    @pytest.mark.parametrize("method", ["knn", "gaussian"])
    def test_in_float32_they_still_leave_no_density(self, method):
        with pytest.warns(EstimateWarning, match="Column 2 is a linear function of column 0 and"):
            entropy(self.TABLE.astype(np.float32), method=method)

    @pytest.mark.parametrize("method", ["ksg", "binned"])
    @pytest.mark.parametrize("dtype", [np.float32, np.float64])
    def test_they_tell_infinitely_much_of_their_parts(self, method, dtype):
        parts, total = np.split(self.TABLE.astype(dtype), [2], axis=1)
        for x, y in (parts, total), (total, parts):
            with pytest.warns(EstimateWarning, match="mutual information is infinite"):
                mutual_information(x, y, method=method)

    def test_within_one_side_or_of_discrete_parts_they_are_harmless(self):
        other = np.random.default_rng(1).normal(size=N)
        assert mutual_information(self.TABLE, other) == pytest.approx(0, abs=0.04)
        bits = Z > 0
        expected = stats.entropy([1, 2, 1])
        assert mutual_information(bits, bits.sum(axis=1)) == pytest.approx(expected, abs=0.03)


def test_a_column_of_row_numbers_does_not_hide_copies():
    x, y = np.tile(Z, (2, 1)).T
    with pytest.warns(EstimateWarning, match=r"column 0 of X and the target, 20\d\d of") as caught:
        mutual_information_scores(np.c_[x, np.arange(2 * N)], y)
    assert "column 0 of X act as class" not in str([str(w.message) for w in caught])
