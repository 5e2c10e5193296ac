"""All that the GGUF file of a cut will hold but the values. It gives the file's size before any work is done."""

import math
import weakref
from collections import Counter
from collections.abc import Mapping
from contextlib import suppress
from functools import cached_property
from importlib.util import find_spec
from pathlib import Path
from typing import Any, NamedTuple

from ...checkpoints.transformers_adapter.narrowed import stock_class
from ...checkpoints.transformers_adapter.saving import origin_of
from ...checkpoints.transformers_adapter.tasks import load_processor
from ...errors import Error, counted, listed
from ...model.model import Model
from ...pruning.cut import Cut
from ...pruning.selection import excluded_layers
from ...tasks.task import Task
from .families import EMBEDDINGS, FAMILIES, config_of, family_of
from .layout import BLOCK, Layout, Shapes, is_vocabulary, shapes_of
from .packing import FLOAT_TYPES, byte_count
from .settings import Value, settings_of
from .vocabulary import Vocabulary, vocabulary_of

#: The type of most tensors, by the recipe's precision.
TYPES = {"fp16": "F16", "bf16": "BF16", "int8": "Q8_0", "int4": "IQ4_NL", "q4_0": "Q4_0", "iq4_nl": "IQ4_NL"}
ALIGNMENT = 32
_FILE_TYPES = {"F32": 0, "F16": 1, "Q4_0": 2, "Q8_0": 7, "IQ4_NL": 25, "BF16": 32}
_INPUTS_SHRINK = ("o_proj.weight", "down_proj.weight")
_PADDING_WORTH_A_WORD = 0.01  # of the weights


class _Known(NamedTuple):
    inputs: object  # what it was made from, besides the model's files
    vocabulary: Vocabulary | str  # or why there is none
    bytes: int


# Reading a tokenizer takes seconds, and the Explorer asks at every change.
_known: "weakref.WeakKeyDictionary[Model, _Known]" = weakref.WeakKeyDictionary()


def why_no_gguf(model: Model, task: Task, precision: str | None) -> str | None:
    if reason := model.why_cannot_run():
        return f"A GGUF export needs the model's architecture. {reason}"
    if not (family := family_of(model)):
        name = stock_class(model.module).__name__
        what = f"a {name} with code of its own" if name in FAMILIES else f"a {name}"
        advice = "Pass its merge_and_unload()." if hasattr(model.module, "peft_config") else "Export it as safetensors."
        return (
            "GGUF is written for transformers' causal language models of the Llama, Mistral, Qwen2, Qwen3, Gemma and "
            f"Phi-3 families, and this is {what}. {advice}"
        )
    if precision and precision not in TYPES:
        return f"A GGUF file cannot hold {precision}. Choose from: {', '.join(TYPES)}."
    if find_spec("gguf") is None:
        return "GGUF needs the gguf extra. Run: pip install gguf llama-cpp-python"
    try:
        shapes = shapes_of(model)
        if unread := [name for name in shapes if not family.name_in_file(name)]:
            raise Error(f"llama.cpp has no place for {listed(unread)}")
        settings_of(model, _layout(model, shapes))
        _vocabulary(model, task)
    except Error as error:
        return refusal(model, error)
    return None


def refusal(model: Model, error: Error) -> str:
    return f"{model.name} cannot be exported to GGUF: {str(error).rstrip('.')}. Export it as safetensors."


class Contents:
    """Layers go by their names in the dense model. It raises if the file cannot say what the cut leaves."""

    def __init__(self, cut: Cut) -> None:
        self._cut, self._dense = cut, cut.ranking.model
        self.layout = _layout(self._dense, self._shapes())
        self.settings = settings_of(self._dense, self.layout)
        #: Those that the recipe would round, and whose inputs do not fill blocks.
        self._ragged: list[str] = []
        #: The type of each layer's tensor.
        self.types = self._types()

    @cached_property
    def values(self) -> dict[str, Value]:
        """Every setting of the file but the architecture, which the writer adds."""
        return self._own_values | self._known.values

    @property
    def tensors(self) -> list[tuple[str, tuple[int, ...], str]]:
        """Names, shapes and types, in the order of the file."""
        own = [(each.name, each.shape, self.types[name]) for name, each in self.layout.placements.items()]
        return own + [(name, tuple(values.shape), "F32") for name, values in self.settings.tensors.items()]

    @property
    def header_bytes(self) -> int:
        values = {"general.architecture": self.layout.architecture, **self._own_values}
        table = sum(8 + len(name) + 4 + 8 * len(shape) + 4 + 8 for name, shape, _ in self.tensors)
        return aligned(24 + _bytes_of(values) + _vocabulary(self._dense, self._cut.ranking.calibration.task)[1] + table)

    @property
    def bytes(self) -> int:
        return self.header_bytes + sum(aligned(byte_count(shape, kind)) for _, shape, kind in self.tensors)

    @property
    def warnings(self) -> list[str]:
        sentences, padding = self.settings.warnings + self._known.warnings, self.layout.padding
        if self._ragged:
            sentences.append(
                f"{counted(len(self._ragged), 'layer')} cannot be rounded, since GGUF takes inputs in blocks of "
                f"{BLOCK}. The file has 16-bit floats for {listed(self._ragged)}."
            )
        needs = {"all its heads": "pattern='width'"} if self.layout.keeps_heads else {}
        needs |= {} if self.layout.family.is_like_llama else {"blocks of one size": "allocation='uniform'"}
        share = padding / sum(math.prod(shape) for _, shape, _ in self.tensors)
        if needs and share > _PADDING_WORTH_A_WORD:
            sentences.append(
                f"In GGUF this architecture needs {' and '.join(needs)}, so {share:.0%} of the file's weights are "
                f"zeros that fill it up, and take time. Narrow it with {' and '.join(needs.values())}."
            )
        if self._is_masked:
            sentences.append("A GGUF file holds masked weights as zeros, so they make it neither smaller nor faster.")
        return sentences

    @property
    def _known(self) -> Vocabulary:
        return _vocabulary(self._dense, self._cut.ranking.calibration.task)[0]

    @property
    def _own_values(self) -> dict[str, Value]:
        usual = Counter(kind for _, shape, kind in self.tensors if len(shape) == 2).most_common(1)[0][0]
        own = {f"{self.layout.architecture}.{key}": each for key, each in self.settings.values.items()}
        return {
            "general.type": "model",
            "general.file_type": _FILE_TYPES[usual],
            "general.quantization_version": 2,
            **own,
        }

    @property
    def _is_masked(self) -> bool:
        return bool(self._cut.key) and not self._cut.ranking.structure

    def _shapes(self) -> Shapes:
        cut, shapes = self._cut, {}
        lost = cut.ranking.structure.lost(cut.counts) if cut.ranking.structure else {}
        for name, shape in shapes_of(self._dense).items():
            if not lost.get(name):
                shapes[name] = shape
            elif is_vocabulary(name) or name == "model.norm.weight":
                raise Error("a GGUF file cannot say that its hidden size is narrowed")
            elif not cut.removal.is_gone(name):
                axis = int(name.endswith(_INPUTS_SHRINK))
                left = shape[axis] - lost[name] * shape[axis] // math.prod(shape)
                shapes[name] = (*shape[:axis], left, *shape[axis + 1 :])
        return shapes

    def _types(self) -> dict[str, str]:
        recipe, dense, types = self._cut.recipe, self._dense, {}
        wanted = TYPES.get(recipe.precision or "")
        if recipe.precision == "int4" and self._is_masked:
            wanted = "Q4_0"  # the other has no level for 0
        excluded = set(excluded_layers(dense, recipe))
        for name, place in self.layout.placements.items():
            own = next((kind for kind, dtype in FLOAT_TYPES.items() if dtype == dense.layer(name).dtype), "F32")
            if not place.is_matrix:
                types[name] = "F32"
            elif wanted is None or wanted in FLOAT_TYPES:
                types[name] = wanted or own
            elif name in excluded or not place.takes_codes:
                types[name] = "F16" if own == "F32" else own
                self._ragged += [] if name in excluded else [name]
            else:
                types[name] = "Q8_0" if is_vocabulary(name) else wanted
        return types


def aligned(count: int) -> int:
    return -(-count // ALIGNMENT) * ALIGNMENT


def _layout(model: Model, shapes: Shapes) -> Layout:
    family, config = family_of(model), config_of(model)
    assert family is not None
    if shapes[EMBEDDINGS] != (config.vocab_size, config.hidden_size):
        raise Error("its embeddings do not have its config's vocab_size and hidden_size")
    return Layout(family, config, shapes)


def _vocabulary(model: Model, task: Task) -> tuple[Vocabulary, int]:
    """With its bytes in the file. The tokenizer is that of the examples, or else the model's own."""
    processor = task.examples.encoder.processor if task.examples else None
    given = processor.own if processor and processor.is_tokenizer else None
    module: Any = model.module
    ends = module.generation_config.eos_token_id
    stops = [] if ends is None else [ends] if isinstance(ends, int) else list(ends)
    inputs = given, getattr(given, "chat_template", None), stops
    if (known := _known.get(model)) is None or known.inputs != inputs:
        try:
            tokenizer = load_processor(model, pictures=False) if given is None else given
            found = vocabulary_of(tokenizer, module.config.vocab_size, stops)
            found.warnings += [] if model.origin else _warnings_on_growth(tokenizer, module.config.vocab_size)
            known = _Known(inputs, found, _bytes_of(found.values))
        except Error as error:
            if given is None and isinstance(origin_of(model), Path):  # the user may yet put a tokenizer there
                raise
            known = _Known(inputs, str(error), 0)
        _known[model] = known
    if isinstance(known.vocabulary, str):
        raise Error(known.vocabulary)
    return known.vocabulary, known.bytes


def _warnings_on_growth(tokenizer: Any, rows: int) -> list[str]:
    """A live model may have gained tokens that the tokenizer in its files lacks."""
    from transformers import PreTrainedConfig

    before = None
    with suppress(OSError, ValueError):
        before = PreTrainedConfig.get_config_dict(tokenizer.name_or_path, local_files_only=True)[0].get("vocab_size")
    if not before or not len(tokenizer) <= before < rows:
        return []
    return [
        f"The model has {rows:,} embeddings, and had {before:,} when it was loaded. If you added tokens, the file "
        "lacks them: pass your tokenizer as data=sw.Examples(..., processor=tokenizer)."
    ]


def _bytes_of(values: Mapping[str, Value]) -> int:
    def size(value: Value) -> int:
        if isinstance(value, str):
            return 8 + len(value.encode())
        return 1 if isinstance(value, bool) else 4 if isinstance(value, int | float) else 12 + sum(map(size, value))

    return sum(size(key) + 4 + size(value) for key, value in values.items())
