"""The GGUF target."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from ...checkpoints.transformers_adapter.tasks import purpose_of
from ...errors import Error
from ...model.model import Model
from ...numerics.precisions import IQ4_NL, Q4_0, Q8_0, Precision
from ...pruning.cut import Cut
from ...pruning.patterns import parse_pattern
from ...pruning.recipe import Recipe
from ...pruning.structure import in_multiples
from ...running.batches import Batch
from ...running.runnable import ModelFile
from ...tasks.task import Task
from ..export import Draft
from ..target import FileTarget
from .contents import TYPES, Contents, refusal, why_no_gguf
from .families import family_of
from .layout import BLOCK
from .packing import FLOAT_TYPES
from .runtime import NAME, GgufFile, why_llama_cpp_is_missing
from .writing import layers_in, write_gguf

_GRIDS = {each.name.upper(): each for each in (Q8_0, Q4_0, IQ4_NL)}
_CODE = [
    f"# With llama.cpp, in this folder:  llama-cli -m {NAME}",
    f"# With Ollama:  echo FROM ./{NAME} > Modelfile && ollama create my-model && ollama run my-model",
    "# With llama-cpp-python:",
    "from llama_cpp import Llama",
    f'model = Llama(f"{{folder}}/{NAME}", n_ctx=2048, verbose=False)',
]


class Gguf(FileTarget):
    name, label, runtime, weights = "gguf", "GGUF", "llama.cpp", NAME
    about = "GGUF is for llama.cpp and Ollama."

    def precisions(self, model: Model, goal: str) -> list[str]:
        return ["int4", "int8"]

    def suited(self, recipe: Recipe, model: Model) -> Recipe:
        family, pattern = family_of(model), parse_pattern(recipe.pattern)
        if not family or not pattern.narrows:
            return recipe
        # The file would fill up with zeros what these leave out.
        if not family.is_like_llama:
            recipe = replace(recipe, allocation="uniform")
        if family.keeps_heads(model.layers) and pattern.structure != "width":
            recipe = replace(recipe, pattern=f"width:{pattern.multiple or BLOCK}")
        is_rounded = TYPES.get(recipe.precision or "", "F32") not in FLOAT_TYPES
        return in_multiples(recipe, model, BLOCK) if is_rounded else recipe

    def why_unfit(self, model: Model, task: Task, precision: str | None) -> str | None:
        return why_no_gguf(model, task, precision)

    def why_refused(self, cut: Cut) -> str | None:
        if reason := super().why_refused(cut):
            return reason
        try:
            types = Contents(cut).types
        except Error as error:
            return refusal(cut.ranking.model, error)
        if cut.key and not cut.ranking.structure and "IQ4_NL" in types.values():
            return "iq4_nl has no level for 0, so it cannot hold a masked model. Choose int4."
        return None

    def is_searched(self, model: Model) -> bool:
        return purpose_of(model).generates  # so that no other model gets a note on why it is left out

    def why_not_timed(self) -> str | None:
        return why_llama_cpp_is_missing()

    def warnings(self, cut: Cut) -> list[str]:
        return [] if self.why_refused(cut) else Contents(cut).warnings

    def notes(self, cut: Cut) -> list[str]:
        return [
            "llama.cpp and Ollama run this file. Its quality is measured in torch, with the file's weights.",
            *self.warnings(cut),
        ]

    def looked_up_size(self, cut: Cut) -> int | None:
        return None if self.why_refused(cut) else Contents(cut).bytes

    def file(self, path: Path) -> ModelFile:
        return GgufFile(path)

    def takes_codes(self, cut: Cut) -> bool:
        return True

    def grids(self, model: Model, cut: Cut) -> dict[str, Precision]:
        contents = Contents(cut)
        kinds = {layer.name: contents.types[name] for name, layer in layers_in(model, cut, contents).items()}
        return {name: _GRIDS[kind] for name, kind in kinds.items() if kind in _GRIDS}

    def convert(self, model: Model, cut: Cut) -> ModelFile:
        return write_gguf(model, cut)

    def check(self, draft: Draft, model: Model, data: Sequence[Batch] | None) -> list[str]:
        return _CODE
