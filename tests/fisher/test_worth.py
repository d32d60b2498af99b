"""What summaries are worth, against sufficiency, known efficiencies and multinomial information."""

import numpy as np
import pymc as pm
import pytest
from scipy import integrate, stats

import pm_sysinfo as psi

AT, QUICK = {"mu": 1.0, "sigma": 2.0}, {"draws": 500, "random_seed": 0}


def normal_model(**summaries):
    with pm.Model() as model:
        psi.Reported("y", pm.Normal.dist(pm.Flat("mu"), pm.HalfFlat("sigma")), **summaries)
    return model


def assert_close(row, expected):
    assert abs(row["worth"] - expected) < 3.5 * row["mcse"] < 0.5 * expected


def test_a_normals_mean_and_sd():
    model = normal_model(n=[20, 50, 30], mean=[0.0, 1.0, np.nan], sd=[1.0, np.nan, 2.0], dims="trial")
    table = psi.fisher.worth("y", ["mu", "sigma"], model, at=AT)
    assert table.index.names == ["trial", "parameter"]
    np.testing.assert_allclose(table["worth"].unstack(), [[20, 20], [50, 1], [0, 29]], rtol=1e-6)
    assert list(table["n"]) == [20, 20, 50, 50, 30, 30]
    assert not table["mcse"].any()


def test_a_median_is_worth_two_over_pi():
    table = psi.fisher.worth("y", "mu", normal_model(n=101, quantiles={0.5: 0.0}), at=AT, random_seed=0)
    assert_close(table.loc["mu"], 2 * 101 / np.pi)


def test_the_error_is_the_scatter_between_seeds():
    model, n = normal_model(n=5, maximum=0.0), 5
    rows = [psi.fisher.worth("y", "mu", model, at=AT, draws=100, random_seed=k).loc["mu"] for k in range(20)]
    worths, errors = np.array(rows)[:, 1:].T
    f, cdf = stats.norm.pdf, stats.norm.cdf
    exact = integrate.quad(lambda x: (x - (n - 1) * f(x) / cdf(x)) ** 2 * n * f(x) * cdf(x) ** (n - 1), -8, 8)[0]
    assert worths.mean() == pytest.approx(exact, abs=3.5 * worths.std() / np.sqrt(20))
    assert 0.6 < worths.std(ddof=1) / errors.mean() < 1.5
    assert psi.fisher.worth("y", "mu", model, at=AT, draws=100, random_seed=0).loc["mu"].equals(rows[0])


def test_a_histogram_with_other_parameters_unknown():
    edges = np.array([0.0, 1.0, 2.0])
    table = psi.fisher.worth("y", ["mu", "sigma"], normal_model(edges=edges, counts=[10, 30]), at=AT, **QUICK)
    z = (edges - 1) / 2
    slopes = np.diff([stats.norm.pdf(z), z * stats.norm.pdf(z)], prepend=0, append=0)
    matrix = 40 * slopes / np.diff(stats.norm.cdf(z), prepend=0, append=1) @ slopes.T
    for name, expected in zip(AT, [1, 0.5] / np.diag(np.linalg.inv(matrix)), strict=True):
        assert_close(table.loc[name], expected)


def test_one_count_tells_one_parameter_but_not_two():
    model, at = normal_model(edges=[-np.inf, 0.0, np.inf], counts=[10, 30]), AT
    share = stats.norm.pdf(0.5) ** 2 / (stats.norm.cdf(0.5) * stats.norm.sf(0.5))
    assert_close(psi.fisher.worth("y", "mu", model, at=at, **QUICK).loc["mu"], 40 * share)
    assert list(psi.fisher.worth("y", ["mu", "sigma"], model, at=at, **QUICK)["worth"]) == [0, 0]


def test_each_study_has_rows_for_its_own_parameters():
    with pm.Model(coords={"site": ["a", "b"]}):
        rate, shift = pm.HalfFlat("rate", dims="site"), pm.Flat("shift")
        psi.Reported("y", pm.Poisson.dist(rate + shift), n=[10, 40], mean=[1.0, 2.0], dims="site")
        table = psi.fisher.worth("y", rate, at=(at := {"rate": [1.0, 3.0], "shift": 0.0}), **QUICK)
        assert psi.fisher.worth("y", [rate, shift], at=at, **QUICK)["worth"].isna().all()
    assert list(table.index) == [("a", "rate[a]"), ("b", "rate[b]")]
    for _, row in table.iterrows():
        assert_close(row, row["n"])


def test_bad_requests_name_their_cause():
    model = normal_model(n=20, quantiles={0.5: 1.0})
    with model:
        pm.Normal("raw", pm.Flat("other"), observed=[0.0])
        psi.Reported("box", pm.Uniform.dist(0, pm.HalfFlat("top")), n=9, maximum=0.5)
    for name, variable, options, message in [
        ("raw", "other", {}, "'raw' is not a Reported"),
        ("y", "other", {}, "'y' does not depend on"),
        ("y", "mu", {"at": {"mu": 0}}, "needs a value"),
        ("y", "mu", {"at": {"mu": 0, "sigma": -1}}, "not valid"),
        ("y", "mu", {"draws": 5}, "draws must be"),
        ("box", "top", {"at": {"top": 1}}, "support depends"),
    ]:
        with pytest.raises(ValueError, match=message):
            psi.fisher.worth(name, variable, model, **{"at": AT} | options)


@pytest.mark.parametrize(
    "observe",
    [
        lambda mu: psi.Reported("y", pm.Normal.dist(mu), n=9, mean=0.0),
        lambda mu: psi.KLLikelihood("y", pm.Normal.dist(mu), statistic=lambda x: [x], n=9, observed=[0.0]),
        lambda mu: psi.kl.MarkovKLLikelihood(
            "y",
            lambda lag: pm.Normal.dist(mu * lag),
            statistic=lambda x, lag: [x * x, x * lag],
            order=1,
            n=99,
            observed=[1.0, 0.3],
        ),
    ],
)
def test_summaries_have_no_fisher_matrix(observe):
    with pm.Model():
        observe(mu := pm.Uniform("mu", -1, 1))
        for function in psi.fisher_information, psi.jeffreys_prior:
            with pytest.raises(ValueError, match=r"'y' holds summaries.*psi\.fisher\.worth"):
                function([mu])
