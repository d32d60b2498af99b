"""Two regimes of growth in US real GNP, 1951 to 1984 (Hamilton 1989, Econometrica 57).

Growth less its regime's mean is an AR(4). So each quarter's density depends on the last five regimes, and the
hidden state is their history.
"""

import ast
from importlib.resources import files
from typing import Any

import pandas as pd
import pymc as pm
import pytensor.tensor as pt

import pm_sysinfo as psi

ORDER = 4


def gnp() -> pd.DataFrame:
    """Hamilton's quarterly growth in percent, and the NBER's recessions, as statsmodels keeps them in its tests."""
    source = files("statsmodels") / "tsa/regime_switching/tests/test_markov_autoregression.py"
    assignments = (line for line in ast.parse(source.read_text("utf-8")).body if isinstance(line, ast.Assign))
    lists = {ast.unparse(line.targets[0]): line.value for line in assignments}
    table = {"growth": ast.literal_eval(lists["rgnp"]), "recession": ast.literal_eval(lists["rec"])}
    return pd.DataFrame(table, pd.period_range("1951Q2", "1984Q4", freq="Q", name="quarter"))


def build(growth: pd.Series | None = None) -> pm.Model:
    growth = gnp()["growth"] if growth is None else growth
    with pm.Model(coords={"regime": ["slump", "boom"], "lag": range(1, ORDER + 1)}) as model:
        # The means are ordered, so that the regimes cannot swap names. Each lasts a year or more, a priori.
        mean = pm.Normal("mean", [-0.5, 1], 0.5, dims="regime", transform=pm.distributions.transforms.ordered)
        stay = pm.Beta("stay", [8, 18], 2, dims="regime")
        phi, sigma = pm.Normal("phi", 0, 0.2, dims="lag"), pm.HalfNormal("sigma", 1)
        switching = pt.switch(pt.eye(2), stay[:, None], 1 - stay[:, None])
        transition, regimes = psi.statespace.regime_histories(switching, ORDER)

        def emission(*lags: Any) -> Any:
            intercept = mean[regimes[0]] - phi @ mean[regimes[1:]]
            return pm.Normal.dist(intercept + sum(phi[j] * lag for j, lag in enumerate(lags)), sigma)

        psi.HiddenMarkov("growth", "stationary", transition, emission, order=ORDER, observed=growth)
    return model
