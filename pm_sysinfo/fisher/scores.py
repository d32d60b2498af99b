"""The information of any scalar law in its ``theta``: the outer product of the score, by quadrature."""

import math
from typing import Any

import numpy as np

from pm_sysinfo.core.arrays import Array
from pm_sysinfo.core.kernel import array_kernel
from pm_sysinfo.core.native import routine
from pm_sysinfo.core.panels import (
    DISCRETE,
    FLAGS,
    KIND,
    LOG,
    LOG_WEIGHT,
    LOWER,
    NODES,
    PARAMETERS,
    PIECE,
    RULE,
    SCORES,
    UNDECLARED,
    UPPER,
    Store,
    X,
    density_rows,
    failed,
    open_store,
    relative_error,
)
from pm_sysinfo.core.quadrature import TOLERANCE, extended, piece_rows, split
from pm_sysinfo.core.survey import survey

_STEP = 1e-4  # in standard errors of one observation


@routine
def _scores(store: Store, mesh: Array, moving: Array) -> tuple[Array, Array]:
    """The weight of each node, and the whole law's score there: (pieces, width, nodes).

    A piece's own score is centred, which is what truncation does to it. It is NaN if that changes the score of a
    family that declares no support, since its support then moves.
    """
    (pieces, width), count = store.theta.shape, len(mesh) * NODES
    x, weights, scores = np.empty(count), np.empty(count), np.zeros((pieces, width, count))
    owners, means = np.empty(count, np.int64), np.zeros((pieces, width, 2))
    for i in range(count):
        p, node = mesh[i // NODES], i % NODES
        x[i], weights[i], owners[i] = (
            store.nodes[p, X, node],
            math.exp(store.nodes[p, LOG, node]),
            store.panels[p, PIECE],
        )
        share = math.exp(store.nodes[p, LOG, node] - store.theta[owners[i], LOG_WEIGHT]) if weights[i] else 0.0
        for k in range(PARAMETERS, width if share else 0):
            score = store.nodes[p, SCORES + k - PARAMETERS, node]
            scores[owners[i], k, i] = score
            means[owners[i], k, 0] += share * score
            means[owners[i], k, 1] += share * score * score
    total = np.zeros(count) - np.inf
    for j in range(pieces if pieces > 1 else 0):
        rows = piece_rows(store, j, x)
        for i in range(count):
            own = store.theta[owners[i]]
            atom = own[LOWER] == own[UPPER] and not store.families[j, DISCRETE]
            log = (0.0 if j == owners[i] else -np.inf) if atom else rows[1, i]
            scores[j, LOG_WEIGHT, i], total[i] = log, np.logaddexp(total[i], log)
            for k in range(2, len(rows)):
                scores[j, PARAMETERS + k - 2, i] = rows[k, i] if abs(rows[k, i]) < np.inf else 0.0
    for j in range(pieces):
        for k in range(PARAMETERS, width):
            if store.families[j, FLAGS] == UNDECLARED and moving[j, k] and means[j, k, 0] ** 2 > 1e-8 * means[j, k, 1]:
                means[j, k, 0] = np.nan
        for i in range(count):
            share = math.exp(scores[j, LOG_WEIGHT, i] - total[i]) if pieces > 1 else 1.0
            for k in range(width):
                score = 1.0 if k == LOG_WEIGHT else scores[j, k, i] - means[j, k, 0]
                scores[j, k, i] = share * score if moving[j, k] and weights[i] > 0 and share > 0 else 0.0
    return weights, scores


@routine
def _lump(store: Store, mesh: Array, weights: Array, scores: Array, bound: float, sign: float) -> None:
    """Censor at ``bound``: all the nodes at or beyond it get their mean score."""
    beyond, mass = np.zeros(len(weights)), 0.0
    for i in range(len(weights)):
        beyond[i] = weights[i] * (sign * store.nodes[mesh[i // NODES], X, i % NODES] >= sign * bound)
        mass += beyond[i]
    for row in scores[: len(scores) * (mass > 0)]:
        mean = 0.0
        for i in range(len(row)):
            mean += beyond[i] / mass * row[i]
        for i in range(len(row)):
            row[i] = mean if beyond[i] else row[i]


@routine
def _integrate(families: Array, theta: Array, moving: Array, bounds: Array, out: Array) -> bool:
    """Fill ``out``, (entries, entries), and return whether it converged."""
    store = open_store(families, theta, np.zeros(theta.shape), 1024)
    # Each piece's share changes quickly wherever another piece is narrow, or ends.
    landmarks, centre = np.empty((2 + (3 * len(theta) if len(theta) > 1 else 0), 2)), np.zeros(1)
    for side in range(2):
        landmarks[side - 2, 0], landmarks[side - 2, 1] = bounds[side] - side * families[0, DISCRETE], np.inf
    for j in range(len(landmarks) // 3):
        centre[0] = density_rows(store, j, centre)[0, 0]
        landmarks[3 * j, 0], landmarks[3 * j, 1] = centre[0], 0.4 * math.exp(-density_rows(store, j, centre)[1, 0])
        for k in LOWER, UPPER:
            landmarks[3 * j + k, 0], landmarks[3 * j + k, 1] = theta[j, k], np.inf
    mesh, shares = survey(store, landmarks), np.empty(NODES)
    while not failed(store):
        weights, wide = _scores(store, mesh, moving)
        scores = wide.reshape(len(out), len(weights))
        for side in range(2):
            _lump(store, mesh, weights, scores, bounds[side], 2.0 * side - 1)
        for a in range(len(out)):
            for b in range(a + 1):
                total = 0.0
                for i in range(len(weights) if moving.flat[a] and moving.flat[b] else 0):
                    total += weights[i] * scores[a, i] * scores[b, i]
                out[a, b] = out[b, a] = total
        first, kept = store.state[0], 0
        for p in range(len(mesh)):
            panel, total = mesh[p], 0.0
            for i in range(NODES):
                shares[i] = 0.0
                for a in range(len(out)):
                    if out[a, a] > 0:
                        shares[i] += weights[p * NODES + i] * scores[a, p * NODES + i] ** 2 / out[a, a]
                total += shares[i]
            if store.panels[panel, KIND] == RULE and total * relative_error(store, panel, shares, 1e-14) > TOLERANCE:
                split(store, panel, shares)
            else:
                mesh[kept], kept = panel, kept + 1
        if kept == len(mesh):
            return True
        mesh = extended(store, mesh, kept, first)
    return False


@routine
def _safe_step(families: Array, theta: Array, j: int, k: int, step: float) -> float:
    """Shorten ``step`` until a thousand of them either way leave the parameters valid."""
    store, centre = open_store(families, theta, np.zeros(theta.shape), 0), np.zeros(1)
    for _ in range(30):
        valid = True
        for sign in (1e3, -1e3):
            store.theta[j, k] = theta[j, k] + sign * step
            centre[0] = density_rows(store, j, centre)[0, 0]
            valid &= density_rows(store, j, centre)[1, 0] > -np.inf
        if valid:
            return step
        step /= 4
    return step * 4.0**30  # The typical point is outside the support, so this test says nothing.


@array_kernel("(j,3),(j,w),(j,w),(2),(j,w,j,w),(j,w,j,w)->(j,w)")
def _pull_back(inputs: Any, outputs: Any) -> None:
    """By central differences, each with a mesh of its own, since kinks in the density move."""
    families, theta, moving, bounds, information, bar = inputs
    (pieces, width), out = theta.shape, np.empty((theta.size, theta.size))
    for j in range(pieces):
        for k in range(width):
            if not (moving[j, k] and information[j, k, j, k] > 0) or (k == LOG_WEIGHT and pieces == 1):
                continue
            step = _STEP
            if k != LOG_WEIGHT:
                step = _safe_step(families, theta, j, k, _STEP / math.sqrt(information[j, k, j, k]))
            for sign in (1.0, -1.0):
                moved, scale = theta.copy(), 1.0
                moved[j, k] += sign * step
                if k == LOG_WEIGHT:  # The weights must still sum to 1, and the information is linear in their sum.
                    scale += math.exp(moved[j, k]) - math.exp(theta[j, k])
                    for piece in range(pieces):
                        moved[piece, k] -= math.log(scale)
                scale = scale if _integrate(families, moved, moving, bounds, out) else np.nan
                for entry in range(out.size):
                    outputs[0][j, k] += sign * scale * out.flat[entry] * bar.flat[entry] / (2 * step)


@array_kernel("(j,3),(j,w),(j,w),(2)->(j,w,j,w)", constants=(0, 2, 3), pullback=_pull_back)
def information(inputs: Any, outputs: Any) -> None:
    """Of (families, theta, which entries of theta move, the censoring bounds). NaN if it does not converge."""
    families, theta, moving, bounds = inputs
    out = outputs[0].reshape(theta.size, theta.size)
    if not _integrate(families, theta.copy(), moving, bounds, out):
        for entry in range(out.size):
            out.flat[entry] = np.nan
