"""A particle filter that draws from Laplace's approximation, and so needs few particles.

The approximation is a Gaussian Markov chain. Particles follow its law given all the data, as deviations from the
mode, and are weighted by what the quadratic leaves out of each observation's log density. The mean weight is an
unbiased estimate of the true likelihood over the approximate one.

A square-root information filter, run backwards, gives that law. With shocks w ~ N(0, I) to the signal and the next
state, a step's QR factorisation leaves rows (A B) with Aw + Bx ~ N(0, I) given the state x, and rows U with
−log p(data from here on | x) = ‖Ux‖²/2. A flat start is one more shock, which has no prior row.
"""

import math
from typing import Any

import numba
import numpy as np

from pm_sysinfo.core.arrays import Array
from pm_sysinfo.core.loops import add_multiple
from pm_sysinfo.core.native import compile_native, hot, routine
from pm_sysinfo.core.rows import Rows, at, keep_alive, row, size
from pm_sysinfo.statespace.laplace.densities import expand, remainder
from pm_sysinfo.statespace.particles import reweigh

# A diffuse direction that the data never see gets this much information, relative to the others', to be drawn at all.
_UNSEEN = 1e-9


def log_ratios(inputs: list[Array], mode: Array, variance: Array, particles: int, runs: int, rng: Any) -> Array:
    """Logs of ``runs`` estimates of that ratio, for one series, from what `pseudo_observations` takes and gives."""
    t, z, q, h, _, _, _, cov, y, diffuse, parameters, family = inputs
    start = np.concatenate([np.eye(len(diffuse))[:, diffuse != 0], root_of(cov)], -1)
    arrays = tuple(np.array(x, order="C") for x in (t, z, root_of(q), root_of(h), start, y, parameters, mode, variance))
    arguments = arrays, int(family), np.count_nonzero(diffuse), particles, runs, rng
    return compile_native(_filter, tuple(map(numba.typeof, arguments))).compiled.entry_point(*arguments)


def root_of(cov: Array) -> Array:
    """R with RR' = cov, less the columns that are always zero."""
    if cov.shape[-1] == 1:
        root = np.sqrt(cov) * np.eye(cov.shape[-2])
    else:
        sd = np.sqrt(np.diagonal(cov, axis1=-2, axis2=-1))[..., None]
        values, vectors = np.linalg.eigh(np.divide(cov, sd * sd.mT, out=np.zeros(cov.shape), where=sd * sd.mT > 0))
        root = sd * vectors * np.sqrt(np.where(values > 1e-14, values, 0))[..., None, :]
    return root[..., root.any(axis=tuple(range(root.ndim - 1)))]


@hot
def _absorb(triangle: Rows, new: Rows) -> None:
    """Add a row to a QR factor by Givens rotations, which leave the row zero."""
    for j in range(size(triangle)):
        if new[j] != 0.0:
            length = math.sqrt(triangle[j, j] ** 2 + new[j] ** 2)
            cos, sin = (triangle[j, j] / length, new[j] / length) if length > 0.0 else (1.0, 0.0)
            for k in range(j + 1, size(triangle)):
                triangle[j, k], new[k] = cos * triangle[j, k] + sin * new[k], cos * new[k] - sin * triangle[j, k]
            triangle[j, j], new[j] = length, 0.0


@hot
def _add_product(out: Rows, column: int, weights: Rows, first: int, matrix: Rows, count: int) -> None:
    """out[column:] += weights[first : first + count] @ matrix."""
    for j in range(count):
        for k in range(size(matrix) if weights[first + j] != 0.0 else 0):
            out[column + k] += weights[first + j] * matrix[j, k]


@routine
def _conditionals(arrays: tuple[Array, ...], flat: int) -> tuple[Array, Array]:
    """The rows (A B) of each step, for the signal's shocks and then the state's, and the rows A of the start."""
    t, z, process, noise, start, y, _, mode, variance = arrays
    (n, p), m, own, starts = y.shape, t.shape[1], noise.shape[2], start.shape[1]
    shocks = own + process.shape[2]
    width = shocks + m
    steps, factors, memory = np.empty((n, shocks, width)), np.zeros((2, width, width)), np.zeros((1, width + starts))
    new = at(memory, 0)
    for step in range(n - 1, -1, -1):
        triangle, later = at(factors, step & 1), at(factors, 1 - (step & 1))
        for j in range(width):
            for k in range(width):
                triangle[j, k] = 1.0 if j == k and j < shocks else 0.0
        for j in range(shocks, width):
            _add_product(new, own, row(later, j), shocks, at(process, step), m)
            _add_product(new, shocks, row(later, j), shocks, at(t, step), m)
            _absorb(triangle, new)
        for i in range(p):
            if not math.isnan(mode[step, i]):
                for k in range(own):
                    new[k] = at(noise, step)[i, k] / math.sqrt(variance[step, i])
                for k in range(m):
                    new[shocks + k] = at(z, step)[i, k] / math.sqrt(variance[step, i])
                _absorb(triangle, new)
        for k in range(shocks * width):
            at(steps, step)[k] = triangle[k]

    first = np.zeros((1, starts, starts))
    for j in range(flat, starts):
        first[0, j, j] = 1.0
    for j in range(shocks, width):
        for i in range(m):
            for k in range(starts):
                new[k] += factors[0, j, shocks + i] * start[i, k]
        _absorb(at(first, 0), new)
    for j in range(flat):
        seen = 0.0
        for i in range(m):
            for k in range(shocks, width):
                seen += (factors[0, k, shocks + i] * start[i, j]) ** 2
        new[j] = _UNSEEN * math.sqrt(seen) if seen else 1.0
        _absorb(at(first, 0), new)
    keep_alive(memory)
    return steps, first


@hot
def _accumulate(out: Array, weights: Rows, first: int, last: int, source: Array, shift: int) -> None:
    """out += Σ weights[k] source[k + shift], for k from first to last."""
    for k in range(first, last):
        if weights[k] != 0.0:
            add_multiple(out, source[k + shift], weights[k])


@routine
def _draw(values: Array, rows: Rows, count: int, rng: Any) -> None:
    """Draw the first ``count`` rows of ``values`` given the others, by back-substitution."""
    for j in range(count - 1, -1, -1):
        for k in range(values.shape[1]):
            values[j, k] = rng.standard_normal()
        _accumulate(values[j], row(rows, j), j + 1, size(rows), values, 0)
        for k in range(values.shape[1]):
            values[j, k] *= -1.0 / rows[j, j]


def _filter(arrays: tuple[Array, ...], family: int, flat: int, particles: int, runs: int, rng: Any) -> Array:
    t, z, process, noise, start, y, parameters, mode, variance = arrays
    (n, p), m, own = y.shape, t.shape[1], noise.shape[2]
    shocks, (steps, first) = own + process.shape[2], _conditionals(arrays, flat)
    values, following = np.zeros((shocks + m, particles)), np.zeros((m, particles))  # a column a particle
    initial, shift, scratch = np.zeros((start.shape[1], particles)), np.zeros(particles), np.zeros(particles)
    ancestors, results = np.zeros(particles, np.int64), np.zeros(runs)
    for run in range(runs):
        log_weights, resampled = np.zeros(particles), False
        _draw(initial, at(first, 0), len(initial), rng)
        for j in range(m):
            following[j].fill(0.0)
            for k in range(len(initial)):
                add_multiple(following[j], initial[k], start[j, k])
        for step in range(n):
            for j in range(m):
                for k in range(particles):
                    values[shocks + j, k] = following[j, ancestors[k] if resampled else k]
            _draw(values, at(steps, step), shocks, rng)
            for i in range(p):
                if not math.isnan(mode[step, i]):
                    shift.fill(0.0)
                    _accumulate(shift, row(at(noise, step), i), 0, own, values, 0)
                    _accumulate(shift, row(at(z, step), i), 0, m, values, shocks)
                    local = expand(family, y[step, i], mode[step, i], at(parameters, step)[i])
                    for k in range(particles):
                        log_weights[k] += remainder(local, shift[k]) + 0.5 / variance[step, i] * shift[k] ** 2
            following.fill(0.0)
            for j in range(m):
                _accumulate(following[j], row(at(process, step), j), 0, shocks - own, values, own)
                _accumulate(following[j], row(at(t, step), j), 0, m, values, shocks)
            term, resampled = reweigh(log_weights, ancestors, scratch, rng.random())
            results[run] += term
    keep_alive(first)
    keep_alive(steps)
    return results
