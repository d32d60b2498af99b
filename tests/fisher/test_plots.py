import io

import matplotlib.pyplot as plt
import numpy as np
import pymc as pm
import pytensor
import pytest
from matplotlib.axes import Axes
from scipy import stats

import pm_sysinfo as psi
from pm_sysinfo.fisher import plot_prior
from pm_sysinfo.fisher.windows import window

X = np.linspace(-1, 2, 12)


@pytest.fixture(autouse=True)
def _uncompiled():
    with pytensor.config.change_flags(mode="FAST_COMPILE"):
        yield
    plt.close("all")


def test_a_normalised_curve_with_a_label_that_is_not_mathematics():
    with pm.Model():
        p = pm.Uniform("$p_$", 0, 100)
        pm.Bernoulli("y", p / 100, observed=[1])
        psi.jeffreys_prior(p)
        figure = plot_prior()
    figure.savefig(io.BytesIO())
    (axes,) = figure.axes
    x, density = axes.lines[0].get_data()
    assert (axes.get_xlim(), axes.get_xlabel(), axes.get_ylabel()) == ((0, 100), "$p_$", "density")
    np.testing.assert_allclose(density, stats.beta(0.5, 0.5, scale=100).pdf(x), rtol=1e-4)


def test_contours_on_a_simplex(monkeypatch):
    drawn, contourf = [], Axes.contourf
    monkeypatch.setattr(Axes, "contourf", lambda *args, **options: drawn.extend(args) or contourf(*args, **options))
    with pm.Model():
        p = pm.Dirichlet("p", np.ones(3))
        pm.Categorical("y", p, observed=[1])
        psi.jeffreys_prior(p)
        assert plot_prior(ranges={"p[1]": (0, 0.5)}).axes[1].get_ylabel() == "density"
    x, y = np.meshgrid(*drawn[1:3])
    assert y.max() < 0.5 < x.max()
    np.testing.assert_allclose(
        drawn[3], np.where(x + y < 1, abs(x * y * (1 - x - y)) ** -0.5 / (2 * np.pi), np.nan), 1e-3
    )


def test_an_improper_prior_says_so():
    with pm.Model():
        mu, sigma = pm.Flat("mu"), pm.HalfFlat("sigma", initval=200)
        pm.Normal("y", mu, sigma, observed=X)
        psi.jeffreys_prior([mu, sigma])
        figure = plot_prior(sigma, at={"mu": 7})
    x, density = figure.axes[0].lines[0].get_data()
    assert figure.axes[0].get_ylabel() == "unnormalised density"
    assert figure.get_suptitle() == "Jeffreys prior, sliced at mu = 7"
    assert x[0] < 200 < x[-1]
    np.testing.assert_allclose(density, (x[0] / x) ** 2)


def test_slices_in_any_units():
    design = np.column_stack([np.ones(12), 1e6 * X, 1e-6 * X**2])
    with pm.Model():
        beta = pm.Flat("beta", shape=3)
        pm.Bernoulli("y", logit_p=design @ beta, observed=X > 0)
        psi.jeffreys_prior(beta)
        figure = plot_prior()
    for axes, column in zip(figure.axes, design.T, strict=True):
        x, density = axes.lines[0].get_data()
        expected = np.sqrt(np.linalg.det((design.T * stats.logistic.pdf(np.outer(x, column))[:, None]) @ design))
        np.testing.assert_allclose(density, expected / expected.max(), rtol=1e-6)
        assert 0.005 < max(density[0], density[-1]) < 0.05


@pytest.mark.parametrize("scale", [1e-9, 1.0, 1e9])
@pytest.mark.parametrize(
    ("law", "shift"), [(stats.norm, 1e4), (stats.cauchy, 0), (stats.halfcauchy, 0), (stats.weibull_max, -3)]
)
def test_a_window_holds_the_bulk(law, shift, scale):
    law = law(*[2] * law.numargs, loc=shift * scale, scale=scale)
    lower, upper = law.support()
    with np.errstate(all="ignore"):
        left, centre, right = window(law.logpdf, lower, upper, np.clip(0, lower + 1, upper - 1))
    assert 0.2 < law.cdf(centre) < 0.8
    assert law.cdf(right) - law.cdf(left) > 0.75
    assert right - left < 20 * scale


@pytest.mark.parametrize("scale", [1e-9, 1e9])
def test_a_window_finds_the_bend_of_an_improper_density(scale):
    assert scale < window(lambda x: -np.log(x + scale), 0, np.inf, 1)[2] < 20 * scale
    assert scale < window(lambda x: x / scale, -np.inf, np.inf, 0)[2] < 20 * scale


def test_bad_input():
    with pm.Model():
        mu, sigma = pm.Normal("mu"), pm.HalfFlat("sigma")
        pm.Normal("y", mu, sigma, observed=X)
        with pytest.raises(ValueError, match="The model has no Jeffreys prior"):
            plot_prior()
        psi.jeffreys_prior(sigma)
        for options, message in [
            ({"variables": mu}, "'mu' has no Jeffreys prior"),
            ({"ranges": {"tau": (0, 1)}}, "ranges has 'tau'"),
            ({"ranges": {"sigma": 3}}, r"needs a finite \(left, right\)"),
            ({"ranges": {"sigma": (2, 1)}}, "from left to right"),
            ({"ranges": {"sigma": (-2, -1)}}, "zero or undefined"),
        ]:
            with pytest.raises(ValueError, match=message):
                plot_prior(**options)
