"""Paths as people type them, and writing that loses nothing."""

from .drafts import check_free, check_whole, replacing
from .typed import PathLike, local_path, typed_path, unquote

__all__ = ["PathLike", "check_free", "check_whole", "local_path", "replacing", "typed_path", "unquote"]
