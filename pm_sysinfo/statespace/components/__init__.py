"""Components: small systems to add up. Each takes numbers or PyMC variables; their leading axes are batch axes."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
