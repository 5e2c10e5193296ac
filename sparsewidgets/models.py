"""Lets values that the first release pickled open again. A pickle names the module that each class was in."""

import sys

from .analysis import activations, histogram, summary

for _moved in (activations, histogram, summary):
    sys.modules[f"{__name__}.{_moved.__name__.rpartition('.')[2]}"] = _moved
