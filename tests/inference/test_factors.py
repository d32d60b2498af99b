import arviz as az
import numpy as np
import pymc as pm
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import pm_sysinfo as psi
from tests.inference.known import QUIET

Y = np.array([1, 0, 0, 1, 1, 1, 0, 1, 1, 1])


def coin(a, b, y=Y, split=False):
    with pm.Model() as model:
        p = pm.Beta("p", a, b)
        for k, part in enumerate(np.split(y, [3] if split else [])):
            pm.Bernoulli(f"y{k}", p, observed=part)
    return az.from_dict({"posterior": {"p": np.random.default_rng(0).beta(a + 7, b + 3, (4, 500))}}), model


def test_bayes_factors_and_probabilities():
    models = {"tails": coin(1, 6, split=True), "flat": coin(1, 1)}
    table = psi.compare_evidence(models, prior={"flat": 1, "tails": 9}, **QUIET).table
    truth = stats.betabinom(10, 1, 6).logpmf(7) - stats.betabinom(10, 1, 1).logpmf(7)
    assert list(table.index) == ["flat", "tails"] and table.reliable.all()
    second = table.loc["tails"]
    assert abs(second.log_bayes_factor - truth) < 4 * second.log_bayes_factor_se < 0.02
    assert abs(second.probability - 1 / (1 + np.exp(-truth) / 9)) < 4 * second.probability_se
    assert_allclose(table.probability_se, table.probability.prod() * second.log_bayes_factor_se)

    wrong = psi.compare_evidence(models | {"tails": (models["flat"][0], models["tails"][1])}, **QUIET)
    assert list(wrong.table.reliable) == [True, False] and wrong.table.probability_se.isna().all()
    assert "tails: The draws of 'p' do not follow" in repr(wrong)


def series(system):
    with pm.Model() as model:
        psi.StateSpace("y", system + psi.Noise(pm.HalfNormal("sigma")), observed=Y)
    return None, model


def with_loss():
    idata, model = coin(1, 1)
    with model:
        psi.GibbsLoss("extra", model["p"])
    return idata, model


@pytest.mark.parametrize(
    ("pair", "message"),
    [
        (lambda: (coin(1, 1), coin(1, 1, Y[:-1])), "different data"),
        (lambda: (coin(1, 1), coin(1, 1, Y[::-1])), "different data"),
        (lambda: (coin(1, 1), coin(1, 1, 1 - Y, split=True)), "different data"),
        (lambda: (series(psi.Level(1)), series(psi.Trend(1, 1))), "'a' has 1 diffuse state.*'b' has 2"),
        (lambda: (coin(1, 1), with_loss()), "'b' has the loss 'extra'"),
        (lambda: (coin(1, 1),), "At least two"),
    ],
)
def test_models_that_cannot_be_compared_are_refused(pair, message):
    with pytest.raises(ValueError, match=message):
        psi.compare_evidence(dict(zip("ab", pair(), strict=False)))
