"""The check of an export before it is in place: its real loader opens it, and it must answer as the preview does."""

import gc
import os
import threading
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import partial
from importlib.util import find_spec
from typing import Any

import torch
from torch import Tensor

from .. import progress
from ..checkpoints import peft_adapter
from ..checkpoints.folders import WEIGHTS
from ..checkpoints.loading import load
from ..checkpoints.transformers_adapter.narrowed import is_stock, stock_class
from ..checkpoints.transformers_adapter.pretrained import Pretrained, without_logs
from ..checkpoints.transformers_adapter.saving import is_hugging_face
from ..checkpoints.transformers_adapter.sizes import made_up_batch
from ..errors import Error, StaleError, listed
from ..model import limits
from ..model.model import Model
from ..numerics import devices
from ..running.batches import Batch, blaming, device_of, forward, main_output, on_device
from ..running.similarity import is_close
from ..running.stand_in import stand_in
from ..running.worker import in_worker
from .export import Draft

Inputs = dict[str, Any]
Answers = dict[str, Tensor]  # by the call that gave them

_MAX_BYTES_RUN = 4 * 10**9
_ROWS, _TOKENS, _PROMPT_TOKENS, _NEW_TOKENS = 2, 32, 8, 3
_FORWARD, _GENERATE = "its forward pass", "generate"
_OURS = "import sparsewidgets as sw"


def checked_loading_code(draft: Draft, model: Model, data: Sequence[Batch] | None) -> list[str]:
    """Lines of Python that open the export in `folder`, by the loader that has just passed the check."""
    progress.report("Checking the export")
    is_pretrained = draft.weights == WEIGHTS and is_hugging_face(draft.base) and is_stock(draft.base.module)
    try:
        with progress.quietly():
            return _by_transformers(draft, model, data) if is_pretrained else _by_sparsewidgets(draft, model, data)
    except StaleError:  # weights that changed meanwhile are no fault of the export
        raise
    except Error as error:
        way_out = " With compact=True, sw.load(folder).load_into(module) restores it." if is_pretrained else ""
        raise Error(f"{model.name} was not saved, since it would not load as it is. {error}{way_out}") from error
    finally:
        if os.name == "nt":  # where a file that is still open cannot be moved
            gc.collect()


def _by_transformers(draft: Draft, model: Model, data: Sequence[Batch] | None) -> list[str]:
    loader = Pretrained.of(draft.base.module, draft.folder)
    if not _can_run(model) or (loader.is_quantised and find_spec("compressed_tensors") is None):
        with blaming("Building it from its config"):
            _refuse_made_up(draft.base, loader.misfits())
        return loader.code
    inputs, expected = _preview(model, draft.base, data)
    work = partial(_loaded, loader, inputs, list(expected), with_adapter=hasattr(model.module, "peft_config"))
    # from_pretrained changes torch for the whole process while it works, which would disturb a running cell.
    is_in_cell = threading.current_thread() is threading.main_thread()
    found, made_up, unused = work() if is_in_cell else in_worker(work)
    _refuse_made_up(draft.base, made_up)
    if lost := [name for name in unused if name in model.layers]:
        raise Error(f"Its config has no place for {listed(lost)}.")
    if difference := _difference(model, inputs, expected, found):
        raise Error(difference)
    return loader.code


def _loaded(
    loader: Pretrained, inputs: Inputs, calls: list[str], *, with_adapter: bool
) -> tuple[Answers, list[str], list[str]]:
    with without_logs():
        with blaming("from_pretrained"):
            module, made_up, unused = loader.load()
        if not with_adapter and getattr(module, "peft_config", None):
            module.disable_adapters()  # it only came along, and the preview is of the base model
        return {call: _answer(module, inputs, call) for call in calls}, made_up, unused


def _by_sparsewidgets(draft: Draft, model: Model, data: Sequence[Batch] | None) -> list[str]:
    opened = load(draft.folder)
    if draft.weights == peft_adapter.WEIGHTS:
        return ["from peft import PeftModel", "model = PeftModel.from_pretrained(module, folder)  # the base model"]
    if is_hugging_face(model) and is_stock(model.module):
        if _is_built_by_its_config(model, opened, data):
            return [_OURS, "model = sw.load(folder).to_module()"]
        (draft.folder / "config.json").unlink()  # so that nothing builds another model of these weights
        opened = load(draft.folder)
    if _can_run(model):
        with stand_in(model) as previewed, stand_in(model, lambda layer: layer.copy().zero_()) as blank:
            pairs = zip(previewed.named_parameters(), opened.load_into(blank).parameters(), strict=True)
            if other := [name for (name, wanted), found in pairs if not is_close(found, wanted, _tolerance(model))]:
                raise Error(f"It holds other values in {listed(other)}.")
    return [_OURS, "model = sw.load(folder).load_into(module)  # a module of the original class"]


def _is_built_by_its_config(model: Model, opened: Model, data: Sequence[Batch] | None) -> bool:
    """A live module may have been changed in a way that no config says."""
    if type(opened.module) is not stock_class(model.module) or _shapes(opened) != _shapes(model):
        return False
    if not _can_run(model):
        return True
    inputs, expected = _preview(model, model, data)
    with stand_in(opened) as module, without_logs():
        found = {call: _answer(module, inputs, call) for call in expected}
    if (difference := _difference(model, inputs, expected, found)) and model.narrowed is not None:
        raise Error(difference)  # load_into would narrow a module in the same way
    return not difference


def _can_run(model: Model) -> bool:
    return model.why_cannot_run() is None and limits.fits_in_memory(model.layers.values(), 3, _MAX_BYTES_RUN)


def _shapes(model: Model) -> dict[str, tuple[int, ...]]:
    return {name: layer.shape for name, layer in model.layers.items()}


def _refuse_made_up(model: Model, names: Sequence[str]) -> None:
    """A checkpoint may lack a few parameters that only training uses. Its export is no worse for that."""
    assert model.module is not None
    parts = model.module.named_modules()
    absent = {f"{at}.{name}".lstrip(".") for at, part in parts for name, own in part._parameters.items() if own is None}
    if made_up := [name for name in names if model.origin is None or name not in absent]:
        raise Error(f"from_pretrained would make up {listed(made_up)}, for which it has no tensor of that shape.")


def _preview(model: Model, base: Model, data: Sequence[Batch] | None) -> tuple[Inputs, Answers]:
    """Some inputs that the model takes, with its answers to the calls that it can make on them."""
    architecture: Any = base.module
    batches = [_small(data[0], architecture.main_input_name)] if data else []
    for inputs in filter(None, [*batches, made_up_batch(base)]):
        answers = {}
        with stand_in(model) as module, without_logs():
            for call in (_FORWARD, _GENERATE) if architecture.can_generate() else (_FORWARD,):
                with suppress(Error):
                    answers[call] = _answer(module, inputs, call)
        if answers:
            return on_device(inputs, torch.device("cpu")), answers
    return {}, {}


def _small(batch: Batch, main_input: str) -> Inputs:
    batch = batch[0] if isinstance(batch, tuple | list) else batch
    named = batch if isinstance(batch, Mapping) else {main_input: batch}

    def cut(value: Tensor) -> Tensor:
        is_text = value.ndim == 2 and "input_ids" in named
        return value[:_ROWS, :_TOKENS] if is_text else value[:_ROWS]

    return {name: cut(value) if isinstance(value, Tensor) and value.ndim else value for name, value in named.items()}


def _answer(module: Any, inputs: Inputs, call: str) -> Tensor:
    dtype = next(each.dtype for each in module.parameters() if each.is_floating_point() and each.itemsize > 1)
    inputs = {
        name: value.to(dtype) if isinstance(value, Tensor) and value.is_floating_point() else value
        for name, value in on_device(inputs, device_of(module)).items()
    }
    with torch.no_grad(), blaming(call.capitalize() if call == _FORWARD else call):
        output = main_output(forward(module, inputs)) if call == _FORWARD else _generated(module, inputs)
        return devices.for_work(output).cpu()


def _generated(module: Any, inputs: Inputs) -> Tensor:
    """The logits of a few steps. The tokens are fixed, since a near tie could send two equal models apart."""
    prompt = inputs[module.main_input_name][:1]
    result = module.generate(
        **{module.main_input_name: prompt if prompt.is_floating_point() else prompt[:, :_PROMPT_TOKENS]},
        max_new_tokens=_NEW_TOKENS,
        do_sample=False,
        num_beams=1,
        num_return_sequences=1,
        prefix_allowed_tokens_fn=lambda row, tokens: [len(tokens)],
        output_logits=True,
        return_dict_in_generate=True,
    )
    return torch.cat(result.logits)


def _difference(model: Model, inputs: Inputs, expected: Answers, found: Answers) -> str | None:
    tolerance = _tolerance(model, *found.values())
    for call, wanted in expected.items():
        if not is_close(found[call], wanted, tolerance):
            with stand_in(model) as module, without_logs():
                # A model that draws random numbers does not even agree with itself.
                if is_close(_answer(module, inputs, call), wanted, tolerance):
                    return f"In {call}, the model that its config builds differs from the preview."
    return None


def _tolerance(model: Model, *outputs: Tensor) -> float:
    """What rounding explains. A config may have the loader choose a coarser dtype than that of the weights."""
    dtypes = {layer.dtype for layer in model.layers.values()} | {each.dtype for each in outputs}
    floats = [each for each in dtypes if each.is_floating_point and each.itemsize > 1]
    # A GPU's convolutions keep fewer bits than those of the CPU, where the export is opened.
    least = 2e-3 if all(layer.device.type == "cpu" for layer in model.layers.values()) else 2e-2
    return max([least, *(16 * torch.finfo(each).eps for each in floats)])
