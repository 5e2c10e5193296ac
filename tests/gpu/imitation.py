"""An imitation of a CUDA GPU on the CPU. It refuses what the real one refuses, and its memory can run out.

The device is a note on a tensor's storage, which a dispatch mode hands on from each operation to its results. Unlike a
subclass of tensors, that lasts through `.data`, autograd and the product's own dispatch modes.
"""

import threading
import weakref
from contextlib import contextmanager
from functools import wraps
from importlib import import_module
from types import SimpleNamespace

import pytest
import torch
from torch import Tensor
from torch.utils._device import _device_constructors
from torch.utils._python_dispatch import TorchDispatchMode, _disable_current_modes, _pop_mode, _push_mode

CUDA, CPU = torch.device("cuda", 0), torch.device("cpu")
# What torch's own C++ makes from nothing, such as the zeros of a gradient, goes with whatever it meets.
_EITHER = "either"
_FACTORIES = {"zeros", "ones", "empty", "full", "tensor", "as_tensor", "arange", "eye", "linspace", "scalar_tensor"}
_FACTORIES |= {"rand", "randn", "randint", "randperm", "empty_strided", "tril_indices", "triu_indices"}
_FACTORIES |= {f"{name}_like" for name in ("zeros", "ones", "empty", "full", "rand", "randn")}
_METHODS = ("new_zeros", "new_ones", "new_empty", "new_full", "new_tensor")
_INDEXING = ("index", "index_put", "index_put_", "_index_put_impl_")
_PRODUCTS = ("mm", "bmm", "addmm", "baddbmm", "mv", "dot", "convolution")
_plain_to, _plain_numpy, _plain_deepcopy = Tensor.to, Tensor.numpy, Tensor.__deepcopy__
_plain_device, _is_plain_cpu = Tensor.device.__get__, Tensor.is_cpu.__get__


def _storage(tensor):
    with torch._C.DisableTorchFunction():
        return tensor.untyped_storage() if _is_plain_cpu(tensor) and tensor.layout is torch.strided else None


def _place(tensor):
    return _EITHER if (storage := _storage(tensor)) is None else getattr(storage, "place", CPU)


def _device(tensor):
    with torch._C.DisableTorchFunction():
        return CUDA if _place(tensor) is CUDA else _plain_device(tensor)


def _tensors(values):
    for each in values:
        if isinstance(each, Tensor):
            yield each
        elif isinstance(each, list | tuple):
            yield from _tensors(each)


class Gpu(TorchDispatchMode):
    """`limit` is its memory in bytes. It says that it has `advertised`, as if another program took the rest later."""

    supports_higher_order_operators = True

    def __init__(self):
        super().__init__()
        self.limit = self.advertised = 2**36
        self.used = self.peak = self.allocations = 0
        self.full_at = ()  # the numbers of the allocations that fail

    @classmethod
    def _should_skip_dynamo(cls):
        return False  # torch's wrapper for that slows every operation

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        if not self.allocations:
            return func(*args, **kwargs)
        given = list(_tensors((*args, *kwargs.values())))
        storages = [_storage(each) for each in given]
        places = [_EITHER if each is None else getattr(each, "place", CPU) for each in storages]
        place = CUDA if CUDA in places else CPU if CPU in places else _EITHER
        if place is CUDA and (name := getattr(func, "overloadpacket", func).__name__) != "copy_":
            self._check(func, name, given, places, kwargs)
            for each in (each for each, own in zip(given, places, strict=True) if own is _EITHER):
                self.put(each, CUDA)
        if place is CUDA and name == "histc":  # only CUDA's kernel takes whole numbers
            result = func(args[0].double(), *args[1:], **kwargs).type(args[0].dtype)
        else:
            result = func(*args, **kwargs)
        if place is not CPU:
            for each in _tensors([result]):
                if _storage(each) not in storages:
                    self.put(each, place)
        return result

    def _check(self, func, name, given, places, kwargs):
        on_cpu = [each for each, own in zip(given, places, strict=True) if own is CPU]
        if name in _INDEXING and places[0] is not CPU:  # indexes may be on the CPU
            on_cpu = [each for each in on_cpu if each is given[-1] and name != "index"]
        is_written = name.endswith("_") and places[0] is CPU
        if is_written or any(each.ndim for each in on_cpu):
            raise RuntimeError(f"Expected all tensors to be on the same device, but {name} found cuda:0 and cpu!")
        if kwargs.get("generator") is not None:
            raise RuntimeError("Expected a 'cuda' device type for generator but found 'cpu'")
        if name in _PRODUCTS and not given[0].is_floating_point():
            raise NotImplementedError(f"\"{name}_cuda\" not implemented for '{given[0].dtype}'")
        if getattr(func, "namespace", "") in ("mkldnn", "quantized") or name == "histogram":
            raise NotImplementedError(f"Could not run {func} with arguments from the 'CUDA' backend.")

    def put(self, tensor, place):
        """Note where a tensor is that nothing else has seen yet."""
        if (storage := _storage(tensor)) is None or getattr(storage, "place", None) is place:
            return tensor
        if place is CUDA:
            self.allocations += 1
            if self.used + storage.nbytes() > self.limit or self.allocations in self.full_at:
                raise torch.OutOfMemoryError(f"CUDA out of memory. Tried to allocate {storage.nbytes()} bytes.")
            self._count(storage.nbytes())
            storage.release = weakref.finalize(storage, self._count, -storage.nbytes())
        elif getattr(storage, "place", None) is CUDA:
            storage.release()
        storage.place = place
        return tensor

    def _count(self, size):
        self.used += size
        self.peak = max(self.peak, self.used)

    def to(self, tensor, *args, copy=False, **kwargs):
        if args and isinstance(args[0], Tensor):
            args = _device(args[0]), args[0].dtype
        device, dtype, _, memory_format = torch._C._nn._parse_to(*args, **kwargs)
        options = {"dtype": dtype, "memory_format": memory_format or torch.preserve_format}
        if device is None or device.type == _device(tensor).type:
            return _plain_to(tensor, **options, copy=copy)
        if "meta" in (device.type, _device(tensor).type):
            return _plain_to(tensor, device, **options)
        if device.index:
            raise RuntimeError("CUDA error: invalid device ordinal")
        if tensor.requires_grad and torch.is_grad_enabled():
            return _plain_to(_Transfer.apply(tensor, device), **options)
        with self._unseen():
            moved = _plain_to(tensor, **options, copy=True)
        return self.put(moved, CUDA if device.type == "cuda" else CPU)

    def deep_copy(self, tensor, memo):
        """torch copies the storage through tensors of its own, whose place would rub off on the source."""
        place = _place(tensor)
        with _disable_current_modes(), self._unseen():
            made = _plain_deepcopy(tensor, memo)
        self.put(tensor, place)
        return self.put(made, place)

    @contextmanager
    def _unseen(self):
        """A copy to the CPU takes none of the GPU's memory."""
        before = self.limit, self.full_at, self.peak, self.allocations
        self.limit, self.full_at = float("inf"), ()
        try:
            yield
        finally:
            self.limit, self.full_at, self.peak, self.allocations = before

    def factory(self, make, *, follows=False):
        @wraps(make)
        def made(*args, device=None, **kwargs):
            device = _device(args[0]) if device is None and follows else device
            if device is None:
                tensor = make(*args, **kwargs)
                return self.put(tensor, CPU) if _place(tensor) is _EITHER else tensor
            if torch.device(device).type == "meta":
                return make(*args, device=device, **kwargs)
            if torch.device(device).type == "cuda" and kwargs.get("generator") is not None:
                raise RuntimeError("Expected a 'cuda' device type for generator but found 'cpu'")
            requires_grad = kwargs.pop("requires_grad", False)
            tensor = make(*args, device=CPU, **kwargs)
            tensor = self.to(self.put(tensor, CPU) if _place(tensor) is _EITHER else tensor, device)
            return tensor.requires_grad_() if requires_grad else tensor

        return made


class _Transfer(torch.autograd.Function):
    @staticmethod
    def forward(context, tensor, device):
        context.device = tensor.device
        return tensor.detach().to(device)

    @staticmethod
    def backward(context, gradient):
        return gradient.to(context.device), None


def _numpy(tensor, *, force=False):
    if _place(tensor) is CUDA and not force:
        raise TypeError("can't convert cuda:0 device type tensor to numpy. Use Tensor.cpu() to copy it first.")
    return _plain_numpy(tensor, force=force)


@contextmanager
def imitated_gpu():
    from transformers.utils import is_torch_cuda_available

    # These remember what they find, which must be the real thing.
    import_module("torch._dynamo")
    _device_constructors()
    is_torch_cuda_available()
    gpu, start_thread, start_autocast = Gpu(), threading.Thread._bootstrap_inner, torch.autocast.__init__

    def in_thread(thread):
        _push_mode(gpu)
        try:
            start_thread(thread)
        finally:
            _pop_mode()

    def autocast(self, device_type, *args, **kwargs):
        start_autocast(self, "cpu" if device_type == "cuda" else device_type, *args, **kwargs)

    methods = {
        "device": property(_device),
        "is_cuda": property(lambda tensor: _device(tensor) == CUDA),
        "is_cpu": property(lambda tensor: _device(tensor) == CPU),
        "to": lambda tensor, *args, **kwargs: gpu.to(tensor, *args, **kwargs),
        "type_as": lambda tensor, other: gpu.to(tensor, other),
        "cpu": lambda tensor: gpu.to(tensor, CPU),
        "cuda": lambda tensor, device=None: gpu.to(tensor, CUDA),
        "numpy": _numpy,
        "__deepcopy__": lambda tensor, memo: gpu.deep_copy(tensor, memo),
        **{name: gpu.factory(getattr(Tensor, name), follows=True) for name in _METHODS},
    }
    facts = {
        **dict.fromkeys(["is_available", "is_initialized", "is_bf16_supported"], lambda *args, **kwargs: True),
        **dict.fromkeys(["synchronize", "empty_cache", "set_rng_state", "manual_seed_all"], lambda *args: None),
        **dict.fromkeys(["memory_allocated", "memory_reserved"], lambda device=None: gpu.used),
        "is_current_stream_capturing": lambda: False,
        "get_device_capability": lambda device=None: (8, 0),
        "get_device_properties": lambda device=None: SimpleNamespace(
            memory_clock_rate=10**6, memory_bus_width=4096, total_memory=gpu.advertised, multi_processor_count=1
        ),
        "current_device": lambda: 0,
        "device_count": lambda: 1,
        "get_device_name": lambda device=None: "an imitation",
        "get_rng_state": lambda device=None: torch.get_rng_state(),
        "mem_get_info": lambda device=None: (gpu.advertised - gpu.used, gpu.advertised),
        "max_memory_allocated": lambda device=None: gpu.peak,
        "reset_peak_memory_stats": lambda device=None: setattr(gpu, "peak", gpu.used),
    }
    with pytest.MonkeyPatch.context() as patch:
        for name, method in methods.items():
            patch.setattr(Tensor, name, method)
        for name, fact in facts.items():
            patch.setattr(torch.cuda, name, fact)
        for name in _FACTORIES:
            patch.setattr(torch, name, gpu.factory(getattr(torch, name)))
        patch.setattr(torch.autocast, "__init__", autocast)
        patch.setattr(threading.Thread, "_bootstrap_inner", in_thread)
        _push_mode(gpu)
        try:
            yield gpu
        finally:
            _pop_mode()
