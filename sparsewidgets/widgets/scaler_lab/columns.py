"""Arrays as the bytes that the browser reads."""

from typing import Any

import numpy as np

from . import protocol


def column(values: Any, kind: protocol.Kind) -> protocol.Column:
    """Doubles go as floats where nothing is lost by it."""
    with np.errstate(all="ignore"):
        array = np.asarray(values).astype(f"<{kind}")
        if kind == "f8" and np.array_equal(array.astype("<f4"), array, equal_nan=True):
            array, kind = array.astype("<f4"), "f4"
    return {"kind": kind, "data": array.tobytes()}
