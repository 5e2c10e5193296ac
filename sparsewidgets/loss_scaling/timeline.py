"""A history's running figures: what had happened by each of its rows."""

import numpy as np
import pandas as pd

from .evidence import findings, of_scale
from .history import checked_history, tells_of_scale
from .skips import Skips
from .trends import held, trend_of


class Timeline(Skips):
    """For each row of a history, the figures and the finding up to there."""

    def __init__(self, history: pd.DataFrame) -> None:
        table = _with_quiet_end(checked_history(history))
        #: The rows by which the scale is judged. In the others, its figures stand as they last were.
        self.told = told = tells_of_scale(table)
        super().__init__(table if told.all() else table[told].reset_index(drop=True))
        with np.errstate(all="ignore"):
            fits = of_scale(self)
            if not told.all():
                fits = {name: held(np.broadcast_to(each, told.sum()), told, False) for name, each in fits.items()}
                self._widen(table)
            self.mean_norm = self._mean_norm()
            self.loss, self.norm = trend_of(table, "loss"), trend_of(table, "grad_norm")
            self.finding = findings(self, fits, self.loss, self.norm)

    def _widen(self, table: pd.DataFrame) -> None:
        told = self.told
        self.table, self.clock = table, table["step"].to_numpy()
        self.scale = held(self.scale, told)
        self.before = np.where(told, held(self.before, told), self.scale)
        self.here, self.span = held(self.here, told, 0) * told, np.where(told, held(self.span, told, 1), 1)
        for name in ("elapsed", "overflows", "applied", "changes", "recent", "rate"):
            setattr(self, name, held(getattr(self, name), told, 0))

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
