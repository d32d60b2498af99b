"""Variances of sufficient statistics on spheres, in forms that do not cancel at high concentrations.

Every kernel gives NaN for parameters that make no density.
"""

import math

import numpy as np

from pm_sysinfo.core.arrays import Array
from pm_sysinfo.core.kernel import array_kernel, scalar_kernel
from pm_sysinfo.manifolds.kernels.matrices import eigh_or_nan
from pm_sysinfo.manifolds.kernels.normalisers import log_integral

_NEGLIGIBLE, _AZIMUTHS = 45.0, 24  # in nats below the peak; and nodes in a quadrant
_TIMES = np.arange(-78, 79) / 24
_SHARES = 1 / (1 + np.exp(-np.pi * np.sinh(_TIMES)))  # The tanh-sinh rule on (0, 1).
_WEIGHTS = np.cosh(_TIMES) * _SHARES * _SHARES[::-1]


@scalar_kernel("(),(),(),()->()", constants=(1, 2, 3))
def tilted_beta(wanted: tuple[bool, ...], inputs: tuple[Array, ...], gradients: tuple[Array, ...]) -> float:
    """From (κ, a, b, product): log E s(1 − s) if ``product``, else log Var s, under Beta(a, b) times exp(κs).

    It uses the trapezoid rule in logit s, outwards from the mode.
    """
    kappa, a, b = inputs[0].item(), inputs[1].item(), inputs[2].item()
    if not abs(kappa) < 1e300:
        return math.nan
    a, b, sign = (b, a, -1.0) if kappa > 0 else (a, b, 1.0)  # Push s towards 0, where floats are dense.
    rate = abs(kappa)
    root = math.hypot(a + b - rate, 2 * math.sqrt(b * rate))
    mode = 2 * a / (a + b + rate + root)
    step = 0.1 / math.sqrt(1 + mode * (1 - mode) * root / 4)
    mass, first, second, third = 1.0, 0.0, 0.0, 0.0  # of s/mode − 1
    for stride in (-step, step):
        shift, weight = 0.0, 1.0
        while weight > math.exp(-_NEGLIGIBLE):
            shift += stride
            growth = math.expm1(shift)
            excess = (1 - mode) * growth / (1 + mode * growth)
            weight = math.exp(a * shift - (a + b) * math.log1p(mode * growth) - rate * mode * excess)
            mass, first = mass + weight, first + weight * excess
            second, third = second + weight * excess**2, third + weight * excess**3
    first, second, third = first / mass, second / mass, third / mass
    variance, skew = second - first**2, third - 3 * first * second + 2 * first**3
    if not inputs[3].item():
        gradients[0][()] = sign * mode * skew / variance
        return math.log(variance) + 2 * math.log(mode)
    mean = mode * (1 + first)
    product = (1 + first) * (1 - mean) - mode * variance
    gradients[0][()] = sign * mode * ((1 - 2 * mean) * variance - mode * skew) / product
    return math.log(product) + math.log(mode)


@array_kernel("(d,d)->(d,d,d,d)")
def bingham_root(inputs: tuple[Array, ...], outputs: tuple[Array, ...]) -> None:
    """Matrices Rᵢⱼ with Var x'Bx = Σ trace(RᵢⱼB)² for any symmetric B, under the density exp(x'Ax).

    On A's axes, each product xᵢxⱼ is uncorrelated with all else. The squares sum to 1, so the largest is left out, and
    the rest have a well-conditioned Cholesky factor. At ties any choice of axes gives the same variance.
    """
    (root,), (values, axes) = outputs, eigh_or_nan(inputs[0])
    d, top = len(values), len(values) - 1
    squares, counts, factor = np.empty((d + 1, d)), np.empty(d), np.zeros((d, d))
    for i in range(d):
        values[i] = -values[i]
    # Row i is E xⱼ² under the density times xᵢ²: the same family, with xᵢ in three dimensions. The last is plain.
    for i in range(d + 1):
        for j in range(d):
            counts[j] = 3.0 if i == j else 1.0
        value, _ = log_integral(values, counts, 0.0, squares[i])
        for j in range(d):
            squares[i, j] = math.nan if math.isnan(value) else -squares[i, j]
    for i in range(top):
        for j in range(i, d):
            rest = squares[d, i] * (squares[i, j] - squares[d, j])
            for k in range(i):
                rest -= factor[i, k] * factor[j, k]
            factor[j, i] = math.sqrt(rest) if i == j else rest / factor[i, i]
            spread = 2 * math.sqrt(squares[d, i] * squares[i, j]) * (i != j)
            for m in range(d):
                for n in range(d):
                    root[i, i, m, n] += factor[j, i] * (axes[m, j] * axes[n, j] - axes[m, top] * axes[n, top])
                    root[i, j, m, n] += spread * axes[m, i] * axes[n, j]


@array_kernel("(),()->(2,2),(3)")
def kent_information(inputs: tuple[Array, ...], outputs: tuple[Array, ...]) -> None:
    """From κ and β: R with R'R the information about them, and that about turns round each of the three axes.

    The turns have the scores 4βx₁x₂, x₂(κ + 2βx₀) and x₁(κ − 2βx₀), which are uncorrelated with all else. With a the
    fall in x₀ from a mode's m, and e = −a² − 2x₂², the other score is (2m dβ − dκ)a + e dβ. Unlike x₀ and x₁² − x₂²,
    a and e are never nearly collinear. The quadrature is in a and the azimuth, as far as there is any mass.
    """
    kappa, beta, (root, turns) = inputs[0].item(), inputs[1].item(), outputs
    if not (0 <= kappa < 1e150 and 0 <= beta < 1e150):
        kappa = beta = math.nan
    drift, peak = (0.0, 1 - kappa / (2 * beta)) if 2 * beta > kappa else (kappa - 2 * beta, 0.0)
    width = 2 * _NEGLIGIBLE / (drift + math.sqrt(drift**2 + 4 * _NEGLIGIBLE * beta))
    below, above = min(peak, width), min(2 - peak, width)
    mass = mean_a = mean_e = aa = ae = ee = 0.0
    for node in range(len(_SHARES)):
        offset = (below + above) * _SHARES[node]
        a, drop = offset - below, (peak - below) + offset
        across = max(drop * (2 - drop), 0.0)
        steep = 2 * beta * across
        reach = math.asin(math.sqrt(_NEGLIGIBLE / steep)) if steep > _NEGLIGIBLE else math.pi / 2
        for k in range(_AZIMUTHS):
            minor = across * math.sin(reach * (k + 0.5) / _AZIMUTHS) ** 2
            major, e = across - minor, -(a**2) - 2 * minor
            weight = _WEIGHTS[node] * reach * math.exp(beta * e - drift * a)
            mass, mean_a, mean_e = mass + weight, mean_a + weight * a, mean_e + weight * e
            aa, ae, ee = aa + weight * a * a, ae + weight * a * e, ee + weight * e * e
            turns[0] += weight * 16 * beta**2 * major * minor
            turns[1] += weight * minor * (kappa + 2 * beta * (1 - drop)) ** 2
            turns[2] += weight * major * (drift + 2 * beta * a) ** 2
    for k in range(3):
        turns[k] /= mass
    mean_a, mean_e = mean_a / mass, mean_e / mass
    spread = math.sqrt(aa / mass - mean_a**2)
    shared = (ae / mass - mean_a * mean_e) / spread
    root[0, 0], root[0, 1] = -spread, 2 * (1 - peak) * spread + shared
    root[1, 1] = math.sqrt(ee / mass - mean_e**2 - shared**2)
