"""Files from `torch.save`, read by torch's restricted unpickler so that none of their code runs."""

import pickle
import re
import threading
import warnings
from collections import OrderedDict
from pathlib import Path
from typing import Any

import torch

from ..errors import Error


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
]
_allowing = threading.Lock()  # torch keeps one list of allowed classes for the whole process
_TRUST = "If you trust the file, pass trust=True to sw.load."


def unpickle(path: Path, *, zipped: bool, trust: bool) -> Any:
    try:
        if trust:
            return _load(path, zipped, weights_only=False)
        with _allowing, torch.serialization.safe_globals(_STAND_INS), warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Detected pickle protocol|TypedStorage is deprecated")
            return _load(path, zipped, weights_only=True)
    except PermissionError:
        raise
    except (ImportError, AttributeError) as error:
        raise Error(f"{path} needs code that is not here ({error}). Install or define it first.") from error
    except Exception as error:
        raise Error(f"{path} {_diagnosis(path, error)}") from error


def _load(path: Path, zipped: bool, *, weights_only: bool) -> Any:
    if zipped and path.suffix != ".safetensors":  # torch would go by that name
        return torch.load(path, map_location="cpu", weights_only=weights_only, mmap=True)
    with path.open("rb") as file:
        return torch.load(file, map_location="cpu", weights_only=weights_only, mmap=False)


def _diagnosis(path: Path, error: Exception) -> str:
    text = str(error)
    with path.open("rb") as file:
        file.seek(max(0, path.stat().st_size - 200))
        ends_in_a_name = re.search(rb"c[\w.]+(\n\w*)?\Z", file.read())  # half a class's name is no class
    if isinstance(error, pickle.UnpicklingError) and not ends_in_a_name:
        if named := re.search(r"GLOBAL (\S+)", text):
            return f"holds a pickled {named[1][:200]}, and reading that could run code. {_TRUST}"
        if re.search(r"Unsupported operand 149\b", text):
            return f"was saved with pickle protocol 4 or later, which torch cannot read safely. {_TRUST}"
        if "Weights only load failed" in text and "Unsupported operand" not in text:
            return f"holds more than tensors, and reading it could run code. {_TRUST}"
    return f"is a cut-off or damaged torch file ({type(error).__name__}). Download or save it again."
