"""A linear system as one joint Gaussian: the slow, obvious calculation that the kernels are tested against.

Arrays are in the kernels' layout. Everything is analytic in them, so a complex step gives exact gradients.
"""

import numpy as np
import scipy.linalg


def full(cov):
    """A covariance from its stored form, where one column is a diagonal."""
    return np.diag(cov[:, 0]) if cov.shape[1] == 1 else (cov + cov.T) / 2


def joint(t, z, q, h, c, d, mean, cov, y, diffuse):
    """States = mean + response δ + noise and y = design states + offset + noise, all steps stacked."""
    n, m = len(y), len(mean)

    def over_time(x):
        return [x[min(step, len(x) - 1)] for step in range(n)]

    shift = np.eye(n * m, dtype=np.result_type(t, float))
    for step, transition in enumerate(over_time(t)[:-1]):
        shift[(step + 1) * m : (step + 2) * m, step * m : (step + 1) * m] = -transition
    spread = np.linalg.inv(shift)
    shocks = scipy.linalg.block_diag(full(cov), *map(full, over_time(q)[:-1]))
    return (
        spread @ np.concatenate([mean, *over_time(c)[:-1]]),
        spread[:, :m][:, diffuse != 0],
        spread @ shocks @ spread.T,
        scipy.linalg.block_diag(*over_time(z)),
        np.concatenate(over_time(d)),
        scipy.linalg.block_diag(*map(full, over_time(h))),
    )


def solve(*inputs):
    """The log likelihood and the states' posterior mean and covariance, by universal kriging."""
    mean, response, cov, design, offset, noise = joint(*inputs)
    y = inputs[8].ravel()
    seen = ~np.isnan(y)
    design, residual = design[seen], (y - offset - design @ mean)[seen]
    w, d = design @ response, response.shape[1]
    bordered = np.block([[design @ cov @ design.T + noise[np.ix_(seen, seen)], w], [w.T, np.zeros((d, d))]])
    cross = np.hstack([cov @ design.T, response])
    padded = np.concatenate([residual, np.zeros(d)])
    weights = np.linalg.solve(bordered, padded)
    sign, log_det = np.linalg.slogdet(bordered)
    phase = np.log(sign * np.sign(sign.real))
    loglik = -(seen.sum() * np.log(2 * np.pi) + log_det + phase + padded @ weights) / 2
    return loglik, mean + cross @ weights, cov - cross @ np.linalg.solve(bordered, cross.T)


def smooth(*inputs):
    n, m = len(inputs[8]), len(inputs[6])
    loglik, mean, cov = solve(*inputs)
    return loglik, mean.reshape(n, m), np.einsum("titj->tij", cov.reshape(n, m, n, m))


def slope(inputs, position, direction):
    """The log likelihood's derivative along ``direction`` in one input."""
    moved = list(inputs)
    moved[position] = inputs[position] + 1e-30j * direction
    return solve(*moved)[0].imag / 1e-30


def random_inputs(rng, m, p, n, *, varying=0.0, gaps=0.0, diffuse=0.0, sparse=False):
    """A random system whose covariances are each dense, diagonal, singular or zero."""

    def steps():
        return n if rng.random() < varying else 1

    def covariance(count, size, kinds):
        kind = rng.choice(kinds)
        if kind in ("diagonal", "zero"):
            return rng.uniform(0.3, 2, (count, size, 1)) * (kind == "diagonal")
        root = rng.normal(size=(count, size, size + 2 if kind == "dense" else max(size - 1, 1)))
        return root @ root.swapaxes(1, 2) / root.shape[2]

    t = rng.normal(size=(steps(), m, m))
    if sparse:
        t = t * (rng.random((m, m)) < 0.05) + 2 * np.roll(np.eye(m), 1, axis=0)
    t *= rng.uniform(0.6, 1.0) / np.abs(np.linalg.eigvals(t)).max(axis=1)[:, None, None]
    exact = p <= m and rng.random() < 0.3
    regular, any_kind = ["dense", "diagonal"], ["dense", "diagonal", "singular", "zero"]
    y = rng.normal(size=(n, p))
    y[rng.random((n, p)) < gaps / 2] = np.nan
    y[rng.random(n) < gaps / 2] = np.nan
    mask = (rng.random(m) < diffuse) * 1.0
    known = 1 - mask[:, None]
    cov = covariance(1, m, regular if exact else any_kind)[0]
    return (
        t,
        rng.normal(size=(steps(), p, m)),
        covariance(steps(), m, regular if exact else any_kind),
        covariance(steps(), p, ["singular", "zero"] if exact else regular),
        rng.normal(size=(steps(), m)),
        rng.normal(size=(steps(), p)),
        rng.normal(size=m),
        cov * known * (known.T if cov.shape[1] > 1 else 1),
        y,
        mask,
    )
