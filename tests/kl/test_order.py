"""The likelihood of quantiles, extremes and histograms against enumeration, closed forms and plain quadrature."""

from collections import defaultdict
from functools import cache
from itertools import combinations_with_replacement

import numpy as np
import pandas as pd
import pymc as pm
import pytensor
import pytensor.tensor as pt
import pytest
from scipy import special, stats

from pm_sysinfo.core.law import read_law
from pm_sysinfo.core.op import apply
from pm_sysinfo.kl.order import Tied, log_likelihood, plan

FIVE = (0, 0.25, 0.5, 0.75, 1)
SEVEN = (0, 0.05, 0.25, 0.5, 0.75, 0.95, 1)


def two_modes(weight, mu):
    return pm.NormalMixture.dist(pt.stack([weight, 1 - weight]), pt.stack([0.0, mu]), [1.0, 0.3])


MAKERS = {
    "normal": pm.Normal.dist,
    "gamma": pm.Gamma.dist,
    "lognormal": pm.LogNormal.dist,
    "cauchy": pm.Cauchy.dist,
    "laplace": pm.Laplace.dist,
    "uniform": pm.Uniform.dist,
    "modes": two_modes,
    "censored": lambda mu, sigma: pm.Censored.dist(pm.Normal.dist(mu, sigma), 0.0, 3.0),
    "binomial": pm.Binomial.dist,
    "counts": pm.NegativeBinomial.dist,
}


@cache
def law_of(name, *parameters):
    law, theta = read_law(MAKERS[name](*map(float, parameters)))
    return law, law.families(False), np.asarray(theta)


def planned(law, n, probabilities=(), values=(), step=0, edges=(), counts=()):
    law = law_of(*law)[0]
    return plan(
        n, probabilities, values, step, edges, counts, discrete=law.discrete, atoms=law.atoms, support=law.support
    )


def logp(law, *report, **named):
    return float(log_likelihood(*law_of(*law)[1:], planned(law, *report, **named).array)[0])


def probability(law, *report, **named):
    """Zero for a report that is refused."""
    try:
        return np.exp(logp(law, *report, **named))
    except ValueError:
        return 0.0


def reported(law, n, probabilities, step, seed=0):
    """The quantiles of a sample, which for large n is drawn at the needed ranks only."""
    rng, frozen = np.random.default_rng(seed), FROZEN[law[0]](*law[1:])
    position = (n - 1) * np.array(probabilities)
    ranks = np.unique([np.floor(position), np.ceil(position)])
    totals = rng.gamma(np.diff([-1, *ranks, n])).cumsum()
    values = np.interp(position, ranks, frozen.ppf(totals[:-1] / totals[-1]))
    return np.round(values / step) * step if step else values


class TwoModes:
    def __init__(self, weight, mu):
        self.parts = (weight, stats.norm()), (1 - weight, stats.norm(mu, 0.3))

    def __getattr__(self, name):
        return lambda x: sum(weight * getattr(part, name)(x) for weight, part in self.parts)


class Censored:
    def __init__(self, mu, sigma):
        self.normal = stats.norm(mu, sigma)

    def ppf(self, u):
        return np.clip(self.normal.ppf(u), 0, 3)


FROZEN = {
    "normal": stats.norm,
    "gamma": lambda a, b: stats.gamma(a, scale=1 / b),
    "lognormal": lambda m, s: stats.lognorm(s, scale=np.exp(m)),
    "cauchy": stats.cauchy,
    "laplace": stats.laplace,
    "uniform": lambda a, b: stats.uniform(a, b - a),
    "modes": TwoModes,
    "censored": Censored,
    "binomial": stats.binom,
    "counts": lambda mu, alpha: stats.nbinom(alpha, alpha / (alpha + mu)),
}
NORMAL, GAMMA, COUNTS, CENSORED = ("normal", 1, 2), ("gamma", 1.5, 0.5), ("counts", 6, 2), ("censored", 1, 1.5)


def gauss(breaks, order=24):
    t, w = np.polynomial.legendre.leggauss(order)
    a, b = np.array(breaks[:-1])[:, None], np.array(breaks[1:])[:, None]
    return (a + (b - a) * (1 + t) / 2).ravel(), ((b - a) * w / 2).ravel()


# Closed forms and enumeration


@pytest.mark.parametrize("n", [5, 29, 10_000_001])
@pytest.mark.parametrize("law", [NORMAL, GAMMA])
def test_plain_order_statistics(law, n):
    frozen, values = FROZEN[law[0]](*law[1:]), reported(law, n, FIVE, 0)
    between = (n - 1) // 4 - 1
    expected = special.gammaln(n + 1) - 4 * special.gammaln(between + 1) + frozen.logpdf(values).sum()
    assert logp(law, n, FIVE, values) == pytest.approx(
        expected + between * np.log(np.diff(frozen.cdf(values))).sum(), abs=1e-6
    )


def test_the_range_of_twenty_normal_values():
    _, families, theta = law_of("normal", 0, 1)
    (mu, mu_weights), (log_sigma, sigma_weights) = gauss([0, 8, 12, 20]), gauss([-0.5, 1.2, 3])
    grid = np.broadcast_to(theta, (len(mu), len(log_sigma), *theta.shape)).copy()
    grid[..., 0, 3], grid[..., 0, 4] = mu[:, None], np.exp(log_sigma)
    posterior = np.exp(log_likelihood(families, grid, planned(NORMAL, 20, [0, 1], [6, 14]).array)[0])
    posterior *= np.outer(mu_weights, sigma_weights)
    posterior /= posterior.sum()
    assert np.sqrt(posterior.sum(1) @ (mu - 10) ** 2) == pytest.approx(0.8055, abs=1e-4)
    assert posterior.sum(0) @ np.exp(log_sigma) == pytest.approx(2.2265, abs=1e-4)


@pytest.mark.parametrize(
    ("edges", "counts", "n"),
    [([-np.inf, 0, 1, np.inf], [3, 0, 9], 12), ([-1, 0.5, 2, 4], [2, 5, 4], 11), ([-1, 0.5, 4], [2e6, 5e6], 9_000_000)],
)
def test_a_histogram_is_multinomial(edges, counts, n):
    masses = np.diff(stats.norm(1, 2).cdf(edges))
    expected = stats.multinomial.logpmf([*counts, n - sum(counts)], n, [*masses, max(1 - masses.sum(), 0)])
    assert logp(NORMAL, n, edges=edges, counts=counts) == pytest.approx(expected, abs=1e-7, rel=1e-10)


def test_bins_are_closed_on_the_left_and_the_last_on_both_sides():
    cdf = stats.norm(1, 1.5).cdf
    expected = stats.multinomial.logpmf([4, 3], 7, [cdf(1), 1 - cdf(1)])
    assert logp(CENSORED, 7, edges=[0, 1, 3], counts=[4, 3]) == pytest.approx(expected, abs=1e-7)


@pytest.mark.parametrize(
    ("n", "probabilities", "decimals", "edges"),
    [
        (1, FIVE, None, ()),
        (2, FIVE, None, ()),
        (3, (0.25, 0.75), 0, ()),
        (4, FIVE, None, ()),
        (4, (0.25, 0.5, 0.75), 0, ()),
        (6, SEVEN, None, ()),
        (6, (0.25, 0.5, 0.75), 1, ()),
        (8, (0.1, 1 / 3, 0.9), 0, ()),
        (8, (0.25, 0.75), None, (0, 2, 3, 5)),
        (6, (0.5, 1), 0, (1, 2.5, 4)),
        (7, (), None, (1, 2, 4)),
        (16, (0.25, 0.75), None, ()),
    ],
)
def test_every_report_of_small_counts(n, probabilities, decimals, edges):
    samples = np.array(list(combinations_with_replacement(range(6), n)))
    tallies = (samples[..., None] == np.arange(6)).sum(1)
    chances = stats.multinomial.pmf(tallies, n, stats.binom.pmf(np.arange(6), 5, 0.45))
    values = np.quantile(samples, probabilities, axis=1).T.round(10)
    totals = defaultdict(float)
    for sample, row, chance in zip(
        samples, values if decimals is None else values.round(decimals), chances, strict=True
    ):
        totals[tuple(row), tuple(np.histogram(sample, edges)[0]) if edges else ()] += chance
    step = 0 if decimals is None else 10.0**-decimals
    for (row, counts), total in totals.items():
        found = logp(("binomial", 5, 0.45), n, probabilities, row, step, edges, counts)
        assert found == pytest.approx(np.log(total), abs=1e-6), (row, counts)


# One interpolated quantile, by adaptive quadrature or summation


def single(frozen, n, p, value, step, kinks=()):
    """Integrate over the lower order statistic, where the kernel integrates over the upper one."""
    k, g = int((n - 1) * p) + 1, (n - 1) * p % 1
    a, b = value - step / 2, value + step / 2
    constant = special.gammaln(n + 1) - special.gammaln(k) - special.gammaln(n - k + (step > 0))

    def integrand(x):
        below = constant + special.xlogy(k - 1, frozen.cdf(x))
        near, far = np.maximum(x, (a - (1 - g) * x) / g), (b - (1 - g) * x) / g
        if not step:
            return frozen.pdf(x) * frozen.pdf(far) / g * np.exp(below + special.xlogy(n - k - 1, frozen.sf(far)))
        ends = [np.exp(below + special.xlogy(n - k, frozen.sf(r))) for r in (near, far)]
        return frozen.pdf(x) * (ends[0] - ends[1])

    places = [a, b, *kinks, *((end - g * x) / (1 - g) for x in kinks for end in (a, b))]
    graded = np.add.outer(places, np.outer([-1, 1], 2.0 ** np.arange(-300 if 0 in kinks else -40, 30, 0.5)).ravel())
    breaks = np.unique([*places, *graded.ravel(), *np.linspace(a - 10, b, 500), *np.linspace(a, b, 2000)])
    x, w = gauss(breaks[breaks <= b], 10)
    return np.log(w @ np.nan_to_num(integrand(x), posinf=0))


@pytest.mark.parametrize("step", [0, 0.01, 1])
@pytest.mark.parametrize(("n", "p"), [(2, 0.5), (12, 0.05), (12, 0.95), (30, 0.25), (1000, 0.75), (10_000_000, 0.25)])
@pytest.mark.parametrize(
    ("law", "kinks"),
    [
        (NORMAL, ()),
        (("gamma", 0.4, 0.2), (0,)),
        (("lognormal", 1, 2), (0,)),
        (("cauchy", 0, 1), (1e-9,)),
        (("laplace", 0.3, 1), (0.3,)),
        (("uniform", 0.2, 3.3), (0.2, 3.3)),
    ],
)
def test_one_interpolated_quantile(law, kinks, n, p, step):
    (value,) = reported(law, n, [p], step)
    expected = single(FROZEN[law[0]](*law[1:]), n, p, value, step, kinks)
    assert logp(law, n, [p], [value], step) == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize("step", [0, 0.1])
@pytest.mark.parametrize("mu", [5, 12, 30])
def test_a_median_in_the_valley_between_two_modes(mu, step):
    expected = single(TwoModes(0.5, mu), 20, 0.5, mu / 2 + 0.5, step, (mu, 1e-9))
    assert logp(("modes", 0.5, mu), 20, [0.5], [mu / 2 + 0.5], step) == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize("n", [2, 6, 12, 30, 10_000_000])
@pytest.mark.parametrize("mu", [0.7, 1, 1.2])
def test_a_law_much_narrower_than_the_rounding(mu, n):
    assert logp(("normal", mu, 0.004), n, FIVE[1:4], [1, 1, 1], 1) == pytest.approx(0, abs=1e-6)


def single_count(frozen, n, p, value):
    k, g = int((n - 1) * p) + 1, (n - 1) * p % 1
    j = np.arange(np.ceil(value), np.ceil(value / g) + 1)
    i = (value - g * j) / (1 - g)
    whole = (i % 1 == 0) & (i < j)
    i, j = i[whole], j[whole]

    def both(i, j):  # k values are at most i, and the rest at least j
        choose = special.gammaln(n + 1) - special.gammaln(k + 1) - special.gammaln(n - k + 1)
        return np.exp(choose + k * frozen.logcdf(i) + (n - k) * frozen.logsf(j - 1))

    apart = (both(i, j) - both(i - 1, j) - both(i, j + 1) + both(i - 1, j + 1)).sum()
    tied = stats.binom.sf(k, n, frozen.cdf(value)) - stats.binom.sf(k - 1, n, frozen.cdf(value - 1))
    return np.log(apart + (value % 1 == 0) * (tied + both(value - 1, value + 1)))


@pytest.mark.parametrize(
    ("mu", "n", "p", "value"),
    [(6, 190, 0.75, 7.75), (6, 190, 0.75, 8), (6, 72, 0.25, 2.25), (6, 10**7, 0.5, 5), (300, 30, 0.25, 140.5)],
)
def test_one_interpolated_count(mu, n, p, value):
    assert planned(("counts", mu, 2), n, [p], [value]).exact
    expected = single_count(FROZEN["counts"](mu, 2), n, p, value)
    assert logp(("counts", mu, 2), n, [p], [value]) == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize("fraction", [0, 0.25, 0.5, 0.75])
@pytest.mark.parametrize("p", [0.25, 0.75])
@pytest.mark.parametrize("mu", [3000, 30_000])
def test_gaps_of_hundreds_of_integers_are_approximate_and_say_so(mu, p, fraction):
    frozen = FROZEN["counts"](mu, 2)
    value = frozen.ppf(p) + fraction
    assert not planned(("counts", mu, 2), 30, [p], [value]).exact
    assert logp(("counts", mu, 2), 30, [p], [value]) == pytest.approx(single_count(frozen, 30, p, value), abs=0.03)


# Several quantiles: summing over one of them must give the report without it


@pytest.mark.parametrize(
    ("law", "n", "probabilities", "step"),
    [
        *((NORMAL, n, FIVE, step) for n in (2, 3, 4, 6, 10, 20, 30, 200) for step in (0.1, 2)),
        *((GAMMA, n, SEVEN, step) for n in (4, 12, 30, 100) for step in (0.1, 1)),
        *((CENSORED, n, FIVE, 0.2) for n in (4, 10, 100)),
        *((COUNTS, n, FIVE, 0.25) for n in (10, 30, 200)),
        (CENSORED, 411, (0.05, 0.1, 0.25, 0.75), 1),
        (CENSORED, 12, (0, 0.5, 0.75, 0.95, 1), 2),
        (NORMAL, 10_000_000, FIVE, 0.002),
        (NORMAL, 3000, (0.49, 0.5, 0.502), 0.1),
    ],
)
def test_summing_over_a_rounded_quantile(law, n, probabilities, step):
    values = reported(law, n, probabilities, step, seed=n)
    for k in range(1, len(values) - 1):
        candidates = np.arange(round(values[k - 1] / step), round(values[k + 1] / step) + 1) * step
        candidates = candidates[np.abs(candidates - values[k]) < (0.02 if n > 1e6 else np.inf)]
        total = sum(probability(law, n, probabilities, [*values[:k], x, *values[k + 1 :]], step) for x in candidates)
        assert np.log(total) == pytest.approx(
            logp(law, n, np.delete(probabilities, k), np.delete(values, k), step), abs=1e-6
        )


@pytest.mark.parametrize(
    ("law", "n", "probabilities"),
    [
        (NORMAL, 3, (0.25, 0.75)),
        (NORMAL, 4, (0.25, 0.5, 0.75)),
        (GAMMA, 6, FIVE),
        (GAMMA, 12, SEVEN),
        (GAMMA, 8, FIVE),
        (NORMAL, 12, FIVE),
        (GAMMA, 30, FIVE),
        (NORMAL, 1000, SEVEN),
        (NORMAL, 2, (0.25, 0.75)),
        (CENSORED, 30, FIVE),
    ],
)
def test_a_density_is_the_limit_of_rounding(law, n, probabilities):
    values, step = reported(law, n, probabilities, 0, seed=1), 1e-5
    continuous = np.count_nonzero(~np.isin(values, law_of(*law)[0].atoms))
    expected = logp(law, n, probabilities, values, step) - continuous * np.log(step)
    assert logp(law, n, probabilities, values) == pytest.approx(expected, abs=3e-5 if law == CENSORED else 1e-6)


@pytest.mark.parametrize("n", [4, 30, 24_000])
def test_unrounded_ties_at_an_atom_have_a_probability(n):
    mass = stats.norm(1, 1.5).cdf(0)
    expected = stats.binom.logsf(np.ceil((n - 1) * 0.25), n, mass)
    assert logp(CENSORED, n, [0, 0.05, 0.1, 0.25], [0, 0, 0, 0]) == pytest.approx(expected, abs=1e-6)


def test_values_that_follow_from_the_others_are_left_out():
    expected = np.log(2) + stats.norm(1, 2).logpdf([1, 3]).sum()
    assert logp(NORMAL, 2, FIVE, [1, 1.5, 2, 2.5, 3]) == pytest.approx(expected, abs=1e-6)
    # The quartiles of three values are half-way from the median to the extremes.
    expected = np.log(6 * 4) + stats.norm(1, 2).logpdf([0, 1, 4]).sum()
    assert logp(NORMAL, 3, FIVE[1:4], [0.5, 1, 2.5]) == pytest.approx(expected, abs=1e-6)


def test_a_half_that_was_rounded_up():
    assert logp(COUNTS, 30, [0.25], [2.3], 0.1) == logp(COUNTS, 30, [0.25], [2.25])


def test_a_step_near_the_precision_of_floats():
    values = reported(GAMMA, 30, FIVE, 0)
    assert logp(GAMMA, 30, FIVE, values, 1e-14) == pytest.approx(
        logp(GAMMA, 30, FIVE, values) + 5 * np.log(1e-14), abs=1e-6
    )


@pytest.mark.parametrize("step", [0, 0.1, 1])
@pytest.mark.parametrize("edges", [(-np.inf, 0.2, 1.3, np.inf), (-0.4, 1.3, 2.1)])
def test_summing_over_a_histogram(edges, step):
    n, probabilities, values = 10, (0.25, 0.5, 0.75), (0, 1, 2)
    tallies = [np.diff([0, *cuts]) for cuts in combinations_with_replacement(range(n + 1), len(edges) - 1)]
    total = sum(probability(NORMAL, n, probabilities, values, step, edges, counts) for counts in tallies)
    assert np.log(total) == pytest.approx(logp(NORMAL, n, probabilities, values, step), abs=1e-6)


def test_extremes_that_are_the_outer_edges():
    frozen, edges = stats.norm(1, 2), [-2, 0.5, 4]
    expected = np.log(90) + frozen.logpdf([-2, 4]).sum() + np.log(special.comb(8, 3))
    expected += np.log(np.diff(frozen.cdf(edges))) @ [3, 5]
    assert logp(NORMAL, 10, [0, 1], [-2, 4], 0, edges, [4, 6]) == pytest.approx(expected, abs=1e-8)


@pytest.mark.parametrize(("law", "n"), [(GAMMA, 4), (CENSORED, 6), (NORMAL, 14)])
def test_frequencies_in_simulation(law, n):
    samples = FROZEN[law[0]](*law[1:]).ppf(np.random.default_rng(0).random((200_000, n)))
    table = np.column_stack([np.quantile(samples, FIVE[1:4], axis=1).T.round(), (samples < 1.2).sum(1)])
    rows, seen = np.unique(table, axis=0, return_counts=True)
    rows, seen = rows[seen > 300], seen[seen > 300]
    edges = [-np.inf, 1.2, np.inf]
    chances = np.array([probability(law, n, FIVE[1:4], row[:3], 1, edges, [row[3], n - row[3]]) for row in rows])
    errors = (seen - len(samples) * chances) / np.sqrt(len(samples) * chances)
    assert len(rows) > 15 and stats.chi2.sf(errors @ errors, len(rows)) > 1e-3


# Gradients, and parameters far from the data


def gradient_and_differences(law, array, size=3e-4):
    """In the logs of the weights, along directions that keep their sum, and in the families' parameters."""
    _, families, theta = law_of(*law)
    direction = np.zeros_like(theta)
    direction[:, 3:] = np.random.default_rng(0).normal(size=theta[:, 3:].shape) * theta[:, 3:]
    direction[:, 0] = np.arange(len(theta)) - np.exp(theta[:, 0]) @ np.arange(len(theta))
    value, gradient = log_likelihood(families, theta, array, wanted=(1,))
    up, down = (log_likelihood(families, theta + side * size * direction, array)[0] for side in (1, -1))
    return value, (gradient * direction).sum(), (up - down) / (2 * size)


@pytest.mark.parametrize("step", [0, 0.01, 1])
@pytest.mark.parametrize("n", [4, 6, 12, 30, 2000])
@pytest.mark.parametrize("law", [NORMAL, GAMMA, CENSORED, COUNTS])
def test_gradients(law, n, step):
    array = planned(law, n, SEVEN, reported(law, n, SEVEN, step), step).array
    _, gradient, differences = gradient_and_differences(law, array)
    assert gradient == pytest.approx(differences, rel=2e-4, abs=2e-4)


@pytest.mark.parametrize("quantiles", [((), ()), ((0.25, 0.75), (0.3, 2.2))])
def test_gradients_with_points_outside_a_histogram(quantiles):
    array = planned(NORMAL, 40, *quantiles, 0.1, [-1, 1, 3], [12, 15]).array
    _, gradient, differences = gradient_and_differences(NORMAL, array)
    assert gradient == pytest.approx(differences, rel=1e-5)


@pytest.mark.parametrize("step", [0, 0.1])
def test_the_gradient_in_a_bound_that_moves(step):
    bounds = pt.vector(shape=(2,))
    law, theta = read_law(pm.Uniform.dist(bounds[0], bounds[1]))
    array = plan(8, [0.25, 0.75], [0.6, 2.9], step, [], [], discrete=False, atoms=(), support=law.support).array
    (value,) = apply(log_likelihood, law.families(True), theta, array)
    function, at = pytensor.function([bounds], [value, pt.grad(value, bounds)]), np.array([0.2, 3.3])
    differences = [(function(at + h)[0] - function(at - h)[0]) / 2e-3 for h in 1e-3 * np.eye(2)]
    np.testing.assert_allclose(function(at)[1], differences, rtol=1e-3)


@pytest.mark.parametrize("step", [0, 0.01, 1])
@pytest.mark.parametrize("n", [4, 6, 12, 30, 1000, 10_000_000])
@pytest.mark.parametrize(
    ("truth", "laws"),
    [
        (NORMAL, [("normal", mu, sigma) for mu in (-200, 1.3, 200) for sigma in (0.002, 2, 2000)]),
        (
            GAMMA,
            [("gamma", 0.05, 1), ("gamma", 300, 1), ("gamma", 2, 1000), ("lognormal", -10, 0.1), ("cauchy", 200, 0.01)],
        ),
        (COUNTS, [("counts", 0.01, 2), ("counts", 5000, 0.5), ("counts", 5000, 100)]),
    ],
)
def test_far_from_the_data(truth, laws, n, step):
    array = planned(truth, n, FIVE, reported(truth, n, FIVE, step), step).array
    for law in laws:
        value, gradient, differences = gradient_and_differences(law, array, 1e-4)
        assert np.isfinite(value), law
        assert gradient == pytest.approx(differences, rel=0.01, abs=1e-3), law


# Plans


def test_padding_and_empty_plans():
    _, families, theta = law_of(*NORMAL)
    array = planned(NORMAL, 30, FIVE, [-3, 0, 1, 2, 5], 1).array
    values, gradients = log_likelihood(families, theta, [np.pad(array, (0, 9)), np.zeros(len(array) + 9)], wanted=(1,))
    assert list(values) == [log_likelihood(families, theta, array)[0], 0]
    assert not gradients[1].any() and not planned(NORMAL, 30).array.any()


def test_parameters_that_cannot_give_the_report():
    array = planned(NORMAL, 30, FIVE, [-3, 0, 1, 2, 5], 1).array
    assert log_likelihood(*law_of("uniform", 0.2, 3.3)[1:], array)[0] == -np.inf
    _, families, theta = law_of(*NORMAL)
    assert log_likelihood(families, theta * [1, 1, 1, 1, -1], array)[0] == -np.inf


@pytest.mark.parametrize(
    ("law", "report", "kind", "message"),
    [
        (NORMAL, (30, [0.25, 0.5], [2, 1]), ValueError, "out of order: the 0.25 quantile, 2, is above the median, 1"),
        (NORMAL, (30, [0.5, 1.5], [1, 2]), ValueError, "must ascend from 0 to 1"),
        (NORMAL, (30, [0.5], [np.inf]), ValueError, "finite"),
        (GAMMA, (30, [0], [-0.1], 0.1), ValueError, "the minimum, -0.1, is outside the support"),
        (COUNTS, (30, [0], [-1]), ValueError, "outside the support"),
        (COUNTS, (30, [1], [7.5]), ValueError, "the maximum of a discrete distribution must be a whole number"),
        (COUNTS, (30, [0.5], [7.25]), ValueError, "multiple of 0.5 when n is 30"),
        (COUNTS, (30, [0.25, 0.5], [7.5, 7.5]), ValueError, "no 30 whole numbers"),
        (NORMAL, (2, [0, 0.5, 1], [0, 2, 10], 1), ValueError, "no 2 values"),
        (NORMAL, (30, [0.25, 0.5], [1, 1]), Tied, "both 1"),
        (GAMMA, (30, [0], [0]), Tied, "very end"),
        (NORMAL, (2, [0, 0.5, 1], [0, 0.6, 1.1]), Tied, "make it 0.55"),
        (NORMAL, (30, [0.5], [3], 0, [-9, 1, 9], [20, 10]), ValueError, "contradict the histogram"),
        (GAMMA, (30, [], [], 0, [-2, -1, 9], [1, 29]), ValueError, "where the distribution has none"),
        (COUNTS, (30, [], [], 0, [0, 1.2, 1.8, 9], [1, 1, 28]), ValueError, "where the distribution has none"),
        (NORMAL, (30, [], [], 0, [0, 1], [31]), ValueError, "counts 31 points, but n is 30"),
        (NORMAL, (30, [], [], 0, [1, 0], [3]), ValueError, "increasing edges"),
        (NORMAL, (30, [], [], 0, [0, 1], [2.5]), ValueError, "whole numbers"),
        (NORMAL, (9000, [0.5], [1], 0.1, [-1, 3], [6000]), ValueError, "infinite edges"),
    ],
)
def test_impossible_reports(law, report, kind, message):
    with pytest.raises(ValueError, match=message) as caught:
        planned(law, *report)
    assert isinstance(caught.value, Tied) == (kind is Tied)


def test_published_summaries(reference_data):
    scores = pd.read_csv(reference_data / "phq9_quantiles.csv").iloc[:, 1:7].to_numpy()
    towns = pd.read_csv(reference_data / "ny_municipalities_summaries.csv", index_col=0)
    reports = [(row[0], np.array(FIVE)[row[1:] >= 0], row[1:][row[1:] >= 0], 0.01) for row in scores]
    reports += [(towns.loc["n", name], SEVEN, towns.loc["min":, name], 1) for name in towns]
    for law in [("lognormal", 1.5, 1), ("lognormal", 7.5, 1.5), ("gamma", 1.2, 0.2), ("gamma", 0.3, 1e-4)]:
        for report in reports:
            value, gradient, differences = gradient_and_differences(law, planned(law, *report).array)
            assert np.isfinite(value) and gradient == pytest.approx(differences, rel=1e-3, abs=1e-3), (law, report)
