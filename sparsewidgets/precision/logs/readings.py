"""A log's status lines, one for each step. Ranks repeat them, progress bars redraw them, and some come in two parts."""

import math
from dataclasses import fields

from .lines import Reading

_LOOK_BACK = 4
_FIGURES = [field.name for field in fields(Reading) if field.name != "step"]


class Readings(list[Reading]):
    def add(self, new: Reading) -> None:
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


def merge(old: Reading, new: Reading) -> None:
    """The later figure counts, unless the earlier was not finite."""
    for name in _FIGURES:
        earlier, later = getattr(old, name), getattr(new, name)
        if later is not None and (earlier is None or math.isfinite(earlier)):
            setattr(old, name, later)
