"""`sw.plan`: a recipe worked out for one model."""

import warnings
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

import torch
from torch import nn

from .. import checks, progress
from ..analysis.calibration import Calibration
from ..checkpoints.folders import COMPACT
from ..checkpoints.loading import Source, load
from ..checkpoints.transformers_adapter.narrowed import record_shapes
from ..checkpoints.transformers_adapter.saving import is_hugging_face
from ..errors import Error
from ..model.biases import own_bias_of
from ..model.layer import READING
from ..model.masking import MaskCache, belong_to, find_targets, masked_model
from ..model.model import M, Model, ModelSource
from ..numerics import devices, parallel
from ..paths import PathLike, check_free, local_path
from ..pruning.plan_masks import PlanMasks
from ..pruning.ranking import Ranking, check_needs
from ..pruning.recipe import Recipe, checked_recipe, to_fields
from ..pruning.recipe_file import recipe_text
from ..pruning.remains import remains_under
from ..pruning.shapes import Shapes
from ..pruning.shared import Shared
from ..recovery.repairing import Pruned, repair_model
from ..recovery.result import Repair, repaired_model
from ..running.batches import Loss
from ..targets.export import Draft, Pruning, write_export
from ..targets.export_check import checked_loading_code
from ..targets.model_card import model_card
from ..targets.onnx.runtime import NAME as ONNX_NAME
from ..targets.onnx.runtime import OnnxFile
from ..targets.overwriting import Overwriting
from ..targets.shards import SHARD_BYTES
from ..tasks.task import Evaluate, Task
from .repairs import prepare_writes
from .runtimes import measure_for_export, onnx_file, record, runnable, why_cannot_save, why_compact_only
from .warnings import plan_warnings, recipe_warnings, rounding_warnings

if TYPE_CHECKING:
    import pandas as pd

FORMATS = ("safetensors", "onnx")


class Plan(ModelSource):
    """Exact counts and masks for one model, as `sw.plan` returns them. As a source, it stands for the pruned model.

    Attributes:
        recipe: What it was made from.
        step: The step of the recipe's schedule, or None for its target.
        total: How many weights are selected, pinned ones too. Under width it counts channels, and under depth blocks.
        pruned: How many of those are removed.
        sparsity: `pruned` over `total`.

    Example:
        >>> plan = sw.plan(torch.nn.Linear(10, 10), sw.Recipe(0.8))
        >>> plan.pruned, sw.summary(plan).nonzero_parameters
        (80, 30)
    """

    def __init__(self, ranking: Ranking, recipe: Recipe, step: int | None) -> None:
        self.recipe, self.step, self.ranking = recipe, step, ranking
        # How many weights each of `ranking.layers` loses.
        self.counts, limits = ranking.look_up(recipe, step)
        self.total, self.pruned = (int((each // ranking.unit_sizes).sum()) for each in (ranking.sizes, self.counts))
        self.sparsity = self.pruned / self.total
        # `apply` may overwrite the weights that were ranked, so it first keeps what is worked out from them.
        self.dense_is_gone = False
        self._remains: list[tuple[float, int]] | None = None
        self._rounding, self.key = ranking.rounding(recipe.precision), (self.counts.tobytes(), recipe.precision)
        self.shapes = Shapes(ranking.structure, self.counts, self._rounding)
        self._masks = PlanMasks(ranking, self.counts, limits, self.shapes)
        self._repair_cache: Shared[Repair] | None = ranking.shared("repair", self.key) if recipe.repair else None
        self.onnx_cache: Shared[OnnxFile] = ranking.shared("onnx", self.key, recipe.repair)
        # ONNX Runtime does its own rounding, so it starts from the floats.
        self.unrounded = Plan(ranking, replace(recipe, precision=None), step) if recipe.precision else None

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
        return self._by_layer(
            total=ranking.sizes // ranking.unit_sizes,
            pruned=self.counts // ranking.unit_sizes,
            kept=(ranking.sizes - self.counts) // ranking.unit_sizes,
            sparsity=self.counts / ranking.sizes,
            pinned=[pin is not None for pin in ranking.selection.pins],
            nonfinite=ranking.nonfinite,
        )

    @property
    def masked_layers(self) -> list[str]:
        """The names of the selected layers, and of what goes with their channels, such as biases."""
        ranking = self.ranking
        return list(ranking.structure.members) if ranking.structure else [*ranking.rows, *ranking.biases]

    @property
    def groups(self) -> dict[str, list[str]]:
        """Under width or depth, the parameters and buffers of each coupled group, by its row in `layers`."""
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
        return dict(self.shapes.not_rounded)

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
        repair, precision = self._repair_cache and self._repair_cache.result, self.recipe.precision
        rounding = [
            *rounding_warnings(self.ranking, self.not_rounded, precision),
            *filter(None, [why_compact_only(self)]),
        ]
        return plan_warnings(self.ranking, self.counts) + rounding + (repair.warnings if repair else [])

    @property
    def is_repaired(self) -> bool:
        """Whether the recipe asks for repair, and that has been worked out. Asking starts no work."""
        return self._repair_cache is not None and self._repair_cache.result is not None

    @property
    def bytes(self) -> dict[str, int]:
        """The whole model's size in each storage format, with indexes and scales. "2:4" is there for that pattern.

        "dense" is the ordinary export, and "bitmask" the compact one. A narrowed model has no zeros to leave out, so
        it has only "dense", and in a precision with scales "bitmask" too.
        """
        return self.ranking.storage(self.recipe.precision).bytes(self.counts)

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
        energy, dead = zip(*self._weigh(), strict=True)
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
        repair = self._repair()
        if repair is None:
            raise Error("This plan repairs nothing. Make it with sw.Recipe(..., repair=True).")
        # What a group loses shows in the layer that reads its channels.
        structure = self.ranking.structure
        names = [group.readers[0].name for group in structure.groups] if structure else self.ranking.rows
        outcomes = [repair.outcomes[name] for name in names]
        table = self._by_layer(
            error_before=[each.error_before for each in outcomes],
            error_after=[each.error_after for each in outcomes],
            repaired=[not each.reason for each in outcomes],
            reason=[each.reason for each in outcomes],
        )
        table.attrs["warnings"] = list(repair.warnings)
        return table

    def measure(self, evaluate: Evaluate | None = None, *, format: str = "safetensors") -> float:
        """Measure the pruned model, on a private copy of it. Its export's model card then has the figure.

        Args:
            evaluate: A function from a module to a number.
            format: "onnx" measures the file that `save` writes in that format, in ONNX Runtime.

        Returns:
            What `evaluate` returns. Without it, an `sw.Measurement` of the metric on the held-out examples. If `data`
            was tensors, the similarity of the outputs to the dense ones, from 0 to 1.

        Example:
            >>> plan = sw.plan(torch.nn.Linear(10, 10), sw.Recipe(0.8))
            >>> plan.measure(lambda module: module.weight.count_nonzero())
            20.0
        """
        calibration, format = self.ranking.calibration, checks.choice("format", format, FORMATS)
        if not self.dense_is_gone:
            calibration.verify_all()
        is_dense = not (self.pruned or self.recipe.precision or self.dense_is_gone or format == "onnx")
        value = calibration.measure(calibration.model if is_dense else runnable(self, format), evaluate)
        if not self.dense_is_gone:
            record(self, format).note(replace(calibration.task, evaluate=evaluate), value)
        return value

    def mask(self, name: str) -> torch.Tensor:
        """Make one layer's mask.

        Args:
            name: The name of any parameter.

        Returns:
            True where a weight is kept, in the parameter's own shape. All True for a layer that stays dense.
        """
        return devices.moved(self.work_mask(name), self.ranking.model.layer(name).device)

    def work_mask(self, name: str) -> torch.Tensor:
        """The same mask where array work is done, which for a model on an Apple GPU is the CPU."""
        return self._masks.whole(name)

    def at(self, sparsity: float) -> "Plan":
        """Make the plan for another target, from the same ranking.

        Args:
            sparsity: From 0 to 1. For a multiple of 0.1%, no weight is read.

        Returns:
            A new plan. This one is unchanged.
        """
        return Plan(self.ranking, replace(self.recipe, sparsity=checks.fraction("sparsity", sparsity)), None)

    def to_model(self) -> Model:
        """The pruned model, which is what `sw.load` gives for a plan. Each layer is pruned as it is read.

        A repair that the recipe asks for is worked out first. Under width or depth, the smaller model is made at once.
        """
        return self._finished(self._masks.cache())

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

        With repair, the kept weights, the biases and the BatchNorm statistics are written too.

        Args:
            module: The one that was ranked, or any other with the same layers. Repair needs the same weights too.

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
        is_own, write_repair = belong_to(model, targets), None
        masks = self._masks.cache()
        if self.ranking.structure:
            self.ranking.structure.check_zeroing(self._masked(masks), self.counts)
        if (repair := self._repair()) and not (is_own and self.dense_is_gone):
            write_repair = prepare_writes(module, None if self.dense_is_gone else model, self._pruned(masks), repair)
        self._masks.freeze(self.masked_layers)
        if not self.dense_is_gone and is_own:
            outputs = partial(calibration.observe, model) if calibration.task.examples else calibration.dense_outputs
            for keep in (self._weigh, outputs, calibration.macs):
                with suppress(Error):  # it is raised again if the figure is ever asked for
                    keep()
            self.dense_is_gone = True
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
        format: str = "safetensors",
        shard_bytes: float = SHARD_BYTES,
    ) -> Path:
        """Write the pruned checkpoint, the masks, the recipe and a model card, one layer at a time.

        With examples as `data`, the model is measured first, and the card has the figure. The export is then opened
        with its real loader and compared with the preview, and takes its place only if it passes.

        Args:
            folder: Where they go.
            overwrite: Whether a folder that holds anything may be written to.
            compact: Whether to store only the kept values and a bit per weight. Only `sw.load` reads that.
            format: "safetensors", or "onnx" for a model of one forward pass, in float32 or int8. With `data`, the
                ONNX file is measured and timed in ONNX Runtime, and the card has the figures.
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
        format: str = "safetensors",
        shard_bytes: float = SHARD_BYTES,
    ) -> list[str]:
        """Save as `save` does, for a caller that shows the warnings itself.

        Args:
            folder: Where the files go.
            overwrite: Whether a folder that holds anything may be written to.
            compact: Whether to store only the kept values and a bit per weight.
            format: "safetensors" or "onnx".
            shard_bytes: The size above which the weights are split into several files.

        Returns:
            The warnings, as sentences.
        """
        target = local_path(folder)
        is_onnx = checks.choice("format", format, FORMATS) == "onnx"
        if (shard_bytes := checks.number("shard_bytes", shard_bytes)) <= 0:
            raise Error(f"shard_bytes must be above 0, not {shard_bytes:g}.")
        if is_onnx and compact:
            raise Error("An ONNX export has no compact form. Leave compact out.")
        format = "onnx" if is_onnx else "compact" if compact else "safetensors"
        source, task = self.ranking.model, self.ranking.calibration.task
        # These refusals come before minutes are spent.
        check_free(target, overwrite=overwrite)
        if is_onnx or compact:
            Overwriting(target, source, ONNX_NAME if is_onnx else COMPACT).going()
        if reason := why_cannot_save(self, format):
            raise Error(reason)
        own = self.unrounded if is_onnx and self.unrounded else self
        repair, onnx = own._repair(warn=False), onnx_file(self) if is_onnx else None
        measured = measure_for_export(self, format)
        with self._masks.made_ahead() as masks:
            model = own._finished(masks)

            def finish(draft: Draft) -> str:
                code = checked_loading_code(draft, model, task.data)
                return model_card(source, self.recipe, self.step, measured, draft, code)

            sentences = write_export(
                model,
                own._pruning(masks, recipe_text(to_fields(self.recipe), self.step)),
                target,
                finish,
                overwrite=overwrite,
                compact=compact,
                shard_bytes=shard_bytes,
                onnx=onnx.files if onnx else [],
            )
        if format == "safetensors" and (as_floats := why_compact_only(self)):
            sentences.append(as_floats)
        return sentences + [warning for each in (repair, onnx, measured) if each for warning in each.warnings]

    def __repr__(self) -> str:
        note, structure = self.ranking.left_out.sentence, self.ranking.structure
        ending = f", in {self.recipe.precision}>" if self.recipe.precision else ">"
        if structure:
            return (
                f"<Plan for {self.ranking.model.name}: {self.pruned:,} of {self.total:,} {structure.unit}s removed "
                f"({self.sparsity:.1%}), {self.parameters_kept:,} parameters kept{ending}"
            )
        return (
            f"<Plan for {self.ranking.model.name}: {self.pruned:,} of {self.total:,} weights pruned "
            f"({self.sparsity:.1%}) in {len(self.counts):,} layers{ending}"
        ) + (f"\n{note}" if note else "")

    def _pruning(self, masks: MaskCache, recipe: str) -> Pruning:
        ranking, is_cast = self.ranking, bool(self._rounding and not self._rounding.precision.is_scaled)
        if ranking.structure:  # in a narrowed model, nothing is left to mask
            return Pruning(recipe, {}, {}, masks.packed, is_cast)
        losing = {name: bool(self.counts[row]) for name, row in (ranking.rows | ranking.biases).items()}
        return Pruning(recipe, self._kept(), losing, masks.packed, is_cast)

    def _finished(self, masks: MaskCache) -> Model:
        model, structure = self._pruned(masks), self.ranking.structure
        if structure:
            model = replace(structure.narrowed(model, self.counts), reopen=model.reopen)
            if is_hugging_face(model):  # so that not even its own save_pretrained writes what loads as another model
                record_shapes(model.module, cast(Any, model.module).config)
        if self._rounding:
            codes = repair.codes if (repair := self._repair()) else {}
            model = replace(
                self._rounding.rounded(model, self.shapes.removal, codes),
                name=f"{model.name}, in {self.recipe.precision}",
            )
        return model

    def _pruned(self, masks: MaskCache) -> Model:
        model, repair = self._masked(masks), self._repair()
        # After `apply`, the source holds the repaired weights itself, and may have been trained further.
        if repair and not self.dense_is_gone:
            self.ranking.calibration.verify_all()
            model = repaired_model(model, repair)
        name = f"{model.name}, {self.sparsity:.1%} pruned{' and repaired' if repair else ''}"
        return replace(model, name=name, reopen=self._pruned_again)

    def _masked(self, masks: MaskCache) -> Model:
        ranking = self.ranking
        losing = (name for name, row in (ranking.rows | ranking.biases).items() if self.counts[row])
        narrowed = (name for name in ranking.model.layers if name in self.shapes.removal)
        return masked_model(ranking.model, narrowed if ranking.structure else losing, masks)

    def _kept(self) -> dict[str, int]:
        """By layer that a repair may refit."""
        if structure := self.ranking.structure:
            lost, layers = structure.lost(self.counts), self.ranking.model.layers
            return {
                each.name: layers[each.name].size - lost[each.name]
                for group in structure.groups
                for each in group.readers
            }
        return dict(zip(self.ranking.rows, (self.ranking.sizes - self.counts).tolist(), strict=True))

    def _repair(self, *, warn: bool = True) -> Repair | None:
        if self._repair_cache is None:
            return None
        found, is_new = self._repair_cache.get(self._work_out_repair)
        # Whoever listens to the progress shows the warnings too.
        for sentence in found.warnings if warn and is_new and not progress.listener() else ():
            warnings.warn(sentence, stacklevel=3)
        return found

    def _work_out_repair(self) -> Repair:
        ranking, masks = self.ranking, MaskCache(self._quiet_mask)
        check_needs(ranking.calibration, self.recipe)
        model, kept, grids = ranking.model, self._kept(), self.shapes.grids
        narrowed = [name for name in kept if name in self.shapes.removal]
        lost = ranking.structure.lost(self.counts) if ranking.structure else {}
        kept = {name: grid.layer.size - lost.get(name, 0) for name, grid in grids.items()} | kept
        biases = {name: bias.name for name in kept if (bias := own_bias_of(model, model.layers[name]))}
        pruned = Pruned(
            model, self._masked(masks), kept, lambda name: masks.rows(model.layers[name]), biases, narrowed, grids
        )
        return ranking.calibration.with_more_data(partial(repair_model, pruned))

    def _quiet_mask(self, name: str) -> torch.Tensor:
        with progress.quietly():
            return self.work_mask(name)

    def _pruned_again(self) -> Model:
        """From the source's weights as they are now."""
        model = self.ranking.model
        if self._masks.frozen or model.reopen is None:
            return self.to_model()
        calibration = Calibration(model.reopen(), self.ranking.calibration.task)
        return Plan(Ranking(calibration, self.recipe), self.recipe, self.step).to_model()

    def _weigh(self) -> list[tuple[float, int]]:
        layers = self.ranking.layers
        if self._remains is None or not self.dense_is_gone:
            self.ranking.calibration.checksums.verify(layers)
            self._remains = list(parallel.each(partial(remains_under, masks=self._masks.cache()), layers, READING))
        return self._remains

    def _by_layer(self, **columns: Any) -> "pd.DataFrame":
        import pandas as pd

        return pd.DataFrame(columns, pd.Index(list(self.ranking.rows), name="layer"))


@checks.strict_options
def plan(
    source: Source, recipe: Recipe, *, step: int | None = None, data: Any = None, loss: Loss | None = None
) -> Plan:
    """Work out what a recipe prunes. The model is not changed.

    Args:
        source: Anything that `sw.load` takes.
        recipe: How to prune.
        step: A step of the recipe's schedule. By default the plan is for its target.
        data: `sw.Examples` or what they are made from, or batches of tensors, for whatever runs the model.
        loss: A function from a module and a batch to a tensor, for the gradient score.

    Returns:
        The plan. What is likely to be a mistake, such as an emptied layer, also gets a warning.

    Example:
        >>> sw.plan(torch.nn.Linear(10, 10), sw.Recipe(0.8))
        <Plan for Linear: 80 of 100 weights pruned (80.0%) in 1 layers>
    """
    recipe = checked_recipe(recipe)
    step = None if step is None else checks.whole("step", step)
    made = Plan(Ranking(Calibration(load(source), Task(data, loss)), recipe), recipe, step)
    if structure := made.ranking.structure:
        structure.check(made.counts)
    rounding = rounding_warnings(made.ranking, made.not_rounded, recipe.precision)
    rounding += filter(None, [why_cannot_save(made, "safetensors")])
    for sentence in plan_warnings(made.ranking, made.counts, nearly_empty=0) + recipe_warnings(recipe) + rounding:
        warnings.warn(sentence, stacklevel=3)
    return made
