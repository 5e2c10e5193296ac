"""Jupyter widgets, and the core behind them, for making neural networks sparse and low-precision."""

import lazy_loader as _lazy_loader

from . import pickled_names as pickled_names
from .version import __version__ as __version__

# The names in __init__.pyi are imported at first use, because torch alone takes seconds to load.
__getattr__, __dir__, __all__ = _lazy_loader.attach_stub(__name__, __file__)
