"""Kernels from partial autocorrelations to stationary coefficients, with their adjoints."""

import math

import numpy as np

from pm_sysinfo.core.arrays import Array
from pm_sysinfo.core.kernel import array_kernel
from pm_sysinfo.core.loops import add_product
from pm_sysinfo.core.native import routine


@routine
def _orders(partial: Array, sign: float) -> Array:
    """Row k has the coefficients of order k + 1, by the Durbin–Levinson recursion."""
    orders = np.zeros((len(partial), len(partial)))
    for k in range(len(partial)):
        orders[k, k] = partial[k] if abs(partial[k]) <= 1.0 else math.nan
        for j in range(k):
            orders[k, j] = orders[k - 1, j] + sign * orders[k, k] * orders[k - 1, k - 1 - j]
    return orders


@array_kernel("(p),(),(p),(p)->(p)")
def _levinson_pullback(inputs: tuple[Array, ...], outputs: tuple[Array, ...]) -> None:
    partial, sign, bar = inputs[0], inputs[1].item(), outputs[0]
    orders, previous = _orders(partial, sign), np.zeros(len(partial))
    for k in range(len(bar)):
        bar[k] = inputs[3][k]
    for k in range(len(bar) - 1, 0, -1):
        for j in range(k):
            previous[j] = bar[j]
            bar[k] += sign * bar[j] * orders[k - 1, k - 1 - j]
        for j in range(k):
            bar[j] += sign * partial[k] * previous[k - 1 - j]


@array_kernel("(p),()->(p)", constants=(1,), pullback=_levinson_pullback)
def levinson(inputs: tuple[Array, ...], outputs: tuple[Array, ...]) -> None:
    """(partials, sign) to the c for which 1 + sign (c₁z + c₂z² + …) has no root in the unit disc.

    It maps (−1, 1)ᵖ one to one onto all such c (Barndorff-Nielsen and Schou 1973), and gives NaN outside.
    """
    orders = _orders(inputs[0], inputs[1].item())
    for j in range(len(orders)):
        outputs[0][j] = orders[-1, j]


@routine
def _times(left: Array, right: Array) -> Array:
    out = np.zeros((left.shape[0], right.shape[1]))
    add_product(out, 1.0, left, right)
    return out


@routine
def _root(free: Array) -> Array:
    """The Cholesky factor of I + AA'."""
    root = _times(free, free.T)
    for i in range(len(root)):
        for j in range(len(root)):
            entry = root[i, j] + (1.0 if i == j else 0.0)
            for k in range(j if j <= i else 0):
                entry -= root[i, k] * root[j, k]
            root[i, j] = entry / root[j, j] if j < i else math.sqrt(entry) if j == i else 0.0
    return root


@routine
def _inverse(lower: Array) -> Array:
    """Of the lower triangle in the first columns."""
    inverse = np.zeros((len(lower), len(lower)))
    for i in range(len(lower)):
        for j in range(i + 1):
            entry = 1.0 if i == j else 0.0
            for k in range(j, i):
                entry -= lower[i, k] * inverse[k, j]
            inverse[i, j] = entry / lower[i, i]
    return inverse


@routine
def _root_back(root: Array, root_bar: Array) -> Array:
    """Twice the symmetric cotangent of the matrix that ``root`` factors."""
    inner, inverse = _times(root.T, root_bar), _inverse(root)
    for i in range(len(root)):
        for j in range(i):
            inner[j, i] = inner[i, j]
    return _times(inverse.T, _times(inner, inverse))


@routine
def _lattice(free: Array) -> tuple[Array, Array]:
    """For each order, the filters that give the whitened forward and backward errors, as k rows of lag blocks.

    With BB' = I + AA', CC' = I + A'A and S the backward filter delayed: F ← BF − AS, then G ← C⁻¹(S − A'F).
    """
    p, k, _ = free.shape
    forward, delayed = np.zeros((p + 1, k, (p + 2) * k)), np.zeros((p + 1, k, (p + 2) * k))
    for i in range(k):
        forward[0, i, i] = delayed[0, i, k + i] = 1.0
    for s in range(p):
        add_product(forward[s + 1], 1.0, _root(free[s]), forward[s])
        add_product(forward[s + 1], -1.0, free[s], delayed[s])
        inverse = _inverse(_root(free[s].T))
        backward = _times(inverse, delayed[s])
        add_product(backward, -1.0, inverse, _times(free[s].T, forward[s + 1]))
        for i in range(k):
            for j in range((p + 1) * k):
                delayed[s + 1, i, j + k] = backward[i, j]
    return forward, delayed


@array_kernel("(p,k,k),(p,k,k),(p,k,k)->(p,k,k)")
def _whittle_pullback(inputs: tuple[Array, ...], outputs: tuple[Array, ...]) -> None:
    (free, ar, ar_bar), (free_bar,) = inputs, outputs
    p, k, _ = free.shape
    forward, delayed = _lattice(free)
    forward_bar, delayed_bar, inverse = np.zeros(forward[p].shape), np.zeros(forward[p].shape), _inverse(forward[p])
    for s in range(p):
        block = _times(ar_bar[s], inverse.T)
        lead = _times(ar[s].T, block)
        for i in range(k):
            for j in range(k):
                forward_bar[i, (s + 1) * k + j] = -block[i, j]
                forward_bar[i, j] -= lead[i, j]
    for s in range(p - 1, -1, -1):
        left, right, bar = _root(free[s]), _root(free[s].T), free_bar[s]
        # The pull on the delayed filter, still delayed, is what meets `delayed[s + 1]`.
        pull = _times(_inverse(right).T, delayed_bar)
        add_product(bar, -1.0, free[s], _root_back(right, _times(pull, delayed[s + 1].T)))
        for i in range(k):
            for j in range((p + 2) * k):
                delayed_bar[i, j] = pull[i, j + k] if j < (p + 1) * k else 0.0
        add_product(bar, -1.0, forward[s + 1], delayed_bar.T)
        add_product(forward_bar, -1.0, free[s], delayed_bar)
        add_product(bar, 1.0, _root_back(left, _times(forward_bar, forward[s].T)), free[s])
        add_product(bar, -1.0, forward_bar, delayed[s].T)
        add_product(delayed_bar, -1.0, free[s].T, forward_bar)
        forward_bar = _times(left.T, forward_bar)


@array_kernel("(p,k,k)->(p,k,k)", pullback=_whittle_pullback)
def whittle(inputs: tuple[Array, ...], outputs: tuple[Array, ...]) -> None:
    """Any p matrices A, one to one, to the coefficients of a stationary VAR(p) (Ansley and Kohn 1986).

    B⁻¹A, where BB' = I + AA', are the partial autocorrelations that the VAR has under shocks of unit covariance.
    """
    p, k, _ = inputs[0].shape
    last = _lattice(inputs[0])[0][p]
    inverse = _inverse(last)
    for s in range(p):
        for i in range(k):
            for j in range(k):
                for a in range(k):
                    outputs[0][s, i, j] -= last[i, (s + 1) * k + a] * inverse[a, j]
