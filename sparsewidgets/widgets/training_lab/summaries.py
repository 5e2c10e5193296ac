"""A lab's runs outside the browser: as tables, and as a picture."""

import math
from collections.abc import Mapping

import pandas as pd

from ...colours import MUTED
from ...plots.histories import training_history
from ...plots.style import NotebookFigure, plain
from ...training.run import COLUMNS, TrainingRun
from .payloads import LOSS_WINDOW


def history(runs: list[TrainingRun]) -> pd.DataFrame:
    columns = ["run", "step", *COLUMNS]
    tables = [table.assign(run=run.name)[columns] for run in runs if len(table := run.table())]
    return pd.concat(tables, ignore_index=True) if tables else pd.DataFrame(columns=columns)


def results(states: Mapping[TrainingRun, str]) -> pd.DataFrame:
    rows = {}
    for run, state in states.items():
        table = run.table()
        last = [next(iter(table[name].dropna().tail(1)), math.nan) for name in ("metric", "sparsity", "ever_active")]
        if state != "running":  # an earlier evaluation says nothing of the module that can be taken out
            last[0] = run.metric
        rows[run.name] = [run.setup.method, state, run.step, table["loss"].tail(LOSS_WINDOW).mean(), *last, run.error]
    columns = ["method", "state", "step", "loss", "metric", "sparsity", "ever_active", "error"]
    return pd.DataFrame(list(rows.values()), pd.Index(list(rows), name="run"), columns)


def picture(title: str, table: pd.DataFrame, metric: str | None) -> bytes:
    figure = NotebookFigure(figsize=(9, 3 if len(table) else 1), layout="constrained")
    figure.suptitle(plain(title, 100), x=0.01, ha="left", fontsize="medium", fontweight="bold")
    if table.empty:
        figure.text(0.01, 0.35, "Nothing is trained yet. Run this notebook, and press Start.", color=MUTED)
        return figure._repr_png_()
    smooth = table.groupby("run")["loss"].transform(lambda loss: loss.rolling(LOSS_WINDOW, min_periods=1).mean())
    labels = {"loss": "Loss", **({"metric": metric} if metric else {}), "sparsity": "Sparsity"}
    for ax, (column, label) in zip(figure.subplots(1, len(labels)), labels.items(), strict=True):
        training_history(table.assign(loss=smooth), ax, column=column)
        ax.set_ylabel(plain(label))
        if column != "sparsity" and (legend := ax.get_legend()):
            legend.remove()
    return figure._repr_png_()
