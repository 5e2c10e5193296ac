"""Shapes that a config cannot say: the settings that record them, and the modelling file that builds them."""

import copy
import inspect
import re
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from ...model import resizing
from ..export_metadata import is_kept_blocks
from . import modeling_narrowed
from .internals import auto_classes
from .modeling_narrowed import REFUSAL
from .skeletons import empty_module

SETTING = "narrowed"
MODELLING_FILE = "modeling_narrowed.py"


def stock_class(module: Any) -> Any:
    """The class of a module, or the one that it stands on if a modelling file of ours built it."""
    return getattr(type(module), "stock_class", type(module))


def is_stock(module: Any) -> bool:
    """Whether its class ships with transformers."""
    return bool(stock_class(module).__module__.startswith("transformers."))


def record_shapes(module: Any, config: Any) -> None:
    """Make the config of a narrowed module say what else it takes to build it, or nothing if the config is enough."""
    if SETTING in vars(config):
        for name in (SETTING, *REFUSAL, *(["auto_map"] if is_stock(module) else [])):
            vars(config).pop(name, None)
    own, blocks = _shapes(module), dict(resizing.record_of(module) or {})
    built: dict[str, list[int]] = {}
    with suppress(Exception):  # a class of the user's may need more than a config
        empty = empty_module(stock_class(module), copy.deepcopy(config))
        has_blocks = all(_kinds(empty, name) == _kinds(module, name) for name in vars(module).get(resizing.MARK, ()))
        if has_blocks and all(own.get(name, shape) == shape for name, shape in _shapes(empty).items()):
            return
        resizing.keep_blocks(empty, blocks)
        built = _shapes(empty)
    shapes = {name: shape for name, shape in own.items() if built.get(name) != shape}
    config.update({SETTING: {"blocks": blocks, "shapes": shapes}, **copy.deepcopy(REFUSAL)})


def recorded_blocks(config: Mapping[str, Any]) -> resizing.KeptBlocks | None:
    """What `record_shapes` left in a config, which outlasts training and `save_pretrained`."""
    with suppress(LookupError, TypeError, AttributeError):
        blocks: resizing.KeptBlocks = config[SETTING]["blocks"]
        return blocks if is_kept_blocks(blocks) else None
    return None


def write_modelling_file(module: Any, config: Any, folder: Path) -> None:
    """Write the file and name it in the config. It is the same for every model, so no text of the user's is run."""
    architecture = stock_class(module)
    config.auto_map = dict.fromkeys(auto_classes(architecture), f"{Path(MODELLING_FILE).stem}.{architecture.__name__}")
    resizing_code = inspect.getsource(resizing).split('"""', 2)[2].strip()
    before, after = re.split(r"(?m)^from \.+model\.resizing .*$", inspect.getsource(modeling_narrowed))
    (folder / MODELLING_FILE).write_text(f"{before}{resizing_code}\n{after}", "utf-8")


def _shapes(module: Any) -> dict[str, list[int]]:
    return {name: list(each.shape) for name, each in module.state_dict().items() if hasattr(each, "shape")}


def _kinds(module: Any, stack: str) -> list[type]:
    return [type(block) for block in module.get_submodule(stack).children()]
