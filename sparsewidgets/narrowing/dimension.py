"""What every dimension that a model can shrink in has to say. A new one is a subclass, and an entry in DIMENSIONS.

A transformers model gets a new config, if the stock class computes the same function from that.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import ClassVar, NamedTuple

from torch import nn

from ..analysis.calibration import Calibration
from ..checkpoints.transformers_adapter.sizes import (
    Place,
    Sizes,
    config_takes,
    renumber_alignment_heads,
    shapes_of,
    stock_module,
    take_settings,
)
from ..errors import Error
from ..model.live import from_module
from ..model.masking import MaskCache, masked_model
from ..model.model import Model
from ..model.resizing import Bypass
from ..numerics.arrays import Floats
from ..running.batches import Batch
from ..running.stand_in import scratch_copy, stand_in
from .groups import Coupling, Group
from .removal import Copy, Removal, as_model, narrowed_module
from .trial import Outputs, for_trials, trial_batch, trial_of

_BREAKS = "the model's own code relies on that size"


class Setting(NamedTuple):
    """One number in a config, such as the width of all these groups, or the length of the list of these blocks."""

    place: Place
    groups: tuple[Group, ...]


@dataclass(frozen=True)
class Arrangement:
    """How a model is put together without some of its units."""

    stock: nn.Module | None = None  # the architecture of the new config
    bypasses: Mapping[str, Bypass] | None = None

    def module(self, model: Model, removal: Removal, whole: Copy = scratch_copy) -> nn.Module:
        module = narrowed_module(model, removal, self.bypasses, whole)
        if self.stock is not None:
            take_settings(module, self.stock)
            renumber_alignment_heads(module, removal.blocks)
        return module


class Dimension(ABC):
    """How one kind of unit is found, scored, checked, cut and written into a config.

    Wherever it is an argument, `removed` says how many units each group loses, and leaves out those that lose none.
    """

    pattern: ClassVar[str]
    unit: ClassVar[str]

    def __init__(self, calibration: Calibration) -> None:
        self.calibration, self.model = calibration, calibration.model
        self._stocks: dict[frozenset[tuple[Group, int]], nn.Module | None] = {}

    @property
    def coupling(self) -> Coupling:
        """The groups that can lose units. They are found once, and each is tried before it is offered."""
        return self.calibration.once(("coupling", self.pattern), self._tried_groups)

    @property
    def settings(self) -> list[Setting]:
        return self.calibration.once(("settings", self.pattern), lambda: self._settings_of(self.coupling.groups))

    @property
    def in_config(self) -> set[Group]:
        """Where these are most of the groups, the others stay unless they are asked for, to spare a modelling file."""
        return {group for setting in self.settings for group in setting.groups}

    def own_scores(self, groups: Sequence[Group]) -> list[Floats] | None:
        """A score for each unit of each group, or None if the recipe's score is to be used."""
        return None

    def may_vanish(self, groups: Sequence[Group]) -> set[Group]:
        """The selected groups that may lose all their units. They are given with the most useful one last."""
        return set()

    def weightless_macs(self, groups: Sequence[Group]) -> dict[str, float]:
        """For one sample, the MACs that go with a group but multiply no weights, by a layer that shrinks alike."""
        return {}

    def stock(self, removed: Mapping[Group, int]) -> nn.Module | None:
        """The architecture of a config that says the new sizes, if there is one."""
        if (key := frozenset(removed.items())) not in self._stocks:
            self._stocks[key] = self._stock_without(self.settings, removed) if removed else None
        return self._stocks[key]

    def config_can_say(self, removed: Mapping[Group, int]) -> bool:
        """A first answer that runs no model, since it is asked at each stop of the slider."""
        sizes = self._sizes_without(self.settings, removed)
        return sizes is not None and config_takes(self.model, sizes)  # building a module would slow the slider

    def check_zeroing(self, masked: Model, narrowed: Callable[[], Model]) -> None:
        """Raise if zeros in the place of the removed units do not give the narrowed model's outputs."""
        return

    def arrange(self, removal: Removal, stock: nn.Module | None) -> Arrangement:
        """The first way to put the smaller model together that gives the right outputs. It raises if there is none."""
        model, trial = for_trials(self.model), trial_of(self.calibration)
        try:
            with model.using_devices():
                expected = trial.run(narrowed_module(model, removal, whole=trial.copy))
            if expected.main.shape != trial.shape:
                raise Error(f"Its output has the shape {tuple(expected.main.shape)}, and not {tuple(trial.shape)}.")
        except Error as error:
            raise Error(f"{model.name} does not run at these sizes. {error}") from error
        is_said = stock is not None and self._gives(expected, removal, Arrangement(stock))
        return Arrangement(stock if is_said else None)

    def _candidates(self, batch: Batch) -> Coupling:
        return Coupling([], {})

    def _failures(self, groups: Sequence[Group]) -> dict[Group, str]:
        """The candidates that cannot lose units after all, each with the reason."""
        return {}

    @abstractmethod
    def _settings_of(self, groups: Sequence[Group]) -> list[Setting]:
        """The settings of these groups. Each that has a fitting value is made one less, on a module without weights."""

    @abstractmethod
    def _size_without(self, setting: Setting, removed: Mapping[Group, int]) -> int | list[bool] | None:
        """The setting's new value, or None if its groups would need different ones."""

    def _tried_groups(self) -> Coupling:
        self.calibration.verify_all()
        batch = trial_batch(self.calibration)
        try:
            found = self._candidates(batch)
        except Error as error:
            raise Error(
                f"{self.model.name} cannot be traced, so the {self.pattern} pattern declines it. {error}"
            ) from error
        failed = self._failures(found.groups)
        declined = found.declined | {name: why for group, why in failed.items() for name in group.own_layers}
        return Coupling([group for group in found.groups if group not in failed], declined)

    def _why_not_as_masked(self, removal: Removal) -> str | None:
        """Without some of its units, the model must give what it gives with them masked."""
        model, trial = for_trials(self.model), trial_of(self.calibration)
        zeroed = [name for name in model.layers if name in removal]
        masks = MaskCache(lambda name: removal.mask(model.layers[name]))
        with stand_in(masked_model(model, zeroed, masks), trial.copy) as module:
            expected = trial.run(module)
        del module
        try:
            with model.using_devices():
                found = trial.run(narrowed_module(model, removal, whole=trial.copy))
        except Error:
            return _BREAKS
        if found.main.shape != expected.main.shape:
            return _BREAKS
        is_same = trial.agree(found, expected, same_sums=False)
        return None if is_same else f"removing its {self.unit}s would change the others"

    def _sizes_without(self, settings: Sequence[Setting], removed: Mapping[Group, int]) -> Sizes | None:
        """The settings that change, or None if no config can say the new sizes."""
        touched = [each for each in settings if not removed.keys().isdisjoint(each.groups)]
        sizes = {each.place: size for each in touched if (size := self._size_without(each, removed)) is not None}
        if len(sizes) < len(touched) or not removed.keys() <= {group for each in touched for group in each.groups}:
            return None
        return sizes

    def _stock_without(self, settings: Sequence[Setting], removed: Mapping[Group, int]) -> nn.Module | None:
        sizes = self._sizes_without(settings, removed)
        return None if sizes is None else stock_module(self.model, sizes)

    def _gives(self, expected: Outputs, removal: Removal, arrangement: Arrangement) -> bool:
        model, trial = for_trials(self.model), trial_of(self.calibration)
        with suppress(Error), model.using_devices():
            module = arrangement.module(model, removal, trial.copy)
            if arrangement.stock is not None:
                with stand_in(_as_loaded(as_model(module, model), arrangement.stock), trial.copy) as loaded:
                    if not trial.agree(trial.run(loaded), expected, same_sums=True):
                        return False
                del loaded
            return trial.agree(trial.run(module), expected, same_sums=True)
        return False


def bisect_failures(groups: Sequence[Group], why_not: Callable[[Sequence[Group]], str | None]) -> dict[Group, str]:
    """The groups that fail a trial, with the reasons. All are tried at once, and in halves only if that fails."""
    if not groups or (reason := why_not(groups)) is None:
        return {}
    if len(groups) == 1:
        return {groups[0]: reason}
    half = len(groups) // 2
    return bisect_failures(groups[:half], why_not) | bisect_failures(groups[half:], why_not)


def _as_loaded(model: Model, stock: nn.Module) -> Model:
    """The model as `from_pretrained` would load it. The stock class works out the buffers that no checkpoint holds."""
    empty = from_module(stock)
    if shapes_of(empty) != shapes_of(model) or not empty.buffers.keys() <= model.buffers.keys():
        raise Error("The config builds other tensors.")
    buffers = {
        name: model.buffers[name] if name in empty.extras else own.to(model.buffers[name].dtype)
        for name, own in empty.buffers.items()
    }
    return replace(model, module=stock, changed_buffers=buffers)
