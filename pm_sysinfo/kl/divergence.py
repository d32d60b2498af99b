"""The kernels of `KLLikelihood`: four ways to score a law against the means of any statistic."""

import math
from typing import Any, NamedTuple

import numpy as np

from pm_sysinfo.core.arrays import Array
from pm_sysinfo.core.kernel import array_kernel, scalar_kernel
from pm_sysinfo.core.native import routine
from pm_sysinfo.core.panels import DISCRETE, LOWER, UPPER, Store, fail, failed, open_store
from pm_sysinfo.core.quadrature import finish, log_mass, pull_mass, restrict
from pm_sysinfo.core.survey import survey
from pm_sysinfo.kl.newton import cholesky, solve
from pm_sysinfo.kl.projection import Constraints, Reader, project, pull_mesh
from pm_sysinfo.kl.reach import Limits, is_exponential
from pm_sysinfo.kl.saddlepoint import log_density
from pm_sysinfo.kl.sums import of_sum

METHODS = ("saddlepoint", "large_deviation", "quadratic", "exponential")
SADDLEPOINT, LARGE_DEVIATION, QUADRATIC, EXPONENTIAL = range(4)
CAPACITY = 1024  # panels for each piece
_INPUTS = "(j,3),(j,w),(),(),(k),(k,k),(2),(2,k),(2),(l,2),()"


class Frame(NamedTuple):
    """All that the kernels need to know of the data. z(x) = whitening @ (h(x) − observed)."""

    n: Any
    observed: Any  # (k,)
    whitening: Any  # (k, k); trailing rows of zeros are statistics that were dropped
    limits: Any  # (2,): the allowed range (a, b]
    gauges: Any  # (2, k): for each side, as in `reach`
    slack: Any  # (2,)
    landmarks: Any  # (l, 2), as in `core.survey`; the first is where the data are
    noise: Any  # the rounding error of z there


@routine
def _unpack(inputs: Any, gradient: Array) -> tuple[Store, Array, Reader, Limits, Constraints]:
    families, theta, address, n, observed, whitening, allowed, gauges, slack, landmarks, rounding = inputs
    rank = 0
    for i in range(len(whitening)):
        for entry in whitening[i]:
            rank = i + 1 if entry else rank
    core, own_gauges = np.empty(2), np.empty((2, rank))
    for side in range(2):
        core[side] = -np.inf if side else np.inf
        for j in range(rank):
            own_gauges[side, j] = gauges[side, j]
    store = open_store(families, theta, gradient, CAPACITY)
    reader = Reader(
        address[()], observed.copy(), whitening[:rank].copy(), landmarks[0, 0], landmarks[0, 1], rounding[()]
    )
    limits = Limits(allowed.copy(), core, own_gauges, slack.copy())
    constraints = Constraints(n[()], np.empty((0, 4)), np.zeros((3, rank)))
    return store, survey(store, landmarks.copy()), reader, limits, constraints


@routine
def _quadratic(store: Store, whole: Array, reader: Reader, constraints: Constraints) -> float:
    """The Gaussian with the law's own mean and covariance of z."""
    mesh, nodes, tilt = project(store, whole, reader, constraints, np.zeros(0), False)
    if failed(store):
        return -np.inf
    for j in range(len(nodes.z)):
        for i in range(len(nodes.logs)):
            if abs(nodes.z[j, i]) > 1e80 and tilt.weights[i] * nodes.z[j, i] ** 2 > 1e-6 * tilt.cov[j, j]:
                fail(store)  # The variance is infinite.
    value, bars = log_density(nodes, tilt, 0.0, False)
    pull_mesh(store, mesh, bars, 1.0)
    return value


@routine
def _exponential(
    store: Store, whole: Array, reader: Reader, limits: Limits, constraints: Constraints, landmarks: Array
) -> float:
    """−nD between the densities of greatest entropy on the allowed range that have the data's and the law's means."""
    n, inside = constraints.n, restrict(store, whole, limits.allowed[0], limits.allowed[1])
    mesh, nodes, tilt = project(store, inside, reader, constraints, np.zeros(0), False)
    families, theta, means = np.zeros((1, 3)), np.zeros((1, 3)), tilt.mean.copy()
    families[0, DISCRETE], theta[0, LOWER], theta[0, UPPER] = store.families[0, DISCRETE], np.inf, -np.inf
    for row in store.theta:
        theta[0, LOWER] = max(min(theta[0, LOWER], row[LOWER]), limits.allowed[0])
        theta[0, UPPER] = min(max(theta[0, UPPER], row[UPPER]), limits.allowed[1])
    if failed(store) or not theta[0, UPPER] - theta[0, LOWER] < np.inf:
        return -np.inf
    for j in range(len(means)):
        means[j] /= n
    flat = open_store(families, theta, np.zeros((1, 3)), CAPACITY)
    even, _, of_data = project(flat, survey(flat, landmarks), reader, constraints, np.zeros(0), True)
    of_law = project(flat, even, reader, constraints, means, True)[2]
    if failed(flat) or math.isnan(cholesky(of_law.cov)):
        return -np.inf
    value = n * log_mass(store, inside) + of_data.cumulant[0] - of_law.cumulant[0]
    for j in range(len(means)):
        value -= n * of_law.multipliers[j] * means[j]
    solve(of_law.cov, means)
    bars = np.zeros(len(nodes.logs))
    for j in range(len(means)):
        for i in range(len(bars)):
            bars[i] -= n * means[j] * tilt.weights[i] * tilt.centred[j, i]
    pull_mesh(store, mesh, bars, 1.0)
    pull_mass(store, inside, n)
    return value


@scalar_kernel(f"{_INPUTS},()->()", constants=(0, *range(2, 12)))
def log_likelihood(wanted: Any, inputs: Any, gradients: Any) -> float:
    """Of (families, theta, the statistic's address, *frame, the method's place in `METHODS`).

    The log density of Σz at 0 for "saddlepoint" and "quadratic", and −nD for the others. −inf on failure.
    """
    (store, whole, reader, limits, constraints), method = _unpack(inputs[:11], gradients[0]), inputs[11][()]
    if failed(store):
        return -np.inf
    if method == QUADRATIC:
        value = _quadratic(store, whole, reader, constraints)
    elif method == EXPONENTIAL and not is_exponential(store, whole, reader):
        value = _exponential(store, whole, reader, limits, constraints, inputs[9].copy())
    else:
        value = of_sum(store, whole, reader, limits, constraints, 0.0, method == SADDLEPOINT).value
    finish(store, whole)
    return value if value < np.inf and not failed(store) else -np.inf


@array_kernel(f"{_INPUTS}->(),(k),(2)", constants=tuple(range(11)))
def nearest(inputs: Any, outputs: Any) -> None:
    """D, the multipliers of z, and the range, on which the nearest density is the law's × exp(λ·z + D).

    D is NaN on failure.
    """
    store, whole, reader, limits, constraints = _unpack(inputs, np.zeros(inputs[1].shape))
    outputs[0][()] = np.nan
    if not failed(store):
        value, ends, tilt = of_sum(store, whole, reader, limits, constraints, 0.0, False)
        outputs[0][()] = np.nan if failed(store) else -value / constraints.n
        outputs[2][0], outputs[2][1] = ends[0], ends[1]
        for j in range(len(tilt.multipliers)):
            outputs[1][j] = tilt.multipliers[j]
