"""The rules of thumb that say which finding fits a history, after each of its rows."""

from typing import Any

import numpy as np
import pandas as pd

from .findings import FINDINGS
from .history import HIGHER_THAN_IN_USE, NAN_VALIDATION, tells_of_scale
from .scaler import STABLE_UNDER, WINDOW
from .trends import LONG_STRETCH, LOSS_FALL, Skips, Trend, surge_of

Fits = dict[str, Any]

_HIGHEST_START = 2.0**32
_USUAL_STARTS = (2.0**15, 2.0**16)
_WARM_UP_CLEAN_STEPS = 5
_WARM_UP_SKIPS = 64
_WARM_UP_FLOOR = 2.0**5
_MAX_MICRO_BATCHES = 64
_FALL, _SLIDE, _SUNK_FALL = 2.0**2, 2.0**8, 2.0**10
_SUNK_SCALE = 2.0**-8
_STREAK, _STUCK_STREAK = 3, 20
_SKIPS_WITHOUT_GROWTH = 5
_UNDERFLOW_SHARE = 0.1
_UNDERFLOW_ROWS = 10
# In octaves.
_LOSS_SURGE, _NORM_SURGE, _LOSS_RISE, _NORM_RISE = 1, 5, 0.2, 1
_LOSS_JUMP, _NORM_JUMP = 0.4, 3
# While the loss falls, the norm of a healthy run may well rise by this much more.
_NORM_CREEP = 3
# A few hard batches in a row can raise the norm a hundredfold.
_HIGH_NORMS = 5
_LARGE_NORM, _HUGE_NORM = 1e3, 1e8
# What "healthy" needs: clean steps of a whole run or of a log, or values of a loss that falls or that holds.
_CLEAN_STEPS, _CLEAN_STEPS_OF_LOG = 5, 90
_FALLING_VALUES, _NUMBERED_VALUES, _STEADY_VALUES = 6, 24, 50
_MAX_DRIFT = 1
_DEAD_STEPS = 10
# The first loss after the weights are ruined may still be finite, as a mean that leaves out the steps that were not.
_LIVE_LOSSES = 2
# No loss gets from here to exactly 0 by learning. One that stays below may double often, and mean nothing by it.
_FAR_FROM_ZERO = 0.1


def findings(skips: Skips, fits_of_scale: Fits, loss: Trend, norm: Trend) -> np.ndarray:
    """Return for each row the place in `FINDINGS` of the first finding that fits."""
    fits = fits_of_scale | _of_figures(skips, loss, norm)
    fits["nan"] |= fits.pop("nan skips")
    found = np.full(len(skips.scale), len(FINDINGS) - 1, np.uint8)
    for place, name in reversed(list(enumerate(FINDINGS))):
        found[np.broadcast_to(fits[name], len(found))] = place
    return found


def of_scale(skips: Skips) -> Fits:
    table, scale, total, skipped, span = skips.table, skips.scale, skips.overflows, skips.skipped, skips.span
    warming, is_start = _first_descent(skips)
    warm_up_skips = np.maximum.accumulate(total * warming)
    lately = np.minimum(skips.recent, total - warm_up_skips)
    interrupted = np.diff(skips.elapsed - total, prepend=0) > 0
    streak = total - np.maximum.accumulate(np.where(interrupted, total - skipped * (span == 1), 0))
    peak = np.fmax.accumulate(np.where(warming, 0, skips.before))
    rows = np.arange(len(scale))
    last_rise = np.maximum.accumulate(rows * (skips.grew | warming))
    before = np.r_[_first_scale(skips), skips.before[1:]]
    heights = pd.Series(np.where(warming, scale, np.fmax(scale, before))).bfill().to_numpy()
    # Where the present fall began, if that was lately.
    began = np.maximum(last_rise, np.searchsorted(skips.clock, skips.clock - LONG_STRETCH / 2))
    earlier = scale[np.searchsorted(total, total - _STUCK_STREAK + 1)]
    lost = table["lost"].rolling(_UNDERFLOW_ROWS, min_periods=1).mean() if "lost" in table else 0
    sinking = (streak >= _STREAK) | ((lately > 0) & (peak >= scale * _SUNK_FALL))
    # A fall from a scale that only starts have is the rest of a warm-up, until it goes too far.
    from_start = (heights[last_rise] >= HIGHER_THAN_IN_USE) & (np.cumsum(skips.grew) == 0) & (scale > _WARM_UP_FLOOR)
    slid = (lately > 0) & (heights[last_rise] >= scale * _SLIDE) & ~from_start
    frequent = lately >= STABLE_UNDER * WINDOW
    descending = warming & (skipped > span - 1)
    return {
        "stopped": table["collapsed"].to_numpy(),
        "nan skips": (streak >= _STREAK) & np.asarray(table.get("nan", False), bool),
        "infinite": scale == np.inf,
        "sunk": ((scale <= 1) & sinking) | (scale == 0) | ((scale <= _SUNK_SCALE) & (total > 0)),
        "stuck": (streak >= _STUCK_STREAK) & (scale >= earlier),
        "warm-up": descending & is_start & skips.numbered & ~(scale <= np.fmin(_WARM_UP_FLOOR, skips.before[0] / 16)),
        "likely warm-up": descending & is_start & (scale > _SLIDE),
        "sliding": slid & frequent,
        "thrashing": frequent & skips.numbered,
        # The steps of a log's skips are often guessed, but the lines since then are real.
        "sinking": slid & ((rows - np.maximum.accumulate(rows * (skipped > 0)) < _CLEAN_STEPS) | (not skips.is_log)),
        "underflow": lost >= _UNDERFLOW_SHARE,
        "low": scale < 1,
        "descent": descending,
        "backing off": (lately >= _STREAK) & ((streak >= _STREAK) | (lately >= STABLE_UNDER * _seen(skips))),
        "falling": (heights[began] >= scale * _FALL)
        | ((heights[began] > scale) & (total - total[began] >= _SKIPS_WITHOUT_GROWTH)),
        "probing": (total > warm_up_skips) & (np.cumsum(skips.grew) > 0),
        "routine": total > warm_up_skips,
        "settled": total > 0,
        "quiet": skips.shows_skips,
    }


def _first_scale(skips: Skips) -> np.float64:
    """A log that names only the scale after an overflow had twice that before it."""
    is_unsaid = skips.is_log and skips.skipped[0] and np.isnan(skips.table["scale_before"].iloc[0])
    return np.float64(np.fmax(skips.before[0], 2 * skips.scale[0] if is_unsaid else skips.scale[0]))


def _seen(skips: Skips) -> np.ndarray:
    """The steps from the first row on. How many a first line stands for is a guess."""
    return np.asarray(skips.clock - skips.clock[0] + 1)


def _first_descent(skips: Skips) -> tuple[np.ndarray, bool]:
    """The rows in which the scale may still be coming down from its start, and whether it is known to have started."""
    table, total, step = skips.table, skips.overflows, skips.clock
    top = _first_scale(skips)
    # A piece may begin part of the way down.
    skipped_before = _WARM_UP_CLEAN_STEPS + np.nan_to_num(np.log2(_HIGHEST_START / top).clip(0, 32), nan=16)
    gaps = np.diff(step, prepend=step[0] - skips.span[0])
    stride = 1
    if skips.is_log and len(step) > 1 and table["overflow"].iloc[:2].all() and (skips.span[:2] == 1).all():
        # A progress bar may count micro-batches, so that skips in a row are evenly apart.
        is_even = gaps[1] <= _MAX_MICRO_BATCHES and (step[0] + 1) % gaps[1] <= 2
        stride = gaps[1] if is_even else 1
    # Clean steps in a row's own span may have come after its skips.
    between = np.where(gaps == stride, 0, gaps - skips.span)
    clean = np.cumsum(between + skips.span - skips.skipped) - (skips.span - skips.skipped)
    not_falling = (total > _WARM_UP_CLEAN_STEPS) & (skips.scale >= skips.before[0]) & (skips.span == 1)
    not_falling |= np.asarray(table.get("event") == "static")
    latest_start = skipped_before if skips.skipped[0] else _WARM_UP_CLEAN_STEPS
    began_early = (step[0] - skips.span[0] + 1) / stride <= latest_start
    early = (clean <= _WARM_UP_CLEAN_STEPS) & (total <= _WARM_UP_SKIPS) & began_early
    is_start = skips.numbered or top in _USUAL_STARTS or top >= HIGHER_THAN_IN_USE
    return np.logical_and.accumulate(early & ~skips.grew & ~not_falling), bool(is_start)


def _of_figures(skips: Skips, loss: Trend, norm: Trend) -> Fits:
    total, step = skips.overflows, skips.clock
    # DeepSpeed repeats the last finite norm while it skips, so a norm does not vouch for a loss that dropped.
    dropped = (loss.latest_positive >= _FAR_FROM_ZERO) & (loss.first_zeros > 0)
    is_zero = (loss.latest == 0) & (dropped | ~(np.isfinite(norm.latest) & (norm.latest > 0)))
    long_dead = (loss.streak >= 2) & (step - step[loss.last_finite] >= _DEAD_STEPS)
    skips_before = np.where(norm.streak == norm.count, 0, total[norm.last_finite])
    learning = (loss.fall >= LOSS_FALL) & (loss.rise < _LOSS_RISE) & (loss.count >= _FALLING_VALUES)

    clean = _seen(skips) - (total - total[0]) - bool(total[0])
    values = np.maximum(loss.count, norm.count)
    enough_steps = clean >= (_CLEAN_STEPS_OF_LOG if skips.is_log else _CLEAN_STEPS)
    # bf16 runs print a scale of 1, which never moves and so shows nothing.
    scale_shows = (skips.scale > 1) | ((skips.scale == 1) & (not skips.is_log))
    enough_values = values >= np.where(enough_steps & skips.numbered, _NUMBERED_VALUES, _STEADY_VALUES)
    # A fall across a hole that is most of the log says nothing of where the loss is heading now.
    is_hole = skips.is_log & (np.diff(step, prepend=step[0]) > (step - step[0]) / 2) & (loss.count > _STREAK)
    at_hole = np.maximum.accumulate(loss.count * is_hole)
    is_fresh = (at_hole == 0) | (loss.count - at_hole >= _NUMBERED_VALUES)
    figures_show = (learning & is_fresh) | (enough_values & ~(loss.drift > _MAX_DRIFT))
    scale_tells = enough_steps & scale_shows
    failed_validation = np.broadcast_to(np.asarray(skips.table.get(NAN_VALIDATION, False)), len(total))
    outlived = _live_losses_since(skips.table, failed_validation) >= _LIVE_LOSSES
    has_scale = ~np.isnan(skips.scale) & tells_of_scale(skips.table)
    return {
        "nan": (loss.streak >= _STREAK) | long_dead,
        "ends at nan": skips.is_log & (loss.streak > 0),
        "failed validation": failed_validation & ~outlived,
        "zeroed": is_zero & (norm.streak > 0),
        "dropped": is_zero & dropped & (loss.first_zeros >= _STREAK),
        "unskipped": (norm.streak >= 2) & (total == skips_before) & has_scale,
        "no norms": (norm.streak >= _STUCK_STREAK) & (total == skips_before),
        "loss surge": surge_of(skips.table, "loss", floor=_FAR_FROM_ZERO) >= _LOSS_SURGE,
        "norm surge": surge_of(skips.table, "grad_norm", creep=_NORM_CREEP, least=_HIGH_NORMS) >= _NORM_SURGE,
        "huge norm": norm.latest_positive >= _HUGE_NORM,
        "nan validation": failed_validation,
        "one nan": loss.streak > 0,
        "zero": is_zero,
        "nan norms": (total == skips_before) & ((norm.streak > 0) | (norm.lately >= _STREAK)),
        "small rise": (loss.rise >= _LOSS_RISE) & (loss.latest_positive < _FAR_FROM_ZERO),
        "loss rise": loss.rise >= _LOSS_RISE,
        "norm rise": (norm.rise >= _NORM_RISE + _NORM_CREEP * learning) | ((norm.level >= _LARGE_NORM) & ~learning),
        "jump": (loss.jump >= _LOSS_JUMP) | (norm.jump >= _NORM_JUMP),
        "negative": (loss.latest < 0) & ~scale_tells,
        "short": ~(scale_tells | figures_show),
        "recovered": loss.broken > 0,
        "learning": learning,
        "steady": True,
    }


def _live_losses_since(table: pd.DataFrame, failed: np.ndarray) -> np.ndarray:
    """Count for each row the finite, nonzero training losses after the row in which `failed` last began."""
    losses = np.broadcast_to(np.asarray(table.get("loss", np.nan)), len(table))
    live = np.cumsum(np.isfinite(losses) & (losses != 0))
    began = failed & ~np.r_[False, failed[:-1]]
    return np.asarray(live - np.maximum.accumulate(live * began))
