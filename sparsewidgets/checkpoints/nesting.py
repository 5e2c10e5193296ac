"""Finding the weights in whatever was saved: beside optimizer state, under a key, or in several parts."""

import re
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import torch
from torch import nn

from ..errors import Error, listed
from ..model import limits
from .checkpoint import Checkpoint, CheckpointTensor, in_memory

# In order of preference.
_USUAL_KEYS = (
    *("state_dict", "model_state_dict", "model_state", "model_weights", "model", "module"),
    *("net", "network", "weights", "params"),
)
_TRAINING_STATE = re.compile(
    r"(.*_)?(opt|optim|optimi[sz]ers?|schedulers?|scaler|rng|random|callbacks|loops)(_?state.*|_?\d+|_?[dg])?", re.I
)
_AVERAGES = re.compile(r"(^|_)ema($|_)", re.I)
_STATE_DICT = re.compile(r"(.*_)?state_?dict", re.I)
_RESULTS = re.compile(r"(.*_)?(loss(es)?|accs?|accurac(y|ies)|errors?|metrics?|history|lrs?|confusion.*)(_\w+)?", re.I)
_CONFIG_KEYS = ("config", "hyper_parameters", "model_args")


def find_weights(
    content: Any, name: str, describe: Callable[[str, torch.Tensor], CheckpointTensor] = in_memory
) -> Checkpoint | nn.Module:
    """`describe` is given each tensor that is kept, with its key, and says how its values are fetched."""
    search = _Search(name)
    config = next((part for key, part in _items(content) if key in _CONFIG_KEYS and isinstance(part, Mapping)), {})
    route: list[str] = []
    while not isinstance(content, nn.Module):
        parts = search.parts(content, len(route))
        nested = [key for key, part in parts.items() if not isinstance(part, torch.Tensor)]
        usual = [key for key in _USUAL_KEYS if key in nested]
        matrices = any(isinstance(part, torch.Tensor) and part.ndim > 1 for part in parts.values())
        flat = any("." in key for key in parts if key not in nested)
        if not (usual and not flat) and (len(nested) != 1 or matrices or flat or _is_packed(nested[0])):
            break
        route.append((usual or nested)[0])
        content = parts[route[-1]]
    if isinstance(content, nn.Module):
        return content
    tensors = {key: describe(key, value) for key, value in search.flattened(content, "", len(route))}
    if not tensors:
        raise Error(f"{name} holds {_described(content)}, not a model's tensors by name.")
    notes = [f"The weights are those under {''.join(f'[{key!r}]' for key in route)}."] if route else []
    if others := [key for key, _ in _items(content) if key not in parts and not key.endswith("_packed_params.dtype")]:
        notes.append(f"Left out, as not the model's weights: {listed(others)}.")
    return Checkpoint(tensors, notes, config)


def only_plain_weights(content: Any) -> dict[str, Any]:
    """A checkpoint's config, and its state dict if that has a usual key and only tensors. Else nothing."""
    parts = dict(_items(content))
    names = [key for key, part in parts.items() if isinstance(part, Mapping) and not _is_beside_the_model(key)]
    chosen = [key for key in _USUAL_KEYS if key in names][:1] or list(filter(_STATE_DICT.fullmatch, names))
    if not all(isinstance(value, torch.Tensor) for name in chosen for value in parts[name].values()):
        return {}
    return {key: parts[key] for key in (*chosen, *_CONFIG_KEYS) if key in parts} if chosen else {}


def _is_beside_the_model(key: str) -> bool:
    return bool(_TRAINING_STATE.fullmatch(key) or _AVERAGES.search(key))


def _items(content: Any) -> Iterator[tuple[str, Any]]:
    if isinstance(content, Mapping | list | tuple):
        pairs = content.items() if isinstance(content, Mapping) else enumerate(content)
        yield from ((str(key), value) for key, value in pairs if isinstance(key, str | int))


def _is_packed(key: str) -> bool:
    return key.endswith("_packed_params._packed_params")


def _described(content: Any) -> str:
    if isinstance(content, torch.Tensor):
        return "a single tensor"
    if not isinstance(content, Mapping):
        return f"a {type(content).__name__}"
    if "param_groups" in content:
        return "an optimizer's state"
    return f"only {listed([key for key, _ in _items(content)])}" if content else "nothing"


class _Search:
    def __init__(self, name: str) -> None:
        self._name = name
        self._holds: dict[int, bool] = {}  # by identity: a pickle may repeat a container, or put it inside itself
        self._found = 0

    def parts(self, content: Any, depth: int) -> dict[str, Any]:
        """The tensors of a container, and the containers in it that hold weights."""
        limits.check_depth(self._name, depth)
        if isinstance(content, Mapping) and "param_groups" in content:
            return {}
        parts = {
            key: part
            for key, part in _items(content)
            if isinstance(part, torch.Tensor)
            or (not _TRAINING_STATE.fullmatch(key) and self._holds_weights(part, depth + 1))
        }
        limits.check_count(self._name, len(parts))
        parts = _without_results(parts)
        return {
            key: part for key, part in parts.items() if isinstance(part, torch.Tensor) or not _AVERAGES.search(key)
        } or parts

    def flattened(self, content: Any, prefix: str, depth: int) -> Iterator[tuple[str, torch.Tensor]]:
        parts = self.parts(content.state_dict() if isinstance(content, nn.Module) else content, depth)
        # Beside whole state dicts, a lone number is the loss or the epoch.
        outer = any(isinstance(part, Mapping) for part in parts.values()) and not any("." in key for key in parts)
        for key, part in parts.items():
            self._found += 1
            limits.check_count(self._name, self._found)
            if _is_packed(key):
                owner = prefix + key.removesuffix("_packed_params._packed_params")
                pairs = zip((owner + "weight", owner + "bias"), part, strict=False)
                yield from (pair for pair in pairs if isinstance(pair[1], torch.Tensor))
            elif not isinstance(part, torch.Tensor):
                yield from self.flattened(part, f"{prefix}{key}.", depth + 1)
            elif not outer or part.ndim:
                yield prefix + key, part

    def _holds_weights(self, content: Any, depth: int) -> bool:
        if not isinstance(content, Mapping | list | tuple):
            return isinstance(content, nn.Module)
        if id(content) not in self._holds:
            self._holds[id(content)] = False
            parts = self.parts(content, depth).values()
            self._holds[id(content)] = any(not isinstance(part, torch.Tensor) or _is_array(part) for part in parts)
        return self._holds[id(content)]


def _without_results(parts: dict[str, Any]) -> dict[str, Any]:
    """Beside a state dict, a training script also keeps curves and scores, which may be tensors too."""
    models = [
        key for key, part in parts.items() if isinstance(part, Mapping | nn.Module) and not _RESULTS.fullmatch(key)
    ]
    if not models or any("." in key for key in parts):
        return parts
    named = any(map(_STATE_DICT.fullmatch, models))

    def is_result(key: str, part: Any) -> bool:
        if _STATE_DICT.fullmatch(key):
            return False
        return bool(_RESULTS.fullmatch(key)) or (named and isinstance(part, torch.Tensor) and part.ndim < 2)

    return {key: part for key, part in parts.items() if not is_result(key, part)}


def _is_array(tensor: torch.Tensor) -> bool:
    return nn.parameter.is_lazy(tensor) or tensor.ndim > 0
