from types import SimpleNamespace

import numpy as np
import pymc as pm
import pytest
from scipy import stats

import pm_sysinfo as psi
from pm_sysinfo.inference import compatible_information
from pm_sysinfo.inference.density import density_of
from pm_sysinfo.inference.energy import measure
from pm_sysinfo.inference.gaussian import Gaussian
from tests.inference import known
from tests.inference.conjugate import Hierarchy, as_idata, kl
from tests.inference.known import QUIET


@pytest.fixture(scope="module")
def hierarchy():
    return Hierarchy()


def test_gains_have_honest_errors_from_sticky_chains(hierarchy):
    truth, scores = [hierarchy.gain(name) for name in [None, "mu", "group", "pair", "slope"]], []
    for seed in range(6):
        gain = psi.information_gain(hierarchy.chains(seed, 0.8, 500), hierarchy.model, random_seed=seed)
        errors = np.array([gain.se, *gain.variables["se"]])
        assert errors.max() < 0.25
        assert (gain.variables["kind"] == "estimate").all()
        scores.append(([gain.value, *gain.variables["gain"]] - np.array(truth)) / errors)
    assert np.abs(scores).max() < 4
    assert np.sqrt(np.mean(np.square(scores))) < 1.5
    independent = psi.information_gain(hierarchy.chains(0, 0, 500), hierarchy.model, var_names=[], **QUIET)
    assert gain.se > 1.5 * independent.se


def test_a_shared_scale_is_integrated_out_of_prior_and_posterior():
    y, rng = np.random.default_rng(1).normal(2, 1, (3, 4)), np.random.default_rng(2)
    with pm.Model() as model:
        sd = pm.Gamma("precision", 2, 2) ** -0.5
        pm.Normal("y", pm.Normal("x", 0, 3 * sd, shape=4), sd, observed=y)
    mean = y.sum(0) / (weight := 3 + 1 / 9)
    shape, rate = 8, 2 + ((y**2).sum() - weight * mean @ mean) / 2
    law = stats.gamma(shape, scale=1 / rate)
    marginal = stats.multivariate_t(mean, np.eye(4) * rate / shape / weight, 2 * shape)
    many = marginal.rvs(200_000, rng)
    truth = [
        -law.entropy() - law.expect(stats.gamma(2, scale=0.5).logpdf),
        np.mean(marginal.logpdf(many) - stats.multivariate_t(np.zeros(4), 9 * np.eye(4), 4).logpdf(many)),
    ]
    precision = law.rvs((4, 1000), rng)
    idata = as_idata(
        precision=precision, x=mean + rng.normal(size=(4, 1000, 4)) / np.sqrt(weight * precision)[..., None]
    )
    table = psi.information_gain(idata, model, **QUIET).variables
    assert (np.abs(table["gain"] - truth) < 4 * table["se"]).all()
    assert table["se"].max() < 0.1


def test_gain_and_residual_add_up_in_bits():
    (model, log_z), law = known.coin(), stats.beta(3, 9)
    gain = psi.information_gain(as_idata(p=law.rvs((4, 1000), 0)), model, base=2, **QUIET)
    assert abs(gain.value + law.entropy() / np.log(2)) < 4 * gain.se < 0.15
    assert gain.value + gain.residual == pytest.approx(-log_z / np.log(2), abs=0.02)
    assert tuple(gain.variables.loc["p", ["gain", "se"]]) == (gain.value, gain.se)
    assert "bits" in str(gain)


def test_too_many_dimensions_give_a_bound_that_says_so():
    rng = np.random.default_rng(0)
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("few", shape=3), observed=np.full(3, 2.0))
        pm.Normal("z", pm.Normal("many", shape=1000), observed=np.zeros(1000))
    idata = as_idata(few=rng.normal(1, 0.5**0.5, (2, 200, 3)), many=rng.normal(0, 0.5**0.5, (2, 200, 1000)))
    table = psi.information_gain(idata, model, **QUIET).variables
    truth = np.array([3, 1000]) * (np.log(2) - 0.5) / 2 + [1.5, 0]
    assert (table["kind"] == "lower bound").all()
    assert (table["gain"] < truth + 4 * table["se"]).all()
    assert (table["gain"] > 0.85 * truth - 4 * table["se"]).all()


def test_a_variable_with_random_bounds_is_refused_and_the_rest_are_not():
    rng = np.random.default_rng(0)
    with pm.Model() as model:
        pm.Uniform("inner", 0, pm.LogNormal("outer"))
        pm.Normal("y", pm.Normal("mu"), observed=0.0)
        pm.Normal("z", pm.Normal("nu"), observed=0.0)
    outer, (mu, nu) = rng.lognormal(size=(4, 500)), rng.normal(0, 0.5**0.5, (2, 4, 500))
    idata = as_idata(outer=outer, inner=rng.uniform(0, outer), mu=mu, nu=nu)
    table = psi.information_gain(idata, model, var_names=["inner", "outer"], **QUIET).variables
    assert table.loc["inner", "kind"] == "refused"
    assert np.isnan(table.loc["inner", "gain"])
    assert abs(table.loc["outer", "gain"]) < 4 * table.loc["outer", "se"]


def test_an_ordered_prior_is_scaled_back_to_one():
    rng = np.random.default_rng(0)
    with pm.Model() as model:
        pm.Normal("cuts", shape=2, transform=pm.distributions.transforms.ordered, initval=[0, 1])
        pm.Normal("y", pm.Normal("mu") + pm.Normal("nu"), observed=0.0)
    mu, nu = np.moveaxis(rng.multivariate_normal([0, 0], np.eye(2) - 1 / 3, (4, 500)), -1, 0)
    idata = as_idata(cuts=np.sort(rng.normal(size=(4, 500, 2))), mu=mu, nu=nu)
    row = psi.information_gain(idata, model, var_names="cuts", **QUIET).variables.iloc[0]
    assert abs(row["gain"]) < 4 * row["se"] < 0.5


@pytest.mark.parametrize("beta", [1, 0.2])
def test_compatible_information_is_the_gain_less_a_divergence(hierarchy, beta):
    energy = pm.math.sum(beta * hierarchy.squares) + 7
    found = compatible_information(hierarchy.chains(0), energy, hierarchy.model, **QUIET)
    truth = hierarchy.gain() - kl(hierarchy.mean, hierarchy.cov, *hierarchy.posterior(beta))
    assert found.reliable
    assert abs(found.value - truth) < 4 * found.se < 0.3
    assert not hierarchy.model.potentials


def test_bad_input_is_refused_and_bad_draws_are_marked(hierarchy):
    idata, model = hierarchy.chains(0, draws=100), hierarchy.model
    with pytest.raises(ValueError, match="'logit' is improper"):
        psi.information_gain(idata, known.flat_coin()[0])
    with pytest.raises(ValueError, match=r"\['y'\] are not free"):
        psi.information_gain(idata, model, var_names=["y"])
    with pytest.raises(ValueError, match="base"):
        psi.information_gain(idata, model, base=1)
    with pytest.raises(TypeError, match="PyTensor expression"):
        compatible_information(idata, 1.0, model)
    with pytest.raises(ValueError, match="another model"):
        compatible_information(idata, known.coin()[0]["p"], model)
    idata["posterior"]["mu"][0] += 5
    assert "unreliable" in str(psi.information_gain(idata, model, var_names=[], **QUIET))
    idata["posterior"]["mu"][:] = 0
    stuck = psi.information_gain(idata, model, **QUIET)
    assert not stuck.reliable
    assert stuck.variables["gain"].isna().all()


def test_each_part_of_the_free_energy_has_an_honest_error_with_no_closed_entropy(hierarchy):
    q = Gaussian(hierarchy.mean, np.linalg.cholesky(hierarchy.cov))
    squares = ((hierarchy.y - hierarchy.x @ q.mean) ** 2).sum() + np.trace(hierarchy.x @ hierarchy.cov @ hierarchy.x.T)
    residual, entropy = squares / 2 + 6 * np.log(2 * np.pi), stats.multivariate_normal(cov=hierarchy.cov).entropy()
    truth = {"entropy": entropy, "residual": residual, "complexity": hierarchy.gain()}
    truth["energy"] = hierarchy.gain() + residual + entropy
    density, rng = density_of(hierarchy.model, {}), np.random.default_rng(0)
    runs = [measure(density, SimpleNamespace(draw=q.draw), rng, lambda _: None)[0] for _ in range(100)]
    for part, value in truth.items():
        scores = [(getattr(run, part) - value) / getattr(run, f"{part}_se") for run in runs]
        assert abs(np.mean(scores)) < 0.4
        assert 0.7 < np.std(scores) < 1.3
    exact = measure(density, q, rng, lambda _: None)[0]
    assert (exact.entropy, exact.entropy_se) == (pytest.approx(entropy), 0)
    assert exact.energy == pytest.approx(truth["energy"])


@pytest.mark.filterwarnings("ignore::pymc.exceptions.ImputationWarning")
def test_imputed_entries_with_no_prior_of_their_own_are_refused():
    with pm.Model():
        pm.MvNormal("y", pm.Normal("mu", shape=2), np.eye(2) + 0.5, observed=np.ma.array([1.0, 0], mask=[0, 1]))
        for call in (psi.inference.tempered_evidence, lambda: psi.information_gain(None)):
            with pytest.raises(ValueError, match=r"y_unobserved.*no prior of their own"):
                call()
