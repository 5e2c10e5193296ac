"""An imitation of an Apple GPU on the CPU. It has the real one's gaps, and notes each use out of turn."""

import threading

import torch
from torch.utils._pytree import tree_leaves, tree_map_only

from sparsewidgets import turns

MPS = torch.device("mps", 0)
# These read or relabel what torch knows about a tensor, and never reach the device.
_NO_WORK = {
    *("__get__", "__set__", "__len__", "__hash__", "__getitem__", "data_ptr", "detach", "requires_grad_"),
    *("dim", "size", "stride", "numel", "element_size", "is_floating_point", "is_complex", "is_contiguous"),
    *("is_inference", "untyped_storage", "register_hook", "register_post_accumulate_grad_hook"),
}
_ANY_DEVICE = ("copy_", "__getitem__", "__setitem__", "to", "_has_compatible_shallow_copy_type")
_plain_to = torch.Tensor.to

#: Operations that a thread other than the test's own made without having the turn.
out_of_turn = []


def _note(name):
    if name not in _NO_WORK and not turns.has_turn() and threading.current_thread() is not threading.main_thread():
        out_of_turn.append(name)
        raise RuntimeError(f"{name} used the GPU out of turn")


def _target(arguments):
    for each in arguments:
        if isinstance(each, str | torch.device | torch.Tensor):
            return (each.device if isinstance(each, torch.Tensor) else torch.device(each)).type
    return None


def _on_gpu(tensor):
    if tensor.dtype == torch.float64 or (tensor.is_floating_point() and tensor.element_size() == 1):
        raise TypeError(f"MPS has no {tensor.dtype}")
    return tensor if isinstance(tensor, OnGpu) else tensor.as_subclass(OnGpu)


def _as_cpu(value):
    return "cpu" if isinstance(value, str | torch.device) and str(value).startswith("mps") else value


def _to(tensor, *args, **kwargs):
    was_there = isinstance(tensor, OnGpu)
    target = _target([*args, *kwargs.values()])
    goes_there = was_there if target is None else target == "mps"
    if was_there != goes_there or was_there:
        _note("to")
        kwargs |= {"copy": True} if was_there != goes_there else {}
    with torch._C.DisableTorchFunctionSubclass():
        result = _plain_to(tensor, *map(_as_cpu, args), **{key: _as_cpu(value) for key, value in kwargs.items()})
        if was_there and result.dtype == torch.float64:
            raise TypeError("MPS gives zeros for float64, even on the way to the CPU")
        return _on_gpu(result) if goes_there else result.as_subclass(torch.Tensor) if was_there else result


class OnGpu(torch.Tensor):
    @classmethod
    def __torch_function__(cls, func, types, args=(), kwargs=None):
        name, kwargs = getattr(func, "__name__", ""), kwargs or {}
        if name == "__get__" and func.__self__ is torch.Tensor.device:
            return MPS
        if name in ("to", "cpu"):
            return _to(*args, **kwargs) if name == "to" else _to(args[0], "cpu")
        _note(name)
        if name in ("numpy", "__array__", "index_add_"):
            raise TypeError(f"{name} does not work on MPS")
        tensors = [each for each in tree_leaves((args, kwargs)) if isinstance(each, torch.Tensor)]
        with torch._C.DisableTorchFunctionSubclass():
            if name not in _ANY_DEVICE and any(not isinstance(each, OnGpu) and each.ndim for each in tensors):
                raise RuntimeError(f"{name} got tensors on both the GPU and the CPU")
            result = func(*args, **{key: _as_cpu(value) for key, value in kwargs.items()})
            return result if name == "copy_" else tree_map_only(torch.Tensor, _on_gpu, result)


def install(monkeypatch):
    out_of_turn.clear()
    monkeypatch.setattr(torch.Tensor, "to", _to)
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: True)
    for name in ("zeros", "ones", "empty", "full", "tensor", "arange"):
        monkeypatch.setattr(torch, name, _factory(getattr(torch, name)))


def _factory(make):
    def made(*args, device=None, **kwargs):
        tensor = make(*args, device=_as_cpu(device), **kwargs)
        return tensor if _as_cpu(device) is device else tensor.to(device)

    return made


def moved(module):
    for part in module.modules():
        for name, value in part._parameters.items():
            part._parameters[name] = None if value is None else torch.nn.Parameter(value.detach().to(MPS))
        part._buffers.update({name: value.to(MPS) for name, value in part._buffers.items()})
    return module
