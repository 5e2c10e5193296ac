"""The distillation of one cut: the step of a recipe, and runs that end by the clock."""

import math
import warnings
from collections.abc import Callable, Hashable
from dataclasses import replace

import torch

from .. import progress
from ..errors import Error, counted
from ..loss_scaling.mixed import MixedPrecision
from ..model.layer import Whole
from ..model.model import Model
from ..model.placing import with_room
from ..pruning.cut import Cut
from ..pruning.ranking import ranking_key
from ..recovery.distillation import run
from ..recovery.distillation.cost import DistillationCost
from ..recovery.distillation.run import Distillation, Setting, Update
from ..recovery.distillation.teacher import Course
from ..recovery.result import Repair, repaired_model
from ..turns import Once
from .workspace import Workspace

Watch = Callable[[Update], object]


class Distiller:
    """The workspace keeps its weights for as long as any plan holds one of these for them."""

    def __init__(self, workspace: Workspace, cut: Cut) -> None:
        self._workspace, self._cut = workspace, cut
        #: Equal for cuts that share one training, whatever their precision.
        self.key = (*_student_key(cut), cut.recipe.distill)
        self._once: Once[Distillation] = workspace.slot("distillation", self.key)
        self._stopped: Distiller | None = None

    @property
    def result(self) -> Distillation | None:
        """None until it has been worked out."""
        return self._once.result

    def keep(self, found: Distillation) -> None:
        self._once.get(lambda: found)

    def distilled(self, student: Model) -> Model:
        found = self._once.get(lambda: self._work_out(student))
        self._workspace.verify()
        return repaired_model(student, found.weights)

    def in_source_shapes(self, masked: Model) -> Repair:
        """Its result for the model before narrowing, with zeros where that has lost something."""
        assert self.result
        cut, weights = self._cut, self.result.weights
        if not cut.ranking.structure:
            return weights
        found = Repair()
        for name, layer in masked.layers.items():
            if not cut.removal.is_gone(name) and (fetch := weights.layers.get(cut.removal.new_name(name, masked))):
                values = layer.read()
                whole = values.masked_scatter(cut.removal.mask(layer), fetch().to(values.device))
                found.layers[name] = Whole(whole.detach)
        return found

    def cost(self, student: Model) -> DistillationCost:
        def measure() -> DistillationCost:
            with run.started(self._setting(student)) as started:
                return started.cost()

        return with_room(student, measure)

    def train(self, student: Model, steps: int | None, deadline: float, watch: Watch | None) -> Distillation:
        """A run of any length. Its result belongs to the recipe that has its steps."""

        def work() -> Distillation:
            with run.started(self._setting(student)) as started:
                return started.train(steps, deadline, watch or (lambda update: None))

        found = with_room(student, work)
        with progress.without_listener():
            self._workspace.verify()
        # Whoever listens to the progress shows the warnings too.
        for sentence in () if progress.listener() else found.weights.warnings:
            warnings.warn(sentence, stacklevel=4)
        return found

    def _work_out(self, student: Model) -> Distillation:
        found = self.train(student, self._cut.recipe.distill, math.inf, None)
        if not found.was_stopped or found.steps == self._cut.recipe.distill:
            return replace(found, was_stopped=False)
        self._stopped = Distiller(self._workspace, self._cut.distilled_for(found.steps))
        self._stopped.keep(replace(found, was_stopped=False))
        if progress.listener():
            raise progress.Cancelled
        raise KeyboardInterrupt(
            f"Distillation was stopped after {counted(found.steps, 'step')}. "
            f"plan.distill(steps={found.steps}) gives that model at once."
        )

    def _setting(self, student: Model) -> Setting:
        calibration, cut, seed = self._workspace.calibration, self._cut, self._cut.recipe.seed
        if reason := calibration.why_cannot_run():
            raise Error(f"Distillation runs the model. {reason}")
        self._workspace.verify()
        dense, task = calibration.model, calibration.task
        return Setting(
            dense,
            student,
            masked=() if cut.ranking.structure else [name for name, loses in cut.masked_layers.items() if loses],
            kind=task.examples.kind if task.examples else None,
            course=lambda: calibration.once(("course", seed), lambda: Course(task, dense, seed)),
            scaled=_scaled,
        )


def _scaled(optimizer: torch.optim.Optimizer, max_norm: float) -> MixedPrecision:
    return MixedPrecision(optimizer, clip_norm=max_norm)


def _student_key(cut: Cut) -> tuple[Hashable, ...]:
    """A narrowed model includes an embedding only to round it, which makes no other student."""
    recipe, ranking = cut.recipe, cut.ranking
    if ranking.structure:
        embeddings = {name for name, layer in ranking.model.layers.items() if layer.kind == "embedding"}
        recipe = replace(recipe, include=tuple(name for name in recipe.include if name not in embeddings))
    return ranking_key(recipe), ranking.is_estimate, tuple(ranking.rows), cut.counts.tobytes(), recipe.repair
