from dataclasses import replace
from types import SimpleNamespace

import arviz as az
import numpy as np
import pymc as pm
import pytest
import xarray as xr
from scipy import stats

import pm_sysinfo as psi
from pm_sysinfo.core.roles import Role
from pm_sysinfo.inference import comparison
from pm_sysinfo.inference.density import density_of
from pm_sysinfo.inference.gaps import split_gap
from pm_sysinfo.inference.gaussian import Gaussian
from pm_sysinfo.inference.variational import fit_density
from tests.inference import known
from tests.inference.known import QUIET

RHO, NASTY = 0.9, '<script>alert("x")</script> $\\bad{$'


@pytest.fixture(scope="module")
def correlated():
    with pm.Model(coords={"axis": [NASTY, "b"]}) as model:
        pm.MvNormal("<b>x", [0, 0], [[1, RHO], [RHO, 1]], dims="axis")
        return model, psi.compare_inference(**QUIET)


def test_the_table_matches_closed_forms(correlated):
    table, shrink = correlated[1].table, 1 - RHO**2
    columns = "elbo elbo_se kl_gap kl_gap_se kl_forward kl_forward_se pareto_k mean_shift sd_ratio seconds verdict"
    assert " ".join(table.columns) == columns
    assert table.verdict.to_dict() == {"meanfield": "family too small", "fullrank": "good"}
    row = table.loc["meanfield"]
    assert abs(row.kl_gap + np.log(shrink) / 2) < 4 * row.kl_gap_se < 0.05
    assert abs(row.kl_forward - (1 / shrink - 1 + np.log(shrink) / 2)) < 4 * row.kl_forward_se < 2
    assert row.kl_forward == pytest.approx(1 / shrink - 1 + np.log(shrink) / 2, rel=0.2)
    assert correlated[1].advice["meanfield"].startswith("Use psi.fit(family='fullrank'), which loses only 0.00")
    assert row.sd_ratio == pytest.approx(shrink**0.5, rel=0.1)
    assert row.pareto_k > 0.5 and row.mean_shift < 0.15
    assert np.abs(table.loc["fullrank", ["kl_gap", "kl_forward"]]).max() < 1e-3
    assert table.pareto_k["fullrank"] < 0.5


def test_a_shifted_fit_is_not_converged(correlated):
    model, report = correlated
    best = report.fits["fullrank"]
    fits = {
        label: replace(best, converged=None, distribution=Gaussian(best.gaussian.mean + shift, best.gaussian.scale))
        for label, shift in (("near", 1), ("far", 1e4))
    }
    table = psi.compare_inference(model, fits=fits, idata=report.idata, **QUIET).table
    assert (table.verdict == "not converged").all()
    assert table.kl_gap["near"] == pytest.approx(1 / (1 + RHO), abs=0.05)
    assert table.mean_shift["near"] == pytest.approx(1, abs=0.15)


def test_default_advi_on_seven_points_is_not_converged():
    model, log_z = known.line()
    with model:
        fits = {"advi": pm.fit(50_000, **QUIET), "ours": psi.fit(family="meanfield", **QUIET)}
        report = psi.compare_inference(fits=fits, **QUIET)
    slope = report.idata.posterior["slope"]
    assert float(slope.mean()) == pytest.approx(-8.885, abs=0.2) and float(slope.std()) == pytest.approx(1.78, rel=0.15)
    assert report.log_evidence.value == pytest.approx(log_z, abs=0.05)
    assert report.table.verdict.to_dict() == {"advi": "not converged", "ours": "family too small"}
    assert report.advice["advi"] == "Use psi.fit(family='meanfield')."


def test_an_improper_prior_has_gaps_but_no_evidence():
    report = psi.compare_inference(known.flat_coin()[0], **QUIET)
    assert np.isnan(report.log_evidence.value) and "'logit'" in report.log_evidence.reason
    # The posterior is Beta(2, 8) on the probability, so the integral is 45 B(2, 8).
    assert (report.table.elbo + report.table.kl_gap).to_numpy() == pytest.approx(np.log(45 / 72), abs=0.01)
    assert (report.table.verdict == "good").all()


def test_doubtful_mcmc_makes_every_verdict_unreliable(correlated):
    model, report = correlated
    idata = report.idata.copy(deep=True)
    idata.posterior["<b>x"][0] += 4
    doubtful = psi.compare_inference(model, idata=idata, **QUIET)
    assert (doubtful.table.verdict == "unreliable").all() and "disagree" in doubtful.explanations["fullrank"]


def test_a_failed_fit_does_not_cost_the_rest(correlated, monkeypatch, tmp_path):
    def fit(density, family, *options):
        if family == "fullrank":
            raise np.linalg.LinAlgError("singular")
        return fit_density(density, family, *options)

    monkeypatch.setattr(comparison, "fit_density", fit)
    report = psi.compare_inference(correlated[0], idata=correlated[1].idata, **QUIET)
    assert report.table.verdict.to_list() == ["family too small", "unreliable"]
    assert "It failed: singular" in report.to_html(tmp_path / "page.html").read_text()


def test_the_same_seed_gives_the_same_table(correlated):
    again = psi.compare_inference(correlated[0], **QUIET)
    assert again.table.drop(columns="seconds").equals(correlated[1].table.drop(columns="seconds"))


def exact(**laws):
    """Independent draws of the posterior, as if from four chains."""
    rng = np.random.default_rng(0)
    posterior = {name: (("chain", "draw"), law(rng, (4, 1000))) for name, law in laws.items()}
    return xr.DataTree.from_dict({"posterior": xr.Dataset(posterior)})


def test_fullrank_is_not_advised_where_it_cannot_help():
    with pm.Model():
        pm.Normal("plain")
        pm.Gamma("skewed", 0.2, 1)
        idata = exact(plain=lambda rng, n: rng.normal(size=n), skewed=lambda rng, n: rng.gamma(0.2, size=n))
        report = psi.compare_inference(idata=idata, **QUIET)
    assert report.table.verdict["meanfield"] == "family too small"
    assert "family=" not in report.advice["meanfield"]
    nats = report.gaps["meanfield"].nats
    assert list(nats.index) == ["plain", "skewed", "(dependence)"]
    assert nats.sum() == pytest.approx(report.table.kl_gap["meanfield"])
    assert nats["plain"] < 0.02 and nats["skewed"] > 0.6 * nats.sum()


def test_heavy_tails_are_sent_to_the_student_family():
    with pm.Model():
        pm.StudentT("x", 1.2)
        report = psi.compare_inference(idata=exact(x=lambda rng, n: rng.standard_t(1.2, n)), **QUIET)
    assert report.advice["fullrank"].startswith("Use psi.fit(family='student'), which loses only")


def test_a_poor_optimum_is_told_from_a_small_family():
    with pm.Model():
        pm.NormalMixture("x", [0.0001, 0.9999], [0, 12], 1, initval=0.0)
        fits = {"stuck": psi.fit(starts=1, **QUIET), "default": psi.fit(**QUIET)}
        report = psi.compare_inference(fits=fits, idata=exact(x=lambda rng, n: rng.normal(12, 1, n)), **QUIET)
    assert report.table.verdict.to_list() == ["not converged", "good"] and "default starts" in report.advice["stuck"]

    with pm.Model():  # The main mode lies along no coordinate from the start, so no fit suspects it.
        modes = [pm.MvNormal.dist(np.array(centre), np.eye(2)) for centre in ([0.0, 0], [12.0, 12])]
        pm.Mixture("x", [0.0001, 0.9999], modes, initval=np.zeros(2))
        draws = np.random.default_rng(0).normal(12, 1, (4, 1000, 2))
        report = psi.compare_inference(idata=az.from_dict({"posterior": {"x": draws}}), **QUIET)
    assert (report.table.verdict == "not converged").all() and "posterior medians" in report.advice["meanfield"]


def test_every_kind_of_fit_is_judged_and_an_inexact_density_is_owned_up_to(correlated, monkeypatch):
    model, report = correlated
    wide = stats.multivariate_normal([0, 0], 3 * np.array([[1, RHO], [RHO, 1]]))
    fits = {family: psi.fit(model, family=family, **QUIET) for family in ("laplace", "student")}
    fits["mine"] = SimpleNamespace(
        sample=lambda draws, random_seed: {"<b>x": wide.rvs(draws, random_seed)},
        log_density=lambda values: wide.logpdf(values["<b>x"]),
    )
    monkeypatch.setattr(density_of(model, {}), "roles", {model["<b>x"]: Role("prior", exact=False)})
    report = psi.compare_inference(model, fits=fits, idata=report.idata, **QUIET)
    assert report.table.verdict.to_list() == ["good", "good", "family too small"]
    row = report.table.loc["mine"]
    assert abs(row.kl_gap - (2 - np.log(3))) < 4 * row.kl_gap_se
    assert abs(row.kl_forward - (np.log(3) - 2 / 3)) < 4 * row.kl_forward_se
    assert all("['<b>x'] is an approximation" in text for text in report.explanations.values())


def test_marginal_gaps_match_closed_forms_and_noise_does_not_add_up():
    rng, owners = np.random.default_rng(0), ["shifted"] * 20 + ["narrow"] * 20 + ["right"] * 1000
    fit, posterior = rng.normal(size=(2, 4000, len(owners)))
    fit[:, :20] += 1
    fit[:, 20:40] /= 2
    table = split_gap(fit, posterior, owners, 20.0, 0.1)
    assert table.nats["shifted"] == pytest.approx(10, rel=0.08)
    assert table.nats["narrow"] == pytest.approx(20 * (np.log(2) - 3 / 8), rel=0.08)
    assert table.nats["right"] < 0.4  # It would be near 2 with the bias left in.
