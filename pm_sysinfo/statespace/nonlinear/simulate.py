"""Draws from the true model: its paths, and a particle filter's estimates of its likelihood."""

import math

import numpy as np

from pm_sysinfo.core.arrays import Array
from pm_sysinfo.core.kernel import array_kernel
from pm_sysinfo.core.linalg import read, write
from pm_sysinfo.core.native import hot, routine
from pm_sysinfo.core.rows import Rows, at, keep_alive, padded, row
from pm_sysinfo.statespace.nonlinear.machine import (
    DENSITY,
    MODEL,
    MOVE,
    SEE,
    Model,
    is_gap,
    is_valid,
    run,
    site_at,
    steps_seen,
)
from pm_sysinfo.statespace.nonlinear.moments import factorise
from pm_sysinfo.statespace.particles import reweigh


@routine
def _root(cov: Array) -> Array:
    """U with U'U = cov."""
    n = len(cov)
    memory, root = np.zeros(2 * n * (n + 8) + 8), np.zeros((n, n))
    rows = padded(memory, n, 0)
    read(rows, at(cov, 0), n, n)
    factorise(row(rows, n), rows, n)
    write(at(root, 0), 1.0, row(rows, n), n, n)
    keep_alive(memory)
    return root


@hot
def _add_noise(x: Rows, root: Array) -> None:
    for k in range(len(root)):
        normal = np.random.standard_normal()  # noqa: NPY002 (Numba's own generator, seeded by the kernel)
        for j in range(k, len(root)):
            x[j] += normal * root[k, j]


@array_kernel(f"{MODEL},(),(),(n,m)->(n,m),(n,p)")
def simulate(model: Model, outputs: tuple[Array, ...]) -> None:
    """States and observations, given a seed, a flag for Gaussian observations, and states that are known or NaN.

    The data give only the shapes. Without the flag the observations are left for the caller to draw.
    """
    (states, y), known, m = outputs, model[10], len(model[5])
    if not is_valid(model[:8]):
        states.fill(np.nan)
        y.fill(np.nan)
        return
    np.random.seed(int(model[8][()]))  # noqa: NPY002
    noise, process, initial, joint = _root(model[3]), _root(model[4]), _root(model[6]), np.empty((1, m + y.shape[1]))
    for t in range(len(y)):
        x, given = at(states, t), not math.isnan(known[t, 0])
        if given or t == 0:
            for i in range(m):
                x[i] = known[t, i] if given else model[5][i]
        else:
            run(site_at(t - 1, model, model[1:]), MOVE, at(states, t - 1), x, x)
        if not given:
            _add_noise(x, process if t else initial)
        if model[9][()]:
            run(site_at(t, model, model[1:]), SEE, x, x, at(joint, 0))
            for j in range(y.shape[1]):
                y[t, j] = joint[0, m + j]
            _add_noise(at(y, t), noise)


@array_kernel(f"{MODEL},(),()->()")
def particle_filter(model: Model, outputs: tuple[Array, ...]) -> None:
    """The log of the bootstrap filter's unbiased estimate of p(y), given a seed and the number of particles."""
    number, m, total = int(model[9][()]), len(model[5]), outputs[0]
    if not is_valid(model[:8]):
        total[()] = -math.inf
        return
    np.random.seed(int(model[8][()]))  # noqa: NPY002
    process, initial, result = _root(model[4]), _root(model[6]), np.empty((1, 1))
    old, new, ancestors = np.empty((number, m)), np.empty((number, m)), np.empty(number, np.int64)
    log_weights, scratch, resampled = np.zeros(number), np.empty(number), False
    for t in range(steps_seen(model[7])):
        before, site = site_at(max(t - 1, 0), model, model[1:]), site_at(t, model, model[1:])
        old, new, gap = new, old, is_gap(site.y)
        for k in range(number):
            x = at(new, k)
            if t:
                run(before, MOVE, at(old, ancestors[k] if resampled else k), x, x)
            else:
                for i in range(m):
                    x[i] = model[5][i]
            _add_noise(x, process if t else initial)
            if not gap:
                run(site, DENSITY, x, x, at(result, 0))
                log_weights[k] += result[0, 0]
        term, resampled = reweigh(log_weights, ancestors, scratch, np.random.random())  # noqa: NPY002
        total[()] += term
        if term == -math.inf:
            break
    keep_alive((old, new, result))
