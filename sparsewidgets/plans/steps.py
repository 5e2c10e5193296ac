"""The steps from the dense model to a finished one. A recipe and a target give the list."""

import warnings
from collections.abc import Callable, Hashable, Iterable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch

from .. import progress
from ..checkpoints.transformers_adapter.narrowed import record_shapes
from ..checkpoints.transformers_adapter.saving import is_hugging_face
from ..errors import Error
from ..model.masking import MaskCache, masked_model
from ..model.model import Model
from ..model.quantised import Codes, as_floats
from ..model.roles import vocabulary_heads
from ..numerics.precisions import Precision
from ..pruning.cut import Cut
from ..pruning.ranking import check_needs
from ..quantisation.casting import FP32, cast_model
from ..quantisation.grids import Grid, quantised_model
from ..recovery.repairing import Pruned, repair_model
from ..recovery.result import Repair, repair_warnings, repaired_model
from ..running.batches import tensors_in
from ..running.blocks.uses import KINDS
from ..running.runnable import ModelFile
from ..targets.target import FileTarget, Target
from ..turns import Once
from .distilling import Distiller
from .workspace import Workspace


@dataclass(frozen=True)
class Step:
    """A function from a model to a model. It has the original at hand through its cut."""

    #: Equal for steps that do the same to the same model. None for one that changes none of its outputs.
    key: Hashable
    run: Callable[[Any], Any]
    changes_speed: bool = True


class _Refit:
    """Slow work on the weights, which the workspace keeps for as long as any plan holds one of these for it."""

    def __init__(self, workspace: Workspace, *key: Hashable) -> None:
        self._workspace = workspace
        self._once: Once[Repair] = workspace.slot(*key)

    @property
    def result(self) -> Repair | None:
        """None until it has been worked out."""
        return self._once.result

    def _get(self, work_out: Callable[[], Repair], *, warn: bool) -> Repair:
        was_done, found = self._once.is_done, self._once.get(work_out)
        # Whoever listens to the progress shows the warnings too.
        for sentence in found.warnings if warn and not was_done and not progress.listener() else ():
            warnings.warn(sentence, stacklevel=4)
        return found

    def _block_by_block(self, work: Pruned) -> Repair:
        return self._workspace.calibration.with_more_data(partial(repair_model, work))


class Repairer(_Refit):
    """The repair of one cut. If that has a precision, the weights are fitted to its grids in the same pass."""

    def __init__(self, workspace: Workspace, cut: Cut) -> None:
        super().__init__(workspace, "repair", cut.ranking_key, cut.key, cut.rounding_key)
        self.cut = cut

    def get(self, *, warn: bool = True) -> Repair:
        return self._get(self._work_out, warn=warn)

    def repaired(self, masked: Model) -> Model:
        repair = self.get()
        self._workspace.verify()
        return repaired_model(masked, repair)

    def _work_out(self) -> Repair:
        cut, masks = self.cut, MaskCache(self._quiet_mask)
        model, structure = cut.ranking.model, cut.ranking.structure
        check_needs(cut.ranking.calibration, cut.recipe)
        source, passed = masked(cut, masks, model), structure.one_pass if structure else None
        if passed is not None and passed.can_repair(cut.kept):
            solved = passed.repair(source, cut.removal, cut.kept)
            solved.warnings.extend(repair_warnings(model, solved.outcomes, cut.kept, passed.samples))
            return solved
        kept = {name: grid.layer.size for name, grid in cut.grids.items()} | cut.kept
        narrowed = [each for each in cut.kept if each in cut.removal]
        return self._block_by_block(
            Pruned(model, source, kept, lambda name: masks.rows(source.layers[name]), narrowed, cut.grids)
        )

    def _quiet_mask(self, name: str) -> torch.Tensor:
        with progress.quietly():
            return self.cut.mask(name)


class Rounder(_Refit):
    """Rounding with compensation of a model that is finished in floats, and so has its final shapes and names."""

    def __init__(self, workspace: Workspace, *key: Hashable) -> None:
        super().__init__(workspace, "rounding", *key)

    @property
    def codes(self) -> Mapping[str, Callable[[], Codes]]:
        assert self.result
        return self.result.codes

    def compensated(self, model: Model, grids: Mapping[str, Grid]) -> Model:
        work = partial(self._block_by_block, Pruned.only_rounded(model, grids))
        return repaired_model(model, self._get(work, warn=True))


class Steps:
    """Mask, repair, narrow, distill and round, as far as the recipe asks, and then the way to a runtime's file."""

    def __init__(self, workspace: Workspace, cut: Cut, target: Target) -> None:
        self._cut, self._target = cut, target if isinstance(target, FileTarget) else None
        #: The cut as torch holds it. Another runtime takes the model in floats.
        self.cut_in_torch = cut.in_floats if self._target else cut
        # Once a plan is applied, the source holds the repaired weights itself.
        repairs = cut.recipe.repair and workspace.is_dense
        distills = bool(cut.recipe.distill and cut.key and workspace.is_dense)
        self.distiller = Distiller(workspace, cut) if distills else None
        # A masked model is repaired and rounded in one pass. Any other has changed, or has other grids, by then.
        at_once = not (self._target or cut.ranking.structure or distills)
        self.repairer = Repairer(workspace, cut if at_once else cut.in_floats) if repairs else None
        self.rounder = None
        if repairs and cut.rounding and not at_once and (not self._target or self._target.takes_codes(cut)):
            self.rounder = Rounder(workspace, key_of(self._in_floats(cut.masks())), target.runtime, cut.rounding_key)

    def in_torch(self, masks: MaskCache) -> list[Step]:
        cut, steps = self.cut_in_torch, self._in_floats(masks)
        if cut.rounding and self.rounder:
            steps.append(Step(("compensate", cut.rounding_key), self._compensated, changes_speed=False))
        if cut.rounding:
            steps.append(Step(cut.rounding_key, self._rounded))
        return steps

    def to_file(self) -> list[Step]:
        """From the finished model in floats. There are none for torch."""
        cut, target = self._cut, self._target
        if target is None:
            return []
        if cut.rounding and target.takes_codes(cut):
            return [Step((target.runtime, cut.rounding_key, bool(self.rounder)), self._converted_as_codes)]
        steps = [Step(target.runtime, lambda model: target.convert(model, cut.in_floats))]
        if cut.rounding:
            steps.append(Step(cut.rounding_key, lambda floats: target.round(floats, cut)))
        return steps

    def student(self) -> Model:
        """The model that distillation starts from."""
        model = self._cut.ranking.model
        for step in self._before_distillation(self._cut.masks()):
            model = step.run(model)
        return model

    def in_place(self, masked: Model) -> Repair | None:
        """What repair and distillation change in the masked model, for a module that keeps its shapes."""
        repair = self.repairer.get() if self.repairer else None
        if not self.distiller:
            return repair
        if self.distiller.result is None:
            self.distiller.distilled(self.student())
        repair = repair or Repair()
        distilled = self.distiller.in_source_shapes(repaired_model(masked, repair))
        return Repair(layers=repair.layers | distilled.layers, buffers=repair.buffers)

    def _in_floats(self, masks: MaskCache) -> list[Step]:
        steps = self._before_distillation(masks)
        if self.distiller:
            steps.append(Step(("distill", self._cut.recipe.distill), self.distiller.distilled, changes_speed=False))
        return steps

    def _before_distillation(self, masks: MaskCache) -> list[Step]:
        cut = self._cut
        # What narrowing cuts away need not be zeroed first.
        steps = [Step(cut.key, as_floats if cut.ranking.structure else partial(masked, cut, masks))]
        if repairer := self.repairer:
            key = ("repair", repairer.cut.rounding_key) if cut.key or repairer.cut.rounding_key else None
            steps.append(Step(key, repairer.repaired, changes_speed=False))
        if cut.ranking.structure:
            steps.append(Step(None, partial(_narrowed, cut)))  # the first key has said what goes
        return steps

    def _compensated(self, model: Model) -> Model:
        assert self.rounder
        assert self._cut.rounding
        return self.rounder.compensated(model, self._cut.rounding.grids_in(model, self._cut.removal))

    def _rounded(self, model: Model) -> Model:
        cut = self._cut
        assert cut.rounding
        _check_zeros_stay(cut, [cut.rounding.precision])
        codes = self.rounder.codes if self.rounder else self.repairer.get().codes if self.repairer else {}
        return cut.rounding.rounded(model, cut.removal, codes)

    def _converted_as_codes(self, model: Model) -> ModelFile:
        cut, target = self._cut, self._target
        assert target
        chosen = target.grids(model, cut)
        model = as_floats(model)
        # The file's values are finer than 16-bit floats, which are also slow on most CPUs.
        if chosen and not any(each.is_floating_point() for each in tensors_in(cut.ranking.calibration.task.data)):
            model = cast_model(model, FP32)
        grids = {name: Grid.of(model.layers[name], own) for name, own in chosen.items()}
        _check_zeros_stay(cut, chosen.values())
        if self.rounder:
            # A vocabulary's worth of outputs would take long to fit, and gains little in 8 bits.
            left_out = vocabulary_heads(model)
            fitted = {name: own for name, own in grids.items() if own.layer not in left_out and own.layer.kind in KINDS}
            model = self.rounder.compensated(model, fitted)
        return target.convert(quantised_model(model, grids, self.rounder.codes if self.rounder else {}), cut)


def key_of(steps: Iterable[Step]) -> Hashable:
    """What names the model that these steps make."""
    return tuple(step.key for step in steps if step.key is not None)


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


def _check_zeros_stay(cut: Cut, precisions: Iterable[Precision]) -> None:
    if cut.key and not cut.ranking.structure and (lacking := next((p for p in precisions if not p.has_zero), None)):
        raise Error(f"{lacking.name} has no level for 0, so it cannot hold a masked model. Choose int4.")
