"""The best Gaussian or t for a log density, by L-BFGS on a fixed set of draws.

Fixed draws make the ELBO a smooth, deterministic function. Its optimum overfits them, so the search is
repeated on four times as many fresh draws until that gains next to nothing.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import scipy.linalg
import scipy.optimize
import scipy.special

from pm_sysinfo.core.arrays import Array
from pm_sysinfo.inference.gaussian import Gaussian
from pm_sysinfo.inference.objective import Nodes, Problem, StudentProblem, Target
from pm_sysinfo.inference.student import Student

# The last round's gain, in nats, is about five times what the result still lacks.
_ENOUGH, _ENOUGH_PER_PARAMETER = 0.03, 5e-4
_FIRST_DRAWS, _LEAST_DRAWS, _MOST_DRAWS, _MOST_NUMBERS = 32, 128, 40_000, 2**25
_MOST_ITERATIONS = 3000
_PROBES, _PROBED = np.geomspace(6, 200, 6), 20  # distances in sds, and coordinates
# Where a scale is exp(x), any t's ELBO is strictly −inf, through tails that no draw reaches. This much is left out.
_IGNORED_TAIL = 1e-7


class Optimum(NamedTuple):
    distribution: Any  # of the start's type
    converged: bool


def maximise_elbo(
    target: Target, start: Gaussian | Student, rng: np.random.Generator, report: Callable[[str], None]
) -> Optimum:
    """Improve ``start`` within its family: diagonal, dense or t."""
    is_student, core = isinstance(start, Student), start.core if isinstance(start, Student) else start
    size = len(core.mean)
    enough = max(_ENOUGH, _ENOUGH_PER_PARAMETER * size)
    # A dense scale needs more antithetic pairs than dimensions, or the ELBO has no maximum.
    count = (_FIRST_DRAWS if core.is_diagonal else max(_FIRST_DRAWS, 4 * size)) * (4 if is_student else 1)
    current, first = start, True
    while True:
        report(f"optimising on {count:,} draws")
        nodes = _balanced_normals(count, size, rng, far=is_student)
        current, gain, finished = _optimise(target, current, nodes, tight=first and not is_student)
        if finished and not first and count >= _LEAST_DRAWS and gain < enough:
            return Optimum(current, True)
        # Draws that still land where the density is zero mean a wall: more of them only press on it harder.
        if np.isinf(gain) and count >= _LEAST_DRAWS:
            return Optimum(current, False)
        count, first = 4 * count, False
        if count > _MOST_DRAWS or count * size > _MOST_NUMBERS:
            return Optimum(current, False)


def rough_start(
    target: Target, points: Array, rng: np.random.Generator, tight: bool, rival: Gaussian | None = None
) -> Gaussian:
    """The best of cheap diagonal fits, one from each row of ``points``, and any ``rival``."""
    nodes = _balanced_normals(8, points.shape[1], rng)
    fits: list[Gaussian] = [_optimise(target, Gaussian(x, np.full(len(x), 0.1)), nodes, tight)[0] for x in points]
    fits += [rival] if rival else []
    return max(fits, key=lambda fit: target(fit.place(nodes.z))[0].mean() + fit.entropy)


def hints_at_other_modes(target: Target, fit: Gaussian) -> bool:
    """Whether the density rises again, going out from a diagonal fit along one of its first coordinates."""
    z = (np.append(_PROBES, -_PROBES)[:, None, None] * np.eye(min(len(fit.mean), _PROBED), len(fit.mean))).reshape(
        -1, len(fit.mean)
    )
    with np.errstate(all="ignore"):
        values, scores = target(fit.place(z))
        return bool((np.isfinite(values) & (np.where(z, scores * z, 0).sum(1) > 0)).any())


def _balanced_normals(count: int, size: int, rng: np.random.Generator, far: bool = False) -> Nodes:
    """Normal draws with exact first and second moments, so that a Gaussian target is fitted exactly.

    With ``far``, their lengths are stratified and reach well into the tail, which sets a t's degrees of freedom.
    """
    pairs, z = count // 2, np.empty((count, size))
    half, weights = rng.standard_normal(out=z[:pairs]), np.full(pairs, 1 / pairs)
    if far:
        edges = np.linspace(_IGNORED_TAIL ** (1 / 3), 1, pairs + 1) ** 3
        weights, squares = np.diff(edges), scipy.special.chdtri(size, (edges[1:] + edges[:-1]) / 2)
        half *= (np.sqrt(squares) / np.linalg.norm(half, axis=1))[:, None]
    if pairs >= 2 * size:
        root = np.linalg.cholesky((half.T * weights) @ half)
        half[:] = scipy.linalg.solve_triangular(root, half.T, lower=True, check_finite=False).T
    else:
        half /= np.sqrt(np.einsum("i,ij,ij->j", weights, half, half))
    np.negative(half, out=z[pairs:])
    return Nodes(z, np.tile(weights / 2, 2))


def _optimise(target: Target, start: Any, nodes: Nodes, tight: bool) -> tuple[Any, float, bool]:
    """The optimum for these draws, its gain over ``start``, and whether the search ended by itself."""
    kind = StudentProblem if isinstance(start, Student) else Problem
    problem, gain = kind(target, start, nodes), 0.0
    for _ in range(20):
        if problem.is_finite:
            break
        problem, gain = kind(target, problem.narrower(), nodes), np.inf
    else:
        raise ValueError("The log density is not finite around the starting point. Check it with model.debug().")

    # In a diagonal fit a long narrow ridge shows only in small gradients, so the first, cheap round follows those.
    is_diagonal, iterations = problem.base.is_diagonal, 0
    slight = (1e-5 if tight else 2e-2) if is_diagonal else 0.06 / np.sqrt(problem.length)
    while True:
        if not is_diagonal and (last_step := problem.last_step()):
            return last_step[0], gain + last_step[1], True
        result = scipy.optimize.minimize(
            problem.scaled_loss,
            np.zeros(problem.length),
            jac=True,
            method="L-BFGS-B",
            bounds=problem.bounds(),
            callback=problem.stop_if_rescaled,
            options={
                "maxcor": 30,
                "gtol": slight * problem.unit,
                "ftol": 1e-11 if tight else 1e-6,
                "maxiter": _MOST_ITERATIONS - iterations,
            },
        )
        current, gain = problem.member(problem.best), gain - problem.least
        iterations += max(result.nit, 10)
        # L-BFGS also stops when its memory has gone stale, so only a restart that gains little is the end.
        finished = result.status != 1 and (-problem.least < 1e-3 or (result.status == 0 and -problem.least < 1))
        if finished or iterations >= _MOST_ITERATIONS:
            return current, gain, finished
        problem = kind(target, current, nodes)
