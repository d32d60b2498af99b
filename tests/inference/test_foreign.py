"""Fits that are only draws and a log density, and their importance-corrected draws."""

from types import SimpleNamespace

import numpy as np
import pymc as pm
import pytest
from scipy import stats

import pm_sysinfo as psi
from tests.inference import known
from tests.inference.known import QUIET

POSTERIOR, LOGIT = stats.beta(3, 9), stats.norm(-1.2, 0.7)


@pytest.fixture(scope="module")
def coin():
    return known.coin()[0]


def custom(law, name="p", log_density=None, transform=lambda x: x):
    return SimpleNamespace(
        sample=lambda draws, random_seed: {name: transform(law.rvs(draws, random_state=random_seed))},
        log_density=lambda values: (log_density or law.logpdf)(values[name]),
    )


def logit(p):
    return np.log(p / (1 - p))


def expit(x):
    return 1 / (1 + np.exp(-x))


def test_the_posterior_itself_has_the_evidence_for_its_elbo(coin):
    assert psi.free_energy(custom(POSTERIOR), coin, **QUIET).elbo == pytest.approx(-np.log(11))
    dice, log_z = known.dice()
    law = stats.dirichlet([6, 1, 3, 10])
    fit = custom(law, log_density=lambda p: law.logpdf(p.T))
    assert psi.free_energy(fit, dice, **QUIET).elbo == pytest.approx(log_z)


def test_either_coordinates_give_the_same_elbo(coin):
    own = custom(LOGIT, "p", lambda p: LOGIT.logpdf(logit(p)) - np.log(p * (1 - p)), expit)
    elbos = [psi.free_energy(fit, coin, **QUIET).elbo for fit in (own, custom(LOGIT, "p_interval__"))]
    assert elbos[0] == pytest.approx(elbos[1]) and -np.log(11) - 0.03 < elbos[0] < -np.log(11)


@pytest.mark.parametrize("law", [stats.cauchy(), stats.uniform(), stats.expon(), stats.dgamma(6)])
def test_true_densities_pass_however_far_from_gaussian(coin, law):
    assert np.isnan(psi.inference.variational.as_fit(custom(law, "p_interval__"), coin)[0].seconds)


@pytest.mark.parametrize(
    ("fit", "message"),
    [
        (custom(LOGIT, "p", lambda p: LOGIT.logpdf(logit(p)), expit), r"lacks the Jacobian of \['p'\]"),
        (custom(POSTERIOR, "p_interval__", lambda x: POSTERIOR.logpdf(expit(x)), logit), "lacks the Jacobian"),
        (custom(POSTERIOR, log_density=lambda p: POSTERIOR.logpdf(p) + 0.05), "not normalised.* 0.05"),
        (custom(POSTERIOR, log_density=lambda p: POSTERIOR.logpdf(p) - 900), "not normalised.* -900"),
        (custom(POSTERIOR, log_density=stats.beta(4, 12).logpdf), "'p' do not follow"),
        (custom(POSTERIOR, log_density=lambda p: POSTERIOR.logpdf(p).sum()), "one number a draw"),
        (custom(POSTERIOR, log_density=stats.uniform(0, 0.3).logpdf), "not finite at some of its own"),
        (custom(stats.norm(0.25, 0.12)), "'p' are on or beyond the edge"),
        (custom(POSTERIOR, "q"), r"must be named \['p'\], or else \['p_interval__'\]"),
        (custom(POSTERIOR, transform=lambda p: p[:, None]), r"shape \(\) in the model"),
        (custom(POSTERIOR, transform=lambda p: p[:10]), "asked for 4000 draws"),
        (custom(POSTERIOR, transform=lambda p: POSTERIOR.rvs(len(p), random_state=0)), "draws repeat"),
    ],
)
def test_mistakes_are_caught(coin, fit, message):
    with pytest.raises(ValueError, match=message):
        psi.free_energy(fit, coin, **QUIET)


def test_particles_are_refused_by_name(coin):
    with pytest.raises(TypeError, match=r"SVGD.*no density"):
        psi.compare_inference(coin, fits={"svgd": pm.SVGD(10, model=coin).approx})


def test_a_density_on_a_sphere_is_relative_to_its_area():
    law = stats.vonmises_fisher([0, 0.6, 0.8], 30)
    with pm.Model():
        psi.VonMisesFisher("u", law.mu, law.kappa)
        assert psi.free_energy(custom(law, "u"), **QUIET).elbo == pytest.approx(0, abs=1e-8)


def test_importance_weights_correct_a_wide_fit_and_refuse_a_narrow_one(coin):
    posterior = psi.importance_sample(custom(stats.beta(2, 2)), coin, draws=4000, **QUIET).posterior
    assert posterior.attrs["pareto_k"] < 0.5 and posterior.attrs["effective_draws"] >= 4000
    assert stats.kstest(posterior["p"][0], POSTERIOR.cdf).statistic < 0.035
    with pytest.raises(ValueError, match="cannot correct this fit: Pareto k is"):
        psi.importance_sample(custom(stats.norm(-3, 0.15), "p_interval__"), coin, **QUIET)
