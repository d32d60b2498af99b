import numpy as np
import pytensor.tensor as pt
import pytest
from scipy.optimize import brentq

from pm_sysinfo.kl.frame import Framer
from pm_sysinfo.kl.lattice import cell_volume
from pm_sysinfo.kl.statistic import Statistic

REAL, POSITIVE, COUNTS = ((-np.inf, np.inf), False), ((0, np.inf), False), ((0, np.inf), True)


def moments(x):
    return [x, x**2]


def framed(statistic, support, observed, n):
    return Framer(Statistic(statistic), *support)(np.array(observed, dtype=float), n)


@pytest.mark.parametrize(
    ("mean", "sd"), [(0, 1), (1e-17, 1), (3, 2), (1e6, 1), (-1234567, 1), (1e-9, 1e-10), (1e12, 1e11), (0, 1e-20)]
)
def test_mean_and_variance_in_any_units(mean, sd):
    frame, log_factor = framed(moments, REAL, [mean, mean**2 + sd**2], 101)
    np.testing.assert_allclose((frame.limits - mean) / sd, [-10, 10], rtol=5e-3)  # Samuelson's inequality
    np.testing.assert_allclose((frame.landmarks[0] - [mean, 0]) / sd, [0, 1], atol=0.1)
    u = np.random.default_rng(0).normal(size=1000)
    z = (np.column_stack(moments(mean + sd * u)) - frame.observed) @ frame.whitening.T
    assert np.linalg.cond(z) < 3 and 0.3 < z.std() < 3
    for gauge, sign in zip(frame.gauges, (-1, 1), strict=True):
        np.testing.assert_allclose(1 + z @ gauge, (u + sign / 10) ** 2 / 1.01, rtol=0.02, atol=0.02)
    assert log_factor == pytest.approx(np.log(np.abs(np.diag(frame.whitening))).sum() + 2 * np.log(101))


def test_the_range_of_arithmetic_and_geometric_means():
    def spare(x):  # The other 29 points cannot have a geometric mean above their arithmetic one.
        return np.log((90 - x) / 29) - (27 - np.log(x)) / 29

    frame, _ = framed(lambda x: [x, np.log(x)], POSITIVE, [3, 0.9], 30)
    np.testing.assert_allclose(frame.limits, [brentq(spare, 1e-9, 3), brentq(spare, 3, 89)], rtol=5e-3)


def test_a_side_without_a_limit_takes_the_direction_of_growth():
    frame, _ = framed(lambda x: [x], REAL, [3], 30)
    assert np.isinf(frame.limits).all() and not frame.slack.any()
    assert np.sign(frame.gauges @ frame.whitening).ravel().tolist() == [-1, 1]
    assert not framed(lambda x: [np.tanh(x)], REAL, [0.5], 30)[0].gauges.any()


def test_jumps_and_kinks_become_breaks():
    frame, _ = framed(lambda x: [x, abs(x - 100) < 1, pt.maximum(x, 100.2)], REAL, [100, 0.5, 100.9], 40)
    np.testing.assert_allclose(frame.landmarks[1:], np.column_stack([[99, 100, 100.2, 101], [np.inf] * 4]), 1e-14)
    assert framed(lambda x: [x, pt.eq(x, 3)], COUNTS, [4, 0.2], 40)[0].landmarks[1:, 0].tolist() == [2.5, 3.5]


@pytest.mark.parametrize(
    ("statistic", "support", "observed", "limits", "free"),
    [
        (moments, COUNTS, [0, 0], [-np.inf, 0.5], 0),
        (moments, COUNTS, [3, 9], [2.5, 3.5], 0),
        (moments, COUNTS, [3.3, 11.1], [2.5, 4.5], 1),
        (lambda x: [x], COUNTS, [0.1], [-np.inf, 1.5], 1),
        (lambda x: [x > 1.5], REAL, [0], [-np.inf, 1.5], 0),
        (lambda x: [x, x > 1.5], REAL, [2, 1], [1.5, 6.5], 1),
        (lambda x: [pt.maximum(x - 5, 0), x < 0], REAL, [0, 0.5], [-np.inf, 5], 1),
        (lambda x: [x < 0, (x >= 0) & (x < 1), (x >= 1) & (x < 2)], REAL, [0.2, 0.1, 0.7], [-np.inf, 2], 2),
    ],
)
def test_means_on_the_boundary_shrink_the_range(statistic, support, observed, limits, free):
    frame, _ = framed(statistic, support, observed, 10)
    np.testing.assert_allclose(frame.limits, limits, rtol=1e-4)
    assert frame.whitening.any(1).tolist() == [True] * free + [False] * (len(observed) - free)


@pytest.mark.parametrize(
    ("statistic", "support", "observed", "factor"),
    [
        (moments, COUNTS, [3, 15], 2),
        (lambda x: [x, x**2, x**3], COUNTS, [3, 15, 100], 12),
        (lambda x: [x, np.log1p(x)], COUNTS, [3, 1.2], 30),
        (lambda x: [x, 3 * (x > 4)], POSITIVE, [3, 0.9], 90),
        (lambda x: [x], POSITIVE, [1e17], 30),
    ],
)
def test_whole_numbered_statistics_have_a_probability(statistic, support, observed, factor):
    frame, log_factor = framed(statistic, support, observed, 30)
    assert np.exp(log_factor - np.linalg.slogdet(frame.whitening)[1]) == pytest.approx(factor)


def test_cell_volume():
    assert cell_volume(np.array([[4, 6], [6, 0], [0, 0], [10, 6]])) == 36
    assert cell_volume(np.array([[1, 2], [2, 4]])) == 0


@pytest.mark.parametrize(
    ("statistic", "discrete"),
    [
        (moments, False),
        (lambda x: [x, np.log(x)], False),
        (lambda x: [np.log(x), np.log(x) ** 2, 1 / x], False),
        (lambda x: [x, x**2, x**3], False),
        (lambda x: [np.sqrt(x), x, x > 1], False),
        (moments, True),
        (lambda x: [x, pt.gammaln(x + 1)], True),
    ],
)
def test_real_samples_lie_in_their_range(statistic, discrete):
    rng, traced = np.random.default_rng(1), Statistic(statistic)
    framer = Framer(traced, (0, np.inf), discrete)
    for _ in range(25):
        scale = 10 ** rng.uniform(*((-1, 4) if discrete else (-9, 12)))
        sample = scale * rng.lognormal(0, 10 ** rng.uniform(-1.5, 0.4), rng.choice([6, 30, 2000]))
        sample = rng.poisson(sample) if discrete else sample
        frame, _ = framer(traced(sample).mean(0), len(sample))
        assert frame.limits[0] < sample.min() and sample.max() <= frame.limits[1]


def test_discounted_points_may_weigh_less_than_one():
    assert framed(lambda x: [x], COUNTS, [0.02], 10.5)[0].limits[1] > 1


@pytest.mark.parametrize(
    ("statistic", "support", "observed", "n", "message"),
    [
        (lambda x: [x, x**2, (x - 1) ** 2], REAL, [3, 10, 7], 30, r"Statistic 2 is redundant.*\[0, 1\]"),
        (moments, ((0, 1), True), [0.3, 0.3], 10, r"Statistic 1 is redundant.*\[0\]"),
        (lambda x: [x, x > -1], POSITIVE, [3, 1], 30, "Statistic 1 is redundant.*constant"),
        (lambda x: [x, np.log(x)], REAL, [3, 1], 30, "Statistic 1 is NaN at x = -1"),
        (lambda x: [np.log(x)], COUNTS, [1], 30, "Statistic 0 is -inf at x = 0"),
        (lambda x: [pt.floor(x)], REAL, [1], 30, "jumps without end"),
        (lambda x: [x], POSITIVE, [-3], 30, "cannot be -3.*never below 0"),
        (moments, REAL, [3, 2], 30, "contradict"),
        (moments, COUNTS, [3.5, 12.3], 30, "contradict"),
        (moments, POSITIVE, [1, 50], 30, "No 30 points"),
        (lambda x: [x], COUNTS, [0.02], 10, "No 10 points"),
        (moments, REAL, [3, 10], 1, "n is only 1"),
        (moments, REAL, [3, 9], 30, "no spread"),
        (lambda x: [x], POSITIVE, [0], 30, "no spread"),
        (moments, REAL, [1e9, 1e18 + 1], 30, "centre the statistic"),
        (lambda x: [x < 0, x < 1], REAL, [0.2, 0.2], 10, "a gap"),
        (moments, REAL, [np.nan, 1], 10, "must be finite"),
    ],
)
def test_mistakes_are_named(statistic, support, observed, n, message):
    with pytest.raises(ValueError, match=message):
        framed(statistic, support, observed, n)
