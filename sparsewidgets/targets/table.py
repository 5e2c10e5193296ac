"""The table of targets. Saving, measuring, the search and the Explorer's menus all go by it."""

from .. import checks
from .gguf.target import Gguf
from .onnx.target import Onnx
from .target import FileTarget, Target
from .torch_files import Compact, Safetensors

DEFAULT = "safetensors"
TARGETS: dict[str, Target] = {each.name: each for each in (Safetensors(), Compact(), Onnx(), Gguf())}


def target_named(format: object) -> Target:
    return TARGETS[checks.choice("format", format, TARGETS)]


def file_targets() -> list[FileTarget]:
    return [each for each in TARGETS.values() if isinstance(each, FileTarget)]
