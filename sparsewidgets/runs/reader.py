"""`sw.read_runs`: everything in a TensorBoard folder, as tables."""

import warnings
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from .. import checks
from ..errors import counted
from ..paths import PathLike
from .decoding import Buckets
from .event_file import Kind
from .folder import LogFolder

_HISTOGRAM_COLUMNS = ["count", *Buckets._fields[1:]]


@dataclass(frozen=True, eq=False, repr=False)
class Runs:
    """What `sw.read_runs` returns. Each table starts with run, tag and step, and ends with wall_time.

    A tag's rows are in the order in which they were written.

    Attributes:
        log_dir: The folder that was read.
        names: The runs, named as in TensorBoard.
        scalars: A row per number, in the column `value`.
        histograms: A row per histogram, with its count, min, max, sum, sum_squares, edges and counts.
        text: A row per text, in the column `text`.
        warnings: Sentences on what could not be read.
        superseded: How many records were left out, because a restart went through their steps again.

    Example:
        >>> with sw.RunWriter("notes", "first") as run:
        ...     run.add_text("note", "No warm-up")
        >>> sw.read_runs("notes")
        <Runs in notes: 1 run; scalars 0, histograms 0, text 1>
    """

    log_dir: Path
    names: list[str]
    scalars: pd.DataFrame
    histograms: pd.DataFrame
    text: pd.DataFrame
    warnings: list[str]
    superseded: int

    def __repr__(self) -> str:
        return (
            f"<Runs in {self.log_dir.name}: {counted(len(self.names), 'run')}; "
            f"scalars {len(self.scalars):,}, histograms {len(self.histograms):,}, text {len(self.text):,}"
            + (f"; {self.superseded:,} superseded by restarts>" if self.superseded else ">")
        )


@checks.strict_options
def read_runs(log_dir: PathLike, *, restarts: str = "latest") -> Runs:
    """Read the scalars, histograms and text of TensorBoard runs as tables, with no sampling.

    A damaged file gives what comes before the damage, with a warning.

    Args:
        log_dir: A folder, which is searched at every depth, or one event file.
        restarts: Where a run was restarted from an earlier step, "latest" keeps the last attempt at each step, and
            "all" keeps every one.

    Returns:
        A `Runs`, with the DataFrames `scalars`, `histograms` and `text`.

    Example:
        >>> with sw.RunWriter("sweep", "baseline") as run:
        ...     run.add_scalar("loss", 1.5, 10)
        >>> sw.read_runs("sweep").scalars[["run", "tag", "step", "value"]].values.tolist()
        [['baseline', 'loss', 10, 1.5]]
    """
    superseded = checks.choice("restarts", restarts, ("latest", "all")) == "all"
    folder = LogFolder(log_dir)
    for problem in folder.problems():
        warnings.warn(problem, stacklevel=3)
    return tables(folder, superseded=superseded)


def tables(folder: LogFolder, *, superseded: bool = False) -> Runs:
    kinds: tuple[Kind, ...] = ("scalars", "histograms", "text")
    scalars, histograms, text = (_table(folder, kind, superseded) for kind in kinds)
    left_out = sum(folder.counts(run).total() for run in folder.runs) - len(scalars) - len(histograms) - len(text)
    return Runs(folder.path, folder.runs, scalars, histograms, text, folder.problems(), left_out)


def _table(folder: LogFolder, kind: Kind, superseded: bool) -> pd.DataFrame:
    names = [(run, tag) for run in folder.runs for tag in folder.tags(run, kind)]
    series = [folder.series(run, kind, tag, superseded=superseded) for run, tag in names]
    owners = np.repeat(np.array(names, object).reshape(-1, 2), [len(each.steps) for each in series], axis=0)
    values = np.concatenate([np.empty(0, float if kind == "scalars" else object), *(each.values for each in series)])
    content: dict[str, Any]
    if kind == "histograms":
        content = {
            name: np.fromiter((row[index] for row in values), object if name in ("edges", "counts") else float)
            for index, name in enumerate(_HISTOGRAM_COLUMNS)
        }
    else:
        content = {"value" if kind == "scalars" else "text": values}
    return pd.DataFrame(
        {
            "run": owners[:, 0],
            "tag": owners[:, 1],
            "step": np.concatenate([np.empty(0, np.int64), *(each.steps for each in series)]),
            **content,
            "wall_time": np.concatenate([np.empty(0), *(each.times for each in series)]),
        }
    )
