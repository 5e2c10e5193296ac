"""How much of a model a recipe does not touch, and why."""

from collections import Counter
from dataclasses import dataclass

from ..model.model import Model
from .selection import USUAL_REASONS, Selection

_MUCH = 0.25  # of the parameters, for any reasons
_SURPRISING = 0.1  # for reasons that a user would not expect
_REASONS_SHOWN = 3


@dataclass(frozen=True)
class LeftOut:
    parameters: dict[str, int]  # by reason, the most first
    sentence: str | None  # None if it is too little to mention
    surprising: bool


def left_out(model: Model, selection: Selection) -> LeftOut:
    sizes, examples, total = Counter[str](), dict[str, str](), model.total_parameters
    for name, why in selection.skipped.items():
        reason = why.partition(", tied to")[0]
        sizes[reason] += model.layers[name].size
        examples[reason] = max(examples.get(reason, name), name, key=lambda each: model.layers[each].size)
    unusual = sum(size for reason, size in sizes.items() if reason not in USUAL_REASONS)
    # Weights that cannot be read, such as offloaded ones, are a surprise however few they are.
    surprising = unusual > _SURPRISING * total or any(
        layer.unreadable and layer.size for layer in model.layers.values()
    )
    if not surprising and sizes.total() <= _MUCH * total:
        return LeftOut(dict(sizes.most_common()), None, surprising=False)
    unreadable = [layer.unreadable for layer in model.layers.values() if layer.unreadable and layer.size]
    largest = [reason for reason, size in sizes.most_common(_REASONS_SHOWN) if size >= total / 200]
    parts = [
        f"{sizes[reason] / total:.1%} in layers like {examples[reason]!r} ({reason})"
        for reason in dict.fromkeys([*largest, *unreadable])
        if sizes[reason]
    ]
    sentence = f"{sizes.total() / total:.1%} of the model's parameters are left out of pruning: {', '.join(parts)}."
    return LeftOut(dict(sizes.most_common()), sentence, surprising)
