"""A logged loss scale, loss and gradient norm as a history."""

import re
from collections.abc import Callable, Iterable

import numpy as np
import pandas as pd

from ..loss_scaling.history import FLAGS, NAN_VALIDATION, from_scales
from ..numerics.arrays import Floats
from .folder import LogFolder

_TAG = re.compile(r"(loss|grad|amp|scaler|fp16)[-_ ./]?scal(e|ing|er)(?![a-z])|(^|/)scaler?$", re.IGNORECASE)
_FIGURE_TAGS = {
    "loss": re.compile(r"(^|[/_ -])loss(es)?([/_ -](train(ing)?|step|total))?$", re.IGNORECASE),
    "grad_norm": re.compile(r"(^|[/_ -])(grad(ient)?s?[-_ /]?(2\.0_)?norm(_total)?|gnorm)$", re.IGNORECASE),
}
_NOT_TRAINING = re.compile(r"(^|[/_ -])(e?val(id(ation)?)?|test|dev)($|[/_ -])", re.IGNORECASE)
_VALIDATION_LOSS = re.compile(
    r"(^|/)((e?val(id(ation)?)?|test|dev)[/_ -]loss|loss[/_ -](e?val(id(ation)?)?|test|dev))(_epoch)?$", re.IGNORECASE
)
_COUNTS = ("skipped", "span", "applied", "collapsed", "nan", "nan_norm")
_MEASURES = ("scale_before", "lost")
_OWN_TAG = "precision/loss_scale"


def looks_like_one(tag: str) -> bool:
    return bool(_TAG.search(tag)) and not re.search(r"overflow|skip|growth|window", tag.rpartition("/")[2], re.I)


def moves_like_one(tag: str, values: Floats) -> bool:
    """Whether a curve is drawn in powers of two, unsmoothed: an average would hide a loss scale's exact jumps."""
    return looks_like_one(tag) and bool((np.frexp(values)[0] == 0.5).all())


def figure_of(tag: str) -> str | None:
    """The column of a history that a tag fills, if it is a training loss or a gradient norm."""
    found = (name for name, pattern in _FIGURE_TAGS.items() if pattern.search(tag))
    return None if _NOT_TRAINING.search(tag) else next(found, None)


def best_tag(tags: Iterable[str]) -> str | None:
    """The tag to judge a run by. Among equals the shortest is the total, and the others are its parts."""
    known = [tag for tag in tags if looks_like_one(tag) or figure_of(tag)]
    return min(known, key=lambda tag: (not looks_like_one(tag), figure_of(tag) != "loss", len(tag)), default=None)


def history(folder: LogFolder, run: str, tag: str) -> pd.DataFrame:
    """A tag as a history, with the run's loss scale, loss and gradient norm where it has them.

    A tag that is no loss and no gradient norm is taken as the scale.
    """

    def logged(name: str) -> "pd.Series[float]":
        series = folder.series(run, "scalars", name)
        values = pd.Series(series.values, series.steps)
        return values[~values.index.duplicated(keep="last")].sort_index()

    tags = folder.tags(run, "scalars")
    chosen = {name: best_tag(each for each in tags if figure_of(each) == name) for name in FLAGS}
    chosen |= {"scale": best_tag(filter(looks_like_one, tags)), figure_of(tag) or "scale": tag}
    figures = {name: logged(found) for name in FLAGS if (found := chosen[name])}
    scale_tag, failures = chosen["scale"], _validation_failures(logged, tags)
    indexes = [failures[failures].index, *(each.index for each in figures.values())]
    steps = np.unique(np.concatenate([*indexes, logged(scale_tag).index] if scale_tag else indexes)).astype(np.int64)
    table = _scales(logged, scale_tag, steps) if scale_tag else from_scales(steps, np.full(len(steps), np.nan))
    for name, values in figures.items():
        table[name] = values.reindex(steps).to_numpy()
        broken = _is_broken(values).reindex(steps, fill_value=False).to_numpy()
        table[FLAGS[name]] = broken | np.asarray(table.get(FLAGS[name], False), bool)
    if failures.any():
        table[NAN_VALIDATION] = failures.reindex(steps, method="ffill", fill_value=False).to_numpy()
    if scale_tag and "nan_norm" in table and not scale_tag.endswith(_OWN_TAG):
        table["skipped"] = np.maximum(table["skipped"], table["nan_norm"] & table["scale"].notna())
        table["overflow"] = table["skipped"] > 0
    return table


def _validation_failures(logged: Callable[[str], "pd.Series[float]"], tags: Iterable[str]) -> "pd.Series[bool]":
    """Tell for each step whether the validation loss was not finite."""
    if own := next((tag for tag in tags if tag.endswith(f"precision/{NAN_VALIDATION}")), None):
        return logged(own) == 1
    losses = list(filter(_VALIDATION_LOSS.search, tags))
    return _is_broken(logged(min(losses, key=len)) if losses else pd.Series(dtype=float))


def _is_broken(values: "pd.Series[float]") -> "pd.Series[bool]":
    return ~values.abs().lt(np.inf)


def _scales(logged: Callable[[str], "pd.Series[float]"], tag: str, steps: np.ndarray) -> pd.DataFrame:
    """A history of the scale and the columns that were logged beside it. The scale is NaN where it was not logged."""
    scales, group = logged(tag), tag[: tag.rfind("/") + 1]
    beside = {name: logged(group + name).reindex(scales.index) for name in ("overflow", *_COUNTS, *_MEASURES)}
    flags = beside["overflow"].reindex(steps, fill_value=0).to_numpy()
    table = from_scales(steps, scales.reindex(steps).to_numpy(), flags if np.isin(flags, (0, 1)).all() else None)
    # Another tool may mean something else by these names.
    if tag.endswith(_OWN_TAG):
        for name in (name for name in _COUNTS if beside[name].notna().all()):
            table[name] = beside[name].reindex(steps, fill_value=0).to_numpy()
        for name in (name for name in _MEASURES if beside[name].notna().any()):
            table[name] = beside[name].reindex(steps).to_numpy()
    return table
