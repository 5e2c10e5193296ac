"""The numbers by which an attention module's own code knows its heads, and what they become without some.

An attribute is known by its name and its value together. The trial declines a module where that misses one.
"""

import inspect
import re
from collections.abc import Iterator

import numpy as np
from torch import nn

from ..model.resizing import KeptHeads, kept_heads_of
from ..numerics.arrays import Ints
from .groups import HeadLayout

# A window or a length may have the same value as a width by chance, so widths are listed by name.
_NAMES = (
    re.compile(r"(n|nb|num)?_?(q_|query_|attention_|attn_)?heads?|h"),
    re.compile(r"((n|num)_)?(kv|key_value)_heads?|n_head_kv"),
    re.compile(r"num_(key_value|kv)_groups|n_rep|num_queries_per_kv"),
    re.compile(r"all_head_size|(split|hidden)_size|((inner|embed|embedding|hidden|attn)_)?dim|d_model|n_embd|width"),
)


def kept_heads(attention: nn.Module, layout: HeadLayout, removed: Ints) -> KeptHeads:
    """The module's record once these units are gone, with what it has lost before."""
    kept = np.sort(np.delete(layout.heads, removed, 0), None).tolist()
    before = _counts(layout.heads.size, layout.key_value_heads, layout.head_dim)
    after = _counts(len(kept), layout.key_value_heads_with(len(layout.heads) - len(removed)), layout.head_dim)
    numbers = {
        path: new
        for path, value in _integers(attention)
        for name, old, new in zip(_NAMES, before, after, strict=True)
        if value == old and name.fullmatch(path.rpartition(".")[2])
    }
    earlier = kept_heads_of(attention)
    biases = {name: [earlier["biases"].get(name, range(before[0]))[head] for head in kept] for name in layout.biases}
    return KeptHeads(numbers=earlier["numbers"] | numbers, biases=biases)


def _counts(heads: int, key_value_heads: int, head_dim: int) -> tuple[int, ...]:
    return heads, key_value_heads, heads // key_value_heads, heads * head_dim


def _integers(attention: nn.Module) -> Iterator[tuple[str, int]]:
    """Those of the module and its parts, and those that a `forward` reads from a config, as Phi-3's does."""
    for name, part in attention.named_modules():
        if "weight" in part._parameters:
            continue
        prefix, own = f"{name}.".lstrip("."), vars(part)
        yield from ((prefix + key, value) for key, value in own.items() if type(value) is int)
        code = getattr(inspect.unwrap(type(part).forward), "__code__", None)
        for key in code.co_names if code and "config" in own else ():
            is_count = key not in own and any(each.fullmatch(key) for each in _NAMES[:2])
            if is_count and type(value := getattr(own["config"], key, None)) is int:
                yield f"{prefix}config.{key}", value
