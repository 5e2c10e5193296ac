"""`from_pretrained` for an export: the call that its card shows, and the same call to check it with."""

import copy
import inspect
import io
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, redirect_stderr
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import torch

from ...model import limits
from ..checkpoint import Checkpoint
from ..files import read_json
from ..folders import read_checkpoint
from ..key_names import plain_names
from ..sentence_files import holds_embedder
from . import narrowed
from .compressed_tensors import SETTING as QUANTISED
from .internals import auto_classes, has_eager_attention, renamed
from .modeling_narrowed import narrowed_class
from .skeletons import empty_module, safe_settings


@dataclass(frozen=True)
class Pretrained:
    """The loader for a class that ships with transformers. It runs none of the folder's code, and fetches nothing."""

    folder: Path
    stock: Any
    options: Mapping[str, Any]
    settings: Mapping[str, Any]  # those of its config.json
    is_eager: bool  # eager attention gives other outputs for a few architectures

    @staticmethod
    def of(module: Any, folder: Path) -> "Pretrained":
        stock, options = narrowed.stock_class(module), dict[str, Any]()
        if "add_pooling_layer" in inspect.signature(stock).parameters and getattr(module, "pooler", True) is None:
            options["add_pooling_layer"] = False
        return Pretrained(folder, stock, options, read_json(folder / "config.json"), has_eager_attention(module))

    @property
    def is_quantised(self) -> bool:
        return QUANTISED in self.settings

    @property
    def code(self) -> list[str]:
        name, options = self.stock.__name__, dict(self.options)
        if narrowed.SETTING in self.settings:
            name, options["trust_remote_code"] = auto_classes(self.stock)[0], True
        needs = "  # needs: pip install compressed-tensors" if self.is_quantised else ""
        arguments = "".join(f", {key}={value}" for key, value in options.items())
        if holds_embedder(self.folder):
            arguments = ", trust_remote_code=True" if options.pop("trust_remote_code", False) else ""
            arguments += f", model_kwargs={options}" if options else ""
            return [
                f"from sentence_transformers import SentenceTransformer{needs}",
                f"model = SentenceTransformer(folder{arguments})",
            ]
        return [f"from transformers import {name}{needs}", f"model = {name}.from_pretrained(folder{arguments})"]

    def load(self) -> tuple[Any, list[str], list[str]]:
        """The module, the tensors that it made up, and those that it had no use for.

        It changes torch's default dtype for the whole process while it works.
        """
        options = {"attn_implementation": "eager"} if self.is_eager else {}
        with torch.random.fork_rng([]), redirect_stderr(io.StringIO()), warnings.catch_warnings(action="ignore"):
            module, found = self._class.from_pretrained(
                self.folder,
                config=self._config(),
                output_loading_info=True,
                ignore_mismatched_sizes=True,  # its own error would not name them
                local_files_only=True,
                use_kernels=False,
                **self.options,
                **options,
            )
        made_up = [*found["missing_keys"], *(name for name, *_ in found["mismatched_keys"])]
        return module, sorted(made_up), sorted(found["unexpected_keys"])

    def misfits(self) -> list[str]:
        """The parameters for which the files have no tensor of the right shape. No weight is read."""
        empty = empty_module(partial(self._class, **self.options), self._config())
        checkpoint = read_checkpoint(self.folder, variant=None, trust=False)[0]
        assert isinstance(checkpoint, Checkpoint)
        parameters = dict(empty.named_parameters(remove_duplicate=False))
        found, _ = renamed(empty, parameters, plain_names(checkpoint.tensors, []))
        found |= {key: checkpoint.tensors[key] for key in parameters.keys() & checkpoint.tensors.keys()}
        served = {id(each) for name, each in parameters.items() if name in found and found[name].shape == each.shape}
        return [name for name, each in parameters.items() if id(each) not in served]

    @property
    def _class(self) -> Any:
        return narrowed_class(self.stock) if narrowed.SETTING in self.settings else self.stock

    def _config(self) -> Any:
        return self.stock.config_class.from_dict(safe_settings(copy.deepcopy(self.settings), limits.MAX_TENSORS))


@contextmanager
def without_logs() -> Iterator[None]:
    """transformers reports on loading and generating in its log. A check raises instead."""
    from transformers import logging

    level = logging.get_verbosity()
    logging.set_verbosity(logging.CRITICAL)
    try:
        yield
    finally:
        logging.set_verbosity(level)
