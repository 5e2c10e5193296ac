"""Looking through a live `nn.Module` and its tensors, without its wrappers."""

from collections.abc import Hashable, Iterator

import torch
from torch import nn
from torch.nn.utils import parametrize

from . import limits

PACKED = "packed by quantisation: load the float model to see its values"
_WRAPPERS = {"DataParallel": "module", "DistributedDataParallel": "module", "OptimizedModule": "_orig_mod"}


def unwrap(module: nn.Module) -> nn.Module:
    """The module inside DataParallel, DistributedDataParallel and `torch.compile`."""
    for base in type(module).__mro__:
        if base.__name__ in _WRAPPERS:
            return unwrap(getattr(module, _WRAPPERS[base.__name__]))
    return module


def children(module: nn.Module) -> Iterator[tuple[str, nn.Module]]:
    for name, child in module._modules.items():
        if child is not None and not (name == "parametrizations" and parametrize.is_parametrized(module)):
            yield name, unwrap(child)


def walk(module: nn.Module, prefix: str = "", above: tuple[nn.Module, ...] = ()) -> Iterator[tuple[str, nn.Module]]:
    """Every module under each of its prefixes, such as "blocks.0.", which leave wrappers out."""
    module = unwrap(module)
    limits.check_depth("The module", len(above))
    yield prefix, module
    above = (*above, module)
    for name, child in children(module):
        if not any(child is ancestor for ancestor in above):
            yield from walk(child, f"{prefix}{name}.", above)


def distinct_parts(module: nn.Module) -> list[tuple[str, nn.Module]]:
    """Every module once, under the first of its prefixes."""
    return list({id(part): (prefix, part) for prefix, part in reversed(list(walk(module)))}.values())


def spellings(module: nn.Module, name: str) -> tuple[str, str, str]:
    """A tensor's name with and without the prefix that a Hugging Face model with a head puts before its bare model."""
    base = f"{getattr(module, 'base_model_prefix', '')}."
    return name, name.removeprefix(base), base + name


def type_name(module: nn.Module) -> str:
    name: str = parametrize.type_before_parametrizations(module).__name__
    return "Linear" if name == "NonDynamicallyQuantizableLinear" else name


def unreadable(value: torch.Tensor) -> str | None:
    if nn.parameter.is_lazy(value):
        return "not initialised: run the model once"
    if value.is_meta:
        return "no values: it is on the meta device"
    if value.is_quantized or "float4" in str(value.dtype) or getattr(value, "quant_state", None) is not None:
        return PACKED
    if hasattr(value, "__tensor_flatten__"):
        return f"packed or sharded in a {type(value).__name__}: convert it to a plain tensor"
    return None if value.layout == torch.strided else "stored as a sparse tensor: call to_dense() on it"


def memory_of(tensor: torch.Tensor) -> Hashable:
    """A key that is equal for tensors with the very same memory, as after `head.weight.data = table.weight.data`."""
    if unreadable(tensor) or not tensor.numel():
        return id(tensor)
    return tensor.device, tensor.data_ptr(), tensor.dtype, tensor.shape, tensor.stride()
