"""What a language model writes: its likeliest answer to a prompt, or texts drawn at random."""

from collections.abc import Sequence
from typing import Any

import torch

from .. import progress
from ..checkpoints.transformers_adapter.tasks import purpose_of
from ..errors import Error
from ..model.model import Model
from ..running.batches import blaming, device_of
from ..running.runnable import opened
from ..running.writing_speed import GREEDY
from .encoding import TOKENS, Processor

OWN_WRITING = "the model's own writing"  # the name of examples that it wrote
_WRITTEN_AT_ONCE = 16
_MAX_PROMPT_LETTERS = 2000
_NEW_TOKENS = 32


def chats(model: Model, processor: Processor) -> bool:
    """Whether the model takes a prompt as a user's turn in a chat."""
    return processor.has_chat_template and not purpose_of(model).is_encoder_decoder


def continues(model: Model, processor: Processor) -> bool:
    """Whether the model goes on from a prompt. Otherwise it answers it."""
    return not processor.has_chat_template and not purpose_of(model).is_encoder_decoder


def answer(model: Model, processor: Processor, prompt: str) -> str:
    """What the model adds to a typed prompt by always taking the likeliest token. An instruct model replies to it."""
    if len(prompt) > _MAX_PROMPT_LETTERS:
        raise Error(f"The prompt has {len(prompt):,} characters, and the limit is {_MAX_PROMPT_LETTERS:,}.")
    # Decoded alone, the first word of a continuation would lose the space before it.
    before = processor.opening(prompt) if continues(model, processor) else []
    if chats(model, processor):
        tokens = processor.chat([{"role": "user", "content": prompt}], awaits_reply=True)
    else:
        tokens = before if continues(model, processor) else processor.text(prompt, 2**20)[TOKENS].tolist()
    longest = purpose_of(model).max_length or 2**20
    room = min(_NEW_TOKENS, longest - len(tokens))
    if not tokens:
        raise Error("Type a prompt for the model to go on from.")
    if room < 1:
        raise Error(f"The prompt has {len(tokens):,} tokens, and the model takes {longest:,}. Shorten it.")
    added = greedy(model, [torch.tensor(tokens)], room)[0].tolist()
    start, whole = (processor.own.decode(each, skip_special_tokens=True) for each in (before, before + added))
    return str(whole[len(start) :])


def greedy(model: Model, prompts: Sequence[torch.Tensor], new_tokens: int) -> list[torch.Tensor]:
    """For each prompt, only the tokens that are added. No random number is drawn."""
    written: dict[int, torch.Tensor] = {}
    with opened(model) as module, torch.no_grad(), blaming("Writing"):
        generator: Any = module
        settings = generator.generation_config
        ends = torch.tensor([] if settings.eos_token_id is None else settings.eos_token_id).flatten().long()
        padding = {"pad_token_id": int(ends[0])} if settings.pad_token_id is None and len(ends) else {}
        is_decoder_only = not generator.config.is_encoder_decoder
        # An encoder ignores padding exactly, so its prompts can share a batch.
        step = 1 if is_decoder_only else _WRITTEN_AT_ONCE
        for start in range(0, len(prompts), step):
            progress.report("Writing", start / len(prompts))
            part = list(prompts[start : start + step])
            tokens, real = (
                torch.nn.utils.rnn.pad_sequence(each, batch_first=True).to(device_of(module))
                for each in (part, [torch.ones_like(prompt) for prompt in part])
            )
            made = generator.generate(tokens, attention_mask=real, max_new_tokens=new_tokens, **GREEDY, **padding)
            for place, row in enumerate(made[:, tokens.shape[1] if is_decoder_only else 1 :].cpu(), start):
                ended = torch.isin(row, ends).cumsum(0)
                written[place] = row[ended - torch.isin(row, ends).long() == 0]  # up to its first end
    return list(written.values())


def sampled(model: Model, prompts: torch.Tensor, length: int, seed: int) -> list[list[int]]:
    """What follows each row of `prompts`, drawn from the model's own probabilities. None ends early."""
    draw = torch.Generator().manual_seed(seed)

    # Sampling in `generate` would use the user's random state. So the token is drawn here, and given the top score.
    def choose(so_far: torch.Tensor, scores: torch.Tensor) -> torch.Tensor:
        progress.report("Writing examples", (so_far.shape[1] - prompts.shape[1]) / length)
        chosen = scores.cpu().float().softmax(1).multinomial(1, generator=draw)
        return torch.zeros_like(scores).scatter(1, chosen.to(scores.device), 1.0)

    with opened(model) as module, torch.no_grad(), blaming("Writing"):
        generator: Any = module
        tokens = prompts.to(device_of(module))
        options = GREEDY | {"min_new_tokens": length, "max_new_tokens": length, "pad_token_id": int(prompts[0, 0])}
        made = generator.generate(tokens, attention_mask=torch.ones_like(tokens), logits_processor=[choose], **options)
    return list(made[:, prompts.shape[1] :].tolist())
