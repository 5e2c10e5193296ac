"""A log's status lines, one for each step. Ranks repeat them, progress bars redraw them, and some come in two parts."""

import math
from collections import Counter
from dataclasses import fields, replace

from .lines import Reading

_LOOK_BACK = 4
_FIGURES = [field.name for field in fields(Reading) if field.compare and field.name != "step"]


class Readings(list[Reading]):
    _validation_failed = False

    def add(self, new: Reading) -> None:
        self._validation_failed |= bool(new.nan_validation)
        if not self._validation_failed:
            new.nan_validation = None  # a finite one is only news after one that was not
        if new.is_only_validation:
            return self._add_validation(new)
        if new.scale and new.scale < 1:
            # fairseq prints three decimals.
            power = 2.0 ** round(math.log2(new.scale))
            new.scale = power if abs(power - new.scale) <= 5.1e-4 else new.scale
        if new.step is None:
            # Equal lines without a step are ranks, unless the run is dead and so prints the same at every step.
            if new.looks_dead or repr(self[-1:]) != repr([new]):
                self.append(new)
            return
        for old in self[: -_LOOK_BACK - 1 : -1]:
            if old.step == new.step and (old is self[-1] or old.scale == new.scale):
                return merge(old, new)
        self.append(new)

    def with_one_loss(self) -> list[Reading]:
        """Losses of different names make no curve together, so the most frequent is kept, and any that is not finite.

        A line with nothing left stays in its place, as `Reading(None)`.
        """
        counts = Counter((each.has_total_loss, each.loss_name) for each in self if each.loss is not None)
        _, name = max(counts, key=lambda key: (counts[key], key[0]), default=(True, ""))
        kept = []
        for each in self:
            if each.loss is not None and each.loss_name != name and math.isfinite(each.loss):
                each = replace(each, loss=None)
            kept.append(Reading(None) if each == Reading(each.step) else each)
        return kept

    def _add_validation(self, new: Reading) -> None:
        """It gets a row of its own only if it went wrong at a step that has none."""
        if new.nan_validation and (not self or (new.step or 0) > (self[-1].step or math.inf)):
            self.append(new)
        elif self:
            self[-1].nan_validation = new.nan_validation


def merge(old: Reading, new: Reading) -> None:
    """The later figure counts, unless the earlier was not finite. Of two losses, the total or else the first counts."""
    if new.loss is not None and new.loss_name != old.loss_name:
        if old.loss is None or (new.has_total_loss and not old.has_total_loss):
            old.loss, old.loss_name = new.loss, new.loss_name
        elif math.isfinite(new.loss):
            new = replace(new, loss=None)
    for name in _FIGURES:
        earlier, later = getattr(old, name), getattr(new, name)
        if later is not None and (earlier is None or math.isfinite(earlier)):
            setattr(old, name, later)
