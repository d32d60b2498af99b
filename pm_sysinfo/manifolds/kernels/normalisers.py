"""Normalising constants on spheres, rotations and frames, all from one contour integral.

For Z = ∫ exp(κx₀ − Σθᵢxᵢ²) dS on the sphere in d dimensions,

    Z = 2π^(d/2) (1/2πi) ∫ exp f(z) dz,    f(z) = z + κ²/4(z + θ₀) − ½ Σ log(z + θᵢ),

along a hyperbola through the real saddle of f, by the midpoint rule. Equal θ share one term, so the cost
does not grow with d. Every kernel gives NaN for parameters that make no density.
"""

import cmath
import math

import numpy as np

from pm_sysinfo.core.arrays import Array
from pm_sysinfo.core.kernel import scalar_kernel
from pm_sysinfo.core.native import helper, hot
from pm_sysinfo.manifolds.kernels.matrices import eigh_or_nan

# The hyperbola bends by 0.5: at 0.6, large concentrations lose two more digits.
_STEP = 5.6 / 64
_TIMES = _STEP * (np.arange(64) + 0.5)
_PATH = 1j * np.sinh(_TIMES) - 0.5 * (np.cosh(_TIMES) - 1)
_VELOCITY = 1j * np.cosh(_TIMES) - 0.5 * np.sinh(_TIMES)
_NODES, _WEIGHTS = np.polynomial.legendre.leggauss(40)


@hot
def log_integral(theta: Array, counts: Array, kappa: float, theta_bar: Array) -> tuple[float, float]:
    """log Z − κ and its derivative in κ, with that in θ left in ``theta_bar``. θᵢ holds for countsᵢ coordinates.

    κ is taken off before it can cancel: it may be 1e10.
    """
    least, size, groups = math.inf, 0.0, len(theta)
    for i in range(groups):
        least, size, theta_bar[i] = min(least, theta[i]), size + counts[i], 0.0
        if not abs(theta[i]) < 1e150:
            return math.nan, math.nan
    if not 0.0 <= kappa < 1e150:
        return math.nan, math.nan
    half, first = kappa / 2, theta[0] - least
    saddle, curvature = max(0.5, half - first), 0.0
    for _ in range(200):  # f' is concave and starts below zero, so Newton's method cannot overshoot.
        slope, curvature = 1 - (half / (saddle + first)) ** 2, 2 * (half / (saddle + first)) ** 2 / (saddle + first)
        for i in range(groups):
            pole = saddle + (theta[i] - least)
            slope, curvature = slope - counts[i] / (2 * pole), curvature + counts[i] / (2 * pole**2)
        if slope**2 < 1e-4 * curvature:  # Within a hundredth of the peak's width, which is all that matters.
            break
        saddle -= slope / curvature
    width, near = min(saddle, 3 / math.sqrt(curvature)), saddle + first
    beyond = near - half

    mass = kappa_bar = 0.0
    for node in range(len(_PATH)):
        step = width * _PATH[node]
        inverse = 1 / (near + step)
        exponent, term = step * (beyond * ((near + half) / near) + step) * inverse, _VELOCITY[node]
        for i in range(groups):
            ratio = 1 + step / (saddle + (theta[i] - least))
            if counts[i] <= 3:  # A root costs a quarter of a logarithm.
                length = math.sqrt(ratio.real**2 + ratio.imag**2)
                real = math.sqrt((length + abs(ratio.real)) / 2)
                parts = (real, ratio.imag / (2 * real)) if ratio.real >= 0 else (ratio.imag / (2 * real), real)
                for _ in range(int(counts[i])):
                    term *= complex(parts[0], -parts[1]) * (1 / length)
            else:
                exponent -= counts[i] / 2 * cmath.log(ratio)
        term *= cmath.exp(exponent)
        mass += term.imag
        kappa_bar -= (term * (beyond + step) * inverse).imag
        theta_bar[0] -= (term * (half * inverse) ** 2).imag
        for i in range(groups):
            theta_bar[i] -= counts[i] / 2 * (term / (saddle + (theta[i] - least) + step)).imag
        if term.real**2 + term.imag**2 < 1e-36 * mass**2:
            break

    value = beyond**2 / near - theta[0] if kappa > 0 else saddle - least
    for i in range(groups):
        value -= counts[i] / 2 * math.log(saddle + (theta[i] - least))
        theta_bar[i] /= mass
    return value + math.log(2 * mass * width * _STEP) + (size / 2 - 1) * math.log(math.pi), kappa_bar / mass


@scalar_kernel("(k),(),(k)->()", constants=(2,))
def fisher_bingham(wanted: tuple[bool, ...], inputs: tuple[Array, ...], gradients: tuple[Array, ...]) -> float:
    """log Z − κ, from θ, κ and how many coordinates share each θ. κ acts on one of the first group."""
    theta, kappa, counts = inputs
    value, gradients[1][()] = log_integral(theta, counts, kappa.item(), gradients[0])
    return value


@scalar_kernel("(d,d)->()")
def bingham(wanted: tuple[bool, ...], inputs: tuple[Array, ...], gradients: tuple[Array, ...]) -> float:
    """log ∫ exp(x'Ax) dS. Its gradient E xx' needs no derivative of an eigenvector, so ties do no harm."""
    values, vectors = eigh_or_nan(inputs[0])
    d = len(values)
    counts, moments = np.empty(d), np.empty(d)
    for i in range(d):
        values[i], counts[i] = -values[i], 1.0
    value, _ = log_integral(values, counts, 0.0, moments)
    for k in range(d if wanted[0] else 0):
        for i in range(d):
            for j in range(d):
                gradients[0][i, j] -= moments[k] * vectors[i, k] * vectors[j, k]
    return value


@helper
def _log_mgf(size: int, kappa: float) -> tuple[float, float]:
    """log ∫ exp(κx₀) dS on the sphere in ``size`` dimensions, and its derivative."""
    theta, counts = np.zeros(1), np.empty(1)
    counts[0] = size
    value, slope = log_integral(theta, counts, kappa, np.empty(1))
    return value + kappa, slope + 1


@scalar_kernel("(n,2)->()")
def two_column_langevin(wanted: tuple[bool, ...], inputs: tuple[Array, ...], gradients: tuple[Array, ...]) -> float:
    """log E exp(trace F'X) over uniform frames X.

    With singular values a and b this is E[M(a cos φ) M(b cos φ)], where sin φ is a coordinate of a uniform
    unit vector and M is the moment generating function of a coordinate in one dimension fewer.
    """
    (f,) = inputs
    n, difference, cross = len(f), 0.0, 0.0
    for i in range(n):
        difference, cross = difference + f[i, 0] ** 2 - f[i, 1] ** 2, cross + 2 * f[i, 0] * f[i, 1]
    cos, sin = math.cos(math.atan2(cross, difference) / 2), math.sin(math.atan2(cross, difference) / 2)
    a = b = 0.0
    for i in range(n):
        a, b = math.hypot(a, cos * f[i, 0] + sin * f[i, 1]), math.hypot(b, cos * f[i, 1] - sin * f[i, 0])
    (peak_a, slope_a), (peak_b, slope_b) = _log_mgf(n - 1, a), _log_mgf(n - 1, b)
    reach = min(math.pi / 2, 10 / math.sqrt(n - 2 + a * slope_a + b * slope_b))
    mass = a_bar = b_bar = 0.0
    for node in range(len(_NODES)):
        shrink = math.cos(reach * (_NODES[node] + 1) / 2)
        (at_a, slope_a), (at_b, slope_b) = _log_mgf(n - 1, a * shrink), _log_mgf(n - 1, b * shrink)
        term = _WEIGHTS[node] * math.exp(at_a - peak_a + at_b - peak_b + (n - 2) * math.log(shrink))
        mass, a_bar, b_bar = mass + term, a_bar + term * shrink * slope_a, b_bar + term * shrink * slope_b
    a_bar, b_bar = a_bar / (mass * a) if a > 0 else 0.0, b_bar / (mass * b) if b > 0 else 0.0
    for i in range(n):
        first, second = a_bar * (cos * f[i, 0] + sin * f[i, 1]), b_bar * (cos * f[i, 1] - sin * f[i, 0])
        gradients[0][i, 0], gradients[0][i, 1] = cos * first - sin * second, sin * first + cos * second
    return peak_a + peak_b + math.log(mass * reach) - _log_mgf(n - 1, 0.0)[0] - _log_mgf(n, 0.0)[0]


@scalar_kernel("()->()")
def radial_moment(
    size: int, wanted: tuple[bool, ...], inputs: tuple[Array, ...], gradients: tuple[Array, ...]
) -> float:
    """log Mₙ − a²/2, where Mₙ = ∫ r^(n−1) exp(ar − r²/2) dr over r > 0 and n is ``size``.

    The ratios ρₖ = Mₖ₊₁/Mₖ obey ρₖ = a + (k − 1)/ρₖ₋₁, which is stable upwards unless a is negative.
    """
    a: float = inputs[0].item()
    if not math.isfinite(a):
        return math.nan
    if a * math.sqrt(size) > -3:
        first = math.sqrt(math.pi / 2) * math.erfc(-a / math.sqrt(2))
        value, ratio = math.log(first), a + math.exp(-(a**2) / 2) / first
        for k in range(1, size):
            value, ratio = value + math.log(ratio), a + k / ratio
        gradients[0][()] = ratio - a
        return value
    value = ratio = 0.0
    for k in range(int((math.sqrt(size) - 19 / a) ** 2) + 10, 0, -1):
        ratio = k / (ratio - a)
        if k == size:
            gradients[0][()] = ratio - a
        elif k < size:
            value += math.log(ratio)
    return value - math.log(ratio - a) - a**2 / 2
