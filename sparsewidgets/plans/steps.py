"""The steps from the dense model to a finished one. A recipe and a target give the list."""

import warnings
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch

from .. import progress
from ..checkpoints.transformers_adapter.narrowed import record_shapes
from ..checkpoints.transformers_adapter.saving import is_hugging_face
from ..model.biases import own_bias_of
from ..model.masking import MaskCache, masked_model
from ..model.model import Model
from ..pruning.cut import Cut
from ..pruning.ranking import check_needs
from ..recovery.repairing import Pruned, repair_model
from ..recovery.result import Repair, repaired_model
from ..targets.target import FileTarget
from ..turns import Once
from .workspace import Workspace


@dataclass(frozen=True)
class Step:
    """A function from a model to a model. It has the original at hand through its cut."""

    #: Equal for steps that do the same to the same model. None for one that changes none of its outputs.
    key: Hashable
    run: Callable[[Any], Any]
    changes_speed: bool = True


class Repairer:
    """The repair of one cut. The workspace keeps it for as long as any plan holds a repairer for it."""

    def __init__(self, workspace: Workspace, cut: Cut) -> None:
        self._cut, self._verify = cut, workspace.verify
        self._once: Once[Repair] = workspace.slot("repair", cut.ranking_key, cut.key, cut.rounding_key)

    @property
    def result(self) -> Repair | None:
        """None until it has been worked out."""
        return self._once.result

    def get(self, *, warn: bool = True) -> Repair:
        was_done, found = self._once.is_done, self._once.get(self._work_out)
        # Whoever listens to the progress shows the warnings too.
        for sentence in found.warnings if warn and not was_done and not progress.listener() else ():
            warnings.warn(sentence, stacklevel=3)
        return found

    def repaired(self, masked: Model) -> Model:
        repair = self.get()
        self._verify()
        return repaired_model(masked, repair)

    def _work_out(self) -> Repair:
        cut, masks = self._cut, MaskCache(self._quiet_mask)
        model, calibration, structure = cut.ranking.model, cut.ranking.calibration, cut.ranking.structure
        check_needs(calibration, cut.recipe)
        narrowed, lost = (
            [name for name in cut.kept if name in cut.removal],
            structure.lost(cut.counts) if structure else {},
        )
        kept = {name: grid.layer.size - lost.get(name, 0) for name, grid in cut.grids.items()} | cut.kept
        biases = {name: bias.name for name in kept if (bias := own_bias_of(model, model.layers[name]))}
        source = masked(cut, masks, model)
        pruned = Pruned(model, source, kept, lambda name: masks.rows(model.layers[name]), biases, narrowed, cut.grids)
        return calibration.with_more_data(partial(repair_model, pruned))

    def _quiet_mask(self, name: str) -> torch.Tensor:
        with progress.quietly():
            return self._cut.mask(name)


def recipe_steps(cut: Cut, masks: MaskCache, repairer: Repairer | None) -> list[Step]:
    """Mask, repair, narrow and round, as far as the recipe asks for them."""
    steps = [Step(cut.key, partial(masked, cut, masks))]
    if repairer:
        key = ("repair", cut.rounding_key) if cut.key or cut.rounding_key else None
        steps.append(Step(key, repairer.repaired, changes_speed=False))
    if cut.ranking.structure:
        steps.append(Step(None, partial(_narrowed, cut)))  # the masks have said what goes
    if cut.rounding:
        steps.append(Step(cut.rounding_key, partial(_rounded, cut, repairer)))
    return steps


def target_steps(cut: Cut, target: FileTarget) -> list[Step]:
    """From the finished model in floats to the target's file."""
    steps = [Step(target.runtime, lambda model: target.convert(model, cut.ranking.calibration.task.data))]
    if cut.rounding_key:
        steps.append(Step(cut.rounding_key, lambda floats: target.round(floats, cut)))
    return steps


def masked(cut: Cut, masks: MaskCache, model: Model) -> Model:
    """Each layer is masked as it is read."""
    if cut.ranking.structure:
        return masked_model(model, (name for name in model.layers if name in cut.removal), masks)
    return masked_model(model, (name for name, loses in cut.masked_layers.items() if loses), masks)


def _narrowed(cut: Cut, model: Model) -> Model:
    assert cut.ranking.structure
    model = cut.ranking.structure.narrowed(model, cut.counts)
    if is_hugging_face(model):  # so that not even its own save_pretrained writes what loads as another model
        module: Any = model.module
        record_shapes(module, module.config)
    return model


def _rounded(cut: Cut, repairer: Repairer | None, model: Model) -> Model:
    assert cut.rounding
    return cut.rounding.rounded(model, cut.removal, repairer.get().codes if repairer else {})
