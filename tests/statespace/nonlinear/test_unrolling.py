import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest

import pm_sysinfo as psi
from pm_sysinfo.core.arrays import UNCOMPILED

from .common import compiled, differences, loglik

MATRIX = np.array([[0.0, 2, 1], [3, 0.5, -1], [1, 1, 4]])
FUNCTIONS = {
    "elementary": lambda x: pt.exp(x) / (1 + x**2) - pt.sqrt(2 + pt.cos(x)) * pt.arctan2(x, 2) + (2 + x) ** x[0],
    "tanh": lambda x: pt.tanh(x * [1e-3, 1, -900]) * [1e3, 1, 1],
    "special": lambda x: pt.erf(x) + pt.gammaln(2 + x) + pt.sigmoid(x) * pt.softplus(x) + pt.log1mexp(x - 1.2),
    "branches": lambda x: pt.switch((x > 0) & ~(x > 5), pt.log(x), pt.maximum(x, -0.1)) + pt.clip(x, 0, 0.5) * abs(x),
    "whole parts": lambda x: x % 0.35 + x // 0.35 + pt.sign(x) + (3 * x).astype("int64"),
    "indexing": lambda x: pt.roll(x, 1)[::-1][[0, 0, 2]].inc(1)[1].set(x[0] ** 2),
    "joins": lambda x: pt.concatenate([x[1:], [x.mean()]]) * pt.zeros(x.shape[0])[:2].set(x[:2]) + pt.cumsum(x),
    "products": lambda x: MATRIX @ x + pt.outer(x, x).T.sum(0) + pt.einsum("ij,j,i->i", MATRIX, x, x) + x.prod(),
    "softmax": lambda x: pt.special.softmax(x, axis=0) + pt.logsumexp(x) + pt.diag(pt.diag(x)) * x.max(),
    "solve": lambda x: pt.linalg.solve(MATRIX + pt.diag(x - 0.4), x),
    "cholesky": lambda x: pt.linalg.cholesky(pt.outer(x, x) + np.eye(3)) @ x,
    "list": lambda x: [x[1], 1, x[0] * x[2]],
}
POINT = np.array([0.4, -0.3, 0.8])


@pytest.mark.parametrize("name", FUNCTIONS)
def test_functions_agree_with_pytensor(name):
    """A known first state, seen once, has the density N(y; function(state), I)."""
    y = np.array([[1.0, -2, 3]])
    with pm.Model() as model:
        start = pm.Flat("start", shape=3)
        psi.NonlinearStateSpace("y", lambda x: x, FUNCTIONS[name], 1, 1, (start, 0), method="unscented", observed=y)
    x = pt.dvector(shape=(3,))
    exact = pm.logp(pm.Normal.dist(pt.as_tensor(FUNCTIONS[name](x))), y[0]).sum()
    value, gradient = compiled(model)(POINT)
    with np.errstate(all="ignore"):
        np.testing.assert_allclose(value, exact.eval({x: POINT}, mode=UNCOMPILED), rtol=1e-13)
        expected = differences(lambda point: exact.eval({x: point}, mode=UNCOMPILED), POINT)
    np.testing.assert_allclose(gradient, expected, rtol=1e-7)


def test_what_does_not_touch_the_state_may_be_anything_and_follows_pm_data():
    def build(matrix):
        return psi.NonlinearStateSpace("y", lambda x: matrix @ x, lambda x: x[0], 1, 1, ([1, 2], 1), observed=[1.0, 3])

    with pm.Model() as model:
        build(pt.linalg.expm(pm.Data("rates", np.ones((2, 2)))))
        pm.set_data({"rates": np.diag([0.5, 0])})
    with pm.Model() as plain:
        build(np.diag(np.exp([0.5, 0])))
    np.testing.assert_allclose(loglik(model), loglik(plain))
