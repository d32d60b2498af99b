"""Building systems: shorthands, sums, starts, batches and errors."""

import numpy as np
import pytensor.tensor as pt
import pytest
import scipy.linalg
from numpy.testing import assert_allclose
from scipy import stats

import pm_sysinfo as psi
from pm_sysinfo.statespace import kalman_smoother

rng = np.random.default_rng(0)
Y = rng.normal(size=(12, 2))
T, Z = np.array([[0.5, 0.2], [-0.1, 0.7]]), rng.normal(size=(2, 2))
Q, H = np.array([[1, 0.4], [0.4, 2]]), np.array([[0.5, -0.1], [-0.1, 0.3]])


def loglik(system, y=Y, **kwargs):
    return kalman_smoother(system, y, **kwargs).loglik


def test_shorthands_mean_the_full_matrices():
    full = psi.LinearSystem(T, Z, np.diag([1, 2]), 3 * np.eye(2), (np.ones(2), 4 * np.eye(2)), state_offset=[5, 5])
    assert loglik(psi.LinearSystem(T, Z, [1, 2], 3, (1, 4), state_offset=5)) == loglik(full)
    steps = rng.uniform(0.5, 1, 12)
    names = "transition", "observation", "process_cov", "observation_cov"
    short, long = (psi.LinearSystem(*[x] * 4, (0, 1), time_varying=names) for x in (steps, steps[:, None, None]))
    assert loglik(short, Y[:, 0]) == loglik(long, Y[:, 0])


@pytest.mark.parametrize("wrap", [np.asarray, lambda x: pt.as_tensor(np.asarray(x, float)) * 1])
def test_a_sum_is_the_stacked_system(wrap):
    moving = rng.normal(size=(12, 2, 1))
    first = psi.LinearSystem(wrap(T), Z, wrap(Q), H, "stationary", state_offset=[1, 2], observation_offset=1)
    second = psi.LinearSystem(1, wrap(moving), wrap(0.3), [0.1, 0.2], "diffuse", time_varying="observation")
    mean, cov = np.linalg.solve(np.eye(2) - T, [1, 2]), scipy.linalg.solve_discrete_lyapunov(T, Q)
    stacked = psi.LinearSystem(
        scipy.linalg.block_diag(T, 1),
        np.concatenate([np.tile(Z, (12, 1, 1)), moving], axis=2),
        scipy.linalg.block_diag(Q, 0.3),
        H + np.diag([0.1, 0.2]) + 0.25 * np.eye(2),
        ([*mean, 0], scipy.linalg.block_diag(cov, 0)),
        state_offset=[1, 2, 0],
        observation_offset=1,
        time_varying="observation",
    )
    stacked.diffuse = np.array([0.0, 0, 1])
    expected = kalman_smoother(stacked, Y)
    for total in (
        first + second + psi.Noise(wrap(0.5)),
        sum([psi.Noise(0.3), psi.Noise(wrap(0.4)), first, second]),
    ):
        result = kalman_smoother(total, Y)
        assert result.loglik == pytest.approx(expected.loglik, abs=1e-10)
        assert_allclose(result.smoothed_mean, expected.smoothed_mean, atol=1e-10)


def test_a_mixed_start_is_the_sum_of_its_parts():
    parts = psi.Level(1) + psi.LinearSystem(0.8, 1, 2, 0, "stationary", state_offset=1) + psi.Level(2, initial=(3, 4))
    whole = psi.LinearSystem(
        np.diag([1, 0.8, 1]),
        [1, 1, 1],
        [1, 2, 4],
        0,
        ["diffuse", "stationary", (3, 4)],
        state_offset=[0, 1, 0],
    )
    assert_allclose(kalman_smoother(whole, Y[:, 0]).smoothed_mean, kalman_smoother(parts, Y[:, 0]).smoothed_mean)


def test_a_level_without_noise_is_the_density_of_the_differences():
    expected = stats.norm(0, 2).logpdf(np.diff(Y[:, 0])).sum() - np.log(2 * np.pi) / 2
    assert loglik(psi.Level(2), Y[:, 0]) == pytest.approx(expected, abs=1e-12)


def test_two_levels_are_one_and_neither_is_determined():
    result = kalman_smoother(psi.Level(3) + psi.Level(4) + psi.Noise(1), Y[:, 0])
    assert result.loglik == pytest.approx(loglik(psi.Level(5) + psi.Noise(1), Y[:, 0]) - np.log(2) / 2)
    assert np.isnan(result.smoothed_mean).all() and np.isposinf(result.smoothed_cov[:, 0, 0]).all()


def test_inputs_move_the_next_state():
    inputs, effect = rng.normal(size=(12, 3)), rng.normal(size=(2, 3))
    driven = psi.LinearSystem(T, Z, Q, H, (0, 1), input_matrix=effect)
    offset = psi.LinearSystem(T, Z, Q, H, (0, 1), state_offset=inputs @ effect.T, time_varying="state_offset")
    level = psi.LinearSystem(1, [1, 1], 1, 0, "diffuse")
    assert loglik(level + driven, inputs=inputs) == pytest.approx(loglik(level + offset))
    with pytest.raises(ValueError, match="given together"):
        loglik(driven)
    with pytest.raises(ValueError, match=r"inputs must have shape \(time, 3\)"):
        loglik(driven, inputs=inputs[:, :2])


def test_batch_axes_broadcast():
    levels, noises, y = np.array([[1.0], [2.0]]), np.array([0.5, 1, 1.5]), rng.normal(size=(2, 3, 9, 1))
    result = kalman_smoother(psi.Level(levels) + psi.LinearSystem(0.5, 1, 1, 0, "stationary") + psi.Noise(noises), y)
    for i, j in np.ndindex(2, 3):
        one = psi.Level(levels[i, 0]) + psi.LinearSystem(0.5, 1, 1, 0, "stationary") + psi.Noise(noises[j])
        assert_allclose(result.smoothed_mean[i, j], kalman_smoother(one, y[i, j]).smoothed_mean)


def test_a_system_keeps_its_own_copy():
    transition = T.copy()
    system = psi.LinearSystem(transition, Z, Q, H, (0, 1))
    before = loglik(system)
    transition[:] = 0
    assert loglik(system) == before


GOOD = {"transition": T, "observation": Z, "process_cov": Q, "observation_cov": H, "initial": (0, 1)}


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"transition": np.ones((2, 3))}, r"transition must have shape \(3, 3\).*square.*\(2, 3\)"),
        ({"transition": [0.5, 0.5]}, "transition must have shape"),
        ({"transition": [[1, 2], [3]]}, "transition must be a rectangular array"),
        ({"transition": [[1, np.nan], [0, 1]]}, r"transition must be finite, but is nan at \[0, 1\]"),
        ({"transition": T * 1j}, "real numbers"),
        ({"observation": np.ones((2, 3))}, r"observation must have shape \(any, 2\).*2 states"),
        ({"process_cov": np.eye(3)}, r"process_cov must have shape \(2, 2\)"),
        ({"process_cov": np.ones((2, 1))}, r"process_cov must have shape \(2, 2\)"),
        ({"process_cov": pt.matrix(shape=(3, 3))}, r"process_cov must have shape \(2, 2\)"),
        ({"process_cov": [[1, 2], [2, 1]]}, "process_cov must be positive semidefinite.*eigenvalue -1"),
        ({"process_cov": [[1e20, 2], [2, 1e-20]]}, "process_cov must be positive semidefinite"),
        ({"process_cov": [[0, 1e-9], [1e-9, 1]]}, "process_cov must be positive semidefinite"),
        ({"process_cov": [[1, 0], [0.5, 1]]}, "process_cov must be symmetric"),
        ({"observation_cov": -1}, "observation_cov must not be negative.*semidefinite"),
        ({"observation_cov": np.eye(3)}, "observation_cov must have shape.*2 series"),
        ({"observation_offset": np.ones(12)}, "list 'observation_offset' in time_varying"),
        ({"state_offset": np.ones(3)}, "state_offset must have shape"),
        ({"initial": (np.ones(3), 1)}, "initial mean must have shape"),
        ({"initial": (0, [[1, 2], [2, 1]])}, "initial covariance must be positive semidefinite"),
        ({"initial": "vague"}, "initial must be .*'vague'"),
        ({"initial": None}, "initial must be"),
        ({"initial": ["diffuse"] * 3}, "3 entries for 2 states"),
        ({"initial": ["diffuse", "stationary"]}, "depend on the others"),
        ({"initial": "stationary", "transition": np.eye(2)}, "no stationary start.*size 1"),
        ({"time_varying": ["design"]}, "time_varying names .*design"),
        ({"time_varying": "process_cov", "process_cov": 1}, "one number"),
        ({"transition": np.tile(T, (12, 1, 1))}, "list the argument in time_varying"),
        (
            {"transition": np.tile(T, (11, 1, 1)), "time_varying": "transition"},
            "transition has 11 time steps.* 12",
        ),
        (
            {"transition": np.tile(T, (3, 1, 1)), "process_cov": np.tile(Q, (4, 1, 1))},
            "batch axes have different",
        ),
        ({"observation": np.ones((3, 2)), "observation_cov": 1}, r"3 series, but data of shape \(12, 2\)"),
        ({"process_cov": np.ones((2, 2)), "observation_cov": 0, "transition": np.zeros((2, 2))}, "singular"),
    ],
)
def test_bad_systems_are_named(change, message):
    with pytest.raises(ValueError, match=message):
        loglik(psi.LinearSystem(**GOOD | change))


@pytest.mark.parametrize(
    ("y", "message"),
    [
        ([1, np.inf, 2], r"infinite at \[1\]"),
        ([np.nan, np.nan], "all missing"),
        (np.ma.masked_all(3), "all missing"),
        ([], "empty"),
        (3.0, "one number"),
        (["a", "b"], "real numbers"),
        (np.ones((1, 12)), "1 series"),
    ],
)
def test_bad_data_are_named(y, message):
    with pytest.raises(ValueError, match=message):
        loglik(psi.Level(1), y)


def test_other_mistakes_are_named():
    with pytest.raises(ValueError, match="Level's sigma must not be negative"):
        psi.Level(-1)
    with pytest.raises(ValueError, match="1 series to one of 2"):
        psi.Level(1) + psi.LinearSystem(**GOOD)
    with pytest.raises(TypeError, match="plain numbers"):
        loglik(psi.Level(pt.scalar()), Y[:, 0])
    with pytest.raises(TypeError, match="must be a LinearSystem"):
        loglik(np.eye(2))
