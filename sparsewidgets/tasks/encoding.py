"""Examples as the inputs and targets of one model, and those as batches."""

import hashlib
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import torch

from .. import progress
from ..checkpoints.transformers_adapter.tasks import Purpose
from ..errors import Error
from ..running.batches import Batch
from .description import Kind
from .objectives import IGNORED
from .processors import PIXELS, TOKENS, Inputs, Processor
from .reading import Contents, Example
from .splitting import Encoded
from .tables import is_blank

_MASKED_SHARE = 0.15
_TOKENS_PER_BATCH = 512  # a language model's scores for these already take 100 MB
_PICTURES_PER_BATCH = 8


@dataclass(frozen=True)
class Encoder:
    kind: Kind
    purpose: Purpose
    processor: Processor
    length: int
    seed: int

    def rows(self, rows: Iterable[Example], *, pictures: bool) -> Iterator[Encoded]:
        for row in rows:
            progress.report("Preparing the examples", 0)
            inputs = self.processor.picture(row) if pictures else self.processor.text(row.input, self.length)
            if all(values.numel() for values in inputs.values()):
                yield Encoded(row, self._checked(inputs), self._target(row), _identity(inputs))

    def windows(self, contents: Contents) -> Iterator[Encoded]:
        for document in contents.documents():
            for tokens in self.processor.windows(document, self.length, closed=self.kind == "masked-lm"):
                progress.check()
                inputs = self._checked({TOKENS: torch.tensor(tokens)})
                identity = _identity(inputs)
                if self.kind == "causal-lm":  # each token's target is the next one
                    yield Encoded(Example(tokens), inputs, torch.tensor([*tokens[1:], IGNORED]), identity, len(tokens))
                elif masked := self._masked(inputs[TOKENS], identity):
                    yield Encoded(Example(tokens), {TOKENS: masked[0]}, masked[1], identity, len(tokens))

    def _masked(self, tokens: torch.Tensor, identity: bytes) -> tuple[torch.Tensor, torch.Tensor] | None:
        tokenizer = self.processor.own
        if getattr(tokenizer, "mask_token_id", None) is None:
            raise Error("A masked language model needs a tokenizer that has a mask token. Pass it as processor=.")
        places = (~torch.isin(tokens, torch.tensor(tokenizer.all_special_ids))).nonzero()[:, 0]
        draw = torch.Generator().manual_seed(self.seed + int.from_bytes(identity[:7]))
        chosen = places[torch.randperm(len(places), generator=draw)[: max(1, round(_MASKED_SHARE * len(places)))]]
        targets = torch.full_like(tokens, IGNORED).index_copy(0, chosen, tokens[chosen])
        return (tokens.index_fill(0, chosen, tokenizer.mask_token_id), targets) if len(chosen) else None

    def _target(self, row: Example) -> torch.Tensor | None:
        if is_blank(row.label) or self.kind == "encoder":
            return None
        if self.kind == "classifier":
            return torch.tensor(row.label)
        return self._checked(self.processor.text(str(row.label), self.length, target=True))[TOKENS]

    def _checked(self, inputs: Inputs) -> Inputs:
        vocabulary = self.purpose.vocabulary
        if vocabulary and TOKENS in inputs and (highest := int(inputs[TOKENS].max())) >= vocabulary:
            raise Error(
                f"The tokenizer gave the id {highest:,}, and the model has {vocabulary:,}. It is another model's."
            )
        return inputs

    def batches(self, examples: Sequence[Encoded]) -> list[tuple[Batch, list[Example]]]:
        """Only examples of one shape share a batch, so nothing is ever padded."""
        groups: dict[object, list[Encoded]] = defaultdict(list)
        for each in examples:
            groups[*(values.shape for values in each.inputs.values()), getattr(each.target, "shape", None)].append(each)
        found = []
        for group in groups.values():
            inputs = group[0].inputs
            size = _PICTURES_PER_BATCH if PIXELS in inputs else max(1, _TOKENS_PER_BATCH // len(inputs[TOKENS]))
            parts = (group[start : start + size] for start in range(0, len(group), size))
            found += [(self._batch(part), [each.example for each in part]) for part in parts]
        return found

    def _batch(self, part: list[Encoded]) -> Batch:
        inputs = {key: torch.stack([each.inputs[key] for each in part]) for key in part[0].inputs}
        targets = [torch.stack(found)] if (found := [each.target for each in part if each.target is not None]) else []
        if self.kind == "encoder-decoder":
            inputs["labels"] = targets[0]
        # A module that is not from transformers has its own name for its argument.
        by_name = self.purpose.takes_pictures is not None or self.kind == "encoder-decoder"
        return inputs if by_name else next(iter(inputs.values())), *targets


def _identity(inputs: Inputs) -> bytes:
    return hashlib.blake2b(next(iter(inputs.values())).float().cpu().numpy().tobytes(), digest_size=16).digest()
