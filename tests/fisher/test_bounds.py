"""Variance bounds against hand calculations."""

import numpy as np
import pymc as pm
import pytest

import pm_sysinfo as psi
from pm_sysinfo.fisher import matrix_bounds, variance_bounds
from pm_sysinfo.manifolds import Rotations
from tests.manifolds.test_spaces import points

TURN = points(Rotations(), 1)[0]


def test_a_noisy_point_on_a_sphere_and_its_scale():
    with pm.Model():
        x, sigma = psi.UniformSphere("x", 10), pm.HalfFlat("sigma")
        pm.Normal("y", x, sigma, observed=np.zeros(10))
        at = {"x": -np.eye(10)[0], "sigma": 2 / 3}
        assert variance_bounds(x, at=at) == pytest.approx((4, 1, 1, 9, 9))
        assert variance_bounds([x, sigma], at=at, curvature=0) == pytest.approx((4 + 1 / 45, 4 + 1 / 45, 0, 10, 10))
        assert variance_bounds(sigma, at=at) == pytest.approx((1 / 45, 1 / 45, 0, 1, 1))


def test_a_rotation_agrees_with_the_frobenius_convention():
    """There distances are √2 times as long, and the curvature is 1/8."""
    landmarks = np.random.default_rng(0).normal(size=(3, 10))
    with pm.Model():
        pm.Normal("y", psi.UniformRotation("turn") @ landmarks, 3, observed=landmarks)
        bounds = variance_bounds("turn", at={"turn": TURN})
    inertia = (landmarks**2).sum() * np.eye(3) - landmarks @ landmarks.T
    frobenius = matrix_bounds(inertia / 9 / 2, curvature=1 / 8)
    assert (2 * bounds.cramer_rao, 2 * bounds.intrinsic) == pytest.approx(frobenius[:2])


def test_one_landmark_leaves_a_sphere():
    with pm.Model():
        turn = psi.UniformRotation("turn")
        pm.Normal("y", turn @ np.eye(3)[0], 0.5, observed=np.zeros(3))
        assert variance_bounds(turn, at={turn: TURN}, curvature=1) == pytest.approx((0.5, 1 / (1.5 + 2**0.5), 1, 2, 3))
        with pytest.warns(UserWarning, match=r"quotient \(rank 2 of 3\) of \['turn'\]"):
            assert np.isnan(variance_bounds(turn, at={turn: TURN}).intrinsic)


def test_rounding_in_an_unseen_tangent_is_not_information():
    with pm.Model():
        turn = psi.UniformRotation("turn")
        pm.Normal("y", turn @ (TURN.T @ TURN[:, 0]), observed=np.zeros(3))
        pm.Normal("z", turn @ (TURN @ TURN[0]), observed=np.zeros(3))
        assert 0 < psi.fisher_information(turn, at={turn: TURN}).iloc[0, 0] < 1e-28
        assert variance_bounds(turn, at={turn: TURN}, curvature=1).rank == 2


@pytest.mark.parametrize("rank", [0, 2, 5])
def test_the_rank_does_not_depend_on_units(rank):
    root = np.random.default_rng(0).normal(size=(5, rank))
    matrix, units = root @ root.T, 10.0 ** np.array([-30, 0, 40, 7, -9])
    assert matrix_bounds(matrix).cramer_rao == pytest.approx(np.trace(np.linalg.pinv(matrix, 1e-10)))
    scaled = matrix_bounds(matrix * units * units[:, None])
    assert scaled.rank == matrix_bounds(matrix).rank == rank
    if rank == 5:
        assert scaled.cramer_rao == pytest.approx(np.diag(np.linalg.inv(matrix)) @ units**-2)


def test_a_faint_direction_beside_a_singular_block():
    assert matrix_bounds([[1e20, 0, 1e20], [0, 1e-20, 0], [1e20, 0, 1e20]]) == pytest.approx((1e20, 1e20, 0, 2, 3))


def test_the_intrinsic_bound_solves_its_inequality():
    """The root mean square error s obeys s ≥ √λ (1 − Cs²/2)."""
    for trace in 1e-12, 0.3, 1e6:
        square = matrix_bounds([[1 / trace]], curvature=0.7).intrinsic
        assert (square / trace) ** 0.5 == pytest.approx(1 - 0.7 * square / 2)
    assert matrix_bounds([[0.5]], curvature=-1).intrinsic == pytest.approx(2)


@pytest.mark.parametrize(
    "matrix, curvature, message",
    [
        ([1, 2], 0, "square"),
        ([[1, 2]], 0, "square"),
        ([[np.nan]], 0, "finite"),
        ([[1, 2], [2, 1]], 0, "semidefinite"),
        ([[-1e-30]], 0, "semidefinite"),
        ([[1, 0.5], [0, 1]], 0, "symmetric"),
        ([[1]], np.inf, "curvature"),
    ],
)
def test_bad_input(matrix, curvature, message):
    with pytest.raises(ValueError, match=message):
        matrix_bounds(matrix, curvature=curvature)


def test_subspaces_covariances_and_batches_of_points():
    """A projector moves √2 times as fast as its subspace, and at I a Normal has ½ along each step in log cov."""
    with pm.Model():
        frame, cov = psi.UniformGrassmann("frame", 4, 2), psi.LogEuclideanNormal("cov", np.eye(2), 1.0)
        poles = psi.UniformSphere("poles", 3, shape=(2, 3))
        pm.Normal("projector", frame @ frame.T, observed=np.zeros((4, 4)))
        pm.MvNormal("y", np.zeros(2), cov, observed=np.zeros(2))
        pm.Normal("z", poles, np.array([[1], [2]]), observed=np.zeros((2, 3)))
        at = {"frame": np.eye(4, 2), "cov": 3 * np.eye(2), "poles": TURN[:2]}
        for name, trace, curvature in ("frame", 2, 2), ("cov", 6, 0), ("poles", 10, 1):
            bounds = variance_bounds(name, at=at)
            assert (bounds.cramer_rao, bounds.curvature) == pytest.approx((trace, curvature))
