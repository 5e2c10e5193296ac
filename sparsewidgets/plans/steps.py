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
from ..model.quantised import as_floats
from ..pruning.cut import Cut
from ..pruning.ranking import check_needs
from ..recovery.repairing import Pruned, repair_model
from ..recovery.result import Repair, repair_warnings, repaired_model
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
        model, structure = cut.ranking.model, cut.ranking.structure
        check_needs(cut.ranking.calibration, cut.recipe)
        source, passed = masked(cut, masks, model), structure.one_pass if structure else None
        if passed is None or not passed.can_repair(cut.kept):
            return self._block_by_block(model, source, masks, cut.kept)
        solved = passed.repair(source, cut.removal, cut.kept)
        solved.warnings.extend(repair_warnings(model, solved.outcomes, cut.kept, passed.samples))
        if not cut.grids:
            return solved
        in_floats = repaired_model(source, solved)
        return solved.then(self._block_by_block(in_floats, in_floats, masks, {}))

    def _block_by_block(self, original: Model, source: Model, masks: MaskCache, pruned: dict[str, int]) -> Repair:
        """Fit `source` to `original`, in the layers that are rounded and in those that keep so many weights."""
        cut, structure = self._cut, self._cut.ranking.structure
        lost, narrowed = (
            structure.lost(cut.counts) if structure else {},
            [each for each in pruned if each in cut.removal],
        )
        kept = {name: grid.layer.size - lost.get(name, 0) for name, grid in cut.grids.items()} | pruned
        biases = {name: bias.name for name in kept if (bias := own_bias_of(source, source.layers[name]))}
        work = Pruned(original, source, kept, lambda name: masks.rows(source.layers[name]), biases, narrowed, cut.grids)
        return cut.ranking.calibration.with_more_data(partial(repair_model, work))

    def _quiet_mask(self, name: str) -> torch.Tensor:
        with progress.quietly():
            return self._cut.mask(name)


def recipe_steps(cut: Cut, masks: MaskCache, repairer: Repairer | None) -> list[Step]:
    """Mask, repair, narrow and round, as far as the recipe asks for them."""
    # What narrowing cuts away need not be zeroed first.
    steps = [Step(cut.key, as_floats if cut.ranking.structure else partial(masked, cut, masks))]
    if repairer:
        key = ("repair", cut.rounding_key) if cut.key or cut.rounding_key else None
        steps.append(Step(key, repairer.repaired, changes_speed=False))
    if cut.ranking.structure:
        steps.append(Step(None, partial(_narrowed, cut)))  # the first key has said what goes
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
