"""A checkpoint's tensors under the names that transformers' present classes use, by transformers' own rules."""

from collections import defaultdict
from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import Any

from ..checkpoint import CheckpointTensor
from .conversions import converted


def renamed(
    skeleton: Any, wanted: Collection[str], tensors: Mapping[str, CheckpointTensor]
) -> tuple[dict[str, CheckpointTensor], set[str]]:
    """The wanted tensors that the checkpoint has, and the keys that went into them."""
    from transformers.conversion_mapping import get_model_conversion_mapping
    from transformers.core_model_loading import WeightConverter, dot_natural_key

    rules = get_model_conversion_mapping(skeleton)
    converters = [rule for rule in rules if isinstance(rule, WeightConverter)]
    renamings = [rule for rule in rules if not isinstance(rule, WeightConverter)]
    prefix = f"{skeleton.base_model_prefix}."

    def known(name: str) -> str | None:
        return next((each for each in (name, name.removeprefix(prefix), prefix + name) if each in wanted), None)

    found: dict[str, CheckpointTensor] = {}
    used: set[str] = set()
    groups: dict[tuple[str, int], dict[str, list[CheckpointTensor]]] = defaultdict(lambda: defaultdict(list))
    for key in sorted(tensors, key=dot_natural_key):
        name, tensor = key, tensors[key]
        for rule in renamings:
            name = rule.rename_source_key(name)[0]
        for number, rule in enumerate(converters):
            changed, pattern = rule.rename_source_key(name)
            if pattern is not None and (target := known(changed)):
                groups[target, number][pattern].append(tensor)
                used.add(key)
                break
        else:
            if target := known(name) or known(key):
                found[target] = tensor if tensor.key in tensors else replace(tensor, key=key)
            elif target := known(tensor.key):  # what looked like a wrapper's prefix is the model's own
                found[target] = tensor
            used.update([key] if target else [])
    for (target, number), sources in groups.items():
        # Fused or split on loading, as experts are. from_pretrained also reads the result under its new name.
        found |= converted(skeleton, converters[number], target, sources)
    return found, used


def splits_weights(module: Any) -> bool:
    """Whether one of the rules for an architecture makes several weights of one."""
    from transformers.conversion_mapping import get_model_conversion_mapping

    rules = get_model_conversion_mapping(module)
    return any(len(rule.target_patterns) > 1 and rule.source_patterns[0].endswith(".weight") for rule in rules)
