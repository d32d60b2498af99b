import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

from pm_sysinfo.statespace.laplace.densities import BINOMIAL, NEGATIVE_BINOMIAL, POISSON, VOLATILITY
from pm_sysinfo.statespace.laplace.guided import log_ratios
from pm_sysinfo.statespace.laplace.likelihood import laplace_likelihood, pseudo_observations
from tests.statespace.laplace.dense import Dense, one_state, random_problem

FAMILIES = POISSON, BINOMIAL, NEGATIVE_BINOMIAL, VOLATILITY


def value(inputs):
    return float(laplace_likelihood(*inputs, static=(0,))[0])


def estimates(inputs, particles, runs):
    loglik, mode, _, variance = pseudo_observations(*inputs, static=(0,))
    return loglik + log_ratios(inputs, mode, variance, particles, runs, np.random.default_rng(0))


def problems(family, count):
    rng = np.random.default_rng(family)
    for _ in range(count):
        m, p = rng.integers(1, 5), rng.integers(1, 4)
        yield rng, random_problem(rng, family, m, p, 16, varying=0.3, gaps=0.2, diffuse=0.3)


@pytest.mark.parametrize("family", FAMILIES)
def test_value_and_mode_match_dense_algebra(family):
    for _, inputs in problems(family, 15):
        dense, (loglik, mode, _, _) = Dense(inputs), pseudo_observations(*inputs, static=(0,))
        assert value(inputs) == loglik == pytest.approx(dense.laplace, abs=1e-7)
        np.testing.assert_allclose(mode[~np.isnan(mode)], dense.signal(dense.mode), atol=1e-7)


@pytest.mark.parametrize("family", FAMILIES)
def test_gradients_match_differences(family):
    positions = [*range(8)] + [10] * (family in (NEGATIVE_BINOMIAL, VOLATILITY))
    for rng, inputs in problems(family, 10):
        gradients = laplace_likelihood(*inputs, static=(0,), wanted=tuple(positions))[1:]
        for position, gradient in zip(positions, gradients, strict=True):
            x = inputs[position]
            direction = rng.normal(size=x.shape)
            if position in (2, 3, 7):  # A singular covariance must stay one.
                direction = x * direction if x.shape[-1] == 1 else x @ (direction + direction.mT) @ x
            if position == 10 and np.nanmin(pseudo_observations(*inputs, static=(0,))[1]) < -20:
                continue  # The density of a zero return is then a spike far narrower than the differences' step.
            moved = [
                value([*inputs[:position], x + k * 2e-4 * direction, *inputs[position + 1 :]]) for k in (-2, -1, 1, 2)
            ]
            slope = np.dot(moved, [1, -8, 8, -1]) / 12 / 2e-4
            assert (gradient * direction).sum() == pytest.approx(slope, rel=2e-5, abs=2e-5), position
            alone = laplace_likelihood(*inputs, static=(0,), wanted=(position,))[1]
            np.testing.assert_allclose(alone, gradient, rtol=1e-9, atol=1e-9)


@pytest.mark.parametrize(
    "inputs",
    [
        one_state([0] * 30 + [1] + [0] * 30, POISSON, variance=4.0),
        one_state([0, 0, 5000, 0, 0, 0, 20000, 1], POISSON, variance=9.0),
        one_state([1, 0, 2], POISSON, start=(50.0, 0.01)),
        one_state([100, 90, 200], POISSON, start=(-30.0, 1e-4), variance=1e-4),
        one_state([0] * 20, POISSON, start=(0.0, 100.0)),
        one_state([3, 1, 4], POISSON, variance=0.0),
        one_state([9] * 20 + [0] * 20, BINOMIAL, 9, variance=25.0),
        one_state([0, 0, 900, 0, 1], NEGATIVE_BINOMIAL, 0.01, variance=4.0),
        one_state([2, 0, 3], NEGATIVE_BINOMIAL, 3.0, start=(60.0, 50.0)),
        one_state([0] * 20, VOLATILITY, phi=0.9, start=(0.0, 1.0)),
        one_state([0, 1e-17, 0, 0, 0.01, 0, 300, 0, 1e-3, 0], VOLATILITY, variance=1.0),
        one_state([1e-9, -2e-9, 0, 3e-9], VOLATILITY),
    ],
)
def test_hard_data_and_priors_far_from_them(inputs):
    assert value(inputs) == pytest.approx(Dense(inputs).laplace, abs=1e-7, rel=1e-10)


@pytest.mark.parametrize("offset", [-3000.0, 3000.0])
def test_a_diffuse_level_absorbs_any_offset(offset):
    assert value(one_state([3, 0, 7], POISSON, offset=offset)) == pytest.approx(value(one_state([3, 0, 7], POISSON)))


def test_huge_counts_tend_to_the_density_of_their_logs():
    y = np.round(1e14 * np.exp(np.random.default_rng(0).normal(0, 0.1, 30).cumsum()))
    limit = stats.norm.logpdf(np.diff(np.log(y)), 0, 0.1).sum() - np.log(2 * np.pi) / 2 - np.log(y).sum()
    for inputs in one_state(y, POISSON), one_state(y, NEGATIVE_BINOMIAL, 1e19), one_state(y, BINOMIAL, 1e25):
        assert value(inputs) == pytest.approx(limit, abs=1e-7)
        np.testing.assert_allclose(estimates(inputs, 20, 2), limit, atol=1e-4)


def test_counts_that_are_certain_count_as_gaps():
    gap = value(one_state([2, np.nan, 3], POISSON))
    assert value(one_state([2, 0, 3], POISSON, offset=[0, -np.inf, 0])) == gap
    assert value(one_state([2, 0, 3], BINOMIAL, [5, 0, 5])) == value(one_state([2, np.nan, 3], BINOMIAL, 5))


@pytest.mark.parametrize(
    "inputs",
    [
        one_state([0] * 9, POISSON),
        one_state([0] * 9, NEGATIVE_BINOMIAL, 2.0),
        one_state([4] * 9, BINOMIAL, 4),
        one_state([0] * 9, VOLATILITY),
        one_state([1, 2.5], POISSON),
        one_state([1, -1], POISSON),
        one_state([1, 5], BINOMIAL, 4),
        one_state([1, 2], NEGATIVE_BINOMIAL, -1.0),
        one_state([1, 2], POISSON, offset=[0, -np.inf]),
        one_state([1, 2], POISSON, offset=[0, np.nan]),
        one_state([1, 2], POISSON, variance=-0.1),
        one_state([1, 2], POISSON, noise=-0.01),
    ],
)
def test_no_mode_or_no_model_gives_minus_infinity(inputs):
    assert value(inputs) == -np.inf


def small_problems():
    yield one_state([0, np.nan, 2, 1], POISSON, variance=0.5)
    yield one_state([0, 3, 3], BINOMIAL, 3, variance=1.0, phi=0.5, start=(0.5, 2.0), noise=0.5)
    yield one_state([0, 7, 1], NEGATIVE_BINOMIAL, 1.5, variance=0.5, start=(0.0, 1.0))
    yield one_state([0, 2, -0.1], VOLATILITY, variance=0.5, phi=0.8, start=(0.0, 1.5))
    for seed in range(2):
        inputs = random_problem(np.random.default_rng(seed), POISSON, 3, 2, 2, varying=0.5)
        inputs[8][0, 1] = np.nan
        yield inputs


@pytest.mark.parametrize("inputs", list(small_problems()))
def test_particles_are_unbiased_for_the_integral(inputs):
    dense = Dense(inputs)
    ratios = np.exp(estimates(inputs, 4, 100_000) - (truth := dense.integral(41)))
    error = ratios.std() / np.sqrt(len(ratios))
    assert abs(ratios.mean() - 1) < 4 * error < abs(dense.laplace - truth)


def test_particles_pass_over_diffuse_directions_that_the_data_never_see():
    one = one_state([0, 3, 2, 1, 0, 4], POISSON, variance=0.1)
    two = [np.eye(2)[None], np.array([[[0.6, 0.8]]]), np.full((1, 2, 1), 0.1), one[3], np.zeros((1, 2)), one[5]]
    two += [np.zeros(2), np.zeros((2, 1)), one[8], np.ones(2), *one[10:]]
    assert value(two) == pytest.approx(value(one))
    assert estimates(two, 50_000, 1) == pytest.approx(estimates(one, 50_000, 1), abs=0.01)


def test_a_trend_through_a_long_run_of_zeros():
    inputs = one_state([40, 9, 1] + [0] * 60, POISSON)
    inputs[:3] = np.array([[[1.0, 1], [0, 1]]]), np.array([[[1.0, 0]]]), np.full((1, 2, 1), 0.01)
    inputs[4], inputs[6], inputs[7], inputs[9] = np.zeros((1, 2)), np.zeros(2), np.zeros((2, 1)), np.ones(2)
    assert value(inputs) == pytest.approx(Dense(inputs).laplace, abs=1e-7)
    assert np.isfinite(estimates(inputs, 100, 5)).all()


def test_pound_dollar(reference_data):
    y = pd.read_csv(reference_data / "pound_dollar.csv")["ret_pct"]
    beta, phi, variance = 0.6338, 0.9731, 0.1726**2
    start = 0.0, variance / (1 - phi**2)
    inputs = one_state(y - y.mean(), VOLATILITY, variance=variance, phi=phi, start=start, offset=2 * np.log(beta))
    runs = estimates(inputs, 500, 60)
    error = runs.std() / np.sqrt(len(runs))
    assert abs(special.logsumexp(runs, b=1 / len(runs)) + 918.658477) < 4 * error < abs(value(inputs) + 918.658477)
