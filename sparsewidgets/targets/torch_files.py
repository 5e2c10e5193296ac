"""The two targets that torch runs: the ordinary checkpoint, and the compact one that leaves the zeros out."""

from collections.abc import Sequence

from ..checkpoints.folders import COMPACT, WEIGHTS
from ..checkpoints.transformers_adapter.compressed_tensors import GROUPS, not_held, not_held_note, why_unreadable
from ..checkpoints.transformers_adapter.saving import is_hugging_face
from ..model.layer import Layer
from ..model.model import Model
from ..numerics.precisions import PRECISIONS, BlockPrecision
from ..pruning.cut import Cut
from ..pruning.recipe import Recipe
from ..pruning.structure import in_multiples
from ..running.batches import Batch
from ..running.runnable import Runnable
from ..tasks.task import Task
from .export import Draft
from .export_check import checked_loading_code
from .export_layout import export_size
from .storage import storage_of
from .target import TORCH, Target


class _InTorch(Target):
    runtime = TORCH

    def precisions(self, model: Model, goal: str) -> list[str]:
        floats = [layer for layer in model.layers.values() if layer.dtype.is_floating_point]
        halves = ["bf16"] if all(each.device.type == "cpu" for each in floats) else ["fp16", "bf16"]
        found = halves if any(each.dtype.itemsize > 2 for each in floats) else []
        return [*found, "int8", "int4"] if goal == "size" else found

    def suited(self, recipe: Recipe, model: Model) -> Recipe:
        has_groups = recipe.precision and PRECISIONS[recipe.precision].groups and is_hugging_face(model)
        return in_multiples(recipe, model, GROUPS[-1]) if has_groups else recipe

    def why_unfit(self, model: Model, task: Task, precision: str | None) -> str | None:
        is_gguf = precision and isinstance(PRECISIONS[precision], BlockPrecision)
        return f"{precision} is one of GGUF's grids. Use format='gguf', or int4." if is_gguf else None

    def check(self, draft: Draft, model: Model, data: Sequence[Batch] | None) -> list[str]:
        return checked_loading_code(draft, model, data)


class Safetensors(_InTorch):
    name = label = "safetensors"
    weights = WEIGHTS
    about = "safetensors is the ordinary checkpoint."

    def size(self, runnable: Runnable, cut: Cut) -> int:
        assert isinstance(runnable, Model)
        return export_size(runnable)

    def looked_up_size(self, cut: Cut) -> int:
        return storage_of(cut.ranking, cut.recipe.precision).file_bytes(cut.counts)[0]

    def why_unfit(self, model: Model, task: Task, precision: str | None) -> str | None:
        return super().why_unfit(model, task, precision) or (
            why_unreadable(model, PRECISIONS[precision]) if precision else None
        )

    def warnings(self, cut: Cut) -> list[str]:
        coded = cut.in_compact.coded
        note = coded and not_held_note(cut.ranking.model, [grid.layer for grid in coded], coded[0].precision)
        return [note] if note else []

    def notes(self, cut: Cut) -> list[str]:
        narrowed = cut.ranking.structure and cut.ranking.structure.why_not_from_pretrained(cut.counts)
        return [narrowed, *self.warnings(cut)] if narrowed else self.warnings(cut)

    def stored_as_codes(self, model: Model, layers: Sequence[Layer]) -> list[Layer]:
        floats = set(not_held(model, layers))
        return [layer for layer in layers if layer not in floats]


class Compact(_InTorch):
    name = label = "compact"
    weights = COMPACT
    about = "compact leaves the zeros out."
    leaves_zeros_out = True

    def size(self, runnable: Runnable, cut: Cut) -> int:
        assert isinstance(runnable, Model)
        return export_size(runnable, compact=True) if cut.ranking.structure else self.looked_up_size(cut)

    def looked_up_size(self, cut: Cut) -> int:
        return storage_of(cut.ranking, cut.recipe.precision).file_bytes(cut.counts)[1]

    def notes(self, cut: Cut) -> list[str]:
        return ["Only sw.load reads a compact file."]

    def is_searched(self, model: Model) -> bool:
        return not is_hugging_face(model)  # whose users expect from_pretrained to read it
