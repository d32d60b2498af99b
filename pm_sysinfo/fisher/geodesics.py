"""The shortest path between two points under any metric, as a polynomial of least energy ∫ u′ᵀG(u)u′ dt."""

from collections.abc import Callable

import numpy as np
from numpy.polynomial import Chebyshev, legendre
from scipy.linalg import cho_solve

from pm_sysinfo.core.arrays import Array

type Metric = Callable[[Array], Array]  # from points (N, P) to matrices (N, P, P)

_DEGREES, _MOST_STEPS, _MEMORY = (4, 8, 16, 32, 64, 128), 150, 12


class NotConverged(RuntimeError):
    """No geodesic was found to the accuracy that was asked for."""


class _Curves:
    """The line from ``start`` to ``end``, plus polynomials that vanish at both, with coefficients (count, P)."""

    def __init__(self, metric: Metric, start: Array, end: Array, count: int) -> None:
        self.metric, self.start, self.end, self.count = metric, start, end, count
        nodes, weights = legendre.leggauss(3 * count // 2 + 4)
        self.times, self.weights = (nodes + 1) / 2, weights / 2
        self.values, self.slopes = self.basis(self.times)

    def basis(self, times: Array) -> tuple[Array, Array]:
        """Integrals of Legendre polynomials, and the polynomials."""
        table = legendre.legvander(2 * times - 1, self.count + 1)
        return (table[:, 2:] - table[:, :-2]) / (4 * np.arange(1, self.count + 1) + 2), table[:, 1:-1]

    def at(self, coefficients: Array, times: Array | None = None) -> tuple[Array, Array]:
        """Positions and velocities, by default at the quadrature nodes."""
        values, slopes = (self.values, self.slopes) if times is None else self.basis(times)
        line = self.start + np.outer(self.times if times is None else times, self.end - self.start)
        return line + values @ coefficients, self.end - self.start + slopes @ coefficients

    def squared_speeds(self, coefficients: Array, times: Array | None = None) -> Array:
        points, velocities = self.at(coefficients, times)
        return np.einsum("ni,nij,nj->n", velocities, self.metric(points), velocities)

    def linearise(self, coefficients: Array) -> tuple[float, Array, Array]:
        """The energy, its gradient, and R with RᵀR its Hessian but for the curvature, which makes it definite."""
        points, velocities = self.at(coefficients)
        metric = self.metric(points)
        momenta = np.einsum("nij,nj->ni", metric, velocities)
        energy = self.weights @ (momenta * velocities).sum(1)
        slopes = _differences(self.metric, points, metric, np.sqrt(energy))
        pushed = np.einsum("nkij,nj->nki", slopes, velocities)
        forces = np.einsum("nki,ni->nk", pushed, velocities)
        gradient = (self.slopes.T * self.weights) @ (2 * momenta) + (self.values.T * self.weights) @ forces
        christoffel = (np.einsum("nkij,nk->nij", slopes, velocities) + pushed.mT - pushed) / 2
        root = np.linalg.cholesky(metric)
        rows = np.einsum("nm,nji->nimj", self.slopes, root)
        rows += np.einsum("nm,nij->nimj", self.values, np.linalg.solve(root, christoffel))
        rows *= np.sqrt(2 * self.weights)[:, None, None, None]
        return energy, gradient.ravel(), np.asarray(np.linalg.qr(rows.reshape(points.size, -1), mode="r"))


def _differences(metric: Metric, points: Array, here: Array, length: float) -> Array:
    """∂G/∂uₖ as (N, k, P, P). Steps are a share of the path's length, so units do not matter."""
    count, size = points.shape
    scales = np.sqrt(np.diagonal(here, axis1=1, axis2=2))
    steps, slopes = 1e-5 * length / scales, np.full((count, size, size, size), np.nan)
    node, axis = np.indices((count, size)).reshape(2, -1)
    for _ in range(30):
        step = np.maximum(steps[node, axis], 4 * np.spacing(abs(points[node, axis])))
        up, down = (points[node] + sign * step[:, None] * np.eye(size)[axis] for sign in (1, -1))
        above, below = metric(np.concatenate([up, down])).reshape(2, -1, size, size)
        slopes[node, axis] = (above - below) / (up - down).sum(1)[:, None, None]
        # Where the metric is tiny, a short step in it is a long one in the coordinates.
        change = (abs(above - here[node]) + abs(below - here[node])) / scales[node, None] / scales[node, :, None]
        long = ~(change.max((1, 2)) < 3e-3)
        node, axis = node[long], axis[long]
        if not long.any():
            break
        steps[node, axis] /= 30
    return slopes


def _relax(curves: _Curves, coefficients: Array, tolerance: float) -> tuple[Array, bool]:
    """L-BFGS, from a new approximate Hessian at every step. Returns the coefficients, and if they are a minimum."""
    pairs: list[tuple[Array, Array]] = []
    energy, gradient, root = curves.linearise(coefficients)
    for _ in range(_MOST_STEPS):
        if not (np.isfinite(root).all() and np.isfinite(gradient).all()):
            break
        if gradient @ cho_solve((root, False), gradient) < 1e-3 * tolerance * energy:
            return coefficients, True
        step, shares = -gradient, []
        for move, change in reversed(pairs):
            shares.append(move @ step / (move @ change))
            step = step - shares[-1] * change
        step = cho_solve((root, False), step)
        for move, change in pairs:
            step += (shares.pop() - change @ step / (move @ change)) * move
        for _ in range(30):
            trial = coefficients + step.reshape(coefficients.shape)
            squares = curves.squared_speeds(trial)
            if (squares > 0).all() and curves.weights @ squares <= energy + 0.1 * gradient @ step:
                break
            step /= 2
        else:
            break
        try:
            previous, (energy, gradient, root) = gradient, curves.linearise(trial)
        except np.linalg.LinAlgError:
            break
        coefficients, change = trial, gradient - previous
        pairs = [*pairs[-_MEMORY:], (step, change)] if step @ change > 0 else []
    return coefficients, False


def _evenly(curves: _Curves, coefficients: Array, shares: Array) -> tuple[float, Array]:
    """The length, on other nodes than those that the curve was fitted to, and the points at ``shares`` of it."""
    speed = Chebyshev.interpolate(
        lambda times: np.sqrt(curves.squared_speeds(coefficients, times)), 4 * curves.count + 16, domain=(0, 1)
    )
    travelled, lower, upper = speed.integ(lbnd=0), np.zeros(len(shares)), np.ones(len(shares))
    length = float(travelled(1.0))
    for _ in range(50):
        middle = (lower + upper) / 2
        short = travelled(middle) < shares * length
        lower, upper = np.where(short, middle, lower), np.where(short, upper, middle)
    return length, curves.at(coefficients, lower)[0]


@np.errstate(all="ignore")
def solve(metric: Metric, start: Array, end: Array, shares: Array, tolerance: float) -> tuple[float, float, Array]:
    """The length of the geodesic, an estimate of its error, and the points (len(shares), P) at those shares of it.

    The degree doubles until the length changes by less than ``tolerance`` of itself. ``metric`` may be NaN where it is
    not defined. Raises `numpy.linalg.LinAlgError` if it is singular on the straight line, and `NotConverged`.
    """
    if np.array_equal(start, end):
        return 0.0, 0.0, np.tile(start, (len(shares), 1))
    coefficients, length, change = np.zeros((0, len(start))), np.nan, np.nan
    for count in _DEGREES:
        curves, settled = _Curves(metric, start, end, count), True
        coefficients = np.pad(coefficients, ((0, count - len(coefficients)), (0, 0)))
        if len(start) > 1:  # In one dimension there is only one way to go.
            try:
                coefficients, settled = _relax(curves, coefficients, tolerance)
            except np.linalg.LinAlgError:
                if not coefficients.any():
                    raise
                break
        previous, (length, points) = length, _evenly(curves, coefficients, shares)
        change = abs(length - previous)
        if settled and change <= tolerance * length:
            return length, change, points
    raise NotConverged(
        f"The geodesic did not converge to {tolerance:g} of its length. The last was {length:.6g}, after a change "
        f"of {change:.2g}. The points may be too far apart, or the shortest path may run into the edge of a range."
    )
