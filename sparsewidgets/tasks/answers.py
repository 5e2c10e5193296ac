"""What models answer, in a form that a person can read and compare."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import torch
from torch import nn

from ..checkpoints.transformers_adapter.tasks import purpose_of
from ..errors import Error
from ..model.model import Model
from ..running.batches import Batch, forward, main_output
from ..running.runnable import Runnable, opened
from . import writing
from .objectives import IGNORED
from .prepared import Prepared
from .processors import TOKENS, Processor
from .reading import Example

MAX_PROMPT_LETTERS = 2000
_NEW_TOKENS = 32
_CONTEXT_TOKENS = 10


@dataclass(frozen=True)
class Case:
    """One held-out example, with an answer from each model. `right` is the dense answer where there is no label."""

    example: Example
    answers: list[str]
    right: list[bool]
    label: str | None = None


@dataclass(frozen=True)
class Changes:
    """The cases on which a model differs from the first, and then those that all get wrong."""

    cases: list[Case]
    summary: str


def continuation(model: Model, processor: Processor, prompt: str) -> str:
    """What the model adds to the prompt, or for an encoder-decoder its answer, by always taking the likeliest token."""
    purpose, tokenizer = purpose_of(model), processor.own
    if len(prompt) > MAX_PROMPT_LETTERS:
        raise Error(f"The prompt has {len(prompt):,} characters, and the limit is {MAX_PROMPT_LETTERS:,}.")
    is_causal = purpose.kind == "causal-lm"
    tokens = processor.opening(prompt) if is_causal else processor.text(prompt, 2**20)[TOKENS].tolist()
    room = min(_NEW_TOKENS, (purpose.max_length or 2**20) - len(tokens))
    if not tokens:
        raise Error("Type a prompt for the model to go on from.")
    if room < 1:
        raise Error(f"The prompt has {len(tokens):,} tokens, and the model takes {purpose.max_length:,}. Shorten it.")
    before, added = tokens * is_causal, writing.greedy(model, [torch.tensor(tokens)], room)[0].tolist()
    # Decoded alone, the first new word would lose the space before it.
    start, whole = (tokenizer.decode(each, skip_special_tokens=True) for each in (before, before + added))
    return str(whole[len(start) :])


def observe(prepared: Prepared, model: Runnable) -> torch.Tensor:
    """The rows that `changes` compares."""
    if prepared.encoder.kind == "masked-lm":
        prepared = replace(prepared, objective=replace(prepared.objective, observe=_filled_in))
    with opened(model) as module:
        return prepared.observe(module)


def changes(prepared: Prepared, observed: Sequence[torch.Tensor], limit: int) -> Changes:
    """`observed` has the dense model first. The summary is of the last model."""
    if prepared.encoder.kind == "encoder":
        return _moved_embeddings(prepared, observed, limit)
    is_masked = prepared.encoder.kind == "masked-lm"
    predicted, labels = torch.stack([rows[:, 0] for rows in observed]).long(), observed[0][:, 2].long()
    labelled = bool((labels >= 0).all())
    right = predicted == (labels if labelled else predicted[0])
    changed = (predicted != predicted[0]).any(0)
    # What pruning broke comes first.
    order = torch.cat(
        [each.nonzero()[:, 0] for each in (changed & right[0], changed & ~right[0], ~changed & ~right[0])]
    )
    examples = _masked_places(prepared) if is_masked else prepared.held_out_examples

    def name(number: int) -> str:
        if number < 0:
            return "not finite"
        if is_masked:
            return str(prepared.encoder.processor.own.decode([number])).strip()
        return prepared.encoder.purpose.label_names.get(number, str(number))

    cases = [
        Case(
            examples[at],
            [name(number) for number in predicted[:, at].tolist()],
            right[:, at].tolist(),
            name(int(labels[at])) if labelled else None,
        )
        for at in order[:limit].tolist()
    ]
    summary = f"{int((predicted[-1] != predicted[0]).sum()):,} of {len(labels):,} predictions changed."
    if labelled:
        lost, won, never = (int(each.sum()) for each in (right[0] & ~right[-1], ~right[0] & right[-1], ~right.any(0)))
        summary += f" Now wrong: {lost:,}. Now right: {won:,}. Wrong all along: {never:,}."
    return Changes(cases, summary + (f" The first {limit} are shown." if len(order) > limit else ""))


def _filled_in(module: nn.Module, batch: Batch) -> torch.Tensor:
    """A row for each masked token, laid out as a classifier's."""
    masked = batch[1] != IGNORED
    probability, predicted = main_output(forward(module, batch))[masked].float().softmax(1).max(1)
    return torch.stack([predicted.masked_fill(probability.isnan(), -2), probability, batch[1][masked]], 1).float()


def _masked_places(prepared: Prepared) -> list[Example]:
    decode = prepared.encoder.processor.own.decode
    targets = (row for batch in prepared.held_out for row in batch[1])
    places = []
    for example, row in zip(prepared.held_out_examples, targets, strict=True):
        for at in (row != IGNORED).nonzero()[:, 0].tolist():
            sides = example.input[max(0, at - _CONTEXT_TOKENS) : at], example.input[at + 1 :][:_CONTEXT_TOKENS]
            places.append(Example(" ____ ".join(decode(side, skip_special_tokens=True) for side in sides)))
    return places


def _moved_embeddings(prepared: Prepared, observed: Sequence[torch.Tensor], limit: int) -> Changes:
    cosines = torch.stack([nn.functional.cosine_similarity(rows, observed[0]) for rows in observed])
    cases = [
        Case(prepared.held_out_examples[at], [f"{each:.3f}" for each in cosines[:, at].tolist()], [True] * len(cosines))
        for at in cosines[-1].argsort(stable=True)[:limit].tolist()
    ]
    return Changes(cases, f"The {len(cases):,} examples whose embeddings moved most, with their cosine similarity.")
