"""A checkpoint's tensors under the names that transformers' present classes use, by transformers' own rules."""

import copy
from collections import defaultdict
from collections.abc import Collection, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import torch

from ..stored import Stored

Sources = list[tuple[str, str, Stored]]  # each one's key, the pattern that it matched, and itself


def renamed(
    skeleton: Any, wanted: Collection[str], tensors: Mapping[str, Stored]
) -> tuple[dict[str, Stored], set[str]]:
    """The wanted tensors that the checkpoint has, and the keys that went into them."""
    from transformers.conversion_mapping import get_model_conversion_mapping
    from transformers.core_model_loading import WeightConverter, dot_natural_key

    rules = get_model_conversion_mapping(skeleton)
    converters = [rule for rule in rules if isinstance(rule, WeightConverter)]
    renamings = [rule for rule in rules if not isinstance(rule, WeightConverter)]
    prefix = f"{skeleton.base_model_prefix}."

    def known(name: str) -> str | None:
        return next((each for each in (name, name.removeprefix(prefix), prefix + name) if each in wanted), None)

    found: dict[str, Stored] = {}
    used: set[str] = set()
    groups: dict[tuple[str, int], Sources] = defaultdict(list)
    for key in sorted(tensors, key=dot_natural_key):
        name, tensor = key, tensors[key]
        for rule in renamings:
            name = rule.rename_source_key(name)[0]
        for number, rule in enumerate(converters):
            converted, pattern = rule.rename_source_key(name)
            if pattern is not None and (target := known(converted)):
                groups[target, number].append((key, pattern, tensor))
                break
        else:
            if target := known(name) or known(key):
                found[target] = tensor if tensor.key in tensors else replace(tensor, key=key)
            elif target := known(tensor.key):  # what looked like a wrapper's prefix is the model's own
                found[target] = tensor
            used.update([key] if target else [])
    for (target, number), sources in groups.items():
        # Fused or split on loading, as experts are. from_pretrained also reads the result under its new name.
        convert = partial(_converted, skeleton, converters[number], target, sources)
        for name, empty in convert(empty=True).items():
            fetch = partial(lambda convert, name: convert(empty=False)[name], convert, name)
            found[name] = Stored(name, tuple(empty.shape), empty.dtype, fetch, computed=True)
        used.update(key for key, _, _ in sources)
    return found, used


def _converted(skeleton: Any, rule: Any, target: str, sources: Sources, *, empty: bool) -> dict[str, torch.Tensor]:
    rule = copy.deepcopy(rule)
    for key, pattern, tensor in sources:
        fetch = partial(torch.empty, tensor.shape, dtype=tensor.dtype, device="meta") if empty else tensor.fetch
        rule.add_tensor(target, key, pattern, fetch)
    made = rule.convert(target, model=skeleton, config=skeleton.config)
    return {name: value[0] if isinstance(value, list) else value for name, value in made.items()}
