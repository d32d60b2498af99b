"""Fisher information of a user's own model, and the priors, distances and bounds that follow from it."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
