import numpy as np
import pandas as pd
import pytest
from scipy import stats
from sklearn.preprocessing import PowerTransformer

from normalnorm.flows import PowerGaussianizer

pytestmark = pytest.mark.filterwarnings("error")

SMALL = np.array([[0], [1], [1], [2], [4], [15]])
STEEP = np.array([[880], [905], [911], [914], [916], [917]])


@pytest.fixture
def skewed():
    rng = np.random.default_rng(0)
    return rng.gamma(2, size=(300, 4)) * [1, -1, 3, 0.2] + [0, 1, -4, 0]


@pytest.mark.parametrize("standardize", [True, False])
def test_it_agrees_with_power_transformer_on_ordinary_data(skewed, standardize):
    skewed[::7, 1] = np.nan
    ours = PowerGaussianizer(standardize=standardize).fit(skewed[:200])
    theirs = PowerTransformer(standardize=standardize).fit(skewed[:200])
    np.testing.assert_allclose(ours.lambdas_, theirs.lambdas_, atol=1e-6)
    np.testing.assert_allclose(ours.transform(skewed), theirs.transform(skewed), atol=1e-5)


@pytest.mark.parametrize("solver", ["exact", "newton"])
@pytest.mark.parametrize("standardize", [True, False])
def test_a_round_trip_on_unseen_rows_leaves_the_input_alone(skewed, solver, standardize):
    original = skewed.copy()
    fitted = PowerGaussianizer(solver=solver, standardize=standardize).fit(skewed[:200])
    np.testing.assert_allclose(fitted.inverse_transform(fitted.transform(skewed)), original)
    assert np.array_equal(skewed, original)


def test_the_newton_solver_is_the_layers_algorithm():
    x = [-1.4971193, -0.9376867, -0.9376867, -0.5084483, 0.0313202, 0.6494485]
    raw = PowerGaussianizer(solver="newton", standardize=False).fit(SMALL)
    assert raw.lambdas_ == pytest.approx([-1.1139037])
    assert raw.transform(SMALL)[:, 0] == pytest.approx(x, abs=1e-7)
    standardized = PowerGaussianizer(solver="newton").fit_transform(1e6 + 50 * SMALL)
    assert standardized[:, 0] == pytest.approx(stats.zscore(x), abs=1e-6)


@pytest.mark.parametrize("sign", [1, -1])
def test_an_optimum_that_is_out_of_reach_without_logarithms(sign):
    expected = np.array([-1.751294, -0.753748, -0.030228, 0.486050, 0.906235, 1.142985])
    fitted = PowerGaussianizer().fit(sign * STEEP)
    assert fitted.lambdas_ == pytest.approx([1 + sign * 73.49158])
    assert fitted.transform(sign * STEEP)[:, 0] == pytest.approx(sign * expected, abs=1e-6)
    np.testing.assert_allclose(
        fitted.inverse_transform(fitted.transform(sign * STEEP)), sign * STEEP
    )


@pytest.mark.parametrize("column", [STEEP + 1e5, 2000.0 - STEEP, STEEP.astype(np.float32)])
def test_a_transform_that_cannot_be_represented_needs_standardizing(column):
    with pytest.raises(ValueError, match=r"column 0 overflows or rounds away.*standardize=True"):
        PowerGaussianizer(standardize=False).fit(column)
    assert len(np.unique(PowerGaussianizer().fit_transform(column))) == 6


@pytest.mark.parametrize("solver", ["exact", "newton"])
@pytest.mark.parametrize("rows", [1, 7])
def test_a_constant_column(solver, rows):
    column = np.full((rows, 1), 2.7)
    fitted = PowerGaussianizer(solver=solver).fit(column)
    assert fitted.lambdas_ == [1] and not fitted.transform(column).any()
    assert fitted.transform([[3.7]])[0] == pytest.approx([1])
    assert fitted.inverse_transform([[0]])[0] == pytest.approx([2.7])


@pytest.mark.parametrize("dtype", ["uint8", "int64", "float16", "float32", "float64"])
def test_every_dtype_and_a_duplicated_column_give_the_same_exponent(dtype):
    fitted = PowerGaussianizer().fit(np.tile(SMALL, 2).astype(dtype))
    assert fitted.lambdas_ == pytest.approx([-0.3904056] * 2)


@pytest.mark.parametrize("solver", ["exact", "newton"])
def test_a_missing_value_is_skipped_and_kept(solver):
    holed = np.insert(SMALL.astype(float), 2, np.nan, axis=0)
    expected = np.insert(PowerGaussianizer(solver=solver).fit_transform(SMALL), 2, np.nan, axis=0)
    fitted = PowerGaussianizer(solver=solver).fit(holed)
    np.testing.assert_allclose(fitted.transform(holed), expected)
    np.testing.assert_allclose(fitted.inverse_transform(expected), holed, atol=1e-12)


@pytest.mark.parametrize(
    ("value", "cause"), [(np.nan, "is all NaN"), (np.inf, "holds infinity at index 0")]
)
def test_an_unusable_column_is_named(value, cause):
    with pytest.raises(ValueError, match=f"column 'dose' of X {cause}"):
        PowerGaussianizer().fit(pd.DataFrame({"age": SMALL[:, 0], "dose": value}))


@pytest.mark.parametrize("standardize", [True, False])
def test_the_inverse_outside_the_range_is_nan_with_a_warning(standardize):
    fitted = PowerGaussianizer(standardize=standardize).fit(SMALL)
    with pytest.warns(RuntimeWarning, match=r"50 is outside \(-inf, "):
        back = fitted.inverse_transform([[0.5], [50]])
    assert np.isfinite(back[0]) and np.isnan(back[1])


def test_it_takes_power_transformers_arguments(skewed):
    arguments = PowerTransformer(standardize=False, copy=False).get_params()
    assert PowerGaussianizer(**arguments).get_params() == {**arguments, "solver": "exact"}
    ours, theirs = (
        kind("yeo-johnson").fit(skewed) for kind in (PowerGaussianizer, PowerTransformer)
    )
    np.testing.assert_allclose(ours.lambdas_, theirs.lambdas_, atol=1e-6)


@pytest.mark.parametrize(("method", "message"), [("box-cox", "'box-cox' is not"), ("log", "'log'")])
def test_other_methods_are_refused_by_name(method, message):
    with pytest.raises(ValueError, match=message):
        PowerGaussianizer(method).fit(STEEP)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_without_copy_a_float_array_is_overwritten(skewed, dtype):
    table = skewed.astype(dtype)
    expected = PowerGaussianizer().fit_transform(table)
    fitted = PowerGaussianizer(copy=False).fit(table)
    assert np.array_equal(table, skewed.astype(dtype))
    assert fitted.transform(table) is table and np.array_equal(table, expected)
    assert fitted.inverse_transform(table) is table
    np.testing.assert_allclose(table, skewed, atol=1e-4)


def test_without_copy_what_cannot_hold_the_result_is_left_alone():
    frozen = SMALL.astype(float)
    frozen.flags.writeable = False
    for table in SMALL.copy(), frozen, pd.DataFrame(SMALL.astype(float)):
        result = PowerGaussianizer(copy=False).fit_transform(table)
        assert np.array_equal(table, SMALL) and result.std() == pytest.approx(1)


def test_a_frame_of_float32_and_flags_stays_float32(skewed):
    frame = pd.DataFrame({"dose": skewed[:, 0].astype(np.float32), "flag": skewed[:, 1] > 0})
    assert PowerGaussianizer().fit_transform(frame).dtype == np.float32
