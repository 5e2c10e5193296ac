"""Which examples calibrate, and which are held out. No example is in both, not even as a repeat."""

import itertools
import random
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import TypeVar

import torch

from .processors import Inputs
from .reading import Example

T = TypeVar("T")
_ONE_IN = 5


@dataclass(frozen=True, eq=False)
class Encoded:
    example: Example
    inputs: Inputs
    target: torch.Tensor | None
    identity: Hashable  # equal for examples that the model cannot tell apart
    size: int = 1  # its part of a budget


def shuffled(rows: Sequence[T], seed: int) -> list[T]:
    """Tables and folders are often sorted by class."""
    return random.Random(seed).sample(rows, len(rows))


def fifth_of_rows(rows: Sequence[T], seed: int) -> tuple[list[T], list[T]]:
    """The rows to calibrate on, and those held out."""
    mixed, held = shuffled(rows, seed), max(1, round(len(rows) / _ONE_IN))
    return mixed[held:], mixed[:held]


def fifth_of_stream(stream: Iterator[T], seed: int, *, held_out: bool) -> Iterator[T]:
    """One of every five in a row is held out, so the end of a huge file is never needed."""
    draw = random.Random(seed)
    while block := list(itertools.islice(stream, _ONE_IN)):
        chosen = draw.randrange(len(block))
        yield from (item for place, item in enumerate(block) if (place == chosen) == held_out)


def first(
    examples: Iterable[Encoded], budget: int, size: Callable[[Encoded], int], without: Iterable[Encoded] = ()
) -> list[Encoded]:
    """Until their sizes reach the budget."""
    taken, banned = [], {each.identity for each in without}
    for example in examples:
        if example.identity not in banned:
            taken.append(example)
            if (budget := budget - size(example)) <= 0:
                break
    return taken
