"""The bridge and its warps, on densities that integrate to one, with no model to compile."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

from pm_sysinfo.inference.bridge import bridge
from pm_sysinfo.inference.funnels import Funnel
from pm_sysinfo.inference.warps import Affine, Chain, Tails


def run(target, points, rng, target_se=0.01, budget=80_000):
    values, scores = target(points.reshape(-1, points.shape[-1]))
    draws = points, values.reshape(points.shape[:2]), scores.reshape(points.shape)
    return bridge(target, draws, rng, hubs=np.arange(points.shape[-1]), target_se=target_se, budget=budget)


def funnel(points):
    v, x = points[:, :1], points[:, 1:]
    squares, count = (x**2 * np.exp(-v)).sum(1, keepdims=True), x.shape[1]
    value = -(v**2 / 9 + np.log(9) + squares + count * v + (count + 1) * np.log(2 * np.pi)) / 2
    return value[:, 0], np.hstack([-v / 9 + (squares - count) / 2, -x * np.exp(-v)])


def funnel_draws(rng, shape, lowest=-np.inf):
    v = 3 * stats.truncnorm(lowest / 3, np.inf).rvs((*shape, 1), rng)
    return np.concatenate([v, np.exp(v / 2) * rng.normal(size=(*shape, 6))], -1)


def logistic(x):
    return -2 * np.logaddexp(x / 2, -x / 2).sum(1), -np.tanh(x / 2)


def test_warps_invert_and_have_their_jacobians_and_scores():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(3000, 5))
    x[:, 3] = x[:, 4] ** 2 + np.exp(x[:, 1] / 2) * x[:, 3]
    x[:, 0] = x[:, 3] - x[:, 2] + np.exp(x[:, 3] / 8) * x[:, 0]
    bent = Funnel.fit(
        x / x.std(0), rng.normal(size=x.shape) * np.exp(-x[:, [3, 0, 1, 1, 2]] / 4), x[:, 1], np.arange(3)
    )
    tails = Tails.fit(rng.gamma(2, size=(3000, 5)) * [1, -1, 1, 1, 1])
    assert bent.drivers > 1 and len(tails.entries) == 5 and tails.right[0] > 1 > tails.right[1]
    chain = Chain(
        (Affine(np.ones(5), np.arange(1.0, 6)), bent, tails, Affine(np.zeros(5), np.tril(np.full((5, 5), 0.2))))
    )
    z, steps = rng.normal(size=(4, 5)), 1e-6 * np.eye(5)
    stages, log_det = chain.forward(z)
    back, same = chain.inverse(stages[0])
    assert_allclose(back[-1], z, atol=1e-7)
    assert_allclose(same, log_det)
    (ups, up_dets), (downs, down_dets) = (zip(*(chain.forward(z + sign * h) for h in steps)) for sign in (1, -1))  # noqa: B905
    jacobian = np.stack([(up[0] - down[0]) / 2e-6 for up, down in zip(ups, downs, strict=True)], 1)
    assert_allclose(np.linalg.slogdet(jacobian)[1], log_det, atol=1e-6)
    score = rng.normal(size=z.shape)
    expected = np.einsum("nij,nj->ni", jacobian, score) + (np.array(up_dets) - down_dets).T / 2e-6
    assert_allclose(chain.pull(stages, score), expected, rtol=1e-5, atol=1e-6)


def test_a_neck_that_the_draws_miss_is_found():
    rng = np.random.default_rng(0)
    value, se, drifted, settled = run(funnel, funnel_draws(rng, (4, 500), lowest=-3), rng)  # without 16% of the mass
    assert abs(value) < min(4 * se, 0.01) and drifted == 0 and settled
    value, se, drifted, _ = run(funnel, funnel_draws(rng, (4, 500)), rng)
    assert abs(value) < 4 * se < 0.02 and drifted is None


def test_a_mixture_serves_modes_that_no_single_entry_shows():
    centres = np.array([[2.5, 2.5], [2.5, -2.5], [-2.5, 0], [0, 6], [0, -7.0]])

    def target(x):
        terms = stats.norm.logpdf(x[:, None], centres, 0.4).sum(-1) - np.log(5)
        value = np.logaddexp.reduce(terms, 1)
        return value, (np.exp(terms - value[:, None]) @ centres - x) / 0.16

    rng = np.random.default_rng(0)
    value, se, *_ = run(target, centres[rng.integers(5, size=(4, 1000))] + rng.normal(0, 0.4, (4, 1000, 2)), rng)
    assert abs(value) < 4 * se < 0.05


def test_annealing_meets_an_error_that_the_draws_alone_cannot():
    """160 draws are too few to fit 150 entries."""
    errors = []
    for seed in range(12):
        rng = np.random.default_rng(seed)
        points = rng.logistic(size=(4, 40, 150))
        value, se, *_ = run(logistic, points, rng, target_se=0.08, budget=10**6)
        assert se <= 0.08 < run(logistic, points, rng, budget=0).se
        errors.append(value / se)
    assert np.abs(errors).max() < 4 and 0.3 < np.sqrt(np.mean(np.square(errors))) < 1.9


@pytest.mark.parametrize("seed", range(3))
def test_no_overlap_gives_no_confident_error(seed):
    rng = np.random.default_rng(seed)
    value, se, *_ = run(logistic, rng.logistic(size=(2, 20, 3000)), rng, budget=0)
    assert se > 1 and abs(value) < 4 * se


def test_correlations_that_the_draws_are_too_few_to_show():
    """A random walk of 600 steps, from 400 draws."""

    def walk(x):
        steps = np.diff(x, prepend=0)
        return stats.norm.logpdf(steps).sum(1), np.diff(steps, append=0)

    rng = np.random.default_rng(0)
    value, se, *_ = run(walk, rng.normal(size=(4, 100, 600)).cumsum(-1), rng)
    assert abs(value) < 4 * se < 0.02
