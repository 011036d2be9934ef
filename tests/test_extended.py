import mpmath as mp
import numpy as np
import pytest
from scipy import stats

import normalnorm as nno

P = (np.arange(4096) + 0.5) / 4096
SIX = nno.standardize([0, 1, 1, 2, 4, 15])


def exact_x(h, right, left):
    eta, ell = mp.mpf(left if h < 0 else right), mp.log1p(abs(mp.mpf(h)))
    return mp.sign(h) * (mp.expm1(eta * ell) / eta if eta else ell)


def exact_nll(h, right, left):
    x = [exact_x(value, right, left) for value in h]
    mean = mp.fsum(x) / len(h)
    variance = mp.fsum((value - mean) ** 2 for value in x) / len(h)
    jacobian = mp.fsum(((left if v < 0 else right) - 1) * mp.log1p(abs(mp.mpf(v))) for v in h)
    return (mp.log(2 * mp.pi * variance) + 1) / 2 - jacobian / len(h)


def exact_step(h, point):
    """Return Newton's step from a point, by differentiating at 60 digits."""
    with mp.workdps(60):
        gradient, hessian = (
            [mp.diff(lambda r, k: exact_nll(h, r, k), point, order) for order in orders]
            for orders in ([(1, 0), (0, 1)], [(2, 0), (1, 1), (0, 2)])
        )
        step = mp.lu_solve(mp.matrix([hessian[:2], hessian[1:]]), mp.matrix(gradient))
    return -np.array([float(part) for part in step])


@pytest.mark.parametrize("eta", [0, 1e-300, -1e-17, 1e-9, -1e-5, 0.3, -4, 30])
def test_the_transform_is_exact_to_rounding_on_both_halves(eta):
    h = [-1e6, -3, -1e-12, 0, 1e-12, 3, 1e6]
    with mp.workdps(40):
        for pair in (eta, 0.7), (0.7, eta):
            expected = [float(exact_x(value, *pair)) for value in h]
            np.testing.assert_allclose(nno.psi_extended(h, *pair), expected, rtol=1e-13)


def test_eq_3_is_the_line_where_the_exponents_add_up_to_two():
    for lam in (-1.0, 0.0, 0.4, 2.0):
        np.testing.assert_allclose(nno.psi_extended(SIX, lam, 2 - lam), stats.yeojohnson(SIX, lam))
    lam = np.linspace(-3, 4, 8)
    np.testing.assert_allclose(nno.nll_extended(SIX, lam, 2 - lam), nno.nll(SIX, lam))


@pytest.mark.parametrize("h", [SIX, SIX * 1e-9, SIX * 1e9, [0, 1, 5], [-7, -2, -1], [-1e-8, 0, 4]])
def test_the_likelihood_holds_near_zero_and_where_the_transform_overflows(h):
    right, left = np.array([0, 1e-9, 0.5, -40, 900]), np.array([[0], [-1e-7], [3], [2000]])
    with mp.workdps(60):
        expected = [[float(exact_nll(h, r, k)) for r in right] for k in left[:, 0]]
    np.testing.assert_allclose(nno.nll_extended(h, right, left), expected, rtol=1e-10, atol=1e-10)


@pytest.mark.parametrize(
    ("quantiles", "step", "exact"),
    [
        (stats.t(5).ppf(P), (0.4687, 0.4687), (0.3588, 0.3588)),
        (stats.t(3).ppf(P), (0.3522, 0.3522), (-0.0955, -0.0955)),
        (stats.laplace.ppf(P), (0.2461, 0.2461), (0.0924, 0.0924)),
        (P, (2.5546, 2.5546), (2.5791, 2.5791)),
        (stats.lognorm(0.8).ppf(P), (0.9594, 8.5195), (0.2155, 3.4059)),
    ],
)
def test_reference_values(quantiles, step, exact):
    h = nno.standardize(quantiles)
    np.testing.assert_allclose(nno.newton_exponents(h), step, atol=6e-5)
    np.testing.assert_allclose(nno.mle_exponents(h), exact, atol=6e-5)
    np.testing.assert_allclose(nno.newton_exponents(h, steps=20), exact, atol=6e-5)


@pytest.mark.parametrize("h", [SIX, 3 * SIX + 1])
def test_one_step_is_newtons_own(h):
    np.testing.assert_allclose(nno.newton_exponents(h), 1 + exact_step(h, (1, 1)), rtol=1e-10)


def test_further_steps_are_newtons_own_where_those_are_safe_and_never_raise_l():
    h = nno.standardize([-9, -2, -1, 0, 0, 1, 2, 8])
    first = 1 + exact_step(h, (1, 1))
    np.testing.assert_allclose(nno.newton_exponents(h, steps=2), first + exact_step(h, first))
    h = nno.standardize(np.r_[stats.norm.ppf(P), 1e3])
    start, full, *later = (
        nno.nll_extended(h, *nno.newton_exponents(h, steps=steps)) for steps in range(6)
    )
    assert full > start + 100
    assert (np.diff([start, *later]) < 0).all()


@pytest.mark.parametrize("scale", [1e-30, 1, 1e30])
def test_the_minimizer_is_stationary_on_wild_batches(scale):
    columns = np.random.default_rng(0).standard_cauchy(size=(5, 4)) ** 3 * scale
    columns[:2] = np.abs(columns[:2]) * [[1], [-1]]
    for h, *pair in zip(columns.T, *nno.mle_exponents(columns), strict=True):
        with mp.workdps(60):
            least = exact_nll(h, *pair)
            for factors in 1 + 1e-5 * np.array([[1, 0], [0, 1], [1, 1], [1, -1]]):
                assert exact_nll(h, *(pair * factors)) > least < exact_nll(h, *(pair / factors))


def test_a_batch_of_nearly_two_values_has_a_distant_minimizer():
    h = [-1, -1, 1, 1 + 1e-4]
    pair = nno.mle_exponents(h)
    assert min(pair) > 1e4
    np.testing.assert_allclose(exact_step(h, pair) / pair, 0, atol=1e-5)


@pytest.mark.parametrize("h", [[-1, 1, 1, -1], [-0.1, -0.1, -0.1, 7], [-1, -1, 1, 1 + 1e-13]])
def test_two_values_have_no_minimizer_and_it_says_so(h):
    columns = np.column_stack([h, [-1, 0, 1, 1]])
    with pytest.warns(RuntimeWarning, match="1 of 2 batches have no minimizer"):
        right, left = nno.mle_exponents(columns)
    assert np.isnan([right[0], left[0]]).all()
    assert (right[1], left[1]) == nno.mle_exponents(columns[:, 1])


def test_an_empty_half_keeps_the_exponent_one():
    u = np.array([0, 1, 1, 2, 4, 15.0])
    lam = stats.yeojohnson_normmax(u)
    got = nno.mle_exponents(np.stack([u, -u, 0 * u, 0 * u - 3]), axis=1)
    np.testing.assert_allclose(got, [[lam, 1, 1, 1], [1, lam, 1, 1]], atol=1e-6)


@pytest.mark.parametrize("fit", [nno.newton_exponents, nno.mle_exponents])
def test_columns_are_independent_and_bad_ones_are_named(fit):
    h = np.random.default_rng(0).standard_t(3, size=(2, 50, 3))
    right, left = fit(h, axis=1)
    assert right.shape == left.shape == (2, 3)
    np.testing.assert_allclose((right[1, 2], left[1, 2]), fit(h[1, :, 2]))
    h[0, 4, 1] = np.nan
    with pytest.raises(ValueError, match=r"column 1 .*NaN"):
        fit(h[0])


def test_bad_parameters_are_named():
    with pytest.raises(ValueError, match="left must be finite"):
        nno.psi_extended(SIX, 1, np.nan)
    with pytest.raises(ValueError, match="steps must be 0 or more"):
        nno.newton_exponents(SIX, steps=-1)
