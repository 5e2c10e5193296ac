"""A checkpoint file as tensors by name. Its content tells its format, and an error names any other format."""

import json
import re
import tarfile
import zipfile
from pathlib import Path
from typing import Any, Literal

import torch

from ..errors import Error
from ..model import limits
from .checkpoint import Checkpoint
from .checkpoint_file import CheckpointFile
from .npz_reader import read_npz
from .safetensors_file import read_safetensors
from .torch_reader import read_torch, read_torch_tar

Format = Literal["safetensors", "torch", "legacy torch", "torch tar", "npz", "json"]

_CONVERT = "Load the PyTorch or safetensors checkpoint that it was made from."
_UNPACK = "Unpack it, and load what is inside."
_NO_CHECKPOINT = "That is not a checkpoint."
_TORCH_MAGIC = (0x1950A86A20F9469CFC6C).to_bytes(10, "little")
# In order: a pattern for the start of the file, what such a file is, and the way out.
_OTHERS = (
    (
        rb"(\xef\xbb\xbf)?version https://git-lfs",
        "a Git LFS pointer, not the weights themselves",
        "Run `git lfs pull` in its repository, or load the model by its Hub id.",
    ),
    (rb"GGUF|lmgg|tjgg", "a GGUF or GGML file, which is not supported", _CONVERT),
    (rb"\x08[\x01-\x1f][\x12\x1a\x22\x28\x32\x3a\x42]", "an ONNX model, which is not supported", _CONVERT),
    (rb"....TFL3", "a TensorFlow Lite model, which is not supported", _CONVERT),
    (rb"\x89HDF", "an HDF5 file, as Keras writes, which is not supported", _CONVERT),
    (rb"\x93NUMPY", "a single numpy array", "Save named arrays with numpy.savez, or pass the array to sw.histogram."),
    (rb"\x1f\x8b|BZh|\xfd7zXZ|\x28\xb5\x2f\xfd|7z\xbc\xaf|Rar!", "a compressed archive", _UNPACK),
    (rb".{257}ustar", "a tar archive", _UNPACK),
    (rb"\x80[\x02-\x05]", "a plain pickle, not a file from torch.save", "Save the state_dict() with torch.save."),
    (rb"\x89PNG|\xff\xd8\xff|GIF8", "an image", _NO_CHECKPOINT),
    (rb"%PDF", "a PDF document", _NO_CHECKPOINT),
    (rb"(?i)(\xef\xbb\xbf)?\s*<(!doctype|html|\?xml)", "a web page", "The download probably failed: fetch it again."),
    (rb"\x00+\Z", "filled with zero bytes", "The download or the save did not finish: do it again."),
    (rb"\xff\xfe|\xfe\xff|[^\x00-\x08\x0e-\x1f]+\Z", "a text file", _NO_CHECKPOINT),
)


def format_of(path: Path) -> Format:
    if path.exists() and not path.is_file():
        raise Error(f"{path} is not a regular file.")
    with path.open("rb") as file:
        head = file.read(512)
    if not head:
        raise Error(f"{path} is empty. Download or save it again.")
    if head[4:9] == b"\0\0\0\0{":
        return "safetensors"
    if head.startswith(b"PK\x03\x04"):
        return _inside_zip(path)
    if head.startswith(b"\x80") and _TORCH_MAGIC in head[:32]:
        return "legacy torch"
    if head[257:262] == b"ustar" and _is_torch_tar(path):
        return "torch tar"
    if re.match(rb"(\xef\xbb\xbf|\xff\xfe)?[\s\0]*\{", head):
        return "json"
    for start, what, way_out in _OTHERS:
        if re.match(start, head, re.DOTALL):
            raise Error(f"{path} is {what}. {way_out}")
    raise Error(f"{path} is not a safetensors, torch or npz file: it starts with {head[:8]!r}. It may be cut off.")


def _is_torch_tar(path: Path) -> bool:
    """Only the first member is looked at, so that a cut-off archive is recognised too."""
    try:
        with tarfile.open(path, "r:") as archive:
            first = archive.next()
    except tarfile.TarError:
        return False
    return first is not None and first.name in ("sys_info", "pickle", "tensors", "storages")


def _inside_zip(path: Path) -> Format:
    try:
        with zipfile.ZipFile(path) as archive:
            names = archive.namelist()
    except (zipfile.BadZipFile, ValueError, NotImplementedError) as error:
        raise Error(f"{path} is a cut-off or damaged torch or npz file. Download or save it again.") from error
    inner = {name.partition("/")[2] for name in names}
    if "constants.pkl" in inner:
        raise Error(f"{path} is a TorchScript archive, which is not supported. Save the model's state_dict() instead.")
    if "data.pkl" in inner:
        return "torch"
    if names and all(name.endswith(".npy") for name in names):
        return "npz"
    if "archive_format" in inner:
        raise Error(f"{path} is a torch.export archive, which is not supported. {_CONVERT}")
    if "model.weights.h5" in names:
        raise Error(f"{path} is a Keras model, which is not supported. {_CONVERT}")
    raise Error(f"{path} is a zip archive. {_UNPACK}")


def read_file(path: Path, format: Format, *, trust: bool) -> Checkpoint | torch.nn.Module:
    if format == "json":
        raise Error(f"{path} is a JSON file, not a checkpoint.")
    file = CheckpointFile.open(path)
    if format == "safetensors":
        return read_safetensors(file)
    if format == "npz":
        return read_npz(file)
    if format == "torch tar":
        return read_torch_tar(file, trust=trust)
    return read_torch(file, zipped=format == "torch", trust=trust)


def read_json(path: Path) -> dict[str, Any]:
    if path.stat().st_size > limits.MAX_JSON_BYTES:
        raise Error(f"{path} is over {limits.MAX_JSON_BYTES // 2**20} MiB, the limit for a config or an index.")
    try:
        content = json.loads(path.read_bytes())
    except (ValueError, RecursionError) as error:
        raise Error(f"{path} is not valid JSON ({error}).") from error
    if not isinstance(content, dict):
        raise Error(f"{path} holds a JSON {type(content).__name__}, not an object.")
    return content


def settings_in(file: Path) -> dict[str, Any]:
    """Empty if the file is missing or cannot be read."""
    try:
        return read_json(file)
    except (Error, OSError):
        return {}


def write_json(path: Path, content: dict[str, Any]) -> None:
    path.write_text(json.dumps(content, indent=2) + "\n", "utf-8")
