"""The information in a `StateSpace` against the dense Gaussian formula, score variances and known priors."""

import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
import pytest
import scipy.linalg

import pm_sysinfo as psi
from pm_sysinfo.fisher.innovations import information
from pm_sysinfo.statespace.kalman import log_likelihood
from tests.fisher.test_jeffreys import prior_of
from tests.statespace import dense


def moments(*inputs):
    """The observed values' mean, covariance and response to the diffuse states."""
    mean, response, cov, design, offset, noise = dense.joint(*inputs)
    seen = ~np.isnan(inputs[8].ravel())
    return (design @ mean + offset)[seen], (design @ cov @ design.T + noise)[seen][:, seen], (design @ response)[seen]


def dense_information(inputs_at, point):
    """dμᵀΣ⁻¹dμ + ½ tr(Σ⁻¹dΣ Σ⁻¹dΣ) for the contrasts, with derivatives from complex steps."""
    _, cov, response = moments(*inputs_at(point))
    contrasts = scipy.linalg.null_space(response.T) if response.size else np.eye(len(cov))
    root = np.linalg.solve(np.linalg.cholesky(contrasts.T @ cov @ contrasts), contrasts.T)
    rows = []
    for step in np.eye(len(point)):
        mean, cov, _ = (x.imag / 1e-30 for x in moments(*inputs_at(point + 1e-30j * step)))
        rows.append(np.append(root @ mean, root @ cov @ root.T / np.sqrt(2)))
    return np.inner(rows, rows)


def by_kernel(inputs, tangents):
    jets = [np.stack([x, *dx], axis=int(k < 6)) for k, (x, dx) in enumerate(zip(inputs, tangents, strict=False))]
    matrix, moving, collinear = information(*jets, ~np.isnan(inputs[8]), inputs[9])
    assert not moving.any()
    assert not collinear
    return matrix[1:, 1:]


def moved(inputs, tangents):
    return lambda u: [*(x + np.tensordot(u, dx, 1) for x, dx in zip(inputs, tangents, strict=False)), *inputs[8:]]


@pytest.mark.parametrize("diffuse", [0.0, 0.6])
def test_random_systems_match_the_dense_formula(diffuse):
    rng = np.random.default_rng(0)
    for _ in range(60):
        m, p = rng.integers(1, 5), rng.integers(1, 4)
        inputs = dense.random_inputs(rng, m, p, 12, varying=0.4, gaps=0.3, diffuse=diffuse)
        tangents = [rng.normal(size=(3, *x.shape)) for x in inputs[:8]]
        if (flat := inputs[9] != 0).any():
            # Only the other states' effects may move, and the diffuse ones must not feed them.
            inputs[0][:, ~flat[:, None] & flat] = tangents[0][..., flat] = tangents[1][..., flat] = 0
            inputs[0][:] /= max(1, abs(np.linalg.eigvals(inputs[0])).max())  # The oracle cannot take explosive ones.
        expected = dense_information(moved(inputs, tangents), np.zeros(3))
        np.testing.assert_allclose(by_kernel(inputs, tangents), expected, 0, 1e-7 * expected.max())


def test_undetermined_diffuse_states_and_late_regressors():
    rng = np.random.default_rng(1)
    inputs = list(dense.random_inputs(rng, 4, 1, 30, gaps=0.2))
    loadings = np.column_stack([np.ones(30), np.full(30, 0.3), np.arange(30) > 20, 1e4 * rng.normal(size=30)])
    inputs[:4] = np.eye(4)[None], loadings[:, None], np.array([[[1.0], [0.5], [0], [0]]]), np.ones((1, 1, 1))
    inputs[7], inputs[9] = np.zeros((4, 1)), np.ones(4)
    tangents = [rng.normal(size=(2, *x.shape)) * x * (k in (2, 3, 5)) for k, x in enumerate(inputs[:8])]
    expected = dense_information(moved(inputs, tangents), np.zeros(2))
    np.testing.assert_allclose(by_kernel(inputs, tangents), expected, rtol=1e-8)


def test_a_model_with_batches_gaps_inputs_and_a_mixed_start():
    rng = np.random.default_rng(2)
    y, u, scales = rng.normal(size=(3, 10, 2)), rng.normal(size=(10, 1)), np.array([1.0, 2.0, 3.0])
    y[rng.random(y.shape) < 0.2] = y[1] = np.nan
    with pm.Model():
        x = pm.Flat("x", shape=4)
        wander = psi.LinearSystem(
            x[0], [1, x[1]], x[2] ** 2, [[1, x[3]], [x[3], 2]], "stationary", state_offset=x[1], input_matrix=[[x[3]]]
        )
        level = psi.LinearSystem(1, [1, 1], (x[2] * scales)[:, None, None], 0, "diffuse")
        psi.StateSpace("y", level + wander, observed=y, inputs=u)
        found = psi.fisher_information(x, at={"x": (point := np.array([0.6, -0.8, 1.3, 0.4]))})

    def inputs_at(x, k):
        arrays = (
            [np.diag([1, x[0]])],
            [[[1, 1], [1, x[1]]]],
            [np.diag([x[2] * scales[k], x[2] ** 2])],
            [[[1, x[3]], [x[3], 2]]],
            (x[1] + x[3] * u) * [0, 1],
            np.zeros((1, 2)),
            [0, x[1] / (1 - x[0])],
            np.diag([0, x[2] ** 2 / (1 - x[0] ** 2)]),
        )
        return *map(np.array, arrays), y[k], np.array([1, 0])

    expected = sum(dense_information(lambda x, k=k: inputs_at(x, k), point) for k in (0, 2))
    np.testing.assert_allclose(found, expected, rtol=1e-9)


def test_a_local_level_matches_the_variance_of_its_score():
    rng, kept, sigma = np.random.default_rng(3), np.r_[0:6, 9:20], np.array([0.7, 1.2])
    with pm.Model():
        scales = pm.HalfFlat("sigma", shape=2)
        psi.StateSpace("y", psi.Level(scales[0]) + psi.Noise(scales[1]), observed=pd.Series(0.0, 1990 + kept))
        found = psi.fisher_information(scales, at={"sigma": sigma})
        with pytest.raises(ValueError, match="'sigma'"):
            psi.fisher_information(scales, at={"sigma": [-0.1, 1.0]})
    y = 50 + sigma[0] * rng.normal(size=(10_000, 20, 1)).cumsum(1) + sigma[1] * rng.normal(size=(10_000, 20, 1))
    y[:, 6:9] = np.nan
    system = psi.Level(sigma[0]) + psi.Noise(sigma[1])
    _, *bars = log_likelihood(*system.arrays, y, system.diffuse, static=(1,), wanted=(2, 3))
    scores = 2 * sigma * np.column_stack([bar.ravel() for bar in bars])
    products = scores[:, :, None] * scores[:, None]
    assert (abs(products.mean(0) - found.to_numpy()) < 4 * products.std(0) / 100).all()


def test_the_prior_of_an_autoregression_and_its_gradient():
    n = 40
    with pm.Model() as model:
        phi = pm.Uniform("phi", -1, 1, default_transform=None)
        psi.StateSpace("y", psi.LinearSystem(phi, 1, 1, 0, "stationary"), observed=np.zeros(n))
        psi.jeffreys_prior(phi)

    def exact(x):
        return np.log((n - 1) / (1 - x**2) + 2 * x**2 / (1 - x**2) ** 2) / 2

    prior = prior_of(model)
    for x in -0.95, 0.3, 0.99:
        value, slope = prior(x)
        assert value - prior(0.0)[0] == pytest.approx(exact(x) - exact(0.0), abs=1e-9)
        assert slope == pytest.approx(exact(x + 1e-30j).imag / 1e-30, rel=1e-5)


def test_a_parameter_that_steers_a_diffuse_state_is_refused():
    for steered in "transition", "observation":
        with pm.Model():
            sigma, x = pm.HalfFlat("sigma"), pm.Flat("x")
            given = {"transition": 1, "observation": [1, 1]} | {steered: x if steered == "transition" else [1, x]}
            system = psi.LinearSystem(**given, process_cov=sigma**2, observation_cov=1, initial="diffuse")
            psi.StateSpace("y", system, observed=np.zeros((8, 2)))
            assert psi.fisher_information(sigma, at={"sigma": 1, "x": 0.5}).iloc[0, 0] > 0
            with pytest.raises(ValueError, match="'x' changes how the diffuse states of 'y'"):
                psi.fisher_information([sigma, x], at={"sigma": 1, "x": 0.5})


def test_nearly_collinear_diffuse_states_are_refused():
    with pm.Model():
        sigma, loadings = pm.HalfFlat("sigma"), np.column_stack([np.ones(9), 1e7 + np.arange(9)])[:, None]
        system = psi.LinearSystem(np.eye(2), loadings, 0, pt.sqr(sigma), "diffuse", time_varying="observation")
        psi.StateSpace("y", system, observed=np.zeros(9))
        with pytest.raises(ValueError, match="'y' barely tell its diffuse states apart"):
            psi.fisher_information(sigma, at={"sigma": 1})
