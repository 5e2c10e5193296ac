"""One cut for one target: the one route by which a model is made, measured, timed, sized and exported."""

import math
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from .. import progress
from ..errors import Error
from ..model import limits
from ..model.masking import MaskCache
from ..model.model import Model
from ..paths import check_free
from ..pruning.cut import Cut
from ..pruning.recipe import USUAL_STEPS, Recipe
from ..recovery.distillation import run
from ..recovery.distillation.cost import DistillationCost
from ..recovery.result import Repair
from ..running.batches import sample_count
from ..running.latency import Timing, largest_batch, steadiest, timings
from ..running.runnable import ModelFile, Runnable
from ..targets.export import Draft, write_export
from ..targets.model_card import NOT_MEASURED, figure_sentence, model_card, warnings_on
from ..targets.overwriting import Overwriting
from ..targets.table import DEFAULT, TARGETS
from ..targets.target import Target
from ..targets.torch_files import Compact
from ..tasks.metrics import Measurement
from ..tasks.task import Evaluate
from .distilling import Watch
from .results import DENSE, Listing, Place, Record, Result, levels_at
from .steps import Step, Steps, key_of
from .trained import Trained
from .workspace import Workspace

_MUST_SAVE = 0.02  # of the size, for a file to be worth choosing over one that is more usual
_AFTER_TRAINING = (
    "The recipe says what was done to the trained weights, so it does not make this model from the original."
)


class Candidate:
    """Making one starts no work. It holds its weights and its files, which the workspace then keeps too."""

    def __init__(self, workspace: Workspace, cut: Cut, target: Target, trained: Trained | None = None) -> None:
        """With `trained`, the cut is one of that model, and the workspace's own is only what it is compared with."""
        cut = cut.in_compact if isinstance(target, Compact) else cut
        self.workspace, self.cut, self.target, self.trained = workspace, cut, target, trained
        self._steps = Steps(workspace, cut, target)
        self.repairer, self._converting = self._steps.repairer, self._steps.to_file()
        self.distiller, steps = self._steps.distiller, self._in_torch(cut.masks())
        self._files = [
            workspace.slot(key_of([*steps, *self._converting[: at + 1]])) for at in range(len(self._converting))
        ]
        self.key = key_of([*steps, *self._converting])
        # Another runtime may skip work that depends on the values.
        self._shape_key = self.key if self._converting else key_of([each for each in steps if each.changes_speed])

    @staticmethod
    def of_trained(workspace: Workspace, trained: Trained, target: Target, precision: str | None = None) -> "Candidate":
        return Candidate(workspace, trained.cut(workspace.calibration, precision), target, trained)

    @property
    def awaits_distillation(self) -> bool:
        return self.distiller is not None and self.distiller.result is None

    @property
    def record(self) -> Record:
        return self.workspace.results.record(self.key)

    @property
    def known_timing(self) -> Timing | None:
        return self.workspace.results.record(self._shape_key).timing

    @property
    def is_measured(self) -> bool:
        """Whether the results have its metric, and know that its recipe leads there."""
        is_placed = self.trained is not None or self._place in self.workspace.results.places(self.cut.recipe)
        return self.record.metric is not None and is_placed

    def model(self, masks: MaskCache | None = None) -> Model:
        """The finished model in torch. For another runtime it is in floats."""
        cut, model = self._steps.cut_in_torch, self.workspace.model
        for step in self._in_torch(masks or cut.masks()):
            model = step.run(model)
        repaired, rounded = (
            " and distilled" if cut.recipe.distill else " and repaired" if cut.recipe.repair else "",
            cut.rounding and f", in {cut.recipe.precision}",
        )
        return replace(model, name=f"{self.workspace.model.name}, {cut.sparsity:.1%} pruned{repaired}{rounded or ''}")

    def in_place(self, masked: Model) -> Repair | None:
        """The new values for a module that is masked, and keeps its shapes. None if the recipe gives it none."""
        return self._steps.in_place(masked)

    def distillation_cost(self) -> DistillationCost:
        """It repairs the model, and times a few steps."""
        start = self._distillable()
        assert start.distiller
        return start.distiller.cost(start._steps.student())

    def distilled(
        self, *, steps: int | None = None, seconds: float | None = None, watch: Watch | None = None
    ) -> "Candidate":
        """Train now, until either limit or Cancel. The result's recipe has the steps that ran, which may be none."""
        deadline, start = run.clock() + (math.inf if seconds is None else seconds), self._distillable()
        if steps is None and seconds is None:
            steps = self.cut.recipe.distill or USUAL_STEPS
        if steps and not (known := self._distilled_for(steps)).awaits_distillation:
            return known
        assert start.distiller
        found = start.distiller.train(start._steps.student(), steps, deadline, watch)
        done = self._distilled_for(found.steps)
        if done.distiller:
            done.distiller.keep(found)
        return done

    def runnable(self) -> Runnable:
        """The model as its export would run."""
        if self._converting:
            self.check()
            self.workspace.verify()
        return self._after(len(self._converting))

    def check(self) -> None:
        """Raise what is known ahead to stand against its export."""
        if reason := self.target.why_refused(self.cut):
            raise Error(reason)

    def size(self) -> int:
        """The bytes of its weights. Only a target that cannot look them up makes the model."""
        return self.target.looked_up_size(self.cut) or self.target.size(self.runnable(), self.cut)

    def measure(self, evaluate: Evaluate | None) -> float:
        """A function of the user's is always called, since it may depend on more than the model."""
        workspace, record = self.workspace, self.record
        workspace.verify()
        is_own = evaluate is workspace.task.evaluate
        if evaluate is not None or not is_own or (value := record.metric) is None:
            is_source = self.key == DENSE and workspace.is_dense
            value = workspace.calibration.measure(workspace.model if is_source else self.runnable(), evaluate)
            self.count_calibration(value)
        record.figures |= figure_sentence(replace(workspace.task, evaluate=evaluate), value)
        if isinstance(value, Measurement):
            record.warnings = warnings_on(value)
        if is_own:
            record.metric = value
            self.add_to_results()
        return value

    def count_calibration(self, value: float) -> None:
        """Repair and the obs score take more examples than the other scores, which its measurement must say."""
        recipe, calibration = self.cut.recipe, self.workspace.calibration
        took_more = recipe.repair or (recipe.score == "obs" and self.cut.pruned and recipe.pattern != "depth")
        if isinstance(value, Measurement) and took_more and self.key != DENSE and calibration.has("more data"):
            value.calibrated = sum(map(sample_count, calibration.more_data()))
        if isinstance(value, Measurement) and self.distiller and self.distiller.result:
            value.calibrated = max(value.calibrated or 0, self.distiller.result.examples)

    def result(self) -> Result:
        """By the task's own metric, and in this target's file. It is measured now, if that has not been done."""
        if self.record.metric is None:
            self.measure(self.workspace.task.evaluate)
        self.add_to_results()
        found = self.workspace.results.result(self.record)
        assert found is not None
        if found.format != self.target.name:
            found = replace(found, format=self.target.name, bytes=self.size())
        recipe, step = self.as_reached
        return replace(found, recipe=recipe, step=step)

    def time(self, *, afresh: bool = False) -> Timing:
        """Beside the dense model in torch, on the largest batch."""
        if reason := self.target.why_not_timed():
            raise Error(reason)
        workspace, shape = self.workspace, self.workspace.results.record(self._shape_key)
        if afresh or shape.timing is None:
            workspace.verify()
            with progress.quietly():
                both, batch = [workspace.model, self.runnable()], largest_batch(workspace.task.data)
            timing = steadiest(lambda: timings(both, batch)[1])
            shape.timing = replace(timing, speed=1.0, spread=0.0) if self._shape_key == DENSE else timing
        self.add_to_results()
        return shape.timing

    @property
    def as_reached(self) -> tuple[Recipe, int | None]:
        """Its recipe at the sparsity of its step, or with the step if the pins are short of their targets there."""
        recipe, (now, *pins) = self.cut.recipe, levels_at(self.cut.recipe, self.cut.step)
        if pins != list(recipe.pins.values()):
            return recipe, self.cut.step
        return replace(recipe, sparsity=now, schedule=None), None

    def add_to_results(self, size: int | None = None) -> None:
        """With a `size` it is listed in this target's file, and otherwise in the smallest of its runtime."""
        results, record, recipe = self.workspace.results, self.record, self.cut.recipe
        if size or not results.is_listed(record):
            is_own = size or (self.cut.rounding and self.cut.rounding.file)  # the other file holds another model
            target = self.target if is_own else smallest_target(self.cut, self.target.runtime, list(TARGETS.values()))
            size = size or target.looked_up_size(self.cut) or self.size()
            reached = (Recipe(0), None) if self.key == DENSE else self.as_reached
            results.add(record, Listing(*reached, target.name, size, results.record(self._shape_key), self.trained))
        if self.repairer and (repair := self.repairer.result):
            record.repairs, record.repair_warnings = self.cut.outcomes(repair), self._refit_warnings
        if not self.trained:
            results.place(record, recipe, self._place)

    def export(self, folder: Path, *, overwrite: bool, shard_bytes: float) -> list[str]:
        """Returns warnings."""
        target, data = self.target, self.workspace.task.data
        # These refusals come before minutes are spent.
        check_free(folder, overwrite=overwrite)
        if target.name != DEFAULT:
            Overwriting(folder, self.workspace.model, target.weights).going()
        self.check()
        if self.repairer:
            self.repairer.get(warn=False)
        file = self.runnable() if self._converting else None
        assert file is None or isinstance(file, ModelFile)
        self._measure_for_card()
        with self._steps.cut_in_torch.masks_made_ahead() as masks:
            model = self.model(masks)

            def finish(draft: Draft) -> str:
                code = target.check(draft, model, data)
                return model_card(self.cut, target.runtime, self._facts(), self.known_timing, draft, code)

            written = write_export(
                model,
                self.cut,
                masks,
                folder,
                file or target.weights,
                finish,
                overwrite=overwrite,
                shard_bytes=shard_bytes,
            )
        return [
            *written,
            *target.warnings(self.cut),
            *self._refit_warnings,
            *(file.warnings if file else ()),
            *self.record.warnings,
        ]

    @property
    def _place(self) -> Place:
        """A compact file with more layers rounded stays off the ordinary file's curve."""
        is_apart = self.cut.rounding and self.cut.rounding.file == "compact"
        runtime = self.target.name if is_apart else self.target.runtime
        recipe = self.cut.recipe
        return Place(levels_at(recipe, self.cut.step), recipe.repair, runtime, recipe.distill)

    def _in_torch(self, masks: MaskCache) -> list[Step]:
        start = [Step(self.trained, lambda dense: self.cut.ranking.model)] if self.trained else []
        return [*start, *self._steps.in_torch(masks)]

    def _distilled_for(self, steps: int) -> "Candidate":
        return Candidate(self.workspace, self.cut.distilled_for(steps), self.target)

    def _distillable(self) -> "Candidate":
        if self.trained or not self.workspace.is_dense:
            raise Error("This model has been applied or trained since it was pruned. Distill a new plan instead.")
        if self.cut.key is None:
            raise Error("Nothing is pruned, so there is nothing for distillation to win back.")
        return self._distilled_for(USUAL_STEPS)

    def _facts(self) -> list[str]:
        """For its card."""
        distilled = [self.distiller.result.sentence] if self.distiller and self.distiller.result else []
        trained = [self.trained.sentence, _AFTER_TRAINING] if self.trained else []
        return [*trained, *distilled, *(self.record.figures.values() or [NOT_MEASURED])]

    @property
    def _refit_warnings(self) -> list[str]:
        """Those of the repair. The rounding reads the same examples, so it would only say the same again."""
        done = [each.result for each in (self.repairer, self._steps.rounder) if each and each.result]
        return next((each.warnings for each in done if each.warnings), [])

    def _measure_for_card(self) -> None:
        """With examples, and in another runtime with any data, unless the model would not fit in memory."""
        calibration, task = self.workspace.calibration, self.workspace.task
        fits = limits.fits_in_memory(calibration.model.layers.values(), 1.5)
        if calibration.why_cannot_run() or not fits or not (self._converting or task.examples):
            return
        progress.report("Measuring the export")
        with progress.quietly():
            if not self.record.figures and task.evaluate:
                with suppress(Error):  # in another runtime, it may need more than the forward pass
                    self.measure(task.evaluate)
            if not self.record.figures:
                self.measure(None)
        if self._converting and not self.target.why_not_timed():
            self.time()

    def _after(self, count: int) -> Runnable:
        """The first so many steps of the target. Each file is made from the one before it, and kept."""
        if count == 0:
            return self.model()
        made: Runnable = self._files[count - 1].get(lambda: self._converting[count - 1].run(self._after(count - 1)))
        return made


def smallest_target(cut: Cut, runtime: str, allowed: Sequence[Target]) -> Target:
    """Of those of one runtime. A later one must save enough to be worth it."""
    best, *others = (each for each in TARGETS.values() if each in allowed and each.runtime == runtime)
    for other in others:
        sizes = best.looked_up_size(cut), other.looked_up_size(cut)
        if (sizes[0] and sizes[1] and sizes[1] < (1 - _MUST_SAVE) * sizes[0]) or best.why_refused(cut):
            best = other
    return best
