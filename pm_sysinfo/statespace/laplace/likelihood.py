"""The kernels of Laplace's approximation: its value with the exact gradient, and its pseudo-observations.

With the mode held still, the gradient in the system is that of the Gaussian likelihood g(ỹ). The mode moves the
value only through the determinant, by c = V l'''/2, where V is the signal's variance. And c'ŝ has the gradient of
the derivative of log g along e = hc. As log g is quadratic in ỹ, two passes give the sum of both exactly:

    log g(ỹ) + e'∇log g(ỹ) = (4 log g(ỹ + 1.5e) − log g(ỹ + 3e))/3.

The family's parameter moves l, l'' and, through l', the mode. The last needs b = Cov(s | ỹ) c, which is how far
the smoothed signal follows e.
"""

import math

from pm_sysinfo.core.arrays import Array
from pm_sysinfo.core.kernel import array_kernel, scalar_kernel
from pm_sysinfo.core.native import hot, routine
from pm_sysinfo.core.rows import at
from pm_sysinfo.statespace.laplace.densities import expand, parameter_slopes, skew
from pm_sysinfo.statespace.laplace.mode import INPUTS, Work, allocate, approximate, gaussian, kalman_address


@hot
def _add(wanted: bool, target: Array, weight: float, source: Array) -> None:
    """target += weight source, summed over time if the target is constant."""
    for step in range(len(source) if wanted else 0):
        out, entries = at(target, step), at(source, step)
        for k in range(source.size // len(source)):
            out[k] += weight * entries[k]


@routine
def _differentiate(
    kalman: int, wanted: tuple[bool, ...], inputs: tuple[Array, ...], work: Work, gradients: tuple[Array, ...]
) -> bool:
    y, parameters, family, bars = inputs[8], inputs[10], int(inputs[11][()]), work.bars
    direction, moved, response = work.step, work.prior, work.score  # Their old contents are no longer needed.
    for step in range(len(y)):
        for i in range(y.shape[1]):
            local = expand(family, y[step, i], work.signal[step, i], at(parameters, step)[i])
            direction[step, i] = response[step, i] = 0.5 * work.spread[step, i] * skew(local) * work.variance[step, i]
    for distance, weight, sign in ((1.5, 4 / 3, -1.0), (3.0, -1 / 3, 1.0)):
        for k in range(y.size):
            at(moved, 0)[k] = at(work.pseudo, 0)[k] + distance * at(direction, 0)[k]
        if gaussian(kalman, inputs, work, moved, wanted) == -math.inf:
            return False
        _add(wanted[0], gradients[0], weight, bars[0])
        _add(wanted[1], gradients[1], weight, bars[1])
        _add(wanted[2], gradients[2], weight, bars[2])
        _add(wanted[3], gradients[3], weight, bars[3])
        _add(wanted[4], gradients[4], weight, bars[4])
        _add(wanted[5], gradients[5], weight, bars[5])
        _add(wanted[6], gradients[6], weight, bars[6])
        _add(wanted[7], gradients[7], weight, bars[7])
        for k in range(y.size if wanted[8] else 0):
            at(response, 0)[k] += sign / 1.5 * at(work.variance, 0)[k] * at(bars[8], 0)[k]
    for step in range(len(y) if wanted[8] else 0):
        for i in range(y.shape[1]):
            s = work.signal[step, i]
            if not math.isnan(s):
                value, first, second = parameter_slopes(family, y[step, i], s, at(parameters, step)[i])
                at(gradients[8], step)[i] += value + response[step, i] * first + 0.5 * work.spread[step, i] * second
    return True


@scalar_kernel(f"{INPUTS}->()", constants=(8, 9, 11))
def laplace_likelihood(
    fixed: int, wanted: tuple[bool, ...], inputs: tuple[Array, ...], gradients: tuple[Array, ...]
) -> float:
    """Laplace's approximation to log p(y), with NaN in y for gaps. It is −inf if there is no mode to be found."""
    kalman, work, backward = kalman_address(fixed), allocate(inputs), False
    loglik = approximate(kalman, inputs, work)
    for flag in wanted:
        backward |= flag
    if backward and loglik > -math.inf and not _differentiate(kalman, wanted, inputs, work, gradients):
        return -math.inf
    return loglik


@array_kernel(f"{INPUTS}->(),(n,p),(n,p),(n,p)")
def pseudo_observations(fixed: int, inputs: tuple[Array, ...], outputs: tuple[Array, ...]) -> None:
    """The approximate log likelihood, the signal's mode, and the pseudo-observations with their variances.

    In gaps the mode and the pseudo-observations are NaN, and the variances zero. With no mode all are NaN.
    """
    work = allocate(inputs)
    outputs[0][()] = loglik = approximate(kalman_address(fixed), inputs, work)
    for out, result in ((outputs[1], work.signal), (outputs[2], work.pseudo), (outputs[3], work.variance)):
        for k in range(out.size):
            at(out, 0)[k] = at(result, 0)[k] if loglik > -math.inf else math.nan
