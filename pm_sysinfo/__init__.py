"""Geometry, information and dynamics for PyMC."""

import lazy_loader

# Names load on first use, from the list in __init__.pyi, so importing the package costs nothing.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
