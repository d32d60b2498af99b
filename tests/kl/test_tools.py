import numpy as np
import pymc as pm
import pytest
from matplotlib import pyplot
from scipy import special, stats

import pm_sysinfo as psi
from pm_sysinfo.kl.descent import minimise
from pm_sysinfo.kl.statistic import Statistic


def moments(x):
    return [x, x**2]


def test_the_projection_of_a_normal_is_a_normal():
    found = psi.kl.project(pm.Normal.dist(0, 1), statistic=moments, n=1000, observed=[0.5, 0.25 + 4])
    assert found.divergence == pytest.approx(-np.log(2) + (4 + 0.25 - 1) / 2)
    np.testing.assert_allclose(found.multipliers, [0.5 / 4, (1 - 1 / 4) / 2])
    np.testing.assert_allclose(found.range, 0.5 + 2 * np.sqrt(999) * np.array([-1, 1]), rtol=1e-3)
    np.testing.assert_allclose(found.density([-3, 0, 4, 100]), [*stats.norm.pdf([-3, 0, 4], 0.5, 2), 0])
    model, nearest = found.plot().lines[:2]
    np.testing.assert_allclose(nearest.get_ydata(), stats.norm.pdf(nearest.get_xdata(), 0.5, 2))
    np.testing.assert_allclose(model.get_ydata(), stats.norm.pdf(model.get_xdata()))
    pyplot.close("all")


def test_the_brandeis_die():
    """Jaynes's die, whose mean is 4.5."""
    found = psi.kl.project(pm.DiscreteUniform.dist(1, 6), statistic=lambda x: [x], n=1000, observed=4.5)
    expected = [0.05435, 0.07877, 0.11416, 0.16545, 0.23977, 0.34749]
    np.testing.assert_allclose(found.density([1, 2, 3, 4, 5, 6, 7, 2.5]), [*expected, 0, 0], atol=1e-5)


def test_the_nearest_counts_have_the_observed_means():
    found, x = psi.kl.project(pm.NegativeBinomial.dist(2, 1), statistic=moments, n=200, observed=[2, 14]), np.arange(99)
    assert 0.01 < found.range[1] % 1 < 0.99
    np.testing.assert_allclose(x ** np.arange(3)[:, None] @ found.density(x), [1, 2, 14], rtol=1e-8)


def test_a_projection_that_fails_is_an_error():
    with pytest.raises(ValueError, match="did not converge"):
        psi.kl.project(pm.Normal.dist(0, -1), statistic=moments, n=10, observed=[0, 1])
    with pytest.raises(ValueError, match="one study"):
        psi.kl.project(pm.Normal.dist([0, 1], 1), statistic=moments, n=10, observed=[0, 1])


def test_likelihood_ratios_keep_those_of_the_full_data():
    def mixture(share, sigma):
        return pm.NormalMixture.dist([1 - share, share], mu=[0, 3], sigma=[sigma, 2])

    def log_density(x, share, sigma):
        return np.logaddexp(
            np.log(1 - share) + stats.norm.logpdf(x, 0, sigma), np.log(share) + stats.norm.logpdf(x, 3, 2)
        )

    anchors, rng = [(0.1, 1.0), (0.3, 1.0), (0.2, 0.7)], np.random.default_rng(0)
    statistic = psi.kl.likelihood_ratios([mixture(*anchor) for anchor in anchors])
    sample = np.where(rng.random(500) < 0.2, rng.normal(3, 2, 500), rng.normal(0, 0.9, 500))
    x = np.append(sample, [-300, 300])
    np.testing.assert_allclose(
        Statistic(statistic)(x).T, -np.diff([log_density(x, *a) for a in anchors], axis=0), atol=1e-9
    )
    observed = psi.kl.Accumulator(statistic).update(sample).observed
    gaps = []
    for anchor in anchors:
        found = psi.kl.project(mixture(*anchor), statistic=statistic, n=500, observed=observed)
        gaps.append(500 * found.divergence + log_density(sample, *anchor).sum())
    assert np.ptp(gaps) < 0.1  # not 0, as the range moves with the parameters


@pytest.mark.parametrize(
    ("anchors", "message"),
    [
        ([pm.Normal.dist()], "at least two"),
        ([pm.Normal.dist(mu, 1) for mu in (0, 1, 2)], "Anchor 2 adds nothing"),
        ([pm.Poisson.dist(2), pm.Poisson.dist(2)], "Anchor 1 adds nothing"),
        ([pm.Normal.dist(), pm.Exponential.dist(1)], "another support"),
        ([pm.Normal.dist(), pm.Normal.dist(pm.Normal.dist(), 1)], "plain numbers"),
    ],
)
def test_bad_anchors_are_named(anchors, message):
    with pytest.raises(ValueError, match=message):
        psi.kl.likelihood_ratios(anchors)


def test_descent_follows_a_curved_valley_in_unequal_units():
    units = np.array([1e-7, 1e8])

    def rosenbrock(point):
        x, y = point / units
        return (1 - x) ** 2 + 100 * (y - x * x) ** 2, np.array(
            [2 * (x - 1) - 400 * x * (y - x * x), 200 * (y - x * x)]
        ) / units

    found = minimise(rosenbrock, np.array([-1.2, 1]) * units, np.zeros(2, bool))
    assert found.converged and len(found.axes) == 2
    np.testing.assert_allclose(found.point / units, 1, atol=1e-4)


def normal_model(samples, unit=1.0, **kwargs):
    observed = [Statistic(moments)(sample).mean(0) for sample in samples]
    with pm.Model(coords={"study": list("abcdefgh")[: len(samples)]}) as model:
        mu, sigma = pm.Normal("mu", -5 * unit, 0.01 * unit), pm.HalfNormal("sigma", 10 * unit, **kwargs)
        pm.Normal("unrelated", observed=pm.Data("other", 1.0), mu=pm.Normal("elsewhere"))
        n = list(map(len, samples))
        psi.KLLikelihood("y", pm.Normal.dist(mu, sigma), statistic=moments, n=n, observed=observed, dims="study")
    return model


@pytest.mark.parametrize("unit", [1, 1e-9, 1e12])
def test_the_minimum_distance_is_the_maximum_likelihood(unit):
    samples = np.split(unit * np.random.default_rng(0).normal(3, 2, 500), [200])
    found, pooled = psi.kl.minimum_distance(normal_model(samples, unit)), np.concatenate(samples)
    assert found.parameters == pytest.approx({"mu": pooled.mean(), "sigma": pooled.std()}, rel=1e-5, abs=0)
    assert found.distance == pytest.approx(sum(len(s) * np.log(pooled.std() / s.std()) for s in samples), abs=1e-7)


def test_the_profile_minimises_the_scale_out():
    sample, grid = np.random.default_rng(0).normal(3, 2, 200), np.array([0, 2.5, 3, 4])
    model = normal_model([sample])
    found = psi.kl.profile({"mu": grid}, model)
    np.testing.assert_allclose(
        found.sel(mu=grid), 100 * np.log1p((grid - sample.mean()) ** 2 / sample.var()), atol=1e-7
    )
    both = psi.kl.profile({"sigma": [-1, sample.std()], "mu": grid}, model)
    np.testing.assert_allclose(both, [[np.inf] * 4, 100 * (grid - sample.mean()) ** 2 / sample.var()], atol=1e-7)
    with pytest.raises(ValueError, match="No summary depends"):
        psi.kl.profile({"elsewhere": grid}, model)


def test_a_study_that_contradicts_the_others_is_flagged():
    samples = np.random.default_rng(0).normal(3, 2, (8, 100))
    samples[5] += 1
    fit = psi.kl.goodness_of_fit(normal_model(samples))
    assert fit.dof == 14 and fit.p_value < 0.01 and fit.table["dof"].sum() == pytest.approx(14, abs=0.05)
    assert fit.table.index[fit.table["flagged"]].tolist() == [("y", "f")] and "Flagged" in str(fit)
    assert psi.kl.goodness_of_fit(normal_model(samples, dims="study")).dof == 7


def test_a_parameter_at_its_bound_absorbs_nothing():
    def fit(variance):
        with pm.Model():
            dist = pm.NegativeBinomial.dist(mu=pm.HalfFlat("mu"), alpha=pm.HalfFlat("alpha"))
            psi.KLLikelihood("y", dist, statistic=moments, n=100, observed=[5, 25 + variance])
            return psi.kl.goodness_of_fit()

    spread, tight = fit(9), fit(2)
    assert spread.dof == 0 and np.isnan(spread.p_value) and not spread.table["flagged"].any()
    assert tight.dof == 1 and tight.p_value < 1e-6 and tight.table["flagged"].all()


def test_the_test_is_calibrated():
    """Each of 200 studies is tested against the true law, so their p-values are uniform."""
    samples = np.random.default_rng(0).weibull(2, (200, 200))
    with pm.Model():
        observed = Statistic(moments)(samples).mean(1)
        psi.KLLikelihood("y", pm.Weibull.dist(2, 1), statistic=moments, n=200, observed=observed)
        fit = psi.kl.goodness_of_fit()
    assert fit.dof == 400 and 0.01 < fit.p_value < 0.99
    assert stats.kstest(fit.table["p_value"], "uniform").pvalue > 0.01


def test_parameters_that_the_summaries_cannot_tell_apart_count_once():
    samples = np.random.default_rng(0).normal([[0], [1], [2], [3]], 1, (4, 80))
    with pm.Model():
        mu = pm.Normal("centre") + pm.HalfNormal("tau") * pm.Normal("z", shape=4)
        dist, observed = pm.Normal.dist(mu, pm.HalfNormal("sigma")), Statistic(moments)(samples).mean(1)
        psi.KLLikelihood("y", dist, statistic=moments, n=80, observed=observed)
        fit = psi.kl.goodness_of_fit()
    variances = samples.var(1)
    assert fit.dof == 3 and fit.statistic == pytest.approx(80 * np.log(variances.mean() / variances).sum(), abs=1e-5)


def test_reports_and_markov_series_have_a_distance_too():
    rng, series = np.random.default_rng(0), np.zeros(2000)
    for t in range(1, len(series)):
        series[t] = 0.6 * series[t - 1] + rng.normal()
    sums = psi.kl.Accumulator(lambda x, lag: [x * x, x * lag], order=1).update(series)
    with pm.Model():
        phi, sigma = pm.Uniform("phi", -1, 1), pm.HalfNormal("sigma")
        known = {"statistic": sums.statistic, "order": 1, "n": sums.n, "observed": sums.observed}
        psi.kl.MarkovKLLikelihood("series", lambda lag: pm.Normal.dist(phi * lag, sigma), **known)
        dist = pm.Normal.dist(pm.Normal("mu"), pm.HalfNormal("scale"))
        psi.kl.Reported("report", dist, n=100, mean=[1.0, 3.0], sd=[2.0, 2.0])
        fit = psi.kl.goodness_of_fit()
    assert fit.parameters["phi"] == pytest.approx(sums.observed[1] / sums.observed[0], abs=1e-3)
    assert fit.dof == 2 and fit.statistic == pytest.approx(200 * np.log(4.96 / 3.96), abs=1e-3)
    assert fit.table["flagged"].tolist() == [False, True, True]


def test_the_search_does_not_end_on_the_plateau_of_a_logit():
    rng, counts = np.random.default_rng(0), np.full(1500, 5)
    for t in range(1, len(counts)):
        counts[t] = rng.poisson(2 + 0.6 * counts[t - 1])
    sums = psi.kl.Accumulator(lambda x, lag: [x, x * x, x * lag], order=1).update(counts)
    with pm.Model():
        a, c = pm.Uniform("a"), pm.HalfNormal("c", 10)
        known = {"statistic": sums.statistic, "order": 1, "n": sums.n, "observed": sums.observed}
        psi.kl.MarkovKLLikelihood("series", lambda lag: pm.Poisson.dist(c + a * lag), **known)
        fit = psi.kl.goodness_of_fit()
    assert fit.parameters["a"] == pytest.approx(0.6, abs=0.08) and fit.p_value > 0.01


def test_descent_leaves_a_plateau_once_the_other_parameter_has_settled():
    def function(point):
        a, c = special.expit(point[0]), point[1]
        mean, spread = 1e3 * (c + 5 * a - 5), 1e2 * (a - 0.6)
        return mean**2 / 2 + spread**2 / 2, np.array([(5e3 * mean + 1e2 * spread) * a * (1 - a), 1e3 * mean])

    found = minimise(function, np.array([0.0, 1e3]), np.array([True, False]))
    assert special.expit(found.point[0]) == pytest.approx(0.6, abs=1e-4)


def test_a_model_without_summaries_is_refused():
    with pm.Model(), pytest.raises(ValueError, match="no observed KLLikelihood"):
        psi.kl.minimum_distance()
