"""Several inputs in one batch, named after the arguments of the module that takes them."""

import inspect
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from torch import Tensor

from ..errors import Error, counted, listed
from ..running.batches import Batch


class Arguments(NamedTuple):
    """The names that a module's `forward` takes, in order, and how many of them it cannot do without."""

    names: tuple[str, ...] = ()
    required: int = 0

    @staticmethod
    def of(module: Any) -> "Arguments":
        try:
            # peft's wrapper passes on whatever it is given, so the model inside it says.
            found = inspect.signature(getattr(module, "get_base_model", lambda: module)().forward).parameters.values()
        except (AttributeError, TypeError, ValueError):  # no module, or one that was compiled
            return Arguments()
        named = [each for each in found if each.kind in (each.POSITIONAL_OR_KEYWORD, each.KEYWORD_ONLY)]
        return Arguments(tuple(each.name for each in named), sum(each.default is each.empty for each in named))

    def given(self, inputs: Sequence[Tensor] | Mapping[str, Tensor]) -> dict[str, Tensor]:
        """One example's inputs by name. What the module has no argument for, such as an id, is left out."""
        if isinstance(inputs, Mapping):
            if (known := {key: own for key, own in inputs.items() if key in self.names}) or not self.names:
                return known or dict(inputs)
            if len(inputs) > 1:  # their order means nothing, so it would be a guess
                raise Error(
                    f"The batches have the inputs {listed(list(inputs))}, and the module takes {listed(self.names)}. "
                    "Use its names, or give each batch as a tuple of the inputs and then the labels."
                )
            inputs = list(inputs.values())
        if len(inputs) < self.required or (len(inputs) > 1 and not self.names):
            raise Error(
                f"The batches have {counted(len(inputs), 'input')} before their labels, and the module's forward "
                f"takes {listed(self.names) or 'no arguments by name'}."
            )
        return dict(zip(self.names or ["input"], inputs, strict=False))

    def for_call(self, batch: Batch) -> Batch:
        """A flat batch with its inputs named, if the module needs more than its first tensor. Others are unchanged."""
        is_flat = isinstance(batch, tuple | list) and all(isinstance(each, Tensor) for each in batch)
        if self.required < 2 or not is_flat or len(batch) < self.required:
            return batch
        count = min(len(self.names), max(self.required, len(batch) - 1))
        return NamedBatch((dict(zip(self.names, batch[:count], strict=False)), *batch[count:]))


class NamedBatch(tuple[Any, ...]):
    """A dict of inputs and then the targets, which the user gave as one flat tuple."""

    def flat(self) -> tuple[Tensor, ...]:
        return (*self[0].values(), *self[1:])
