"""The kernel: integrate each chain of a plan forwards, find the posterior backwards, and refine until it holds."""

import math

import numpy as np

from pm_sysinfo.core.arrays import Array
from pm_sysinfo.core.kernel import scalar_kernel
from pm_sysinfo.core.native import routine
from pm_sysinfo.core.panels import Store, failed, open_store
from pm_sysinfo.core.quadrature import finish, log_density, pull_density
from pm_sysinfo.core.survey import survey
from pm_sysinfo.kl.order.ladder import find, pull_ladder, pull_span, sort_distinct, span
from pm_sysinfo.kl.order.layout import (
    COLUMNS,
    CONSTANT,
    EVENTS,
    HEADER,
    LENGTH,
    LOW,
    OUTSIDE,
    POINTS,
    POWER,
    SIZE,
    listed,
)
from pm_sysinfo.kl.order.links import link
from pm_sysinfo.kl.order.nodes import MESSAGE, POSTERIOR, lay_grid, pull_grid
from pm_sysinfo.kl.order.refine import refine
from pm_sysinfo.kl.order.windows import first_cuts

_TOLERANCE, _MOST_PASSES, _MOST_CUTS, _CAPACITY = 1e-7, 40, 160, 512


@routine
def _integrate(store: Store, whole: Array, chain: Array) -> float:
    """One chain's log likelihood. Its gradient, not yet finished, goes to the store's, which must be zero."""
    count = int(chain[EVENTS])
    events, cuts, used = np.empty((count, COLUMNS)), np.empty((count, _MOST_CUTS)), np.zeros(count, np.int64)
    for k in range(count * COLUMNS):
        events[k // COLUMNS, k % COLUMNS] = chain[HEADER + k]
    first_cuts(store, whole, chain, events, cuts, used)
    passes = 0
    while True:
        before = after = 0
        for e in range(count):
            used[e] = sort_distinct(cuts[e, : used[e]]) if used[e] else 0
            before += used[e]
            if used[e] == 1:
                return -np.inf
        grid, ladder = lay_grid(store, whole, chain, events, cuts, used)
        cells = len(ladder.gradients)
        for e in range(1, count):
            link(grid, ladder, e, int(events[e, POWER]), False)
        # The masses add up to 1 only within the quadrature's error, which n would magnify.
        value = chain[CONSTANT] + grid.nodes[-1, MESSAGE, 0] - chain[SIZE] * span(ladder.masses, 0, cells)
        if failed(store) or not abs(value) < np.inf:
            return -np.inf
        grid.nodes[-1, POSTERIOR, 0] = 1.0
        for e in range(count - 1, 0, -1):
            link(grid, ladder, e, int(events[e, POWER]), True)
        # Far from the data, rounding alone is worth more than the tolerance.
        error, passes = (
            refine(
                store,
                chain,
                events,
                grid,
                ladder,
                cuts,
                used,
                _TOLERANCE + min(1e-9 * abs(value), 1e-2) + 1e-14 * abs(value),
            ),
            passes + 1,
        )
        for e in range(count):
            after += used[e]
        hopeless = passes >= 10 and error > 0.1 and value < -1e5
        if after == before or passes == _MOST_PASSES or hopeless:
            break
    # Far from the data a rough value must do: a sampler that starts there needs a slope to follow.
    if error > 1e-4 and value > -2000:
        return -np.inf

    if chain[OUTSIDE]:
        low, high = find(ladder.marks, events[1, LOW]), find(ladder.marks, events[-2, LOW])
        outside = np.logaddexp(span(ladder.masses, 0, low), span(ladder.masses, high, cells))
        pull_span(ladder, 0, low, outside, chain[OUTSIDE])
        pull_span(ladder, high, cells, outside, chain[OUTSIDE])
        value += chain[OUTSIDE] * outside
    known = listed(chain, chain, POINTS)
    if len(known):
        points, ones = np.empty(len(known)), np.empty(len(known))
        for k in range(len(known)):
            points[k], ones[k] = known[k], 1.0
        for log in log_density(store, points):
            value += log
        pull_density(store, points, ones)
    pull_grid(store, events, grid, ladder)
    pull_ladder(store, ladder)
    return value


@scalar_kernel("(j,3),(j,w),(p)->()", constants=(0, 2))
def log_likelihood(wanted: tuple[bool], inputs: tuple[Array, Array, Array], gradients: tuple[Array]) -> float:
    """The log density of a report, given a law's ``families`` and ``theta`` and a `Plan`'s array.

    It is a probability for whatever is rounded, discrete, counted or at an atom. It is −inf if the parameters are
    invalid or the integral cannot be resolved, and 0 for a plan of zeros.
    """
    families, theta, plan = inputs
    if len(plan) == 0 or plan[LENGTH] == 0:
        return 0.0
    gradient, part = gradients[0], np.zeros(theta.shape)
    store = open_store(families, theta, part, _CAPACITY)
    whole, total, start = survey(store, np.empty((0, 2))), -np.inf, 0
    while start < len(plan) and plan[start + LENGTH] > 0 and not failed(store):
        value, start = _integrate(store, whole, plan[start:]), start + int(plan[start + LENGTH])
        finish(store, whole)
        total = np.logaddexp(total, value)
        for j in range(theta.shape[0]):
            for k in range(theta.shape[1]):
                if value > -np.inf:
                    gradient[j, k] += math.exp(value - total) * (part[j, k] - gradient[j, k])
                part[j, k] = 0.0
    return -np.inf if failed(store) else total
