"""The expected information of a linear Gaussian system, from the derivatives of its innovations.

Each observed value has an innovation v with variance F, and adds dF dFᵀ/2F² + E[dv dvᵀ]/F. The Kalman filter is
differentiated along every direction. Its predicted state and that state's derivatives are linear in the innovations,
which are independent, so their joint mean and covariance have a recursion too, and give the expectation exactly.

A *jet* is an array whose first axis holds a value and then its derivative along each direction. Series are taken one
at a time, and correlated noise is carried as extra states.

A value that depends on a diffuse combination that is still unknown fixes it, and adds nothing. Later innovations
are then contrasts, which no diffuse state moves, so that value's own innovation may be taken as zero.
"""

import numpy as np

from pm_sysinfo.core.arrays import Array
from pm_sysinfo.core.kernel import array_kernel
from pm_sysinfo.core.native import routine

# A response this small, relative to its terms, is rounding.
_DEPENDENT = 1e-11
# Fixing a diffuse combination from a response this small would lose more than 8 digits.
_COLLINEAR = 1e-4


@routine
def _product(matrix: Array, x: Array, rows: int) -> Array:
    """The jet of matrix @ x. The matrix is taken as padded with zeros, and has ``rows`` rows."""
    out = np.zeros((len(x), rows, x.shape[2]))
    for k in range(len(x)):
        for i in range(matrix.shape[1]):
            for j in range(matrix.shape[2]):
                value, slope = matrix[0, i, j], matrix[k, i, j]
                for column in range(x.shape[2] if value != 0.0 else 0):
                    out[k, i, column] += value * x[k, j, column]
                for column in range(x.shape[2] if k and slope != 0.0 else 0):
                    out[k, i, column] += slope * x[0, j, column]
    return out


@routine
def _transposed(x: Array, blocks: int, like: Array) -> Array:
    """Transpose each of the ``blocks`` matrices that ``x`` stacks, and give the result the first axes of ``like``."""
    rows, columns = x.shape[0] * x.shape[1] // blocks, x.shape[2]
    out = np.empty((like.shape[0], like.shape[1], rows))
    for block in range(blocks):
        for i in range(rows):
            for j in range(columns):
                out.flat[(block * columns + j) * rows + i] = x.flat[(block * rows + i) * columns + j]
    return out


@routine
def _sandwich(matrix: Array, x: Array, rows: int, blocks: int) -> Array:
    """A x Aᵀ, for the jet of a covariance (a block for each entry) or the covariance of a jet (one block)."""
    return _product(matrix, _transposed(_product(matrix, x, rows), blocks, x), rows)


@routine
def _add_covariance(cov: Array, noise: Array, first: int) -> None:
    """Add a jet, in which one column is a diagonal, to the states from ``first`` on."""
    for k in range(len(cov)):
        for i in range(noise.shape[1]):
            if noise.shape[2] == 1:
                cov[k, first + i, first + i] += noise[k, i, 0]
            for j in range(noise.shape[2] if noise.shape[2] > 1 else 0):
                cov[k, first + i, first + j] += (noise[k, i, j] + noise[k, j, i]) / 2


@routine
def _observe(
    design: Array, noise: Array, offset: Array, mean: Array, cov: Array, joint: Array, fixing: Array, out: Array
) -> None:
    """Take in one value, and add its information to ``out``.

    ``mean`` and ``joint`` are the moments of the predicted state's jet, and ``cov`` is the jet of its error's
    covariance. ``fixing`` is the gain if the value fixes a diffuse combination, and otherwise empty.
    """
    jet, states = len(cov), cov.shape[1]
    spread = _product(design, cov, 1)
    variance = _product(design, _transposed(spread, jet, cov), 1)
    # These are the moments of −dv: its mean, its covariance with the state's jet, and its own.
    shift, shared = _product(design, mean, 1), _product(design, joint, 1)
    own = _product(design, _transposed(shared, 1, joint), 1)
    gain, regular = np.zeros((jet, states)), len(fixing) == 0
    for k in range(jet):
        variance[k, 0, 0] += noise[k]
        shift[k, 0, 0] += offset[k]
    total = variance[0, 0, 0]
    for i in range(states):
        gain[0, i] = spread[0, 0, i] / total if regular else fixing[i]
        for k in range(1, jet):
            gain[k, i] = (spread[k, 0, i] - gain[0, i] * variance[k, 0, 0]) / total if regular else 0.0
            mean[k, i, 0] -= gain[0, i] * shift[k, 0, 0]
    for k in range(1, jet if regular else 0):
        for h in range(1, jet):
            out[k, h] += (variance[k, 0, 0] / total) * (variance[h, 0, 0] / total) / 2
            out[k, h] += (shift[k, 0, 0] * shift[h, 0, 0] + (own[k, 0, h] + own[h, 0, k]) / 2) / total

    # One triangle is mirrored, since nothing would damp the rounding errors that are not symmetric.
    for k in range(jet):
        for i in range(states):
            for j in range(i + 1):
                left = spread[k, 0, j] - gain[0, j] * variance[k, 0, 0]
                cov[k, i, j] = cov[k, j, i] = cov[k, i, j] - gain[0, i] * left - gain[0, j] * spread[k, 0, i]
            for h in range(k + 1):
                for j in range(states if h < k else i + 1):
                    entry = joint[k, i, h * states + j] + (total * gain[k, i] * gain[h, j] if regular else 0.0)
                    if k:
                        entry -= gain[0, i] * shared[k, 0, h * states + j]
                    if h:
                        entry += gain[0, j] * (gain[0, i] * own[k, 0, h] - shared[h, 0, k * states + i])
                    joint[k, i, h * states + j] = joint[h, j, k * states + i] = entry


@routine
def _eliminate(design: Array, responses: Array, sizes: Array, unknown: Array, gain: Array) -> float:
    """If the value fixes one of the ``unknown`` combinations of diffuse states, zero that row and fill ``gain``.

    ``responses`` are the states' to each diffuse state, and ``sizes`` the most that each has moved a value.
    Returns the share of the value's response that did not cancel, which is 0 if nothing is fixed.
    """
    count, seen = len(unknown), _product(design[:1], responses, 1)
    reach, best, pivot = np.zeros(count), 0.0, 0
    for row in range(count):
        terms = 0.0
        for j in range(count):
            reach[row] += unknown[row, j] * seen[0, 0, j]
            terms += abs(unknown[row, j]) * sizes[j]
        if abs(reach[row]) <= _DEPENDENT * terms:
            reach[row] = 0.0
        elif abs(reach[row]) > best * terms:
            best, pivot = abs(reach[row]) / terms, row
    for j in range(count if best else 0):
        share = unknown[pivot, j] / reach[pivot]
        for i in range(len(gain)):
            gain[i] += responses[0, i, j] * share
        for row in range(count):
            kept = unknown[row, j] - reach[row] * share
            unknown[row, j] = kept if abs(kept) > _DEPENDENT * abs(unknown[row, j]) else 0.0
    return best


@routine
def _flag_moving(matrix: Array, responses: Array, moving: Array) -> None:
    """Mark the directions that change what ``matrix`` does to a state that a diffuse one has reached."""
    for j in range(matrix.shape[2]):
        reached = False
        for column in range(responses.shape[2]):
            reached |= abs(responses[0, j, column]) > 0.0
        for k in range(1, len(matrix) if reached else 0):
            for i in range(matrix.shape[1]):
                if abs(matrix[k, i, j]) > 0.0:
                    moving[k] = 1.0


@array_kernel("(a,j,m,m),(b,j,p,m),(c,j,m,q),(d,j,p,h),(e,j,m),(f,j,p),(j,m),(j,m,k),(n,p),(m)->(j,j),(j),()")
def information(inputs: tuple[Array, ...], outputs: tuple[Array, ...]) -> None:
    """Of the jets of a valid system's `Arrays` (after the time axis), which values are observed, and the diffuse mask.

    The information fills all but the first row and column. It is right only if the other outputs are zero: a flag for
    each direction that changes how the diffuse states reach the data, and one for their being too nearly collinear.
    """
    t, z, q, h, c, d, start, start_cov, observed, diffuse = inputs
    out, moving, collinear = outputs
    (jet, m), (n, p), correlated = start.shape, observed.shape, h.shape[3] > 1
    states, left = m + p * correlated, 0
    for i in range(m):
        left += diffuse[i] != 0.0
    mean, cov = np.zeros((jet, states, 1)), np.zeros((jet, states, states))
    joint, responses = np.zeros((jet, states, jet * states)), np.zeros((1, states, left))
    unknown, sizes, count = np.zeros((left, left)), np.zeros(left), 0
    design, noise, offset, gain = np.zeros((jet, 1, states)), np.zeros(jet), np.zeros(jet), np.zeros(states)
    _add_covariance(cov, start_cov, 0)
    for i in range(m):
        for k in range(jet):
            mean[k, i, 0] = start[k, i]
        if diffuse[i]:
            responses[0, i, count] = unknown[count, count] = 1.0
            count += 1

    for step in range(n):
        if correlated:
            _add_covariance(cov, h[min(step, len(h) - 1)], m)
        for i in range(p):
            for k in range(jet):
                noise[k] = 0.0 if correlated else h[min(step, len(h) - 1), k, i, 0]
                offset[k] = d[min(step, len(d) - 1), k, i]
                for j in range(states):
                    design[k, 0, j] = z[min(step, len(z) - 1), k, i, j] if j < m else 1.0 * (k == 0 and j == m + i)
            for column in range(count if left else 0):
                for j in range(m):
                    sizes[column] = max(sizes[column], abs(design[0, 0, j] * responses[0, j, column]))
            if observed[step, i]:
                _flag_moving(design, responses, moving)
                share = _eliminate(design, responses, sizes, unknown, gain) if left else 0.0
                _observe(design, noise, offset, mean, cov, joint, gain[: states if share else 0], out)
                if share:
                    gain, left = np.zeros(states), left - 1
                    collinear[()] += share < _COLLINEAR
        if step < n - 1:
            transition = t[min(step, len(t) - 1)]
            if count:
                _flag_moving(transition, responses, moving)
                responses = _product(transition[:1], responses, states)
            mean = _product(transition, mean, states)
            cov, joint = _sandwich(transition, cov, states, jet), _sandwich(transition, joint, states, 1)
            _add_covariance(cov, q[min(step, len(q) - 1)], 0)
            for k in range(jet):
                for i in range(m):
                    mean[k, i, 0] += c[min(step, len(c) - 1), k, i]
