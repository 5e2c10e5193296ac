"""Which of a module's parts count as its blocks."""

from collections.abc import Callable, Collection, Iterator
from functools import partial, update_wrapper
from typing import Any

from torch import nn

Forward = Callable[..., Any]


def blocks_of(module: nn.Module, containers: Collection[nn.Module] = ()) -> dict[str, nn.Module]:
    """The members of its outermost lists, and the parts beside those, such as embeddings and the head.

    `containers` only call their own parts, as a stage of a ResNet does, so those parts are the blocks.
    """
    found = {id(part): (name, part) for name, part in _parts(module, "", containers, in_a_list=False)}
    return dict(found.values())


def _parts(
    module: nn.Module, prefix: str, containers: Collection[nn.Module], *, in_a_list: bool
) -> Iterator[tuple[str, nn.Module]]:
    in_a_list = in_a_list or _is_list(module)
    for name, child in module.named_children():
        if any(part is module for part in child.modules()):  # it only refers back to its owner
            continue
        only_holds = isinstance(child, nn.ModuleList | nn.ModuleDict) or child in containers
        if only_holds or (not in_a_list and any(map(_is_list, child.modules()))):
            yield from _parts(child, f"{prefix}{name}.", containers, in_a_list=in_a_list)
        else:
            yield prefix + name, child


def _is_list(module: nn.Module) -> bool:
    if not isinstance(module, nn.ModuleList | nn.ModuleDict | nn.Sequential):
        return False
    return sum(next(member.parameters(), None) is not None for member in module.children()) > 1


def wrap(part: nn.Module, wrapper: Forward) -> None:
    """Call `wrapper` in the place of a stand-in's `forward`, with that as its first argument."""
    # Some models read their parts' signatures.
    vars(part)["forward"] = update_wrapper(partial(wrapper, part.forward), part.forward, updated=())
