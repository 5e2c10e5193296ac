"""The history of a real training loop, a step at a time."""

import math
from array import array
from collections.abc import Sequence

import numpy as np
import pandas as pd
import torch

_COLUMNS = {
    "step": int,
    "overflow": bool,
    "scale": float,
    "scale_before": float,
    "grad_norm": float,
    "collapsed": bool,
    "loss": float,
    "nan": bool,
}


class Recording:
    """One thread may read it while another adds to it."""

    def __init__(self) -> None:
        self._values = array("d")

    @staticmethod
    def of(saved: torch.Tensor, *, has_losses: bool) -> "Recording":
        """The first release saved rows without the last two columns."""
        rows, recording = saved.cpu().numpy(), Recording()
        if not has_losses:
            rows = rows.reshape(-1, len(_COLUMNS) - 2)
            rows = np.hstack([rows, np.full((len(rows), 2), [np.nan, 0])])
        recording._values.extend(rows.reshape(-1, len(_COLUMNS)).ravel())
        return recording

    def __len__(self) -> int:
        return len(self._values) // len(_COLUMNS)

    @property
    def next_step(self) -> int:
        return int(self._values[-len(_COLUMNS)]) + 1 if self._values else 0

    def add(
        self, step: int, overflow: bool, scale: float, scale_before: float, norm: float, collapsed: bool, loss: float
    ) -> None:
        self._values.fromlist([step, overflow, scale, scale_before, norm, collapsed, loss, not math.isfinite(loss)])

    def as_tensor(self) -> torch.Tensor:
        return torch.from_numpy(np.array(self._values[:]))

    def table(self) -> pd.DataFrame:
        # A copy first: an array that numpy is reading cannot grow.
        rows = np.frombuffer(self._values[:]).reshape(-1, len(_COLUMNS))
        return pd.DataFrame(rows, columns=list(_COLUMNS)).astype(_COLUMNS)


def mean_loss(losses: Sequence[torch.Tensor | float]) -> float:
    return sum(map(float, losses)) / len(losses)
