"""The noise: standard normal far into its tails, and independent in every direction."""

import math

import numpy as np
import pytest
import torch
from scipy import stats

from normalnorm.nn import BatchNormalNorm1d, BatchNormalNorm2d, LayerNormalNorm
from normalnorm.nn._backends import fused_operator
from normalnorm.nn._backends.interface import Call

LEVEL = 1e-4  # Of each test. The seeds are fixed, so a test passes always or never.
LAYOUTS = {"batch": (0, False), "channels last": (0, True), "group": (8, False)}


def draws(shape, seed=1, groups=0, last=False):
    call = Call(*shape[:2], math.prod(shape[2:]), groups, last)
    return fused_operator.draws(call, torch.empty(shape), torch.tensor(seed)).numpy()


def assert_independent(first, second):
    """No correlation of values or of sizes, and an even table of joint quantiles."""
    first, second = first.ravel(), second.ravel()
    bound = stats.norm.isf(LEVEL / 2) / np.sqrt(first.size)
    assert abs(np.corrcoef(first, second)[0, 1]) < bound
    assert abs(np.corrcoef(first**2, second**2)[0, 1]) < bound
    rows, columns = (
        np.searchsorted(stats.norm.ppf(np.arange(1, 16) / 16), z) for z in (first, second)
    )
    assert stats.chisquare(np.bincount(16 * rows + columns, minlength=256)).pvalue > LEVEL


@pytest.mark.parametrize("layout", LAYOUTS)
def test_the_distribution_is_standard_normal(layout):
    z = draws((32, 40, 27, 29), 1, *LAYOUTS[layout]).ravel().astype(float)
    assert stats.kstest(z, "norm").pvalue > LEVEL
    for power, moment, variance in (1, 0, 1), (2, 1, 2), (3, 0, 15), (4, 3, 96):
        assert abs(np.mean(z**power) - moment) < 4 * np.sqrt(variance / z.size)


def test_the_tails_are_normal_out_to_five_and_a_half():
    shape, calls = (64, 64, 32, 32), 64
    edges = np.array([3, 3.5, 4, 4.5, 5, 5.5, np.inf])
    far = np.concatenate([z[np.abs(z) > 3] for z in (draws(shape, seed) for seed in range(calls))])
    expected = -np.diff(stats.norm.sf(edges)) * calls * np.prod(shape)
    for side in (far, -far):
        counts = np.histogram(side, edges)[0]
        low, high = stats.poisson.interval(1 - LEVEL, expected)
        assert ((low <= counts) & (counts <= high)).all()
    assert 5.5 < np.abs(far).max() < 6.67


@pytest.mark.parametrize("lag", [1, 2, 8, 16, 31, 32, 33, 64, 1024, 65536])
def test_positions_are_independent(lag):
    z = draws((1, 1, 2**18 // lag, 2, lag))[0, 0]
    assert_independent(z[:, 0], z[:, 1])


def test_no_lag_at_all_is_correlated():
    z = draws((1, 1, 2**20)).ravel().astype(float)
    for series in (z, (z**2 - 1) / np.sqrt(2)):
        correlations = np.fft.irfft(np.abs(np.fft.rfft(series)) ** 2)[1 : z.size // 2] / z.size
        assert np.abs(correlations).max() < stats.norm.isf(LEVEL / z.size) / np.sqrt(z.size)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_channels_and_samples_are_independent(layout):
    z = draws((32, 64, 16, 16), 2, *LAYOUTS[layout])
    assert_independent(z[:, 0::2], z[:, 1::2])
    assert_independent(z[:, :32], z[:, 32:])
    assert_independent(z[0::2], z[1::2])
    pairs = np.corrcoef(z.swapaxes(0, 1).reshape(64, -1))[np.triu_indices(64, 1)]
    assert stats.kstest(pairs * np.sqrt(32 * 256), "norm").pvalue > LEVEL


@pytest.mark.parametrize("other", [2, 1 + 2**32, 1 + 2**61])
def test_close_seeds_are_independent(other):
    assert_independent(draws((64, 16, 256), 1), draws((64, 16, 256), other))


def test_each_call_of_a_layer_adds_fresh_noise_of_the_right_size(skewed):
    layer, u = BatchNormalNorm2d(4, noise_factor=0.3), skewed(64, 4, 32, 32)
    with torch.no_grad():
        x = BatchNormalNorm2d(4, noise_factor=0, backend="reference")(u)
        m = (x - x.mean((0, 2, 3), keepdim=True)).abs().mean((0, 2, 3), keepdim=True)
        first, second = (((layer(u) - x) / (0.3 * m)).numpy() for _ in range(2))
    assert stats.kstest(first.ravel(), "norm").pvalue > LEVEL
    assert_independent(first, second)


def test_torch_s_seed_fixes_the_noise_on_any_number_of_threads(set_threads, skewed):
    layer, u, outputs = LayerNormalNorm(96), skewed(1001, 96), []
    for threads in (1, 2, 5):
        set_threads(threads)
        torch.manual_seed(3)
        outputs.append(layer(u))
    assert torch.equal(outputs[0], outputs[1]) and torch.equal(outputs[0], outputs[2])


@pytest.mark.parametrize(
    ("shape", "groups", "last", "released"),
    [
        ((5, 3, 9, 9), 0, False, [0.85786, 2.0166, -0.59081, -0.90078]),
        ((6, 20, 5, 5), 0, True, [0.85786, -0.82201, 0.664, -0.21002]),
        ((70, 20), 0, False, [0.85786, -1.35667, 0.87607, 0.24873]),
        ((3, 1100), 1, False, [0.85786, -0.82393, 0.46561, -1.18338]),
        ((2, 6, 16, 17), 2, False, [0.85786, 0.03331, -0.42353, 0.17574]),
        ((2, 70, 4, 5), 2, True, [0.85786, -0.33803, -0.21306, -1.09629]),
    ],
)
def test_a_seed_gives_the_draws_of_earlier_releases(shape, groups, last, released):
    z = draws(shape, 2**61 + 7, groups, last).ravel()
    np.testing.assert_allclose(z[[0, z.size // 3, z.size // 2 + 1, -1]], released, atol=1e-5)


@pytest.mark.parametrize(("dtype", "error"), [(torch.float32, 1e-4), (torch.bfloat16, 1e-2)])
def test_torch_s_seed_gives_the_output_of_earlier_releases(dtype, error):
    torch.manual_seed(0)
    y = BatchNormalNorm1d(1)(torch.tensor([[0.0], [1], [1], [2], [4], [15]], dtype=dtype))
    released = [-1.6247, -1.1014, -0.9902, -0.5701, 0.1386, 0.6821]
    assert y.flatten().tolist() == pytest.approx(released, abs=error)
