"""Making a module agree with tensors that have lost channels or heads, and with lists that have lost blocks.

An export holds a copy of this file where its config cannot say its shapes, so it needs nothing but torch.
"""

import inspect
from collections.abc import Collection, Mapping, Sequence
from types import SimpleNamespace
from typing import Any, TypedDict

import torch
from torch import nn


class Bypass(TypedDict):
    """What a block gives when it is passed over."""

    returns: str | list[str | None]  # the name of one of its arguments, or a tuple's worth of them
    zeros: bool  # the first is all zeros, for a block whose caller adds the result to its input


class KeptHeads(TypedDict):
    """What an attention module that has lost heads needs besides its smaller tensors."""

    numbers: dict[str, int]  # the new values of its attributes, such as "self.num_heads"
    biases: dict[str, list[int]]  # the heads that it still takes from each argument that has a bias for every head


#: By the name of a module: an attention's heads, or what became of each block that a list first had. It is there
#: (True), it is gone and the later ones have moved up (False), or a `Skipped` holds its place.
KeptBlocks = Mapping[str, Sequence[bool | Bypass] | KeptHeads]
#: The attribute that holds the lists on a module that is smaller than its class makes it, so that its exports say so.
MARK = "_sparsewidgets_narrowed"
#: Attention holds its own record, since its name changes when blocks move up.
_HEADS_MARK = "_sparsewidgets_heads"
_PLAIN = int | float | str | None


class Skipped(nn.Module):
    """It holds the place of a removed block, where the model's code relies on the places of the others."""

    def __init__(self, block: nn.Module, place: int, bypass: Bypass) -> None:
        super().__init__()
        returns = bypass.get("returns")
        names = returns if isinstance(returns, list) else [returns]
        if not (returns and all(isinstance(each, str | None) for each in names) and "zeros" in bypass):
            raise ValueError("The record of a removed block is damaged.")
        # The model's code may read a block's settings, or rescale its weights.
        vars(self).update(vars(_without_values(block)))
        self._names, self._place, self._zeros = argument_names(block), place, bypass["zeros"]
        self._returns = bypass["returns"]

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        given = by_name(self._names, args, kwargs)
        names = [self._returns] if isinstance(self._returns, str) else self._returns
        first, *others = (given.get(name or "") for name in names)
        for value in given.values():
            self._count_tokens(getattr(value, "self_attention_cache", value), first)
        first = torch.zeros_like(first) if self._zeros and first is not None else first
        return first if isinstance(self._returns, str) else (first, *others)

    def _count_tokens(self, cache: Any, states: Any) -> None:
        """transformers asks one block's part of the cache how many tokens came before, and that may be this one's."""
        if hasattr(cache, "get_mask_sizes"):
            own = cache.layers[self._place : self._place + 1]
            if not own or hasattr(own[0], "get_mask_sizes"):
                blank = states.new_zeros(states.shape[0], 1, states.shape[1], 1)
                cache.update(blank, blank, self._place)


def is_skipped(block: nn.Module) -> bool:
    """By name, since each export's copy of this file has a class of its own."""
    return type(block).__name__ == Skipped.__name__


def argument_names(block: nn.Module) -> list[str]:
    parameters = inspect.signature(block.forward).parameters.values()
    return [each.name for each in parameters if each.kind <= each.POSITIONAL_OR_KEYWORD]


def by_name(names: Sequence[str], args: Sequence[Any], kwargs: Mapping[str, Any]) -> dict[str, Any]:
    """A call's arguments. One without a name goes by its position."""
    return {names[at] if at < len(names) else str(at): value for at, value in enumerate(args)} | dict(kwargs)


def _without_values(module: nn.Module) -> SimpleNamespace:
    tensors = [*module.named_parameters(recurse=False), *module.named_buffers(recurse=False)]
    fields: dict[str, Any] = {name: own for name, own in vars(module).items() if isinstance(own, _PLAIN)}
    fields |= {name: torch.empty(0, dtype=value.dtype, device="cpu") for name, value in tensors}
    parts = {name: _without_values(part) for name, part in module.named_children()}
    return SimpleNamespace(**{name: value for name, value in (fields | parts).items() if not name.startswith("_")})


def refresh_sizes(module: nn.Module) -> None:
    """Set the attributes that say each layer's size, from its tensors."""
    for part in module.modules():
        own: Any = part
        weight = part._parameters.get("weight")
        if isinstance(part, nn.modules.batchnorm._NormBase):
            sized = part.running_mean if weight is None else weight
            part.num_features = part.num_features if sized is None else len(sized)
        elif weight is None or not weight.numel():
            continue
        elif isinstance(part, nn.Linear):
            part.out_features, part.in_features = weight.shape
        elif isinstance(part, nn.modules.conv._ConvNd) and part.groups == 1:
            part.out_channels, part.in_channels = weight.shape[1::-1] if part.transposed else weight.shape[:2]
        elif isinstance(part, nn.modules.conv._ConvNd) and part.groups == part.in_channels and not part.transposed:
            part.groups = part.in_channels = len(weight) * part.in_channels // part.out_channels
            part.out_channels = len(weight)
        elif isinstance(part, nn.PReLU):
            part.num_parameters = len(weight)
        elif type(part).__name__ == "Conv1D":
            own.nx, own.nf = weight.shape


class OwnConfig:
    """A model's config as one attention module sees it. All but its numbers of heads follow the shared one."""

    def __init__(self, shared: Any, numbers: Mapping[str, int]) -> None:
        vars(self).update(vars(shared) if "_shared" in vars(shared) else {"_shared": shared}, **numbers)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__") or name == "_shared":  # copying and pickling ask before there is one
            raise AttributeError(name)
        return getattr(self._shared, name)


def kept_heads_of(attention: nn.Module) -> KeptHeads:
    kept: KeptHeads = vars(attention).get(_HEADS_MARK, {"numbers": {}, "biases": {}})
    return kept


def keep_heads(attention: nn.Module, kept: KeptHeads) -> None:
    """Tell an attention module which heads it has. It does no harm to tell it twice."""
    if not is_kept_heads(kept):
        raise ValueError("The record of the heads that are kept is damaged.")
    parts = dict(attention.named_modules())
    for path, number in kept["numbers"].items():
        owner, _, name = path.rpartition(".")
        if owner in parts and type(vars(parts[owner]).get(name)) is int:
            vars(parts[owner])[name] = number
        elif owner.rpartition(".")[2] == "config" and (part := parts.get(owner.rpartition(".")[0])) is not None:
            config = vars(part).get("config")
            if type(old := getattr(config, name, None)) is int and old != number:
                vars(part)["config"] = OwnConfig(config, {name: number})
    if kept["biases"] and not kept_heads_of(attention)["biases"]:
        attention.register_forward_pre_hook(_take_own_biases, with_kwargs=True)
    vars(attention)[_HEADS_MARK] = kept


def is_kept_heads(kept: Any) -> bool:
    if not (isinstance(kept, dict) and all(isinstance(kept.get(key), dict) for key in ("numbers", "biases"))):
        return False
    lists = [list(kept["numbers"].values()), *kept["biases"].values()]
    return all(isinstance(own, list) and all(type(each) is int and each >= 0 for each in own) for own in lists)


def _take_own_biases(attention: nn.Module, args: Any, kwargs: Any) -> tuple[Any, Any]:
    """MPNet works out one position bias for all its blocks, which may each have kept other heads."""
    biases, names = kept_heads_of(attention)["biases"], argument_names(attention)

    def own(name: str, value: Any) -> Any:
        is_by_head = name in biases and value is not None and value.shape[1] > 1
        return value[:, biases[name]] if is_by_head else value

    by_place = by_name(names, args, {})
    return tuple(own(*each) for each in by_place.items()), {name: own(name, each) for name, each in kwargs.items()}


def record_of(module: nn.Module) -> KeptBlocks | None:
    """All that it takes to make a module of the stock shapes like this one, besides the shapes. None if it is whole."""
    if MARK not in vars(module):
        return None
    heads = {name: kept_heads_of(part) for name, part in module.named_modules()}
    return dict(vars(module)[MARK]) | {name: kept for name, kept in heads.items() if any(kept.values())}


def remove_blocks(module: nn.Module, blocks: Collection[str], bypasses: Mapping[str, Bypass] | None = None) -> None:
    """A block with a bypass leaves a `Skipped` behind. After any other, the later ones move up."""
    record = dict(vars(module).get(MARK, {}))
    for name in dict.fromkeys(block.rpartition(".")[0] for block in blocks):
        stack = module.get_submodule(name)
        names = [f"{name}.{own}".lstrip(".") for own in stack._modules]
        fates = [each not in blocks or (bypasses or {}).get(each, False) for each in names]
        before, now = record.get(name, [True] * len(fates)), iter(fates)
        record[name] = [old and (old if (new := next(now)) is True else new) for old in before]
        _rearrange(stack, fates)
    vars(module)[MARK] = record


def _rearrange(stack: Any, fates: Sequence[bool | Bypass]) -> None:
    """Blocks that know their place, as attention with a cache does, are told the new one."""
    staying = [(place, own, block) for place, (own, block) in enumerate(stack._modules.items()) if fates[place]]
    is_numbered = all(own.isdigit() for own in stack._modules)
    stack._modules.clear()
    for new, (old, own, block) in enumerate(staying):
        fate = fates[old]
        if not isinstance(fate, bool) and not is_skipped(block):
            block = Skipped(block, new, fate)
        stack._modules[str(new) if is_numbered else own] = block
        for part in block.modules() if block is not None else ():
            vars(part).update({key: new for key in ("layer_idx", "_place") if vars(part).get(key) == old})


def shrink_to(module: nn.Module, shapes: Mapping[str, tuple[int, ...]]) -> None:
    """Give a module the smaller shapes of a narrowed model, by its own names. The new tensors have no values yet."""
    made: dict[int, tuple[torch.Tensor, Any]] = {}
    for prefix, part in module.named_modules(remove_duplicate=False):
        holders: list[Any] = [part._parameters, part._buffers]
        for holder, name, old in [
            (each, name, old) for each in holders for name, old in each.items() if old is not None
        ]:
            shape = shapes.get(f"{prefix}.{name}".lstrip("."), old.shape)
            if id(old) not in made and _is_smaller(shape, old.shape):
                new = old.new_zeros(shape)
                made[id(old)] = old, nn.Parameter(new, old.requires_grad) if holder is part._parameters else new
            holder[name] = made.get(id(old), (old, old))[1]
    refresh_sizes(module)


def keep_blocks(module: nn.Module, kept: KeptBlocks) -> None:
    """Remove the very blocks that a narrowed model lost, since blocks of one shape may still differ in settings.

    Then tell the attention modules of the heads that they keep.
    """
    lists = {name: own for name, own in kept.items() if isinstance(own, Sequence)}
    for name, stack in [(name, part) for name, part in module.named_modules() if name in lists]:
        # A config may have said the new length already.
        fates = lists[name] if len(lists[name]) == len(stack._modules) else [each for each in lists[name] if each]
        if len(fates) == len(stack._modules):
            _rearrange(stack, fates)
    for name, part in module.named_modules():
        if not isinstance(heads := kept.get(name, ()), Sequence):
            keep_heads(part, heads)
    vars(module)[MARK] = lists


def _is_smaller(shape: tuple[int, ...], old: tuple[int, ...]) -> bool:
    return (
        len(shape) == len(old) and tuple(shape) != tuple(old) and all(a <= b for a, b in zip(shape, old, strict=True))
    )
