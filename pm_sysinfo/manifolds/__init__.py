"""Parameters and data on spheres, rotations, frames, subspaces, covariances and shapes."""

import lazy_loader

# These register how PyMC's own mixtures and angles lie on spaces, which any entry point may ask.
from pm_sysinfo.manifolds.distributions import mixtures as _mixtures  # noqa: F401
from pm_sysinfo.manifolds.spaces import circle as _circle  # noqa: F401

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
