"""The kernels against autograd on the float64 reference, given the same draws."""

from functools import partial

import pytest
import torch
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from normalnorm.nn._backends.dispatch import describe
from normalnorm.nn._backends.fused_operator import draws, run
from normalnorm.nn._backends.reference import reference
from normalnorm.nn._backends.settings import Pooling, Settings, lay_out
from normalnorm.nn.functional import Statistics

NAMES = ("output", "input's gradient", "weight's gradient", "bias's gradient")
LAM = 2
LARGEST = torch.finfo(torch.float32).max


@pytest.fixture
def both(device):
    return partial(run_both, device)


def run_both(
    device, u, groups, last=False, *, fixed=None, g=None, weight=None, oracle=torch.float64, **given
):
    """The output, the three gradients and the statistics: the kernels' and the reference's."""
    scalars = Settings(**{"noise_factor": 0.4 if fixed is None else 0.0, **given})
    pooling = Pooling("group", groups) if groups else Pooling("batch")
    call = describe(u, pooling, fixed is not None, scalars)._replace(channels_last=last)
    seed = torch.tensor(7, device=device) if scalars.noise_factor else None
    g = (torch.randn(u.shape) if g is None else g).to(u.dtype)
    weight = torch.randn(u.size(1)) if weight is None else weight
    arguments = lay_out(u, last), weight, torch.randn(u.size(1))

    leaves = [leaf.detach().to(device).requires_grad_() for leaf in arguments]
    y, table = run(call, *leaves, None if fixed is None else Statistics(*fixed.to(device)), seed)
    found = y.detach(), *torch.autograd.grad(y, leaves, g.to(device)), table[: LAM + 1]
    z = None if seed is None else draws(call, leaves[0], seed).cpu()

    leaves = [leaf.detach().to(oracle).requires_grad_() for leaf in arguments]
    given = None if fixed is None else Statistics(*fixed)
    y, statistics = reference(leaves[0], pooling, *leaves[1:], given, scalars, z)
    gradients = torch.autograd.grad(y, leaves, g.to(oracle))
    return tuple(v.cpu() for v in found), (y.detach(), *gradients, torch.stack(statistics))


def assert_agree(found, right, tolerance=1e-5):
    for name, ours, exact in zip(NAMES, found, right, strict=False):
        assert (ours - exact).abs().max() <= tolerance * exact.abs().max(), name
    mean, var, lam = right[4]
    scales = torch.stack([mean.abs() + var.sqrt(), var, 1 + (lam - 1).abs()])
    assert ((found[4] - right[4]).abs() <= tolerance * scales).all(), "statistics"


@pytest.mark.parametrize("last", [False, True])
@pytest.mark.parametrize("noise_factor", [0.0, 0.4])
@pytest.mark.parametrize(
    ("shape", "groups"),
    [
        ((5, 6, 7, 3), 0),
        ((9, 37, 1, 2), 0),
        ((6, 8, 5, 3), 0),
        ((3, 8, 5, 3), 0),
        ((4, 4, 3, 3), 0),
        ((8, 2, 5, 7), 0),
        ((11, 7, 1, 3), 0),
        ((40, 33, 4, 4), 0),
        ((3, 5, 2, 9, 4), 0),
        ((3, 12, 17, 19), 4),
        ((3, 70, 5, 5), 10),
        ((2, 66, 16, 16), 2),
        ((4, 19, 2, 3), 19),
        ((2, 3, 33, 31), 3),
        ((301, 70, 1, 1), 1),
    ],
)
def test_every_layout(both, skewed, shape, groups, last, noise_factor):
    assert_agree(*both(skewed(*shape), groups, last, noise_factor=noise_factor))


@pytest.mark.large
@settings(
    derandomize=True,
    deadline=None,
    max_examples=100,
    database=None,
    suppress_health_check=[HealthCheck.function_scoped_fixture],
)
@given(
    batch=st.integers(1, 9),
    groups=st.integers(1, 20),
    width=st.integers(1, 18),
    plane=st.tuples(st.integers(1, 19), st.integers(1, 19)),
    over_batch=st.booleans(),
    last=st.booleans(),
    alpha=st.floats(0, 1.5),
)
def test_any_shape(both, batch, groups, width, plane, over_batch, last, alpha):
    torch.manual_seed(0)
    u = torch.randn(batch, groups * width, *plane).mul(0.6).exp()
    # In a pool of two, h is ±1 whatever the input, and the gradient is all rounding.
    if u.numel() >= 4 * (u.size(1) if over_batch else batch * groups):
        assert_agree(*both(u, 0 if over_batch else groups, last, alpha=alpha))


@pytest.mark.large
@pytest.mark.parametrize(
    ("shape", "groups", "last"),
    [((1000, 2, 1000, 1), 0, False), ((10, 2, 317, 317), 0, True), ((1, 2, 709, 709), 1, False)],
)
def test_pools_of_a_million(both, skewed, shape, groups, last):
    # A gradient with a mean makes every long sum lean one way, which is the worst for rounding.
    assert_agree(*both(skewed(*shape), groups, last, g=0.1 + 0.01 * torch.randn(shape)))


@pytest.mark.large
def test_parameter_gradients_summed_over_many_pools(both, skewed):
    g = torch.full((100_000, 8), 0.1)
    assert_agree(*both(skewed(100_000, 8), 1, g=g))


@pytest.mark.parametrize("gap", [0, 1e-7, -1e-6, 1e-4, -1e-3, 1e-2, -0.1])
@pytest.mark.parametrize("pole", [0, 2])
def test_estimated_exponents_near_0_and_2(both, pole, gap):
    u = torch.randn(64, 1, 50).exp() * (1 - pole)
    full_step = 1 - both(u, 0)[1][4][LAM].item()
    found, right = both(u, 0, alpha=(1 - pole - gap) / full_step)
    assert right[4][LAM].item() == pytest.approx(pole + gap, abs=1e-9)
    assert_agree(found, right)


@pytest.mark.parametrize("last", [False, True])
def test_given_statistics_with_exponents_at_and_near_0_and_2(both, skewed, error, last):
    lam = torch.tensor([0, 1e-30, -1e-12, 1e-9, -1e-6, 1e-3, 2, 2 + 2.4e-7, 1.999, 1, -2.5, 4.2])
    fixed = torch.stack([torch.randn(12) + 2, torch.rand(12) + 0.5, lam])
    found, right = both(skewed(7, 12, 5, 9), 0, last, fixed=fixed)
    assert_agree(found, right)
    for channel in range(12):  # The steepest channel must not set the scale for the others.
        assert error(found[0][:, channel], right[0][:, channel]) < 1e-5
        assert error(found[1][:, channel], right[1][:, channel]) < 1e-5


@pytest.mark.parametrize("last", [False, True])
@pytest.mark.parametrize(
    ("mean", "spread"),
    [(1e4, 0.14), (1000.1, 0), (0, 0), (3, 1e-3), (0, 1e-4), (0, 1e-9), (0, 1e15)],
)
def test_any_mean_and_spread(both, skewed, last, mean, spread):
    assert_agree(*both(mean + spread * skewed(20, 5, 3, 7), 0, last))


@pytest.mark.parametrize("last", [False, True])
@pytest.mark.parametrize("position", [0, -1])
def test_one_far_outlier(both, last, position):
    u = torch.randn(64, 2, 8, 8)
    u[position, :, position, position] = 1e6
    # L″ is here a small difference of large means, which costs the float32 reference as much.
    assert_agree(*both(u, 0, last, g=1 + torch.randn(u.shape)), tolerance=5e-5)


@pytest.mark.parametrize("last", [False, True])
@pytest.mark.parametrize("poison", [torch.nan, torch.inf, -torch.inf])
@pytest.mark.parametrize("groups", [0, 3, 6])
@pytest.mark.parametrize(("position", "alpha"), [(0, 1.0), (-1, 1.0), (-1, 0.0)])
def test_a_value_that_is_not_finite_spoils_its_own_pool_only(
    both, skewed, position, alpha, groups, poison, last
):
    u = skewed(4, 6, 1, 3)
    u[position, 2, 0, position] = poison
    found, right = both(u, groups, last, alpha=alpha)
    assert 0 < found[0].isnan().sum() <= 12
    for ours, exact in zip(found[:3], right[:3], strict=True):
        torch.testing.assert_close(ours, exact.float(), equal_nan=True, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("lam", [-3.0, 0.0, 0.5, 1.0, 2.0, 6.0])
@pytest.mark.parametrize("var", [1e-4, 1.0])
def test_evaluation_saturates_as_the_float32_reference_does(both, lam, var):
    sizes = torch.tensor([0, 1e-30, 1, 1e5, 1e12, 1e25, 2e36, 5e37, 2e38, torch.inf, torch.nan])
    u = torch.cat([sizes, -sizes]).view(1, -1)  # A channel each.
    fixed = torch.tensor([[0.0], [var], [lam]]).repeat(1, 22)
    weight = torch.full((22,), 0.5)
    found, right = both(u, 0, fixed=fixed, weight=weight, g=torch.ones(1, 22), oracle=torch.float32)
    assert torch.equal(found[0].isfinite(), u.isfinite())
    torch.testing.assert_close(found[0], right[0], equal_nan=True, atol=1e-6, rtol=1e-4)
    finite = u.isfinite()
    torch.testing.assert_close(found[1][finite], right[1][finite], atol=1e-6, rtol=1e-4)


def test_training_saturates_too(both, skewed):
    found, right = both(skewed(50, 2, 9), 0, weight=torch.full((2,), 3e38), oracle=torch.float32)
    assert found[0].abs().max() == LARGEST
    torch.testing.assert_close(found[0], right[0], atol=1e-5 * LARGEST, rtol=0)
    torch.testing.assert_close(found[2:4], right[2:4], atol=1e-4, rtol=1e-4)

    u = skewed(50, 2, 9)
    found, right = both(u, 0, alpha=400.0, noise_factor=0.0, weight=torch.ones(2), oracle=u.dtype)
    assert found[0].abs().max() == LARGEST
    torch.testing.assert_close(found[0], right[0], atol=1e-5, rtol=1e-3)


LAYOUTS = [((5, 6, 7, 3), 0, False), ((9, 37, 2, 4), 0, True), ((3, 12, 17, 19), 4, False)]

# These do not fit in the CPU's cache, and so are read several times.
SWEPT = [
    pytest.param(*case, marks=pytest.mark.large)
    for case in [
        ((18, 19, 31, 31), 0, True),
        ((2, 34, 91, 91), 2, True),
        ((220, 2, 35, 35), 0, False),
        ((36, 8, 31, 31), 0, True),
    ]
]
# And these fit, two tiles at a time.
NARROWED = [
    pytest.param(*case, marks=pytest.mark.large)
    for case in [((13, 520, 6, 7), 0, True), ((2, 72, 57, 59), 3, True)]
]


def assert_rounded(found, right):
    """The output and the input's gradient are rounded once. Nothing else sees 16 bits."""
    step = torch.finfo(found[0].dtype).eps / 2
    for ours, exact in zip(found[:2], right[:2], strict=True):
        assert ((ours - exact).abs() <= step * exact.abs() + 1e-5 * exact.abs().max()).all()
    assert_agree((*right[:2], *found[2:]), right)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
@pytest.mark.parametrize(("shape", "groups", "last"), [*LAYOUTS, *SWEPT, *NARROWED])
def test_16_bits(both, skewed, shape, groups, last, dtype):
    found, right = both(skewed(*shape).to(dtype), groups, last)
    assert found[0].dtype == found[1].dtype == dtype
    assert_rounded(found, right)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
@pytest.mark.parametrize("last", [False, True])
def test_16_bits_with_given_statistics(both, skewed, dtype, last):
    fixed = torch.stack([torch.randn(19) + 2, torch.rand(19) + 0.5, 2 * torch.rand(19)])
    assert_rounded(*both(skewed(3, 19, 5, 7).to(dtype), 0, last, fixed=fixed))


@pytest.mark.parametrize(("shape", "groups", "last"), [LAYOUTS[0], SWEPT[0]])
def test_no_gradient_passes_where_float16_saturates(both, skewed, error, shape, groups, last):
    u, weight = skewed(*shape).half(), torch.full(shape[1:2], 4e4)
    g = 1e-3 * torch.randn(shape)
    torch.manual_seed(1)
    found, right = both(u, groups, last, weight=weight, g=g)
    saturated = right[0].abs() > 65504
    assert saturated.any() and (found[0][saturated].abs() == 65504).all()
    torch.manual_seed(1)
    right = both(u, groups, last, weight=weight, g=g.masked_fill(saturated, 0))[1]
    assert max(map(error, found[1:4], right[1:4])) < 1e-3


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"alpha": 0.0},
        {"noise_factor": 0.0},
        {"alpha": 0.0, "noise_factor": 0.0},
        {"stretch_limit": 1.0},
    ],
    ids=str,
)
@pytest.mark.parametrize(("shape", "groups", "last"), [*LAYOUTS[:2], *SWEPT, NARROWED[0]])
def test_each_setting_that_changes_the_steps(both, skewed, shape, groups, last, options):
    assert_agree(*both(skewed(*shape), groups, last, **options))


@pytest.mark.parametrize("options", [{}, {"stretch_limit": 0.0}, {"stretch_limit": 3.0}], ids=str)
@pytest.mark.parametrize("spread", [0, 2])
@pytest.mark.parametrize(("shape", "groups", "last"), [*LAYOUTS[:2], SWEPT[0], SWEPT[2]])
def test_given_statistics_in_each_layout(both, skewed, shape, groups, last, spread, options):
    lam = 1 + spread * torch.linspace(1, -1, shape[1])
    fixed = torch.stack([torch.randn(shape[1]) + 2, torch.rand(shape[1]) + 0.1, lam])
    assert_agree(*both(skewed(*shape), groups, last, fixed=fixed, **options))


@pytest.mark.parametrize(("groups", "last"), [(0, False), (0, True), (5, False), (5, True)])
@pytest.mark.large
def test_threads_change_nothing(both, skewed, set_threads, groups, last):
    results = []
    for threads in (1, 2, 3):
        set_threads(threads)
        torch.manual_seed(0)
        results.append(both(skewed(7, 70, 9, 11), groups, last)[0])
    for other in results[1:]:
        assert torch.equal(other[0], results[0][0])
        assert torch.equal(other[1], results[0][1])
        torch.testing.assert_close(other[2:], results[0][2:], rtol=1e-5, atol=1e-5)
