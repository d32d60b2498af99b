"""The kernels against the dense joint Gaussian, on seeded random systems."""

import mpmath
import numpy as np
import pytest
import scipy.linalg
from numpy.testing import assert_allclose
from pytensor.gradient import verify_grad

from pm_sysinfo.core.op import apply
from pm_sysinfo.core.rows import fixed_size
from pm_sysinfo.statespace.filtering import kalman_filter
from pm_sysinfo.statespace.kalman import log_likelihood, smoother
from pm_sysinfo.statespace.simulate import draw_path, simulate
from pm_sysinfo.statespace.stationary import stationary_moments
from pm_sysinfo.statespace.tape import TAPE_FLOATS
from tests.statespace import dense

ALL = tuple(range(9))


def value_and_gradients(inputs, wanted=ALL):
    return log_likelihood(*inputs, static=(fixed_size(len(inputs[6])),), wanted=wanted)


def smooth(inputs):
    """The log likelihood, filtered means, smoothed means and covariances, and undetermined direction."""
    steps, static = np.empty(len(inputs[8])), (fixed_size(len(inputs[6])),)
    loglik, *rest = smoother(*inputs, steps, steps, static=static)
    return loglik, kalman_filter(*inputs, static=static)[0], *rest


def close(ours, expected, tolerance=1e-8):
    assert_allclose(ours, expected, rtol=0, atol=tolerance * max(1, np.abs(expected).max()))


def check_against_dense(inputs, rng):
    loglik, mean, cov = dense.smooth(*inputs)
    value, *gradients = value_and_gradients(inputs)
    close(value, loglik)
    for position, gradient in enumerate(gradients):
        direction = rng.normal(size=gradient.shape)
        close((gradient * direction).sum(), dense.slope(inputs, position, direction))
    smoothed = smooth(inputs)
    for ours, expected in zip((smoothed[0], *smoothed[2:4]), (loglik, mean, cov), strict=True):
        close(ours, expected)
    assert not smoothed[4].any()


@pytest.mark.parametrize("seed", range(120))
def test_random_systems(seed):
    rng = np.random.default_rng(seed)
    m, p = [1, 2, 3, 4, 5, 9][seed % 6], rng.integers(1, 5)
    options = {
        "varying": rng.choice([0, 0.5]),
        "gaps": rng.choice([0, 0.3]),
        "diffuse": rng.choice([0, 0.4, 1]),
    }
    # Many diffuse states that fade as they are seen through one series are beyond the dense calculation.
    check_against_dense(dense.random_inputs(rng, m, p if m < 9 else p + 1, 24, **options), rng)


@pytest.mark.parametrize("seed", range(8))
def test_large_sparse_systems(seed):
    rng = np.random.default_rng(seed)
    inputs = dense.random_inputs(
        rng,
        [17, 19, 21, 23, 25, 27, 9, 14][seed],
        4,
        16,
        varying=seed % 2,
        gaps=0.1,
        diffuse=seed // 2 / 2,
        sparse=True,
    )
    check_against_dense(inputs, rng)


@pytest.mark.parametrize("seed", range(16))
def test_sparse_systems_with_many_diffuse_states_and_fixed_matrices(seed):
    """These take a path of their own. The longest span several blocks, and some forget their start."""
    rng = np.random.default_rng(seed)
    m, n = [9, 13, 20, 27][seed % 4], [40, 400, 400, 60_000][seed // 4]
    inputs = list(dense.random_inputs(rng, m, 2, n, varying=(seed < 2) / 2, gaps=0.05, diffuse=0.8, sparse=True))
    inputs[0] = inputs[0] / np.abs(np.linalg.eigvals(inputs[0])).max() * [1, 0.7][seed % 8 // 6]
    if seed % 3:
        inputs[2:4] = rng.uniform(0.3, 2, (1, m, 1)) * (np.arange(m) % 3 == 0)[:, None], np.ones((1, 2, 1))
    value, *gradients = value_and_gradients(inputs)
    ours = value_and_gradients(inputs, ALL[2:])
    for found, expected in zip(ours, (value, *gradients[2:]), strict=True):
        close(found, expected)


@pytest.mark.parametrize("seed", range(12))
def test_freezing_and_thawing(seed):
    """Long constant runs, with a whole gap, a lone missing entry and a run with one series missing."""
    rng = np.random.default_rng(seed)
    inputs = list(dense.random_inputs(rng, [1, 2, 3, 5][seed % 4], 2, 200, diffuse=seed % 2))
    inputs[0] = inputs[0] * 0.6
    inputs[4] = rng.normal(size=(200, inputs[4].shape[1]))
    inputs[8][50:53] = inputs[8][100, 0] = inputs[8][150:, 1] = np.nan
    check_against_dense(inputs, rng)


@pytest.mark.parametrize("seed", range(8))
def test_each_gradient_is_the_same_alone(seed):
    rng = np.random.default_rng(seed)
    inputs = dense.random_inputs(rng, [1, 2, 4, 6][seed % 4], 3, 80, varying=seed // 4 / 2, gaps=0.1, diffuse=0.5)
    value, *gradients = value_and_gradients(inputs)
    assert value_and_gradients(inputs, ())[0] == value
    for position in ALL:
        close(value_and_gradients(inputs, (position,))[1], gradients[position], 1e-12)


@pytest.mark.parametrize("seed", range(6))
def test_filtered_means_are_the_smoothed_means_of_the_past(seed):
    rng = np.random.default_rng(seed)
    inputs = dense.random_inputs(rng, 3, 2, 20, varying=0.5, gaps=0.1, diffuse=seed % 3 / 2)
    filtered = smooth(inputs)[1]
    for t in range(4, 20):
        close(filtered[t], dense.smooth(*inputs[:8], inputs[8][: t + 1], inputs[9])[1][-1])


@pytest.mark.parametrize(("m", "gaps", "diffuse"), [(2, 0.0, 1), (4, 0.2, 0.5), (12, 0.2, 0), (12, 0.0, 0.5)])
def test_series_of_several_blocks_match_statsmodels(m, gaps, diffuse):
    from statsmodels.tsa.statespace.initialization import Initialization
    from statsmodels.tsa.statespace.kalman_smoother import KalmanSmoother

    rng = np.random.default_rng(m)
    n = int(2.3 * TAPE_FLOATS / (m * (m + 5)))
    t, z, q, h, c, d, mean, cov, y, mask = inputs = list(dense.random_inputs(rng, m, 2, n, gaps=gaps, diffuse=diffuse))
    q = inputs[2] = dense.full(q[0])[None] + 0.1 * np.eye(m)
    if gaps:  # A diffuse state that never fades, so its response runs through every block.
        t[0, 0], q[0, 0], q[0, :, 0], mask[0] = np.eye(m)[0], 0, 0, 1
        t[0, 1:, 1:] *= 0.5
    cov = inputs[7] = np.diag(1 - mask)
    peer = KalmanSmoother(2, m, tolerance=0, filter_univariate=True)
    peer.bind(y.copy())
    names = "transition", "design", "state_cov", "obs_cov", "state_intercept", "obs_intercept", "selection"
    for name, matrix in zip(names, (t[0], z[0], q[0], dense.full(h[0]), c[0], d[0], np.eye(m)), strict=True):
        peer[name] = matrix
    peer.initialize(Initialization.from_components(m, a=mean, Pstar=cov, Pinf=np.diag(mask)))
    expected, ours = peer.smooth(), smooth(inputs)
    close(ours[0], expected.llf, 1e-11)
    close(ours[2][50:], expected.smoothed_state.T[50:])
    close(ours[3][50:], expected.smoothed_state_cov.T[50:])

    _, *gradients = value_and_gradients(inputs)
    for position in ALL:
        direction = rng.normal(size=inputs[position].shape) * (inputs[position] != 0)
        direction *= inputs[position] != 1 if position == 0 else 1
        if position in (2, 3) and direction.shape[2] > 1:  # Stay a covariance, even a singular one.
            direction = inputs[position]

        def moved(step, position=position, direction=direction):
            return value_and_gradients(
                [x + step * direction if k == position else x for k, x in enumerate(inputs)], ()
            )[0]

        slope = (8 * (moved(1e-4) - moved(-1e-4)) - (moved(2e-4) - moved(-2e-4))) / 12e-4
        assert_allclose((gradients[position] * direction).sum(), slope, rtol=1e-6, atol=1e-8 * abs(expected.llf))


def regression(design, y, noise=1.0):
    """Fixed, diffuse coefficients."""
    m = design.shape[1]
    return [np.eye(m)[None], design[:, None], np.zeros((1, m, 1)), np.full((1, 1, 1), noise), np.zeros((1, m)),
            np.zeros((1, 1)), np.zeros(m), np.zeros((m, 1)), y[:, None], np.ones(m)]  # fmt: skip


def test_diffuse_start_keeps_its_digits_when_the_first_rows_are_collinear():
    days = np.arange(1000.0)
    waves = [f(2 * np.pi * k * days / 365.25) for k in range(1, 5) for f in (np.sin, np.cos)]
    design = np.column_stack([np.ones(1000), 1e6 * days, 1e-6 * (days > 900), *waves])
    y = np.random.default_rng(0).normal(size=1000)
    q, r = np.linalg.qr(design)
    expected = -(1000 * np.log(2 * np.pi) + y @ y - (q.T @ y) @ (q.T @ y)) / 2 - np.log(np.abs(np.diag(r))).sum()
    ours = smooth(regression(design, y))
    close(ours[0], expected, 1e-11)
    assert_allclose(ours[2][0], scipy.linalg.solve_triangular(r, q.T @ y), rtol=1e-8)


def test_undetermined_diffuse_states_follow_the_limit_of_a_wide_prior():
    rng = np.random.default_rng(0)
    x, y = rng.normal(size=(2, 30))
    design = np.column_stack([np.ones(30), x, 3 * np.ones(30), np.zeros(30)])
    singular = np.linalg.svd(design, compute_uv=False)[:2]
    residual = y - design @ np.linalg.lstsq(design, y)[0]
    ours = smooth(regression(design, y))
    close(ours[0], -(30 * np.log(2 * np.pi) + residual @ residual) / 2 - np.log(singular).sum())
    assert (ours[4] != 0).tolist() == [[True, False, True, True]] * 30


def test_huge_initial_variance_and_precise_noise_keep_their_digits():
    y = 5 + 1e-4 * np.random.default_rng(0).normal(size=(6, 2))
    inputs = [np.ones((1, 1, 1)), np.ones((1, 2, 1)), np.full((1, 1, 1), 1e-9), np.full((1, 2, 1), 1e-8),
              np.zeros((1, 1)), np.zeros((1, 2)), np.zeros(1), np.full((1, 1), 1e9), y, np.zeros(1)]  # fmt: skip
    with mpmath.workdps(60):
        cov = mpmath.matrix(12, 12)
        for i, j in np.ndindex(12, 12):
            cov[i, j] = mpmath.mpf(1e9) + min(i // 2, j // 2) * mpmath.mpf(1e-9) + (i == j) * mpmath.mpf(1e-8)
        v = mpmath.matrix(y.ravel().tolist())
        expected = -(mpmath.log(mpmath.det(2 * mpmath.pi * cov)) + (v.T * mpmath.lu_solve(cov, v))[0]) / 2
    close(value_and_gradients(inputs)[0], float(expected))


@pytest.mark.parametrize("factor", [1e-30, 1e-4, 1e30])
@pytest.mark.parametrize("seed", range(4))
def test_units_do_not_matter(seed, factor):
    """The data, and each state, are measured in other units."""
    rng = np.random.default_rng(seed)
    t, z, q, h, c, d, mean, cov, y, mask = inputs = dense.random_inputs(rng, 3, 2, 90, gaps=0.05, diffuse=0.6)
    unit = 10 ** rng.uniform(-8, 8, 3)

    def rescaled(cov):
        return cov * unit[:, None] * (unit if cov.shape[-1] > 1 else unit[:, None])

    other = [t * unit[:, None] / unit, factor * z / unit, rescaled(q), factor**2 * h, c * unit, factor * d,
             mean * unit, rescaled(cov), factor * y, mask]  # fmt: skip
    shift = np.log(unit) @ mask - np.isfinite(y).sum() * np.log(factor)
    close(value_and_gradients(other)[0] - shift, value_and_gradients(inputs)[0], 1e-10)
    close(smooth(other)[2] / unit, smooth(inputs)[2])


@pytest.mark.parametrize("m", [1, 2, 6])
def test_bad_parameters_give_minus_infinity(m):
    good = dense.random_inputs(np.random.default_rng(1), m, 2, 10)
    cases = [(position, value) for position in range(8) for value in (np.nan, np.inf, -np.inf)]
    for position, value in [*cases, (2, -1e-6), (3, -1e-6), (7, -1e-6), (8, np.inf), (0, 1e200)]:
        bad = [x.copy() for x in good]
        bad[position].flat[0] = value
        assert value_and_gradients(bad)[0] == -np.inf, (position, value)
    for noise in ([[1, 1.001], [1.001, 1]], [[1, 0], [0.5, 1]], [[0, 1e-9], [1e-9, 1]]):
        assert value_and_gradients([*good[:3], np.array([noise]), *good[4:]])[0] == -np.inf


@pytest.mark.parametrize("seed", range(30))
def test_exactly_predictable_observations_are_never_given_a_density(seed):
    """Rounding leaves a tiny variance of either sign, which must not pass for a real one."""
    rng = np.random.default_rng(seed)
    m = int(rng.integers(1, 6))
    inputs = list(dense.random_inputs(rng, m, m + 1 if seed % 2 else 1, 3 * m, diffuse=seed % 3 == 0))
    inputs[3] = np.zeros((1, inputs[8].shape[1], 1))
    if seed % 2 == 0:  # One series and no noise at all: the first m values fix the rest.
        inputs[2] = np.zeros((1, m, 1))
    assert value_and_gradients(inputs)[0] == -np.inf


def unit_normals(n, m, p):
    return np.eye(n * (2 * m + p) + 1, n * (2 * m + p), -1).reshape(-1, n, 2 * m + p)


@pytest.mark.parametrize("seed", range(20))
def test_paths_have_the_joint_posterior(seed):
    rng = np.random.default_rng(seed)
    m, p, n = rng.integers(1, 6), rng.integers(1, 4), 12
    inputs = dense.random_inputs(rng, m, p, n, varying=0.5, gaps=0.2, diffuse=seed % 3 / 3)
    paths = draw_path(inputs[:8], *inputs[8:], unit_normals(n, m, p), fixed_size(m))[0].reshape(-1, n * m)
    _, mean, cov = dense.solve(*inputs)
    close(paths[0], mean)
    close((paths[1:] - paths[0]).T @ (paths[1:] - paths[0]), cov)


def test_paths_of_an_explosive_system_keep_their_digits():
    one, rng = np.ones((1, 1, 1)), np.random.default_rng(0)
    inputs = (
        1.5 * one,
        one,
        one,
        one,
        0 * one[0],
        0 * one[0],
        np.zeros(1),
        one[0],
        rng.normal(size=(3000, 1)),
        np.zeros(1),
    )
    path = draw_path(inputs[:8], *inputs[8:], rng.normal(size=(3000, 3)), 1)[0]
    _, _, mean, cov, _ = smooth(inputs)
    assert ((path - mean) / np.sqrt(cov[..., 0])).std() == pytest.approx(1, abs=0.07)


@pytest.mark.parametrize("seed", range(12))
def test_the_filter_predicts_as_the_joint_gaussian_does(seed):
    rng = np.random.default_rng(seed)
    m, p, n = [1, 2, 3, 5][seed % 4], 2, 12
    inputs = dense.random_inputs(rng, m, p, n, varying=0.5, gaps=0.2, diffuse=seed % 3 / 2)
    _, variance, residual, density = kalman_filter(*inputs, static=(fixed_size(m),))
    y = inputs[8]
    assert np.isnan(density).sum() == np.isnan(y).sum() + inputs[9].sum()

    def loglik(count, shift=0.0):
        so_far = np.where(np.arange(y.size) < count, y.ravel() + shift * (np.arange(y.size) == count - 1), np.nan)
        return dense.solve(*inputs[:8], so_far.reshape(y.shape), inputs[9])[0]

    for k in np.flatnonzero(~np.isnan(density))[-5:]:
        close(density.flat[k], loglik(k + 1) - loglik(k))
        up, here, down = (loglik(k + 1, shift) for shift in (1.0, 0.0, -1.0))
        close(residual.flat[k], (down - up) / 2 / np.sqrt(2 * here - up - down), 1e-6)
    for t in range(n - 3, n):
        close(variance[t], np.diag(dense.smooth(*inputs[:8], y[: t + 1], inputs[9])[2][-1]))
    assert np.isinf(variance[0]).any() == (inputs[9].sum() > (~np.isnan(y[0])).sum())


@pytest.mark.parametrize("seed", range(20))
def test_simulation_has_the_joint_law(seed):
    """Draws are affine in the normals, so unit vectors reveal their mean and covariance exactly."""
    rng = np.random.default_rng(seed)
    m, p, n = rng.integers(1, 5), rng.integers(1, 4), 5
    inputs = dense.random_inputs(rng, m, p, n, varying=0.5)
    draws = simulate(inputs[:8], unit_normals(n, m, p)).reshape(-1, n * p)
    mean, _, cov, design, offset, noise = dense.joint(*inputs)
    close(draws[0], design @ mean + offset, 1e-11)
    close((draws[1:] - draws[0]).T @ (draws[1:] - draws[0]), design @ cov @ design.T + noise, 1e-11)


@pytest.mark.parametrize("m", [1, 3, 9])
def test_stationary_moments_and_their_adjoint(m):
    rng = np.random.default_rng(m)
    t, root, c = rng.normal(size=(m, m)), rng.normal(size=(m, m)), rng.normal(size=m)
    t *= 0.9 / np.abs(np.linalg.eigvals(t)).max()
    mean, cov = stationary_moments(t, root @ root.T, c)
    close(mean, np.linalg.solve(np.eye(m) - t, c), 1e-12)
    close(cov, scipy.linalg.solve_discrete_lyapunov(t, root @ root.T), 1e-11)
    for output in (0, 1):
        verify_grad(lambda *x, k=output: apply(stationary_moments, *x)[k], [t, root @ root.T, c], rng=rng)


@pytest.mark.parametrize(("a", "b"), [(0.99, 0.99), (0.999, 0.999), (0.999999, 0.5)])
def test_stationary_variance_near_a_unit_root(a, b):
    first, second = a + b, -a * b
    with mpmath.workdps(50):
        f, s = mpmath.mpf(first), mpmath.mpf(second)
        expected = float((1 - s) / ((1 + s) * ((1 - s) ** 2 - f**2)))
    _, cov = stationary_moments([[first, second], [1, 0]], np.diag([1.0, 0]), np.zeros(2))
    # The equation multiplies a rounding error in P by about P / Q.
    assert_allclose(cov[0, 0], expected, rtol=np.finfo(float).eps * expected)


@pytest.mark.parametrize(
    "t", [[[1.0]], [[-1.0]], [[1.01]], [[np.nan]], [[0.6, 0.8], [-0.8, 0.6]], [[1.5, -0.5], [1, 0]]]
)
def test_no_stationary_law_gives_nan(t):
    assert all(np.isnan(x).all() for x in stationary_moments(t, np.eye(len(t)), np.zeros(len(t))))
