"""Kinds whose examples take more than one forward pass, or share texts that must stay on one side of the split."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import torch
from torch import Tensor, nn

from ... import progress
from ...errors import Error
from ...running.batches import Batch
from ..encoding import Encoded, Encoder, Inputs, identity_of
from ..reading import Example
from .base import HELD_OUT_ONE_IN, TaskKind, each_result, shuffled

T = TypeVar("T")
Split = tuple[Iterator[Encoded], Iterator[Encoded]]

_RUN, _MIN_RUNS = 5, 40


@dataclass(frozen=True, eq=False, kw_only=True)
class Compound(Example):
    """A held-out example with all that is run for it, such as a query with its passages."""

    encoder: Encoder
    parts: list[Encoded]


class RunsParts(TaskKind):
    """A held-out batch has one input for each `Compound`, and `observe_all` runs the others."""

    def observe(self, module: nn.Module, batch: Batch) -> Tensor:
        return self.output(module, batch)

    def answer_all(self, module: nn.Module, batches: Sequence[Batch], examples: Sequence[Example]) -> Tensor:
        return self.observe_all(module, batches, examples)

    def outputs(self, module: nn.Module, encoder: Encoder, parts: Sequence[Encoded]) -> list[Tensor]:
        """In the order of the parts, which their batches do not keep."""
        batches = self.batches(encoder, parts)
        results = each_result(self.output, module, [batch for batch, _ in batches])
        found = {
            id(example): row
            for (_, examples), rows in zip(batches, results, strict=True)
            for example, row in zip(examples, rows, strict=True)
        }
        return [found[id(each.example)] for each in parts]

    def outputs_by_example(self, module: nn.Module, examples: Sequence[Compound]) -> list[list[Tensor]]:
        found = iter(self.outputs(module, examples[0].encoder, [part for each in examples for part in each.parts]))
        return [[next(found) for _ in each.parts] for each in examples]


def encoded(example: Example, inputs: Inputs, target: Tensor | None = None) -> Encoded:
    progress.report("Preparing the examples", 0)
    return Encoded(example, inputs, target, identity_of(inputs))


def with_offsets(encoder: Encoder, *texts: str, **options: Any) -> tuple[Any, list[Inputs]]:
    """What the tokenizer makes, with the place of each token in its text, and the model's inputs for each window."""
    tokenizer = encoder.processor.own
    if not getattr(tokenizer, "is_fast", False):
        raise Error("Marking words in a text needs a fast tokenizer of transformers. Pass one as processor=.")
    made = tokenizer(*texts, max_length=encoder.length, return_offsets_mapping=True, **options)
    names = [name for name in tokenizer.model_input_names if name in made and name != "attention_mask"]
    columns = [made[name] if options.get("return_overflowing_tokens") else [made[name]] for name in names]
    windows = [
        {name: torch.tensor(values, dtype=torch.int64) for name, values in zip(names, window, strict=True)}
        for window in zip(*columns, strict=True)
    ]
    return made, [encoder.checked(each) for each in windows]


def split_by(
    key: Callable[[T], Hashable], rows: Sequence[T], test: Sequence[T] | None, seed: int, *, in_runs: bool = False
) -> tuple[list[T], list[T]]:
    """The rows to calibrate on and those to hold out, both shuffled. No key is on both sides.

    `in_runs` keeps a few keys in a row together. Passages in a row are often of one article, and so are each other's
    hardest rivals.
    """
    if test is None:
        groups: dict[Hashable, list[T]] = defaultdict(list)
        for row in rows:
            groups[key(row)].append(row)
        size, own = max(1, min(_RUN, len(groups) // _MIN_RUNS)) if in_runs else 1, list(groups.values())
        runs = shuffled([own[start : start + size] for start in range(0, len(own), size)], seed)
        test = [row for run in runs[: max(1, round(len(runs) / HELD_OUT_ONE_IN))] for group in run for row in group]
    held_out = set(map(key, test))
    return shuffled([row for row in rows if key(row) not in held_out], seed), shuffled(test, seed)
