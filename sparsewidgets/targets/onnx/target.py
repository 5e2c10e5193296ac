"""The ONNX target."""

from collections.abc import Sequence
from pathlib import Path

from ...checkpoints.sentence_files import holds_embedder
from ...checkpoints.transformers_adapter.embedders import EMBEDDING
from ...model.model import Model
from ...numerics.precisions import IN_MULTIPLES, Precision
from ...pruning.cut import Cut
from ...pruning.selection import excluded_layers
from ...running.batches import Batch
from ...running.runnable import ModelFile
from ...tasks.task import Task
from ..export import Draft
from ..target import FileTarget
from .exporting import float_onnx, quantised_onnx, why_no_onnx
from .four_bits import at_full_reach, has_grid
from .runtime import NAME, OnnxFile

_SESSION = f'session = onnxruntime.InferenceSession(f"{{folder}}/{NAME}")'
_CODE = [
    "import onnxruntime",
    _SESSION,
    "names = [each.name for each in session.get_inputs()]  # session.run(None, {name: array, ...})",
]
_EMBEDDER_CODE = [
    '# With sentence-transformers and Optimum: model = SentenceTransformer(folder, backend="onnx")',
    "# With ONNX Runtime alone, put any prompt of config_sentence_transformers.json before each text:",
    "import onnxruntime",
    "from transformers import AutoTokenizer",
    _SESSION,
    "tokenizer = AutoTokenizer.from_pretrained(folder, trust_remote_code=False)",
    'inputs = tokenizer(["A text.", "Another text."], padding=True, truncation=True, return_tensors="np")',
    f'embeddings = session.run(["{EMBEDDING}"], dict(inputs))[0]',
]


class Onnx(FileTarget):
    name, label, runtime, weights = "onnx", "ONNX", "ONNX Runtime", NAME
    about = "ONNX is for ONNX Runtime."

    def precisions(self, model: Model, goal: str) -> list[str]:
        return ["int8", "int4"] if goal == "size" else ["int8"]

    def why_unfit(self, model: Model, task: Task, precision: str | None) -> str | None:
        return why_no_onnx(model, task, precision)

    def file(self, path: Path) -> ModelFile:
        return OnnxFile(path)

    def takes_codes(self, cut: Cut) -> bool:
        """Without a repair to make up for the errors, int4 starts from the same file of floats as int8."""
        return cut.recipe.precision == "int4" and bool(cut.recipe.repair)

    def grids(self, model: Model, cut: Cut) -> dict[str, Precision]:
        excluded = _excluded(cut)
        return {name: IN_MULTIPLES for name, layer in model.layers.items() if has_grid(layer) and name not in excluded}

    def convert(self, model: Model, cut: Cut) -> ModelFile:
        floats = float_onnx(at_full_reach(model) if cut.recipe.precision else model, cut.ranking.calibration.task.data)
        return self.round(floats, cut) if cut.recipe.precision else floats

    def round(self, floats: ModelFile, cut: Cut) -> ModelFile:
        assert cut.recipe.precision
        return quantised_onnx(OnnxFile(floats.path), cut.ranking.calibration, cut.recipe.precision, _excluded(cut))

    def check(self, draft: Draft, model: Model, data: Sequence[Batch] | None) -> list[str]:
        """The file was compared with torch when it was made."""
        return _EMBEDDER_CODE if holds_embedder(draft.folder) else _CODE


def _excluded(cut: Cut) -> list[str]:
    """By their names in the finished model."""
    model = cut.ranking.model
    return [cut.removal.new_name(name, model) for name in excluded_layers(model, cut.recipe)]
