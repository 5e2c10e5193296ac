"""Files from `torch.save`, unpickled by torch's restricted unpickler unless they are trusted to run code."""

import io
import os
import pickle
import pickletools
import re
import threading
import warnings
from collections import OrderedDict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, BinaryIO

import torch
from torch import _weights_only_unpickler

from ..errors import Error
from .checkpoint_file import CheckpointFile


class NeedsValues(Exception):
    """The pickle holds something that cannot be made from empty tensors."""


class _Skipped:
    """Takes the place of a value that training scripts often save beside the weights. It is never built."""

    def __init__(self, *arguments: Any) -> None:
        pass

    def __setstate__(self, state: Any) -> None:
        pass


class _PlainDict:
    def __new__(cls, *arguments: Any) -> Any:
        return OrderedDict()


class _PlainList:
    def __new__(cls, *arguments: Any) -> Any:
        return []


_SKIPPED = {
    "argparse": "Namespace",
    "types": "SimpleNamespace",
    "builtins": "bool bytes dict float frozenset int list range slice str tuple",
    "datetime": "date datetime time timedelta timezone",
    "numpy": "dtype ndarray",
    "torch.torch_version": "TorchVersion",
    **dict.fromkeys(["numpy.core.multiarray", "numpy._core.multiarray"], "scalar _reconstruct"),
    **dict.fromkeys(["pathlib", "pathlib._local"], "Path PosixPath WindowsPath PurePath PurePosixPath PureWindowsPath"),
}
_DICTS = (
    "collections.defaultdict",
    "lightning.fabric.utilities.data.AttributeDict",
    "lightning_fabric.utilities.data.AttributeDict",
    "lightning.pytorch.utilities.parsing.AttributeDict",
    "pytorch_lightning.utilities.parsing.AttributeDict",
)
_STAND_INS: list[Any] = [
    *((_Skipped, f"{module}.{name}") for module, names in _SKIPPED.items() for name in names.split()),
    *((_PlainDict, name) for name in _DICTS),
    (_PlainList, "collections.deque"),
    (_Skipped, "sparsewidgets.Unbuilt"),
]
_UNBUILT = pickle.GLOBAL + b"sparsewidgets\nUnbuilt\n" + pickle.EMPTY_TUPLE + pickle.REDUCE
# No training script saves these. They would not run either, but whoever has such a file should hear of it.
_SYSTEM_CALLS = re.compile(
    r"(_?io|os|posix|nt|sys|subprocess|shutil|_?socket|runpy|importlib|ctypes)\..*"
    r"|(builtins|__builtin__)\.(eval|exec|compile|open|__import__)"
)
_allowing = threading.Lock()  # torch keeps one list of allowed classes for the whole process
TRUST = "If you trust the file, pass trust=True to sw.load."
_SAVE_AGAIN = "Save its state_dict() again, as safetensors or in the default format of torch.save."


def load_whole(stream: BinaryIO, *, trust: bool) -> Any:
    if trust:
        return torch.load(stream, map_location="cpu", weights_only=False, mmap=False)
    with _restricted():
        return torch.load(stream, map_location="cpu", weights_only=True, mmap=False)


def load_without_values(pickled: BinaryIO, empty_storage: Callable[[Any], Any], *, trust: bool) -> Any:
    """Unpickles as `torch.load` does, but takes each storage from `empty_storage`."""
    # With this variable torch overrules `weights_only=False`, and so it overrules trust here too.
    trust = trust and os.environ.get("TORCH_FORCE_WEIGHTS_ONLY_LOAD", "").lower() not in ("1", "y", "yes", "true")
    unpickler: Any = (_TrustingUnpickler if trust else _weights_only_unpickler.Unpickler)(pickled, encoding="utf-8")
    unpickler.persistent_load = empty_storage
    if trust:
        return unpickler.load()
    with _restricted():
        return unpickler.load()


def with_objects_unbuilt(stream: BinaryIO) -> bytes:
    """The stream's next pickle, changed so that objects that the restricted unpickler would refuse are skipped."""
    return without_unknown(stream, _is_left_to_torch, _UNBUILT)


def _is_left_to_torch(module: str, name: str) -> bool:
    if _SYSTEM_CALLS.fullmatch(f"{module}.{name}"):
        return True
    try:
        with _restricted():
            _weights_only_unpickler.load(io.BytesIO(pickle.GLOBAL + f"{module}\n{name}\n".encode() + pickle.STOP))
    except pickle.UnpicklingError:
        return False
    return True


class _TrustingUnpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str, /) -> Any:
        if module == "torch" and name.endswith("Storage"):  # the classes themselves warn that they are deprecated
            return torch.serialization.StorageType(name)
        found = super().find_class("torch._tensor" if module == "torch.tensor" else module, name)  # renamed in 1.9
        if isinstance(found, type) and issubclass(found, torch.nn.Module):
            raise NeedsValues
        return found


@contextmanager
def _restricted() -> Iterator[None]:
    with _allowing, torch.serialization.safe_globals(_STAND_INS), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Detected pickle protocol|TypedStorage is deprecated")
        yield


@contextmanager
def explained(file: CheckpointFile, *, trust: bool) -> Iterator[None]:
    """Turns whatever goes wrong in unpickling into an error that says what the file is."""
    try:
        yield
    except Error:
        raise
    except (ImportError, AttributeError) as error:
        raise Error(f"{file.path} needs code that is not here ({error}). Install or define it first.") from error
    except Exception as error:
        if re.search("can't allocate memory|not enough memory", str(error)):
            raise Error(f"{file.path} has to be read whole, and does not fit in memory. {_SAVE_AGAIN}") from error
        refused = not trust and isinstance(error, pickle.UnpicklingError) and not _ends_in_a_name(file)
        damaged = f"is a cut-off or damaged torch file ({type(error).__name__}). Download or save it again."
        raise Error(f"{file.path} {(refused and _why_refused(str(error))) or damaged}") from error


def _ends_in_a_name(file: CheckpointFile) -> bool:
    """A file that is cut off within the name of a class looks like one with an unknown class."""
    with file.reading() as stream:
        stream.seek(max(0, file.size - 200))
        return bool(re.search(rb"c[\w.]+(\n\w*)?\Z", stream.read(200)))


def _why_refused(message: str) -> str | None:
    """None if the restricted unpickler's message points to damage."""
    if named := re.search(r"GLOBAL (\S+)", message):
        return f"holds a pickled {named[1][:200]}, and reading that could run code. {TRUST}"
    if re.search(r"Unsupported operand 149\b", message):
        return f"was saved with pickle protocol 4 or later, which torch cannot read safely. {TRUST}"
    if "Unsupported operand" not in message:
        return f"holds more than tensors, and reading it could run code. {TRUST}"
    return None


# Each way to call or fill an object, as steps that hand the same arguments to its `__setstate__`.
_AS_STATE = {
    **dict.fromkeys(["REDUCE", "NEWOBJ", "BUILD", "APPEND"], pickle.BUILD),
    **dict.fromkeys(["APPENDS", "SETITEMS"], pickle.TUPLE + pickle.BUILD),
    "SETITEM": pickle.TUPLE2 + pickle.BUILD,
}


def without_unknown(stream: BinaryIO, is_known: Callable[[str, str], bool], placeholder: bytes) -> bytes:
    """The stream's next pickle, with `placeholder` for each unknown class or function and for all that it makes.

    `placeholder` is pickle code for an object that ignores its state. Damage raises ValueError or LookupError.
    This is no safeguard. The result still goes through torch's restricted unpickler, which decides alone what may run.
    """
    first = stream.tell()
    steps: list[Any] = list(pickletools.genops(stream))
    ends = [*(place for _, _, place in steps[1:]), stream.tell()]
    stream.seek(first)
    written = bytearray()
    # As the unpickler will have them, but with only whether each value is a placeholder.
    stack: list[bool] = []
    memo: dict[int, bool] = {}
    marks: list[tuple[int, int]] = []  # the height of the stack, and the place in `written`
    holder: int | None = None  # where the last marked group starts, if it has a placeholder in it
    for (step, argument, start), end in zip(steps, ends, strict=True):
        code = stream.read(end - start)
        if step.name == "GLOBAL":
            stack.append(not is_known(*argument.split(" ", 1)))
            code = placeholder if stack[-1] else code
        elif step.name.endswith("GET"):
            stack.append(memo[argument])
        elif step.name.endswith("PUT"):
            memo[argument] = stack[-1]
        elif step.name == "MARK":
            marks.append((len(stack), len(written)))
        elif step.name == "BINPERSID" and holder is not None:  # torch's old format stores a module's class this way
            written[holder:holder] = placeholder
            stack[-1], code = True, pickle.BUILD
        else:
            lowest = len(stack) - len(step.stack_before)
            if pickletools.markobject in step.stack_before:
                height, place = marks.pop()
                lowest = height - step.stack_before.index(pickletools.markobject)
                holder = place if any(stack[height:]) else None
            unbuilt = step.name in _AS_STATE and stack[lowest]
            stack[lowest:] = [unbuilt] * len(step.stack_after)
            code = _AS_STATE[step.name] if unbuilt else code
        written += code
    return bytes(written)
