"""The components' kernels against independent formulas, and their adjoints against differences."""

from math import factorial

import numpy as np
import pytest
from scipy.linalg import expm, solve_continuous_lyapunov, solve_toeplitz
from statsmodels.tsa.arima_process import arma_acf
from statsmodels.tsa.statespace.tools import unconstrain_stationary_multivariate

from pm_sysinfo.statespace.components.autoregressive import _arima_template
from pm_sysinfo.statespace.components.discretise import discretise
from pm_sysinfo.statespace.components.partials import levinson, whittle
from pm_sysinfo.statespace.components.polynomials import arima_matrices, varma_matrices


def check_adjoint(kernel, *inputs, symmetric=()):
    rng = np.random.default_rng(0)
    outputs = kernel(*inputs)
    bars = [rng.normal(size=output.shape) for output in outputs]
    for position, gradient in zip(kernel.variables, kernel.pullback(*inputs, *outputs, *bars), strict=True):
        direction = rng.normal(size=gradient.shape)
        direction = direction + direction.T if position in symmetric else direction

        def value(step, position=position, direction=direction):
            moved = [x + step * direction if k == position else x for k, x in enumerate(inputs)]
            return sum((bar * output).sum() for bar, output in zip(bars, kernel(*moved), strict=True))

        h = 1e-4
        slope = (8 * (value(h) - value(-h)) - value(2 * h) + value(-2 * h)) / (12 * h)
        assert (gradient * direction).sum() == pytest.approx(slope, rel=1e-7, abs=1e-9), position


def random_equation(m, seed=0):
    rng = np.random.default_rng(seed)
    root = rng.normal(size=(m, m))
    drift = rng.normal(size=(m, m))
    drift -= (np.linalg.eigvals(drift).real.max() + 0.5) * np.eye(m)
    return drift, rng.normal(size=m), root @ root.T + np.eye(m)


@pytest.mark.parametrize("m", [1, 2, 7, 8, 17])
def test_discretise_agrees_with_scipy(m):
    drift, offset, cov = random_equation(m)
    intervals = np.array([0.3, 0, 2.5, 0.3, 1e6, 0.01, 2.5, np.inf])
    mean, settled = -np.linalg.solve(drift, offset), solve_continuous_lyapunov(drift, -cov)
    for h, transition, shift, noise in zip(intervals, *discretise(drift, offset, cov, intervals), strict=True):
        exact = expm(drift * min(h, 1e4))
        np.testing.assert_allclose(transition, exact, atol=1e-13)
        np.testing.assert_allclose(shift, mean - exact @ mean, atol=1e-12 * abs(mean).max())
        np.testing.assert_allclose(noise, settled - exact @ settled @ exact.T, atol=1e-12 * settled.max())
    check_adjoint(discretise, drift, offset, cov, intervals, symmetric=[2])


def test_discretise_keeps_many_intervals_apart():
    intervals = np.random.default_rng(0).integers(0, 300, 2000) / 8
    transition = discretise([[-0.1]], [0], [[1]], intervals)[0]
    np.testing.assert_allclose(transition.ravel(), np.exp(-0.1 * intervals), rtol=1e-13)


@pytest.mark.parametrize("h", [1e-12, 1.0, 1e9])
def test_every_entry_of_an_integrated_wiener_process_is_accurate(h):
    m = 6
    power = np.arange(m)[::-1]
    column = h**power / [factorial(k) for k in power]
    _, shift, noise = discretise(np.eye(m, k=1), np.eye(m)[-1], np.diag(np.eye(m)[-1]), [h])
    np.testing.assert_allclose(noise[0], h * np.outer(column, column) / (power[:, None] + power + 1), rtol=1e-13)
    np.testing.assert_allclose(shift[0], h * column / (power + 1), rtol=1e-13)


def test_a_slow_rate_survives_a_fast_one():
    fast, slow, intervals = 1e8, 1e-4, np.array([1e-12, 1, 1e4, np.inf])
    transition, _, noise = discretise([[-fast, fast], [0, -slow]], [0, 0], np.diag([0, 1]), intervals)
    np.testing.assert_allclose(transition[:, 1, 1], np.exp(-slow * intervals), rtol=1e-13)
    coupling = (np.expm1(-slow * intervals) - np.expm1(-fast * intervals)) * fast / (fast - slow)
    np.testing.assert_allclose(transition[:, 0, 1], coupling, rtol=1e-13, atol=1e-40)
    np.testing.assert_allclose(noise[:, 1, 1], -np.expm1(-2 * slow * intervals) / (2 * slow), rtol=1e-13)


@pytest.mark.parametrize("second", [1e-9, 1e9])
def test_discretise_does_not_depend_on_units(second):
    (drift, offset, cov), intervals = random_equation(3), np.array([1e-3, 0.7, 9, np.inf])
    unit = np.array([1e-10, 1, 1e10])
    ratio, square = np.outer(unit, 1 / unit), np.outer(unit, unit)
    scaled = discretise(drift * ratio / second, offset * unit / second, cov * square / second, intervals * second)
    plain = discretise(drift, offset, cov, intervals)
    for got, expected, factor in zip(scaled, plain, (ratio, unit, square), strict=True):
        np.testing.assert_allclose(got / factor, expected, rtol=1e-11, atol=1e-15)


def test_the_adjoint_holds_for_a_drift_of_zero():
    check_adjoint(discretise, np.zeros((2, 2)), np.ones(2), np.eye(2), np.array([0.5, 3.0, 0.5]), symmetric=[2])


@pytest.mark.parametrize(
    ("drift", "variance", "interval"),
    [
        ([[-1, 0], [0, -1]], 1, -1),
        ([[-1, 0], [0, -1]], 1, np.nan),
        ([[-1, np.nan], [0, -1]], 1, 1),
        ([[-1, np.inf], [0, -1]], 1, np.inf),
        ([[-1, 1], [0, -1]], -1e-3, 1),
        ([[-1, 0], [0, 0]], 1, np.inf),
        ([[0, 0], [0, 0]], 1, np.inf),
        ([[-1, 0], [0, 0.1]], 1, np.inf),
        *[([[0, 1], [-square, 0]], 1, np.inf) for square in (0.3, 1, 2, 7, 1e6)],
    ],
)
def test_discretise_gives_nan_where_there_is_no_answer(drift, variance, interval):
    assert np.isnan(discretise(drift, [0, 0], np.diag([variance, 1]), [interval])[2]).all()


@pytest.mark.parametrize("gaps", [[], [1], [1, 3], [3, 3, 3]])
@pytest.mark.parametrize("orders", [(2, 1, 1, 2), (0, 0, 1, 1), (1, 2, 0, 0), (0, 0, 0, 0)])
def test_the_adjoint_of_arima(gaps, orders):
    lags = [np.random.default_rng(k).normal(size=order) for k, order in enumerate(orders)]
    states = max(orders[0] + 3 * orders[1] + sum(gaps), orders[2] + 3 * orders[3] + 1)
    check_adjoint(arima_matrices, *lags, 1.3, [3, sum(gaps)], _arima_template(gaps, states))


@pytest.mark.parametrize(("p", "q"), [(0, 0), (3, 1), (1, 2)])
def test_the_adjoint_of_varma(p, q):
    normal = np.random.default_rng(0).normal
    template = np.eye(2 * max(p, q + 1), k=2)
    check_adjoint(varma_matrices, normal(size=(p, 2, 2)), normal(size=(q, 2, 2)), normal(size=(2, 2)), template)


def test_levinson_gives_the_process_with_those_partial_autocorrelations():
    partial = np.array([0.9, -0.5, 0.2, 0.7])
    (ar,) = levinson(partial, -1)
    correlation = arma_acf(np.r_[1, -ar], [1], 5)
    np.testing.assert_allclose(
        [solve_toeplitz(correlation[:k], correlation[1 : k + 1])[-1] for k in (1, 2, 3, 4)], partial
    )
    np.testing.assert_allclose(levinson(-partial, 1)[0], -ar)
    assert np.isnan(levinson([0.5, 1.1], 1)[0]).all()
    for sign in (-1, 1):
        check_adjoint(levinson, partial, sign)


@pytest.mark.parametrize(("p", "k"), [(1, 1), (1, 3), (3, 2)])
def test_whittle_gives_the_process_with_those_partial_autocorrelations(p, k):
    free = np.random.default_rng(0).normal(size=(p, k, k))
    # Whitening is defined only up to a rotation, which leaves the singular values alone.
    recovered, _ = unconstrain_stationary_multivariate(list(whittle(free)[0]), np.eye(k))
    for matrix, found in zip(free, recovered, strict=True):
        np.testing.assert_allclose(np.linalg.svdvals(found), np.linalg.svdvals(matrix), rtol=1e-7)
    check_adjoint(whittle, free)
