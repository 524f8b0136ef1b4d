"""The bounds as checkable claims, with sweeps and a search for counterexamples."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
