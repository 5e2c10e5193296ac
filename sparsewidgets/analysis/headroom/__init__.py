"""`sw.headroom`: how near each module's values come to the limits of a number format."""

from .table import headroom

__all__ = ["headroom"]
