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
        name = type(content).__name__  # a private class is a stand-in for something that was not built
        return "a Python object" if name.startswith("_") else f"a {name}"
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
        plain = {
            key: part for key, part in parts.items() if isinstance(part, torch.Tensor) or not _AVERAGES.search(key)
        }
        return _without_results(plain or parts, depth)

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


def _without_results(parts: dict[str, Any], depth: int) -> dict[str, Any]:
    """What lies loose beside a state dict belongs to no module. Training scripts keep curves and scores there."""
    if any("." in key and isinstance(part, torch.Tensor) for key, part in parts.items()):
        return parts
    if any(_is_state_dict(key, part) for key, part in parts.items()):
        return {key: part for key, part in parts.items() if _is_of_a_module(key, part)}
    # A tree of weights has no state dicts. At its top, vectors are results unless a matrix lies there too.
    if depth or any(map(_is_matrix, parts.values())):
        return parts
    weights = {key: part for key, part in parts.items() if _has(part, _is_weight)}
    return weights or parts


def _is_of_a_module(key: str, part: Any) -> bool:
    def is_sign(name: str, each: Any) -> bool:
        is_named = isinstance(each, torch.Tensor) and name.startswith("weight")
        return is_named or isinstance(each, nn.Parameter) or _is_state_dict(name, each)

    if isinstance(part, torch.Tensor):
        return isinstance(part, nn.Parameter)
    return key in _USUAL_KEYS or _is_state_dict(key, part) or _has(part, is_sign)


def _has(content: Any, test: Callable[[str, Any], bool]) -> bool:
    """Whether a part at any depth passes the test. A pickle may repeat a container, or put it inside itself."""
    waiting, seen = [content], {id(content)}
    while waiting:
        for key, part in _items(waiting.pop()):
            if test(key, part):
                return True
            if isinstance(part, Mapping | list | tuple) and id(part) not in seen:
                seen.add(id(part))
                waiting.append(part)
    return False


def _is_state_dict(key: str, content: Any) -> bool:
    """Whether this is all of a module's tensors, and no mere branch of a tree of weights."""
    if isinstance(content, nn.Module):
        return True
    if not isinstance(content, Mapping):
        return False
    has_paths = any("." in name and _is_weight(name, part) for name, part in _items(content))
    return has_paths or hasattr(content, "_metadata") or bool(_STATE_DICT.fullmatch(key))


def _is_weight(key: str, part: Any) -> bool:
    return isinstance(part, torch.Tensor) and (_is_matrix(part) or key.rpartition(".")[2].startswith("weight"))


def _is_matrix(part: Any) -> bool:
    return isinstance(part, torch.Tensor) and (nn.parameter.is_lazy(part) or part.ndim > 1)


def _is_array(tensor: torch.Tensor) -> bool:
    return nn.parameter.is_lazy(tensor) or tensor.ndim > 0
