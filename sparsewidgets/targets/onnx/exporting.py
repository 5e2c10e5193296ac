"""A model as an ONNX file, which has been checked against torch."""

import math
from collections.abc import Collection, Sequence
from itertools import starmap

import torch
from torch import nn

from ... import progress
from ...analysis.calibration import Calibration
from ...checkpoints.transformers_adapter.embedders import embedder_of
from ...checkpoints.transformers_adapter.sizes import made_up_batch
from ...checkpoints.transformers_adapter.tasks import purpose_of
from ...errors import Error
from ...model.model import Model
from ...model.sentence_wrapper import without_wrapper
from ...numerics.precisions import PRECISIONS
from ...paths.scratch import Scratch
from ...running.batches import Batch, blaming, tensors_in
from ...running.stand_in import trainable_copy
from ...running.worker import in_worker
from ...tasks.task import Task
from .checking import check, relative_error
from .converting import Flattened, export
from .inputs import TOKENS, Inputs, as_inputs, input_names, unused_inputs, with_rows
from .rounding import Options, quantise
from .runtime import NAME, OnnxFile, OnnxModule, why_onnx_is_missing

_MIN_TORCH = "2.11"  # as the onnx extra says
_MAX_ADDED_ERROR = 0.3
_MAX_CALIBRATION_BATCHES = 16
_MAX_COMPARED = 2**20  # values of one output of one batch
_DEPENDS_ON_BATCH = (
    "Its activations are rounded to int8 by the range of each whole batch, so the outputs for one example depend a "
    "little on the others in its batch, and on the padding."
)


def why_no_onnx(model: Model, task: Task, precision: str | None) -> str | None:
    if reason := model.why_cannot_run():
        return f"An ONNX export runs the model. {reason}"
    if task.writes_text(model):
        return (
            f"{model.name} writes text, which takes a loop and a cache, and an ONNX export holds one forward pass. "
            "Export it as safetensors."
        )
    if precision not in (None, "int8", "int4"):
        return f"An ONNX export is in float32, int8 or int4, not in {precision}. Choose int8, or export safetensors."
    if task.data is None and (made_up_batch(model) is None or (precision and _is_convolutional(model))):
        return "This ONNX export needs examples to run the model on. Pass data=, a few batches of typical input."
    if not (reason := why_onnx_is_missing()) and torch.__version__ < _MIN_TORCH:
        return f"An ONNX export needs torch {_MIN_TORCH} or later. Run: pip install --upgrade torch"
    return reason


def float_onnx(model: Model, data: Sequence[Batch] | None) -> OnnxFile:
    progress.report("Exporting to ONNX")
    if (embedder := embedder_of(model)) and embedder.leaves_prompts_out:
        raise Error(
            f"{model.name} leaves its prompts out of the pooling, and an ONNX file cannot tell where they end. "
            "Export it as safetensors."
        )
    given, file = data or [made_up_batch(model)], _new_file()
    names = input_names(model, given, is_made_up=not data)
    flat = _flattened(model, given, names)
    batches = [as_inputs(flat.module, batch, names) for batch in given]
    try:
        # An axis of length 1 would be taken for fixed, so the longest batch is traced, with two rows.
        example = with_rows(max(batches, key=lambda each: sum(value[0].numel() for value in each.values())), 2)
        free = in_worker(export, flat, example, _varying_axes(batches), file.path)
        check(flat, OnnxModule(file), example, batches, free, purpose_of(model).max_length if TOKENS in names else None)
    except Error as error:
        raise Error(
            f"{model.name} cannot be exported to ONNX: {str(error).rstrip('.')}. Export it as safetensors."
        ) from error
    return file


def quantised_onnx(source: OnnxFile, calibration: Calibration, precision: str, excluded: Collection[str]) -> OnnxFile:
    """The activations are rounded too, which is what makes it quick, unless that ruins the outputs."""
    progress.report("Quantising in ONNX Runtime")
    model, data, floats = calibration.model, calibration.task.data, OnnxModule(source)
    given, names = (data or [made_up_batch(model)])[:_MAX_CALIBRATION_BATCHES], floats.input_names
    batches = [as_inputs(model.module, batch, names) for batch in given]
    dense = calibration.once("ONNX outputs", lambda: _outputs(_flattened(model, given, names), batches))
    in_floats = _distance(dense, _outputs(floats, batches))
    del floats

    def attempt(calibration: Sequence[Inputs] = (), *, weights_only: bool = False) -> tuple[OnnxFile, float]:
        file, options = _new_file(), Options(PRECISIONS[precision].bits, list(excluded), calibration, weights_only)
        in_worker(quantise, source.path, file.path, options)
        return file, _distance(dense, _outputs(OnnxModule(file), batches))

    try:
        # ONNX Runtime's convolutions are only quick in int8 if the ranges of their activations are fixed.
        is_static = data and _is_convolutional(model)
        quick, off = attempt(batches if is_static else ())
        if not is_static:
            quick.facts.append(_DEPENDS_ON_BATCH)
        if _adds_little(off, in_floats):
            return quick
        slow, still_off = attempt(weights_only=True)
        # 4 bits are known to cost quality, so such a file gets a warning instead.
        if not _adds_little(still_off, in_floats) and (precision == "int8" or not math.isfinite(still_off)):
            raise Error(f"with its weights rounded, its outputs are {still_off:.0%} off the dense model's")
    except Error as error:
        raise Error(
            f"{model.name} cannot be exported to ONNX in {precision}: {error}. Leave the precision out."
        ) from error
    if precision == "int4" and _adds_little(off, still_off):
        quick.warnings.append(
            f"In int4, the outputs of the ONNX file are {off:.0%} off the dense model's. Try repair=True, or int8."
        )
        return quick
    slow.warnings.append(
        f"Only the weights of the ONNX file are in {precision}, which leaves its outputs {still_off:.0%} off the dense "
        f"model's, against {off:.0%} with its activations rounded too. It is as small, but no faster than in float32."
    )
    return slow


def _distance(dense: Sequence[torch.Tensor], found: Sequence[torch.Tensor]) -> float:
    """The largest relative error among the outputs that have kept their size."""
    pairs = [pair for pair in zip(dense, found, strict=False) if pair[0].shape == pair[1].shape]
    return max(starmap(relative_error, pairs), default=0)


def _adds_little(after: float, before: float) -> bool:
    """Of two distances from the dense model. Errors with different causes add up as squares."""
    return after**2 - before**2 < _MAX_ADDED_ERROR**2


def _flattened(model: Model, data: Sequence[Batch], names: Sequence[str]) -> Flattened:
    with model.using_devices():
        # Unlike `to_module`, this leaves weight norm out, with which a module cannot be sent to another process.
        module = without_wrapper(trainable_copy(model)).cpu().float().requires_grad_(False)
    embedder = embedder_of(model)
    return Flattened(module, names, unused_inputs(module, data, names), embedder and embedder.cpu())


def _varying_axes(batches: Sequence[Inputs]) -> set[tuple[str, int]]:
    return {
        (name, axis)
        for batch in batches
        for name, value in batch.items()
        for axis, (size, first) in enumerate(zip(value.shape, batches[0][name].shape, strict=False))
        if size != first
    }


def _outputs(module: nn.Module, batches: Sequence[Inputs]) -> list[torch.Tensor]:
    """Each output over all the batches. One of whole numbers, such as a class, only counts if there is no other."""
    with torch.no_grad(), blaming("ONNX Runtime" if isinstance(module, OnnxModule) else "The model's forward pass"):
        outputs = (module(*(value.clone() for value in inputs.values())) for inputs in batches)
        found = [[each.flatten()[:_MAX_COMPARED].clone() for each in tensors_in(output)] for output in outputs]
    joined = [torch.cat(parts) for parts in zip(*found, strict=True)]
    return [each for each in joined if each.is_floating_point()] or joined


def _new_file() -> OnnxFile:
    scratch = Scratch()
    return OnnxFile(scratch.folder / NAME, scratch=scratch)


def _is_convolutional(model: Model) -> bool:
    """By the number of layers, since a small linear head may have most of the weights and little of the work."""
    kinds = [layer.kind for layer in model.layers.values() if layer.kind in ("convolution", "linear", "attention")]
    return 2 * kinds.count("convolution") >= max(1, len(kinds))
