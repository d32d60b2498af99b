"""The spaces, one a file."""

from typing import Any

from pm_sysinfo.core.space import Space
from pm_sysinfo.manifolds.spaces.circle import Circle
from pm_sysinfo.manifolds.spaces.covariances import Covariances
from pm_sysinfo.manifolds.spaces.grassmann import Grassmann
from pm_sysinfo.manifolds.spaces.rotations import Rotations
from pm_sysinfo.manifolds.spaces.shapes import Shapes
from pm_sysinfo.manifolds.spaces.sphere import Sphere
from pm_sysinfo.manifolds.spaces.stiefel import Stiefel

__all__ = ["Circle", "Covariances", "Grassmann", "Rotations", "Shapes", "Sphere", "Stiefel", "as_space"]


def as_space(space: Any) -> Space:
    """A `Space`, or the one that matches a geomstats manifold. Points keep this package's layout."""
    if isinstance(space, Space):
        return space
    match type(space).__name__.removeprefix("_"):
        case "Hypersphere":
            return Sphere(space.dim + 1)
        case "SpecialOrthogonalMatrices":
            return Rotations() if space.n == 3 else Stiefel(space.n, space.n, 1)
        case "Stiefel":
            return Stiefel(space.n, space.p)
        case "Grassmannian":
            return Grassmann(space.n, space.p)
        case "SPDMatrices":
            return Covariances(space.n)
        case "PreShapeSpace" if space.ambient_dim == 2:
            return Shapes(space.k_landmarks)
    raise TypeError(f"{space!r} is neither a Space nor a geomstats manifold that matches one.")
