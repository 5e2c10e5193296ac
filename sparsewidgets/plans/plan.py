"""`sw.plan`: a recipe worked out for one model."""

import warnings
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import torch
from torch import nn

from .. import checks
from ..analysis.calibration import Calibration
from ..checkpoints.loading import Device, Source
from ..errors import Error
from ..model.layer import READING
from ..model.masking import belong_to, find_targets
from ..model.model import M, Model, ModelSource
from ..model.placing import at_home, device_label, device_note, with_room, work_device
from ..numerics import devices, parallel
from ..paths import PathLike, local_path
from ..pruning.cut import Cut
from ..pruning.ranking import Ranking
from ..pruning.recipe import Recipe, checked_recipe
from ..pruning.remains import remains_under
from ..recovery.distillation.cost import DistillationCost
from ..recovery.distillation.run import Distillation
from ..recovery.result import repaired_model
from ..running.batches import Loss
from ..targets.shards import SHARD_BYTES
from ..targets.storage import storage_of
from ..targets.table import DEFAULT, TARGETS, target_named
from ..targets.target import TORCH
from ..tasks.task import Evaluate, Task
from .candidate import Candidate
from .repairs import prepare_writes
from .steps import masked
from .warnings import export_warnings, plan_warnings, recipe_warnings, rounding_warnings
from .workspace import Workspace

if TYPE_CHECKING:
    import pandas as pd

T = TypeVar("T")


class Plan(ModelSource):
    """Exact counts and masks for one model, as `sw.plan` returns them. As a source, it stands for the pruned model.

    Attributes:
        recipe: What it was made from.
        step: The step of the recipe's schedule, or None for its target.
        total: How many weights are selected, pinned ones too. Under width it counts channels, under heads
            attention heads, under depth blocks, and under structured the multiplications for one sample.
        pruned: How many of those are removed.
        sparsity: `pruned` over `total`.

    Example:
        >>> plan = sw.plan(torch.nn.Linear(10, 10), sw.Recipe(0.8))
        >>> plan.pruned, sw.summary(plan).nonzero_parameters
        (80, 30)
    """

    def __init__(self, workspace: Workspace, recipe: Recipe, step: int | None, ranking: Ranking | None = None) -> None:
        self.workspace, self.recipe, self.step = workspace, recipe, step
        self.cut = cut = Cut(ranking or workspace.ranking(recipe), recipe, step)
        self.ranking, self.counts = cut.ranking, cut.counts
        self.total, self.pruned, self.sparsity = cut.total, cut.pruned, cut.sparsity
        # They hold on to whatever other plans have worked out for the same models.
        self._candidates = {name: Candidate(workspace, cut, target) for name, target in TARGETS.items()}
        self._repairer = self._candidates[DEFAULT].repairer
        # Once `apply` has overwritten the weights that were ranked, what was worked out from them.
        self._remains_before_apply: list[tuple[float, int]] | None = None

    @property
    def device(self) -> torch.device:
        """Where the work is done. `to_module` and `mask` keep to the source's device all the same."""
        return work_device(self.workspace.model)

    @property
    def parameters_kept(self) -> int:
        """Of the whole model, the layers that stay dense included."""
        model, structure = self.ranking.model, self.ranking.structure
        lost = structure.lost(self.counts) if structure else {}
        return model.total_parameters - (sum(lost.get(name, 0) for name in model.layers) if lost else self.pruned)

    @property
    def layers(self) -> "pd.DataFrame":
        """One row per selected layer or coupled group: total, pruned, kept, sparsity, pinned and nonfinite."""
        ranking = self.ranking
        each = [group.heads_per_unit for group in ranking.structure.groups] if ranking.structure else 1
        total, pruned = ranking.units * each, self.counts // ranking.unit_sizes * each
        return self._by_layer(
            total=total,
            pruned=pruned,
            kept=total - pruned,
            sparsity=pruned / total,
            pinned=[pin is not None for pin in ranking.selection.pins],
            nonfinite=ranking.nonfinite,
        )

    @property
    def masked_layers(self) -> list[str]:
        """The names of the selected layers, and of what goes with their channels, such as biases."""
        ranking = self.ranking
        return list(ranking.structure.members) if ranking.structure else list(self.cut.masked_layers)

    @property
    def groups(self) -> dict[str, list[str]]:
        """Where parts of the model go, the parameters and buffers of each coupled group, by its row in `layers`."""
        found = self.ranking.structure.groups if self.ranking.structure else []
        return {group.lead.name: list(dict.fromkeys(each.name for each in group.members)) for group in found}

    @property
    def skipped(self) -> dict[str, str]:
        """The layers that stay dense, each with the reason."""
        ranking = self.ranking
        return {name: why for name, why in ranking.selection.skipped.items() if name not in ranking.biases}

    @property
    def not_rounded(self) -> dict[str, str]:
        """The layers that the recipe's precision would take and that stay as they are, each with the reason."""
        return dict(self.cut.not_rounded)

    @property
    def left_out(self) -> dict[str, int]:
        """How many parameters stay dense for each reason, the most first."""
        return dict(self.ranking.left_out.parameters)

    @property
    def warnings(self) -> list[str]:
        """Sentences on layers that are emptied or nearly so, hold NaN, lose whole classes, or are oddly left out.

        Those on layers that stay unrounded, or that only the compact file holds in the precision, follow. Once a
        repair has been worked out, its warnings are here too.
        """
        repair = self._repairer and self._repairer.result
        found = plan_warnings(self.ranking, self.counts) + rounding_warnings(self.cut) + export_warnings(self.cut)
        return found + (repair.warnings if repair else [])

    @property
    def is_repaired(self) -> bool:
        """Whether the recipe asks for repair, and that has been worked out. Asking starts no work."""
        return bool(self._repairer and self._repairer.result)

    @property
    def bytes(self) -> dict[str, int]:
        """The whole model's size in each storage format, with indexes and scales. "2:4" is there for that pattern.

        "dense" is the ordinary export, and "bitmask" the compact one. A narrowed model has no zeros to leave out, so
        it has only "dense", and in a precision with scales "bitmask" too.
        """
        return storage_of(self.ranking, self.recipe.precision).bytes(self.counts)

    @property
    def dense_macs(self) -> int:
        """The multiply-accumulates of the dense model for one sample of `data`."""
        return self.ranking.calibration.macs().total

    @property
    def macs(self) -> int:
        """The same if every pruned weight were skipped. This is theoretical: dense kernels skip nothing."""
        if structure := self.ranking.structure:
            return self.dense_macs - structure.macs_lost(self.counts)
        return self.dense_macs - round(float(self.ranking.macs_per_weight() @ self.counts))

    def remains(self) -> "pd.DataFrame":
        """Say what is left of each selected layer.

        Returns:
            A row per layer. `energy_kept` is the share of its sum of squared weights that stays, and `dead_channels`
            counts its outputs with no weight left.
        """
        energy, dead = zip(*self._with_room(self._weigh), strict=True)
        return self._by_layer(energy_kept=energy, dead_channels=dead)

    def repairs(self) -> "pd.DataFrame":
        """Say what repair does to each selected layer. It is worked out now, if it has not been yet.

        Returns:
            A row per layer. `error_before` and `error_after` are the errors of its outputs on examples set aside,
            relative to the dense outputs, or NaN where none was measured. Where `repaired` is False, `reason` says why
            the layer stays as masked. `attrs["warnings"]` has sentences on too little calibration, and on much
            being left as masked.

        Example:
            >>> inputs = torch.randn(500, 3) @ torch.randn(3, 10)
            >>> sw.plan(torch.nn.Linear(10, 4), sw.Recipe(0.5, repair=True), data=inputs).repairs().repaired.tolist()
            [True]
        """
        if self._repairer is None:
            raise Error("This plan repairs nothing. Make it with sw.Recipe(..., repair=True).")
        before, after, reasons = zip(*self.cut.outcomes(repair := self._repairer.get()).values(), strict=True)
        repaired = [not each for each in reasons]
        table = self._by_layer(error_before=before, error_after=after, repaired=repaired, reason=reasons)
        table.attrs["warnings"] = list(repair.warnings)
        return table

    @checks.strict_options
    def distill(self, *, steps: int | None = None, minutes: float | None = None) -> "Plan":
        """Train the pruned model now to imitate the dense one. An interrupt ends that, and keeps the best state.

        Args:
            steps: How many steps to take at most. Without either limit, they are the recipe's, or else 1,000.
            minutes: How long to take at most. Without `steps`, it ends sooner once it has stopped gaining.

        Returns:
            A new plan that holds the trained weights. Its `recipe.distill` is the number of steps that ran.

        Example:
            >>> plan = sw.plan(torch.nn.Linear(10, 4), sw.Recipe(0.5), data=torch.randn(500, 10))
            >>> plan.distill(steps=20).recipe
            Recipe(sparsity=0.5, distill=20)
        """
        steps = None if steps is None else checks.whole("steps", steps, 1)
        seconds = None if minutes is None else 60 * checks.positive("minutes", minutes)
        done = self._with_room(candidate_of(self).distilled, steps=steps, seconds=seconds)
        if not done.cut.recipe.distill:
            warnings.warn("The time ran out before the first step of distillation. Allow more minutes.", stacklevel=3)
        return self.with_recipe(done.cut.recipe, self.step)

    def distillation_cost(self) -> DistillationCost:
        """Say what distillation would take. This repairs the model if the recipe asks for it, and times a few steps.

        Returns:
            Its memory and its time.

        Raises:
            sw.Error: If it would not fit in memory.
        """
        return self._with_room(candidate_of(self).distillation_cost)

    @property
    def distillation(self) -> Distillation | None:
        """What distillation did, or None before it has run. It prints as a sentence. Asking starts no work."""
        distiller = self._candidates[DEFAULT].distiller
        return distiller.result if distiller else None

    def measure(self, evaluate: Evaluate | None = None, *, format: str = DEFAULT) -> float:
        """Measure the pruned model, on a private copy of it. Its export's model card then has the figure.

        Args:
            evaluate: A function from a module to a number.
            format: As for `save`. "onnx" measures that file in ONNX Runtime, and "gguf" the values of that file.

        Returns:
            What `evaluate` returns. Without it, an `sw.Measurement` of the metric on the held-out examples. If `data`
            was tensors, the similarity of the outputs to the dense ones, from 0 to 1.

        Example:
            >>> plan = sw.plan(torch.nn.Linear(10, 10), sw.Recipe(0.8))
            >>> plan.measure(lambda module: module.weight.count_nonzero())
            20.0
        """
        return self._with_room(candidate_of(self, format).measure, evaluate)

    def mask(self, name: str) -> torch.Tensor:
        """Make one layer's mask.

        Args:
            name: The name of any parameter.

        Returns:
            True where a weight is kept, in the parameter's own shape. All True for a layer that stays dense.
        """
        return devices.moved(self.work_mask(name), self.ranking.model.layer(name).home)

    def work_mask(self, name: str) -> torch.Tensor:
        """The same mask where array work is done, which for a model on an Apple GPU is the CPU."""
        return self._with_room(self.cut.mask, name)

    def at(self, sparsity: float) -> "Plan":
        """Make the plan for another target, from the same ranking.

        Args:
            sparsity: From 0 to 1. For a multiple of 0.1%, no weight is read.

        Returns:
            A new plan. This one is unchanged.
        """
        return self.with_recipe(replace(self.recipe, sparsity=checks.fraction("sparsity", sparsity)), None)

    def with_recipe(self, recipe: Recipe, step: int | None) -> "Plan":
        """For a recipe that the same ranking serves."""
        return self._with_room(Plan, self.workspace, recipe, step, self.ranking)

    def to_model(self) -> Model:
        """The pruned model, which is what `sw.load` gives for a plan. Each layer is pruned as it is read.

        Any repair and distillation are worked out first. A narrowed model is made at once.
        """
        return replace(at_home(self._with_room(candidate_of(self).model)), reopen=self._pruned_again)

    def to_module(self) -> nn.Module:
        """Make a new, ordinary module with the pruned weights. The source is not changed.

        Returns:
            A module of the source's class, in eval mode, as `Model.to_module` makes it. Nothing holds its zeros in
            training: `sw.Pruner` does that.

        Example:
            >>> int(sw.plan(torch.nn.Linear(10, 10), sw.Recipe(0.8)).to_module().weight.count_nonzero())
            20
        """
        return self.to_model().to_module()

    def apply(self, module: M) -> M:
        """Set the pruned weights of a module to zero, in place. On an error nothing is changed.

        With repair or distillation, the kept weights, the biases and the BatchNorm statistics are written too.

        Args:
            module: The one that was ranked, or any other with the same layers. Repair and distillation need the same
                weights too.

        Returns:
            The same module. The plan goes on answering, with these masks over the source's weights as they then are.
        """
        if self.recipe.precision:
            raise Error(
                f"apply changes a module in place, and cannot make it one in {self.recipe.precision}. Use "
                "plan.to_module(), or write the rounded values into your module with sw.load(plan).load_into(module)."
            )
        model, calibration = self.ranking.model, self.ranking.calibration
        layers = [model.layers[name] for name in self.masked_layers]
        targets = find_targets(module, {layer.name: ((layer.name, *layer.aliases), layer.shape) for layer in layers})
        is_own, is_applied = belong_to(model, targets), self._remains_before_apply is not None
        source, write_repair = masked(self.cut, self.cut.masks(), model), None
        if self.ranking.structure:
            self.ranking.structure.check_zeroing(source, self.counts)
        if not (is_own and is_applied) and (repair := self._with_room(self._candidates[DEFAULT].in_place, source)):
            if not is_applied:
                self.workspace.verify()
            repaired = source if is_applied else repaired_model(source, repair)
            write_repair = prepare_writes(module, None if is_applied else model, repaired, repair)
        self.cut.freeze(self.masked_layers)
        if is_own and not is_applied:
            outputs = partial(calibration.observe, model) if calibration.task.examples else calibration.dense_outputs
            for keep in (outputs, calibration.macs):
                with suppress(Error):  # it is raised again if the figure is ever asked for
                    keep()
            remains = []
            with suppress(Error):
                remains = self._weigh()
            self._remains_before_apply = remains
        if write_repair:
            write_repair()
        for name, parameters in targets.items():
            for parameter in parameters:
                parameter.prune(self.work_mask(name))
        return module

    @checks.strict_options
    def save(
        self,
        folder: PathLike,
        *,
        overwrite: bool = False,
        compact: bool = False,
        format: str = DEFAULT,
        shard_bytes: float = SHARD_BYTES,
    ) -> Path:
        """Write the pruned checkpoint, the masks, the recipe and a model card, one layer at a time.

        With examples as `data`, the model is measured first, and the card has the figure. The export is then opened
        with its real loader and compared with the preview, and takes its place only if it passes.

        Args:
            folder: Where they go.
            overwrite: Whether a folder that holds anything may be written to.
            compact: The same as `format="compact"`.
            format: "safetensors"; "compact", which holds only the kept values and a bit per weight, and which only
                `sw.load` reads; "onnx", for a model of one forward pass; or "gguf", for a language model that llama.cpp
                or Ollama is to run. With `data`, another runtime's file is measured and timed, and the card has the
                figures.
            shard_bytes: Above this size, the weights of an ordinary export are split into files of about that size.

        Returns:
            The folder. A warning names anything that its loader needs and that could not be found. Another
            says if the model was measured to be worse than the dense one.

        Example:
            >>> folder = sw.plan(torch.nn.Linear(10, 10), sw.Recipe(0.8)).save("pruned")
            >>> sorted(file.name for file in folder.iterdir())
            ['README.md', 'masks.sparsewidgets', 'model.safetensors', 'recipe.json']
        """
        for sentence in self.write(
            folder, overwrite=overwrite, compact=compact, format=format, shard_bytes=shard_bytes
        ):
            warnings.warn(sentence, stacklevel=3)
        return local_path(folder)

    def write(
        self,
        folder: PathLike,
        *,
        overwrite: bool = False,
        compact: bool = False,
        format: str = DEFAULT,
        shard_bytes: float = SHARD_BYTES,
    ) -> list[str]:
        """Save as `save` does, for a caller that shows the warnings itself.

        Args:
            folder: Where the files go.
            overwrite: Whether a folder that holds anything may be written to.
            compact: Whether to store only the kept values and a bit per weight.
            format: "safetensors", "compact", "onnx" or "gguf".
            shard_bytes: The size above which the weights are split into several files.

        Returns:
            The warnings, as sentences.
        """
        path, target = local_path(folder), target_named(format)
        if (shard_bytes := checks.number("shard_bytes", shard_bytes)) <= 0:
            raise Error(f"shard_bytes must be above 0, not {shard_bytes:g}.")
        if compact and target.runtime != TORCH:
            raise Error(f"An export as {target.label} has no compact form. Leave compact out.")
        candidate = candidate_of(self, "compact" if compact else format)
        return self._with_room(candidate.export, path, overwrite=overwrite, shard_bytes=shard_bytes)

    def __repr__(self) -> str:
        note, structure, model = self.ranking.left_out.sentence, self.ranking.structure, self.workspace.model
        ending = f", in {self.recipe.precision}" if self.recipe.precision else ""
        ending += ">" if (label := device_label(model)) == "cpu" else f", on {label}>"
        ending += f"\n{why}" if (why := device_note(model)) else ""
        if structure:
            counted = f"{structure.unit}s" if structure.multiplications is None else "multiplications"
            return (
                f"<Plan for {self.ranking.model.name}: {self.pruned:,} of {self.total:,} {counted} removed "
                f"({self.sparsity:.1%}), {self.parameters_kept:,} parameters kept{ending}"
            )
        return (
            f"<Plan for {self.ranking.model.name}: {self.pruned:,} of {self.total:,} weights pruned "
            f"({self.sparsity:.1%}) in {len(self.counts):,} layers{ending}"
        ) + (f"\n{note}" if note else "")

    def _with_room(self, work: Callable[..., T], *args: Any, **kwargs: Any) -> T:
        return with_room(self.workspace.model, partial(work, *args, **kwargs))

    def _pruned_again(self) -> Model:
        """From the source's weights as they are now."""
        model = self.ranking.model
        if self.cut.frozen or model.reopen is None:
            return self.to_model()
        return Plan(Workspace(Calibration(model.reopen(), self.workspace.task)), self.recipe, self.step).to_model()

    def _weigh(self) -> list[tuple[float, int]]:
        if self._remains_before_apply:
            return self._remains_before_apply
        self.ranking.calibration.checksums.verify(self.ranking.layers)
        return list(parallel.each(partial(remains_under, masks=self.cut.masks()), self.ranking.layers, READING))

    def _by_layer(self, **columns: Any) -> "pd.DataFrame":
        import pandas as pd

        return pd.DataFrame(columns, pd.Index(list(self.ranking.rows), name="layer"))


@checks.strict_options
def plan(
    source: Source,
    recipe: Recipe,
    *,
    step: int | None = None,
    data: Any = None,
    loss: Loss | None = None,
    device: Device = None,
) -> Plan:
    """Work out what a recipe prunes. The model is not changed.

    Args:
        source: Anything that `sw.load` takes.
        recipe: How to prune.
        step: A step of the recipe's schedule. By default the plan is for its target.
        data: `sw.Examples` or what they are made from, or batches of tensors, for whatever runs the model.
        loss: A function from a module and a batch to a tensor, for the gradient score.
        device: Where the work is done, such as "cpu" or "cuda:1". By default a Hub id or a file gets a CUDA GPU if
            one has room, and a module stays where it is. The source is never moved.

    Returns:
        The plan. What is likely to be a mistake, such as an emptied layer, also gets a warning.

    Example:
        >>> sw.plan(torch.nn.Linear(10, 10), sw.Recipe(0.8))
        <Plan for Linear: 80 of 100 weights pruned (80.0%) in 1 layers>
    """
    recipe = checked_recipe(recipe)
    step = None if step is None else checks.whole("step", step)
    workspace = Workspace.of(source, Task(data, loss), device)
    made = with_room(workspace.model, partial(Plan, workspace, recipe, step))
    if structure := made.ranking.structure:
        with_room(workspace.model, partial(structure.check, made.counts))
    sentences = plan_warnings(made.ranking, made.counts, nearly_empty=0) + recipe_warnings(recipe)
    for sentence in [*sentences, *rounding_warnings(made.cut), *export_warnings(made.cut, only_refusal=True)]:
        warnings.warn(sentence, stacklevel=3)
    return made


def candidate_of(plan: Plan, format: str = DEFAULT) -> Candidate:
    """The plan in one target, which is what gets measured and exported."""
    target = target_named(format)
    if plan._remains_before_apply is not None:  # no figure outlasts further training
        return Candidate(Workspace(plan.workspace.calibration, is_dense=False), plan.cut, target)
    return plan._candidates[target.name]
