"""Lets masks, and modules with masks attached, that the first release pickled open again. They name this module."""

from .masks import Masks as Masks
from .masks import _mask_output_projection as _mask_output_projection
