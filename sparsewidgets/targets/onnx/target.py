"""The ONNX target."""

from collections.abc import Sequence
from pathlib import Path

from ...model.model import Model
from ...pruning.cut import Cut
from ...pruning.selection import excluded_layers
from ...running.batches import Batch
from ...running.runnable import ModelFile
from ...tasks.task import Task
from ..export import Draft
from ..target import FileTarget
from .exporting import float_onnx, int8_onnx, why_no_onnx
from .runtime import NAME, OnnxFile


class Onnx(FileTarget):
    name, label, runtime, weights = "onnx", "ONNX", "ONNX Runtime", NAME
    about = "ONNX is for ONNX Runtime."

    def precisions(self, model: Model, goal: str) -> list[str]:
        return ["int8"]

    def why_unfit(self, model: Model, task: Task, precision: str | None) -> str | None:
        return why_no_onnx(model, task, precision)

    def file(self, path: Path) -> ModelFile:
        return OnnxFile(path)

    def convert(self, model: Model, data: Sequence[Batch] | None) -> ModelFile:
        return float_onnx(model, data)

    def round(self, floats: ModelFile, cut: Cut) -> ModelFile:
        model = cut.ranking.model
        excluded = [cut.removal.new_name(name, model) for name in excluded_layers(model, cut.recipe)]
        return int8_onnx(OnnxFile(floats.path), model, cut.ranking.calibration.task.data, excluded)

    def check(self, draft: Draft, model: Model, data: Sequence[Batch] | None) -> list[str]:
        """The file was compared with torch when it was made."""
        return [
            "import onnxruntime",
            f'session = onnxruntime.InferenceSession(f"{{folder}}/{NAME}")',
            "names = [each.name for each in session.get_inputs()]  # session.run(None, {name: array, ...})",
        ]
