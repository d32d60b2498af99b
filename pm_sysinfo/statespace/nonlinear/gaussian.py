"""The extended and unscented Kalman filters, and their adjoints.

A step takes the predicted state to a joint Gaussian of state and observation, conditions that on one series at a
time, and moves the state. The adjoint keeps only each step's prediction, and computes the step again.
"""

import math
from typing import NamedTuple

import numpy as np

from pm_sysinfo.core.arrays import Array
from pm_sysinfo.core.kernel import array_kernel, scalar_kernel
from pm_sysinfo.core.linalg import CANCELLED, add, add_outer, clear, copy, dot, read, write
from pm_sysinfo.core.native import hot, routine
from pm_sysinfo.core.rows import WIDEST, Rows, at, keep_alive, padded, row
from pm_sysinfo.statespace.nonlinear.machine import MODEL, MOVE, SEE, Model, Site, is_gap, is_valid, site_at, steps_seen
from pm_sysinfo.statespace.nonlinear.moments import (
    WORK,
    cross_covariance,
    factorise,
    linearise,
    linearise_back,
    product,
    scatter,
    scatter_back,
)


class Space(NamedTuple):
    """A filter's sizes and memory. All rows have room for the states and then the series."""

    unscented: bool
    m: int
    p: int
    process: Rows
    joint: Rows
    pivots: Rows  # For each series, its row of the joint covariance when its turn came.
    errors: Rows  # For each series, its innovation then.
    bar: Rows
    joint_bar: Rows
    process_bar: Rows
    seeing: Rows
    moving: Rows
    tape: Rows  # Predicted Gaussians, of m + 1 rows each.


@routine
def _allocate(model: Model, unscented: bool, kept: int) -> tuple[Array, Space]:
    m, p = len(model[4]), len(model[3])
    wide = -(-(m + p) // WIDEST) * WIDEST
    b = wide + 1
    memory = np.zeros(((7 + 2 * WORK) * b + kept * (m + 1)) * wide + WIDEST)
    rows = padded(memory, m + p, 0)
    space = Space(
        unscented, m, p, rows, row(rows, b), row(rows, 2 * b), row(rows, 3 * b), row(rows, 4 * b), row(rows, 5 * b),
        row(rows, 6 * b), row(rows, 7 * b), row(rows, (7 + WORK) * b), row(rows, (7 + 2 * WORK) * b),
    )  # fmt: skip
    read(space.process, at(model[4], 0), m, m)
    read(space.tape, at(model[5], 0), 1, m)
    read(row(space.tape, 1), at(model[6], 0), m, m)
    _symmetrise(space.process, m)
    _symmetrise(row(space.tape, 1), m)
    return memory, space


@hot
def _symmetrise(cov: Rows, m: int) -> None:
    """Rounding leaves a part that is not symmetric, which an unstable transition would blow up."""
    for i in range(m):
        for j in range(i):
            cov[i, j] = cov[j, i] = 0.5 * (cov[i, j] + cov[j, i])


@hot
def _update(s: Space, predicted: Rows, site: Site) -> float:
    """Leave the filtered state in ``joint``, and return log p(y[t] | earlier y)."""
    m, cov, total = s.m, row(s.joint, 1), 0.0
    if is_gap(site.y):
        copy(s.joint, predicted, m + 1)
        return 0.0
    if s.unscented:
        scatter(s.joint, predicted, s.seeing, site, SEE, m, m + s.p)
    else:
        linearise(s.joint, predicted, s.seeing, site, SEE, m, m + s.p)
    for i in range(s.p):
        for j in range(s.p):
            cov[m + i, m + j] += 0.5 * (site.noise[i, j] + site.noise[j, i])
        s.errors[1, i] = CANCELLED * cov[m + i, m + i]
    for j in range(s.p):
        if not math.isnan(site.y[j]):
            pivot, variance, error = row(s.pivots, j), cov[m + j, m + j], site.y[j] - s.joint[m + j]
            if not variance > s.errors[1, j]:
                return -math.inf
            copy(pivot, row(cov, m + j), 1)
            s.errors[j], inverse = error, 1 / variance
            add(s.joint, error * inverse, pivot, 1)
            add_outer(cov, -inverse, pivot, pivot)
            total -= 0.5 * (math.log(2 * math.pi * variance) + error**2 * inverse)
    return total


@hot
def _update_back(s: Space, predicted: Rows, site: Site) -> None:
    """From ``joint_bar``, the cotangent of the filtered state, to ``bar``, that of the predicted one."""
    m, cov_bar, pivot_bar = s.m, row(s.joint_bar, 1), row(s.errors, 2)
    if is_gap(site.y):
        copy(s.bar, s.joint_bar, m + 1)
        return
    clear(row(cov_bar, m), s.p)
    for j in range(s.p - 1, -1, -1):
        if not math.isnan(site.y[j]):
            pivot = row(s.pivots, j)
            inverse = 1 / pivot[m + j]
            scaled, along = s.errors[j] * inverse, dot(s.joint_bar, pivot) * inverse
            # Half of the row's cotangent goes to the row, and half to the column.
            product(pivot_bar, -inverse, pivot, False, cov_bar, 1, m + s.p)
            variance_bar = -inverse * (dot(pivot_bar, pivot) + 0.5) + scaled * (0.5 * scaled - along)
            add(pivot_bar, 0.5 * scaled, s.joint_bar, 1)
            pivot_bar[m + j] = variance_bar
            for i in range(m + s.p):
                cov_bar[m + j, i] = cov_bar[i, m + j] = pivot_bar[i]
            s.joint_bar[m + j] = scaled - along
    for i in range(s.p):
        for j in range(s.p):
            site.noise_bar[i, j] += cov_bar[m + i, m + j]
    if s.unscented:
        scatter_back(s.bar, s.joint_bar, predicted, s.seeing, site, SEE, m, m + s.p)
    else:
        linearise_back(s.bar, s.joint_bar, predicted, s.seeing, site, SEE, m, m + s.p)
    _symmetrise(row(s.bar, 1), m)


@hot
def _predict(s: Space, predicted: Rows, site: Site) -> None:
    if s.unscented:
        scatter(predicted, s.joint, s.moving, site, MOVE, s.m, s.m)
    else:
        linearise(predicted, s.joint, s.moving, site, MOVE, s.m, s.m)
    add(row(predicted, 1), 1.0, s.process, s.m)
    _symmetrise(row(predicted, 1), s.m)


@scalar_kernel(f"{MODEL},()->()", constants=(0, 7, 8))
def log_likelihood(wanted: tuple[bool, ...], model: Model, bars: tuple[Array, ...]) -> float:
    """The filter's approximation to log p(y). The last input is 1 for the unscented filter, and 0 for the extended."""
    steps, total, differentiate = steps_seen(model[7]), 0.0, False
    for flag in wanted:
        differentiate |= flag
    if not is_valid(model[:8]):
        return -math.inf
    memory, s = _allocate(model[:8], model[8][()] > 0, steps + 1 if differentiate else 1)
    m, stride = s.m, (s.m + 1) * differentiate
    for t in range(steps):
        site = site_at(t, model, bars)
        total += _update(s, row(s.tape, t * stride), site)
        if not math.isfinite(total):
            return -math.inf
        if t + 1 < steps:
            _predict(s, row(s.tape, (t + 1) * stride), site)
    for t in range(steps - 1 if differentiate else -1, -1, -1):
        site = site_at(t, model, bars)
        _update(s, row(s.tape, t * stride), site)
        if t + 1 < steps:
            _predict(s, row(s.tape, (t + 1) * stride), site)
            add(s.process_bar, 1.0, row(s.bar, 1), m)
            if s.unscented:
                scatter_back(s.joint_bar, s.bar, s.joint, s.moving, site, MOVE, m, m)
            else:
                linearise_back(s.joint_bar, s.bar, s.joint, s.moving, site, MOVE, m, m)
        _update_back(s, row(s.tape, t * stride), site)
    write(at(bars[3], 0), 1.0, s.process_bar, m, m)
    write(at(bars[4], 0), 1.0, s.bar, 1, m)
    write(at(bars[5], 0), 1.0, row(s.bar, 1), m, m)
    keep_alive(memory)
    return total


@array_kernel(f"{MODEL},()->(n),(n,m),(n,m,m),(n,m),(n,m,m),(n,m,m)")
def moments(model: Model, outputs: tuple[Array, ...]) -> None:
    """For each step: log p(y[t] | earlier y), the filtered mean and covariance, then the predicted mean and covariance
    of the next state, and its covariance with this one, Cov(x[t], x[t + 1]). A failure makes its term NaN or −inf.
    """
    terms = outputs[0]
    if not is_valid(model[:8]):
        terms[0] = -math.inf
        return
    memory, s = _allocate(model[:8], model[8][()] > 0, 1)
    for t in range(len(terms)):
        site = site_at(t, model, model[1:])
        terms[t] = _update(s, s.tape, site)
        _predict(s, s.tape, site)
        write(at(outputs[1], t), 1.0, s.joint, 1, s.m)
        write(at(outputs[2], t), 1.0, row(s.joint, 1), s.m, s.m)
        write(at(outputs[3], t), 1.0, s.tape, 1, s.m)
        write(at(outputs[4], t), 1.0, row(s.tape, 1), s.m, s.m)
        write(at(outputs[5], t), 1.0, cross_covariance(s.moving, s.unscented, s.m), s.m, s.m)
    keep_alive(memory)


@array_kernel("(n,m),(n,m,m),(n,m),(n,m,m),(n,m,m),(n),(n,m)->(n,m)")
def draw_path(inputs: tuple[Array, ...], outputs: tuple[Array, ...]) -> None:
    """From `moments`, flags for the leading steps that are wanted, and standard normals: a joint draw of the states.

    Each state is conditioned on the next one, a component at a time, so that singular covariances do no harm.
    """
    (mean, cov, next_mean, next_cov, cross, wanted, normals), (path,) = inputs, outputs
    n, m = mean.shape
    memory = np.zeros((3 * m + 3) * (2 * m + WIDEST) + WIDEST)
    joint = padded(memory, 2 * m, 0)
    both, pivot, root = row(joint, 1), row(joint, 2 * m + 1), row(joint, 2 * m + 2)
    path.fill(np.nan)
    for t in range(n - 1, -1, -1):
        if wanted[t]:
            for i in range(m):
                joint[i], joint[m + i] = mean[t, i], next_mean[t, i]
                for j in range(m):
                    both[i, j], both[m + i, m + j] = cov[t, i, j], next_cov[t, i, j]
                    both[i, m + j] = both[m + j, i] = cross[t, i, j]
            for j in range(m if t + 1 < n and wanted[t + 1] else 0):
                if both[m + j, m + j] > 1e3 * CANCELLED * next_cov[t, j, j]:
                    copy(pivot, row(both, m + j), 1)
                    add(joint, (path[t + 1, j] - joint[m + j]) / pivot[m + j], pivot, 1)
                    add_outer(both, -1 / pivot[m + j], pivot, pivot)
            factorise(root, both, m)
            for k in range(m):
                add(joint, normals[t, k], row(root, k), 1)
            for i in range(m):
                path[t, i] = joint[i]
    keep_alive(memory)
