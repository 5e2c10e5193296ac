"""The only module that uses private names of transformers, which any of its releases may change.

Most of it applies transformers' own rules for renaming, fusing and splitting a checkpoint's tensors. Check it before
raising the ceiling on transformers in pyproject.toml.
"""

import copy
import itertools
import math
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch

from ...model.layer import ALL_ROWS, Fetch, Whole
from ...model.modules import spellings
from ...numerics.arrays import Ints
from ..checkpoint import CheckpointTensor
from ..stored_tensor import StoredTensor

# What a config knows of the running process, and does not save.
_UNSAVED = ("_commit_hash", "_attn_implementation_internal", "_experts_implementation_internal", "_auto_class")


def commit_of(config: Any) -> str | None:
    """The commit on the Hub that a config was read at."""
    return getattr(config, "_commit_hash", None)


def copy_unsaved_settings(old: Any, new: Any) -> None:
    vars(new).update({name: vars(old)[name] for name in _UNSAVED if name in vars(old)})
    for name in old.sub_configs:
        if hasattr(getattr(old, name, None), "sub_configs"):
            copy_unsaved_settings(getattr(old, name), getattr(new, name))


def has_eager_attention(module: Any) -> bool:
    return bool(module.config._attn_implementation == "eager")


def unsaved_parameters(module: Any) -> Collection[str]:
    return module._keys_to_ignore_on_save or ()


def kept_in_float32(module: Any, dtype: torch.dtype) -> list[str]:
    """Patterns for the names of the layers that `from_pretrained` does not load in this 16-bit dtype."""
    only_in_fp16 = module._keep_in_fp32_modules if dtype == torch.float16 else None
    return [*(module._keep_in_fp32_modules_strict or ()), *(only_in_fp16 or ())]


def unfuses_quantised_experts(layer_types: Iterable[str]) -> bool:
    """Once any layer is quantised, transformers expects the experts of a few architectures one by one."""
    from transformers.quantizers.base import MODULES_TO_PATCH_FOR_QUANTIZATION

    patches = (MODULES_TO_PATCH_FOR_QUANTIZATION.get(each, {}) for each in layer_types)
    return any("compressed-tensors" in patch.get("quantization_methods", ()) for patch in patches)


def rope_frequencies(config: Any, kind: str, **which: str) -> Any:
    """The frequencies of scaled rotary positions, and the factor on their attention."""
    from transformers.modeling_rope_utils import ROPE_INIT_FUNCTIONS

    return ROPE_INIT_FUNCTIONS[kind](config, torch.device("cpu"), **which)


def custom_class(source: str, revision: str | None, reference: str) -> Any:
    """A class that an `auto_map` names. This runs the code in the folder or the Hub repository."""
    from transformers.dynamic_module_utils import get_class_from_dynamic_module

    return get_class_from_dynamic_module(reference, source, revision=revision)


def callback_handler_class() -> Any:
    from transformers.trainer_callback import CallbackHandler

    return CallbackHandler


def auto_classes(architecture: Any) -> list[str]:
    """The Auto classes that lead to a class. Only they read `auto_map`, so AutoModel serves if none does."""
    from transformers.models.auto import modeling_auto

    def leads_there(auto: Any) -> bool:
        names = auto._model_mapping._model_mapping.get(architecture.config_class.model_type, ())
        return architecture.__name__ in ([names] if isinstance(names, str) else names)

    found = [name for name, auto in vars(modeling_auto).items() if name.startswith("AutoModel") and leads_there(auto)]
    return sorted(found, key=lambda name: name == "AutoModelForPreTraining") or ["AutoModel"]


def renamed(
    skeleton: Any, wanted: Collection[str], tensors: Mapping[str, CheckpointTensor]
) -> tuple[dict[str, CheckpointTensor], set[str]]:
    """The wanted tensors of a checkpoint under the names that the classes use today, and the keys that they took."""
    from transformers.conversion_mapping import get_model_conversion_mapping
    from transformers.core_model_loading import WeightConverter, dot_natural_key

    rules = get_model_conversion_mapping(skeleton)
    converters = [rule for rule in rules if isinstance(rule, WeightConverter)]
    renamings = [rule for rule in rules if not isinstance(rule, WeightConverter)]

    def known(name: str) -> str | None:
        return next((each for each in spellings(skeleton, name) if each in wanted), None)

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
        found |= _converted(skeleton, converters[number], target, sources)
    return found, used


def splits_weights(module: Any) -> bool:
    """Whether one of the rules for an architecture makes several weights of one."""
    from transformers.conversion_mapping import get_model_conversion_mapping

    rules = get_model_conversion_mapping(module)
    return any(len(rule.target_patterns) > 1 and rule.source_patterns[0].endswith(".weight") for rule in rules)


Sources = Mapping[str, Sequence[Callable[[], torch.Tensor]]]  # by the pattern of the rule that they matched


def _converted(
    skeleton: Any, rule: Any, target: str, sources: Mapping[str, Sequence[CheckpointTensor]]
) -> dict[str, CheckpointTensor]:
    """What one rule makes of the tensors that match it, by name. Nothing is read yet."""
    fetches = {pattern: [tensor.fetch for tensor in tensors] for pattern, tensors in sources.items()}
    empties = {
        pattern: [partial(torch.empty, tensor.shape, dtype=tensor.dtype, device="meta") for tensor in tensors]
        for pattern, tensors in sources.items()
    }
    steps = [(type(step).__name__, step) for step in rule.operations]
    by_expert = _stacks_experts(steps)
    # Leaving the skeleton out keeps a layer's pickle small.
    model = None if all(_needs_no_model(*step) for step in steps) else skeleton
    found = {}
    for name, empty in _convert(rule, target, empties, model).items():
        shape = tuple(empty.shape)
        if by_expert and model is None:
            experts = _FusedExperts(rule, target, name, fetches, shape, empty.dtype)
            found[name] = CheckpointTensor(name, shape, empty.dtype, experts)
        else:
            fetch = Whole(partial(_convert_one, rule, target, name, fetches, model))
            found[name] = CheckpointTensor(name, shape, empty.dtype, fetch, computed=True)
    return found


def _stacks_experts(steps: list[tuple[str, Any]]) -> bool:
    """Whether each row of the result is made from the tensors of one expert alone."""
    (first, stacking), *rest = steps
    later = all(name == "Concatenate" and step.dim > 0 for name, step in rest)
    return first == "MergeModulelist" and stacking.dim == 0 and later


def _needs_no_model(name: str, step: Any) -> bool:
    """These steps look at the model or its config only if one of their options asks for that."""
    options = getattr(step, "num_shards_attribute", None) or getattr(step, "check_dims", False)
    return name in ("MergeModulelist", "Concatenate", "Chunk", "Transpose") and not options


class _FusedExperts(NamedTuple):
    """A `Fetch` that reads only the experts that are asked for."""

    rule: Any
    target: str
    name: str
    sources: Mapping[str, Sequence[Fetch]]
    shape: tuple[int, ...]
    dtype: torch.dtype

    def __call__(self, rows: slice = ALL_ROWS) -> torch.Tensor:
        chosen = {pattern: experts[rows] for pattern, experts in self.sources.items()}
        if all(chosen.values()):
            return _convert_one(self.rule, self.target, self.name, chosen, None)
        # The rule cannot stack nothing. Asking for no rows is how a caller checks that the files are unchanged.
        for fetch in itertools.chain(*self.sources.values()):
            fetch(slice(0, 0))
        return torch.empty(0, *self.shape[1:], dtype=self.dtype, device="cpu")

    def pieces(self, starts: Ints, length: int) -> torch.Tensor | None:
        """Where the sources are joined along their rows, they lie one after the other, expert by expert."""
        sources = [fetch for expert in zip(*self.sources.values(), strict=True) for fetch in expert]
        stored = [each for each in sources if isinstance(each, StoredTensor) and each.shape[1:] == self.shape[2:]]
        in_order = list(self.sources) == list(self.rule.source_patterns)
        if len(stored) < len(sources) or not in_order:
            return None
        firsts = np.cumsum([0, *(math.prod(each.shape) for each in stored)])
        by_source = zip(stored, firsts, np.split(starts, starts.searchsorted(firsts[1:-1])), strict=False)
        found = [each.pieces(own - first, length) for each, first, own in by_source if len(own)]
        return None if any(each is None for each in found) else torch.cat([each for each in found if each is not None])


def _convert_one(rule: Any, target: str, name: str, sources: Sources, model: Any) -> torch.Tensor:
    return _convert(rule, target, sources, model)[name]


def _convert(rule: Any, target: str, sources: Sources, model: Any) -> dict[str, torch.Tensor]:
    rule = copy.deepcopy(rule)  # a rule collects its tensors in itself
    for pattern, fetches in sources.items():
        for fetch in fetches:
            rule.add_tensor(target, target, pattern, fetch)
    made = rule.convert(target, model=model, config=getattr(model, "config", None))
    return {name: value[0] if isinstance(value, list) else value for name, value in made.items()}
