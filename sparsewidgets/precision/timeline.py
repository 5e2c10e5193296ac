"""A history's running figures: what had happened by each of its rows."""

import numpy as np
import pandas as pd

from .evidence import findings
from .history import checked_history
from .skips import Skips
from .trends import trend_of


class Timeline(Skips):
    """For each row of a history, the figures and the finding up to there."""

    def __init__(self, history: pd.DataFrame) -> None:
        super().__init__(_with_quiet_end(checked_history(history)))
        with np.errstate(all="ignore"):
            self.mean_norm = self._mean_norm()
            self.loss, self.norm = trend_of(self.table, "loss"), trend_of(self.table, "grad_norm")
            self.finding = findings(self, self.loss, self.norm)

    def _mean_norm(self) -> np.ndarray | None:
        if "grad_norm" not in self.table:
            return None
        norms = self.table["grad_norm"].to_numpy()
        known = np.isfinite(norms) & (self.here < self.span)
        return np.asarray(np.cumsum(np.where(known, norms, 0)) / np.cumsum(known))


def _with_quiet_end(table: pd.DataFrame) -> pd.DataFrame:
    """A log that goes on after its last event says that the steps since were clean. That does not hold for a slice."""
    last_event, last_step = table.attrs.get("quiet_steps", (None, None))
    if last_event != table["step"].iloc[-1]:
        return table
    end = {"step": last_step, "overflow": False, "skipped": 0, "span": 1, "step_source": "logged"}
    blanks = {"loss": np.nan, "grad_norm": np.nan, "seconds": np.nan, "nan": False, "nan_norm": False}
    end |= {name: value for name, value in blanks.items() if name in table}
    row = table.iloc[-1:].assign(**end, scale_before=table["scale"].iloc[-1])
    return pd.concat([table, row], ignore_index=True)
