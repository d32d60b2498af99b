from dataclasses import replace
from html.parser import HTMLParser

import numpy as np
import pymc as pm
import pytest
from matplotlib import pyplot

import pm_sysinfo as psi
from pm_sysinfo.inference import comparison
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
    columns = "elbo elbo_se kl_gap kl_gap_se kl_forward pareto_k mean_shift sd_ratio seconds verdict"
    assert " ".join(table.columns) == columns
    assert table.verdict.to_dict() == {"meanfield": "family too small", "fullrank": "good"}
    row = table.loc["meanfield"]
    assert abs(row.kl_gap + np.log(shrink) / 2) < 4 * row.kl_gap_se < 0.05
    assert row.kl_forward == pytest.approx(1 / shrink - 1 + np.log(shrink) / 2, rel=0.2)
    assert row.sd_ratio == pytest.approx(shrink**0.5, rel=0.1)
    assert row.pareto_k > 0.5 and row.mean_shift < 0.15
    assert np.abs(table.loc["fullrank", ["kl_gap", "kl_forward"]]).max() < 1e-3
    assert table.pareto_k["fullrank"] < 0.5


def test_a_shifted_fit_is_not_converged(correlated):
    model, report = correlated
    best = report.fits["fullrank"]
    fits = {
        label: replace(best, converged=None, gaussian=Gaussian(best.gaussian.mean + shift, best.gaussian.scale))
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


def test_the_plot_overlays_every_fit(correlated):
    figure = correlated[1].plot()
    assert [axes.get_title() for axes in figure.axes] == [f"<b>x[{NASTY}]", "<b>x[b]"]
    assert [text.get_text() for text in figure.legends[0].texts] == ["MCMC", "meanfield", "fullrank"]
    peaks = [line.get_ydata().max() for line in figure.axes[0].lines]
    assert peaks == pytest.approx(1 / np.sqrt(2 * np.pi * np.array([1 - RHO**2, 1])), rel=0.15)
    figure.canvas.draw()
    pyplot.close(figure)


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.text = [], ""
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, data):
        self.text += data


def test_the_page_stands_alone_and_users_text_stays_text(correlated, tmp_path):
    model, report = correlated
    report = psi.compare_inference(model, fits={NASTY: report.fits["meanfield"]}, idata=report.idata, **QUIET)
    page = Page(report.to_html(tmp_path / "new" / "page.html", title=NASTY).read_text(encoding="utf-8"))
    assert not {"script", "b", "link"} & {tag for tag, _ in page.tags}
    assert [a["src"][:22] for _, a in page.tags if "src" in a or "href" in a] == ["data:image/png;base64,"] * 2
    for expected in (
        f"{NASTY}: family too small",
        f"<b>x[{NASTY}]",
        "r_hat",
        f"{report.table.kl_gap.iloc[0]:.3f}",
    ):
        assert expected in page.text
    assert not pyplot.get_fignums()
