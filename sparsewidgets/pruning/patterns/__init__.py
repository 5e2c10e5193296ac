"""Patterns: the shape of what is removed. A new one is an `Order`, and an entry in PATTERNS."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal

from ...errors import Error
from ...model.layer import Layer
from ..schedule import LAST_STOP
from ..scores import Scores
from .order import Order
from .units import Units
from .weights import NOfM, PerOutput, Unstructured

__all__ = ["EXAMPLES", "Order", "Pattern", "parse_pattern"]


@dataclass(frozen=True)
class Pattern:
    name: str
    order: Callable[[Scores], Order]
    unfit: Callable[[Layer], str | None] = lambda layer: None  # why a layer cannot take it
    own_sparsity: float | None = None  # its highest sparsity, if it cannot prune everything
    ranks_together: bool = True
    prunes_biases: bool = False
    #: For a pattern that removes coupled groups. Their orders are made in pruning/structure, and not by `order`.
    structure: Literal["width", "heads", "structured", "depth"] | None = None
    multiple: int | None = 1  # of the channels that a group keeps. None leaves it to the group's size

    @property
    def narrows(self) -> bool:
        """Whether it removes heads or channels, whose readers can be refitted."""
        return self.structure not in (None, "depth")

    @property
    def max_sparsity(self) -> float:
        return self.own_sparsity or 1.0

    @property
    def last_stop(self) -> int:
        return int(self.max_sparsity * LAST_STOP + 1e-9)


def _no_matrix(layer: Layer) -> str | None:
    return "one-dimensional, so it has no channels" if len(layer.shape) < 2 else None


def _n_of_m(kept: int, group: int) -> Pattern:
    if not kept < group <= 256:
        raise Error(
            f"In the pattern {kept}:{group}, N weights of every M are kept: N must be below M, and M at most 256."
        )

    def unfit(layer: Layer) -> str | None:
        inputs = layer.layout.inputs
        return _no_matrix(layer) or (
            f"its inputs ({inputs:,}) do not divide into groups of {group}" if inputs % group else None
        )

    return Pattern(f"{kept}:{group}", lambda scores: NOfM(scores, kept, group), unfit, (group - kept) / group)


def _blocks(height: int, width: int) -> Pattern:
    return Pattern(f"block:{height}x{width}", lambda scores: Units(scores, height, width), _no_matrix)


def _out_channels(group: int = 1) -> Pattern:
    def order(scores: Scores) -> Order:
        return Units(scores, group, scores.layer.layout.columns)

    return Pattern(f"out-channels:{group}".removesuffix(":1"), order, _no_matrix, prunes_biases=True)


def _in_channels(group: int = 1) -> Pattern:
    def order(scores: Scores) -> Order:
        # In a grouped convolution an input only reaches the outputs of its own group.
        layout = scores.layer.layout
        return Units(scores, layout.outputs // layout.groups, group * layout.kernel)

    return Pattern(f"in-channels:{group}".removesuffix(":1"), order, _no_matrix)


def _width(multiple: int = 1) -> Pattern:
    return Pattern(f"width:{multiple}".removesuffix(":1"), Unstructured, structure="width", multiple=multiple)


def _structured(multiple: int | None = None) -> Pattern:
    name = "structured" if multiple is None else f"structured:{multiple}"
    return Pattern(name, Unstructured, structure="structured", multiple=multiple)


_NUMBER = r"([1-9]\d{0,8})"
PATTERNS: dict[str, Callable[..., Pattern]] = {
    "unstructured": lambda: Pattern("unstructured", Unstructured),
    "per-output": lambda: Pattern("per-output", PerOutput, _no_matrix, ranks_together=False),
    f"{_NUMBER}:{_NUMBER}": _n_of_m,
    f"block:{_NUMBER}[x×]{_NUMBER}": _blocks,
    f"out-channels(?::{_NUMBER})?": _out_channels,
    f"in-channels(?::{_NUMBER})?": _in_channels,
    f"width(?::{_NUMBER})?": _width,
    "heads": lambda: Pattern("heads", Unstructured, structure="heads"),
    f"structured(?::{_NUMBER})?": _structured,
    "depth": lambda: Pattern("depth", Unstructured, structure="depth"),
}
EXAMPLES = (
    "unstructured",
    "per-output",
    "2:4",
    "4:8",
    "1:4",
    "block:4x4",
    "out-channels",
    "in-channels",
    "width",
    "width:8",
    "heads",
    "structured",
    "depth",
)


def parse_pattern(text: Any) -> Pattern:
    for form, make in PATTERNS.items():
        if isinstance(text, str) and (match := re.fullmatch(form, "".join(text.lower().split()))):
            return make(*(int(number) for number in match.groups() if number))
    raise Error(
        f"Unknown pattern {text!r:.80}. Choose from: unstructured, per-output, N:M (2:4), block:RxC (block:4x4), "
        "out-channels, in-channels, channels in groups (out-channels:8), width, width in multiples (width:8), heads, "
        "structured, or depth."
    )
