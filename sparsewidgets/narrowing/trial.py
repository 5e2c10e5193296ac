"""The runs by which a smaller model is compared with what it stands for."""

import math
import mmap
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from ..analysis.calibration import Calibration
from ..checkpoints.transformers_adapter.saving import is_hugging_face
from ..checkpoints.transformers_adapter.sizes import made_up_batch
from ..errors import Error
from ..model.layer import Layer
from ..model.model import Model
from ..model.placing import on_cpu, placement_of
from ..numerics import devices
from ..running.batches import Batch, blaming, device_of, inputs_of, main_output, on_device, sample_count, tensors_in
from ..running.padding import without_padding
from ..running.products import intercepted
from ..running.similarity import is_close
from ..running.stand_in import fenced, scratch_copy, stand_in
from ..running.training_mode import as_in_training, without_randomness

_SAMPLES, _TOKENS, _PROMPT_TOKENS, _NEW_TOKENS = 2, 16, 8, 3
_LARGE_TABLE, _FIRST_ROWS = 2**22, 256
_TF32_ERROR = 2e-2


def trial_batch(calibration: Calibration) -> Batch:
    if calibration.task.data is not None:
        return calibration.task.data[0]
    if (made_up := made_up_batch(calibration.model)) is None:
        raise Error("Heads and channels are found by running the model. Pass data=, a batch of typical input.")
    return made_up


def for_trials(model: Model) -> Model:
    """On the CPU if it came from there, so that a GPU's other kernels and coarser sums decline no group.

    A trial may also index out of range, after which a process cannot use CUDA again.
    """
    is_from_cpu = all(layer.home == devices.CPU for layer in model.layers.values())
    return on_cpu(model) if is_from_cpu and placement_of(model) else model


def trial_of(calibration: Calibration) -> "Trial":
    return calibration.once("trial", lambda: Trial(for_trials(calibration.model), trial_batch(calibration)))


@dataclass(frozen=True)
class Outputs:
    main: Tensor
    others: Any = None
    generated: Tensor | None = None  # the logits of a few steps with a cache
    in_training: Any = None


class Trial:
    """A forward pass and, where the dense model can do them, some steps of `generate` and a pass as in training."""

    def __init__(self, model: Model, batch: Batch) -> None:
        self._is_hugging_face, self.batch = is_hugging_face(model), batch
        self._eps = max(torch.finfo(each.dtype).eps for each in model.layers.values() if each.dtype.is_floating_point)
        self._least = _TF32_ERROR if any(map(_takes_tf32, model.layers.values())) else 0
        with stand_in(model, self.copy) as module:
            if self._is_hugging_face:
                short = _shortened(batch, has_decoder=bool(model.config.get("is_encoder_decoder")))
                self.batch = short if _runs(lambda: _forward(module, short)) else batch
            self.shape = main_output(_forward(module, self.batch)).shape
            self._generates = self._is_hugging_face and _runs(lambda: _generate(module, self.batch))
            self._trains = not self._is_hugging_face and _runs(lambda: _forward(as_in_training(module), batch))

    def copy(self, layer: Layer) -> torch.Tensor:
        """A layer's values for a trial. Of a large embedding table, only the first rows and the batch's are read.

        The rest are zeros that take no memory, in each of the modules that are compared.
        """
        is_table = layer.type == "Embedding" and layer.size > _LARGE_TABLE and self._is_hugging_face
        if not is_table or layer.device.type != "cpu" or layer.computed:
            return scratch_copy(layer)
        zeros = mmap.mmap(-1, layer.size * layer.dtype.itemsize, access=mmap.ACCESS_COPY)
        values = torch.frombuffer(zeros, dtype=layer.dtype).view(layer.shape)
        tokens = [each for each in tensors_in(self.batch) if not each.is_floating_point()]
        used = {row for each in tokens for row in each.flatten().tolist() if _FIRST_ROWS <= row < len(values)}
        for rows in (slice(0, _FIRST_ROWS), *(slice(row, row + 1) for row in used)):
            values[rows] = layer.read(rows)
        return values

    def run(self, module: nn.Module) -> Outputs:
        """The module is a private copy, and is used up."""
        output = _forward(module, self.batch)
        return Outputs(
            devices.for_work(main_output(output)),
            # Those of transformers are caches, and states by block.
            None if self._is_hugging_face else output,
            _generate(module, self.batch) if self._generates else None,
            _forward(as_in_training(module), self.batch) if self._trains else None,
        )

    def agree(self, found: Outputs, expected: Outputs, *, same_sums: bool) -> bool:
        """Whether only rounding sets the outputs apart. There is next to none if both work out the `same_sums`."""
        tolerance = max(1e-4, 4 * self._eps) if same_sums else max(2e-3, 16 * self._eps, self._least)
        values = [[each.main, each.others, each.generated] for each in (found, expected)]
        return _agree(values[0], values[1], tolerance) and _agree(found.in_training, expected.in_training, math.inf)


def _takes_tf32(layer: Layer) -> bool:
    """Whether its products may keep only 10 bits, as those of some sizes do where torch's settings allow it."""
    return layer.device.type == "cuda" and layer.dtype == torch.float32


def _agree(found: Any, expected: Any, tolerance: float) -> bool:
    """A list with an entry for each block may be shorter, and a loss may sum over the blocks."""
    if isinstance(expected, Mapping) and isinstance(found, Mapping):
        return all(_agree(found[key], value, tolerance) for key, value in expected.items() if key in found)
    if isinstance(expected, tuple | list) and isinstance(found, tuple | list):
        pairs = zip(found, expected, strict=True) if len(found) == len(expected) else ()
        return all(_agree(*pair, tolerance) for pair in pairs)
    if not isinstance(expected, Tensor):
        return True
    if not isinstance(found, Tensor) or found.shape != expected.shape:
        return False
    is_compared = expected.is_floating_point() and expected.ndim and tolerance < math.inf
    return not is_compared or is_close(found, expected, tolerance)


def _runs(run: Callable[[], object]) -> bool:
    with suppress(Error):
        run()
        return True
    return False


def _forward(module: nn.Module, batch: Batch) -> Any:
    return intercepted(module, batch, without_randomness)


def _shortened(batch: Batch, *, has_decoder: bool) -> Batch:
    """A few tokens of a few samples, since a trial is made for each plan."""
    inputs = inputs_of(batch)
    if not isinstance(inputs, Mapping):
        return _start(inputs)
    with devices.using(*{each.device for each in tensors_in(inputs)}):
        inputs = without_padding([inputs], has_decoder=has_decoder)[0]
    rows = (sample_count(inputs),)
    return {key: _start(each) if getattr(each, "shape", ())[:1] == rows else each for key, each in inputs.items()}


def _start(values: Tensor) -> Tensor:
    is_text = values.ndim == 2 and not values.is_floating_point()
    with devices.using(values.device):
        return values[:_SAMPLES, :_TOKENS] if is_text else values[:_SAMPLES]


def _generate(module: Any, batch: Batch) -> Tensor:
    """The tokens are forced, so that a near tie cannot send two models different ways."""
    from transformers import GenerationConfig, GenerationMixin

    with torch.no_grad(), blaming("The model's generate"), fenced(module):
        if not module.can_generate():
            raise Error("It writes no text.")
        inputs = inputs_of(batch)
        given = inputs[module.main_input_name] if isinstance(inputs, Mapping) else inputs
        given = on_device(given[:1] if given.is_floating_point() else given[:1, :_PROMPT_TOKENS], device_of(module))
        mask = torch.ones(given.shape[:1] + given.shape[-1:], dtype=torch.long, device=given.device)
        module.generation_config = GenerationConfig(
            max_new_tokens=_NEW_TOKENS,
            use_cache=True,
            output_logits=True,
            return_dict_in_generate=True,
            decoder_start_token_id=0,
        )
        found = GenerationMixin.generate(
            module, given, attention_mask=mask, prefix_allowed_tokens_fn=lambda sample, tokens: [1 + len(tokens) % 2]
        )
        return devices.for_work(torch.stack(found.logits))
