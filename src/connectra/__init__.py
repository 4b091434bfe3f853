"""Group studies of brain connectivity: Connectivity Regression and BrainGNN."""

import lazy_loader

# The names in __init__.pyi are imported on first use, which defers PyTorch and Numba.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
