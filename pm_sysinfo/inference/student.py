"""The multivariate t, as a variational family and as a stretch of normal draws along their rays."""

from dataclasses import dataclass

import numpy as np
from scipy.special import betaincinv, chdtrc, digamma, gammaln

from pm_sysinfo.core.arrays import Array
from pm_sysinfo.inference.gaussian import Gaussian


@dataclass(frozen=True)
class Student:
    """mean + scale z √(df / χ²), with the mean and scale of ``core``, and χ² on ``df`` degrees of freedom."""

    core: Gaussian
    df: float

    @property
    def entropy(self) -> float:
        return self.core.entropy + extra_entropy(self.df, len(self.core.mean))

    def draw(self, count: int, rng: np.random.Generator) -> tuple[Array, Array]:
        """Draws and their log densities."""
        z = rng.standard_normal((count, len(self.core.mean))) * np.sqrt(self.df / rng.chisquare(self.df, (count, 1)))
        return self.core.place(z), self._log_density_of(z)

    def log_density(self, points: Array) -> Array:
        return self._log_density_of(self.core.standardise(points))

    def _log_density_of(self, z: Array) -> Array:
        size = z.shape[1]
        peak = size / 2 - self.core.entropy + _peak_ratio(self.df, size)
        return peak - (self.df + size) / 2 * np.log1p(np.einsum("ij,ij->i", z, z) / self.df)


def _peak_ratio(df: float, size: int) -> float:
    """The log of the t's density over the normal's, at their centre."""
    return float(gammaln((df + size) / 2) - gammaln(df / 2) - size / 2 * np.log(df / 2))


def extra_entropy(df: float, size: int) -> float:
    """The t's entropy less that of the normal with the same scale."""
    return float((df + size) / 2 * (digamma((df + size) / 2) - digamma(df / 2)) - size / 2 - _peak_ratio(df, size))


def log_stretch(squares: Array, df: float, size: int) -> Array:
    """The log factor that takes a normal vector of this squared length to the same quantile of the t's length."""
    grid = np.linspace(squares.min() ** 0.5, squares.max() ** 0.5, 100) ** 2  # The quantile function is slow.
    inside = betaincinv(df / 2, size / 2, np.minimum(chdtrc(size, grid), 1 - 1e-6))
    return np.interp(squares, grid, np.log(df * (1 - inside) / inside / grid) / 2)
