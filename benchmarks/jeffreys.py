"""`jeffreys_prior` on a logistic regression, beside the same prior written by hand in PyTensor."""

import time
import tracemalloc
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt

import pm_sysinfo as psi
from benchmarks.running import show
from benchmarks.workers.problem import best_seconds


def by_determinant(information: Any) -> Any:
    return pt.linalg.slogdet(information)[1] / 2


def by_cholesky(information: Any) -> Any:
    return pt.log(pt.diagonal(pt.linalg.cholesky(information))).sum()


def gradient_of(x: np.ndarray, as_data: bool, by_hand: Any) -> tuple[Any, float]:
    """The compiled value and gradient of the prior alone, and the seconds that building it took."""
    began = time.perf_counter()
    with pm.Model() as model:
        beta, design = pm.Flat("beta", shape=x.shape[1]), pm.Data("x", x) if as_data else pt.as_tensor(x)
        p = pm.math.sigmoid(design @ beta)
        pm.Bernoulli("y", p, observed=np.arange(len(x)) % 2)
        if by_hand is None:
            psi.jeffreys_prior(beta, progressbar=False)
        else:
            pm.Potential("prior", by_hand(design.T @ ((p * (1 - p))[:, None] * design)))
    prior = pm.pytensorf.rewrite_pregrad(model.logp(model.potentials))
    function = pm.pytensorf.compile(model.value_vars, [prior, pt.grad(prior, model.value_vars[0])], trust_input=True)
    point = np.linspace(-1, 1, x.shape[1]) / x.shape[1] ** 0.5
    function(point)
    return lambda: function(point), time.perf_counter() - began


def row(rows: int, columns: int, as_data: bool) -> list[str]:
    x = np.random.default_rng(0).normal(size=(rows, columns))
    (ours, building), *theirs = (gradient_of(x, as_data, way) for way in (None, by_determinant, by_cholesky))
    np.testing.assert_allclose(ours()[1], theirs[0][0]()[1], atol=1e-9)
    tracemalloc.start()
    ours()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    seconds, best = best_seconds(ours), min(best_seconds(function) for function, _ in theirs)
    figures = f"{seconds * 1e6:,.0f}", f"{best * 1e6:,.0f}", f"{seconds / best:.2f}", f"{peak / 1e6:.1f}"
    return [
        f"{rows:,} by {columns}",
        "pm.Data" if as_data else "array",
        *figures,
        f"{building:.1f}, {theirs[1][1]:.1f}",
    ]


def main() -> None:
    sizes = (79, 4), (1000, 10), (5000, 60), (100_000, 20), (1_000_000, 20)
    rows = [row(*size, as_data) for size in sizes for as_data in (False, True)]
    columns = ["Design", "Given as", "Ours, µs", "By hand, µs", "Ratio", "Our peak, MB", "Building, s: ours, by hand"]
    show("Value and gradient of Jeffreys' prior for a logistic regression", columns, rows, [])
