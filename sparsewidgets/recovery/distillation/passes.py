"""Running the teacher or the student, with the hidden states of some of its blocks."""

import math
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, nullcontext
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from ...model.resizing import is_skipped
from ...numerics import devices
from ...running.batches import Batch, as_float32, blaming, device_of, on_device, tensors_in
from ...tasks.kinds.base import TaskKind
from ..imitation import outputs_of
from .losses import Pass

_MAX_STATES = 6  # of one list of blocks
_LEAST_MIXED_ON_CPU = 10**6  # weights. A smaller model loses more by casting than it gains


class Runner:
    """Takes over a stand-in, and widens it to float32. `blocks` are its own, by the names of the teacher's."""

    def __init__(self, module: nn.Module, kind: TaskKind | None, blocks: Mapping[str, nn.Module]) -> None:
        self.module, self.device, self.blocks, self._kind = module, device_of(module), blocks, kind
        self._is_single = all(each.dtype != torch.float64 for each in module.parameters())
        self._is_large = sum(each.numel() for each in module.parameters()) >= _LEAST_MIXED_ON_CPU
        self._states: dict[str, Tensor] = {}
        if self._is_single:
            module.float()
        for name, block in blocks.items():
            block.register_forward_hook(partial(_note, self._states, name))

    @property
    def half(self) -> torch.dtype | None:
        """The dtype of mixed precision, if the device has any."""
        if self.device.type == "cpu" and self._is_single and self._is_large and devices.cpu_has_bf16():
            return torch.bfloat16
        if self.device.type != "cuda" or not self._is_single:
            return None
        return torch.bfloat16 if torch.cuda.get_device_capability(self.device)[0] >= 8 else torch.float16

    def run(self, batch: Batch, *, mixed: bool = True) -> Pass:
        batch = on_device(batch, self.device)
        self._states.clear()
        with blaming("The model's forward pass"), self._autocast(mixed):
            outputs = outputs_of(self.module, as_float32(batch) if self._is_single else batch, self._kind)
        return Pass(outputs, dict(self._states))

    @contextmanager
    def _autocast(self, mixed: bool) -> Iterator[None]:
        if not mixed or not self.half:
            yield
            return
        trains_on_cpu = self.device.type == "cpu" and torch.is_grad_enabled()
        with torch.autocast(self.device.type, self.half), _AttentionInFloat32() if trains_on_cpu else nullcontext():
            yield


class _AttentionInFloat32(TorchFunctionMode):
    """On a CPU, its backward pass over short texts takes four times as long in bf16."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is not nn.functional.scaled_dot_product_attention:
            return func(*args, **kwargs or {})
        with torch.autocast("cpu", enabled=False):
            return func(*map(_widened, args), **{name: _widened(each) for name, each in (kwargs or {}).items()})


def _widened(value: Any) -> Any:
    return value.float() if isinstance(value, Tensor) and value.is_floating_point() else value


def _note(states: dict[str, Tensor], name: str, block: nn.Module, inputs: Any, output: Any) -> None:
    if (state := next((each for each in tensors_in(output) if each.is_floating_point()), None)) is not None:
        states[name] = state


def is_convolutional(parameters: Iterable[Tensor]) -> bool:
    """Whether most of the weights are those of convolutions."""
    return sum(each.numel() if each.ndim > 2 else -each.numel() for each in parameters) > 0


def teacher_blocks(teacher: nn.Module) -> dict[str, nn.Module]:
    """Evenly spaced blocks of each list, with its last."""
    return {
        f"{name}.{place}": blocks[place]
        for name, blocks in _lists(teacher).items()
        for place in range(len(blocks) - 1, -1, -math.ceil(len(blocks) / _MAX_STATES))
    }


def student_blocks(student: nn.Module, teacher: nn.Module) -> dict[str, nn.Module]:
    """Where a list has lost blocks, only its end has the same job as before."""
    wanted, parts, found = teacher_blocks(teacher), dict(student.named_modules()), dict[str, nn.Module]()
    for name, blocks in _lists(teacher).items():
        own = _blocks(parts[name]) if name in parts else []
        if len(own) == len(blocks):
            found |= {f"{name}.{place}": block for place, block in enumerate(own)}
        elif own:
            found[f"{name}.{len(blocks) - 1}"] = own[-1]
    return {name: block for name, block in found.items() if name in wanted}


def _lists(module: nn.Module) -> dict[str, list[nn.Module]]:
    """The outermost lists of two or more blocks. An expert is none, since it sees only some of the tokens."""
    found: dict[str, list[nn.Module]] = {}
    for name, part in module.named_modules():
        is_inner = any(not outer or name.startswith(f"{outer}.") for outer in found)
        is_list = isinstance(part, nn.ModuleList | nn.Sequential) and not name.endswith("experts")
        if is_list and not is_inner and len(blocks := _blocks(part)) > 1:
            found[name] = blocks
    return found


def _blocks(stack: nn.Module) -> list[nn.Module]:
    return [
        each for each in stack.children() if not is_skipped(each) and sum(own.ndim > 1 for own in each.parameters()) > 1
    ]
