"""How long a model in torch takes to write a token."""

import time
from typing import Any

import torch
from torch import nn

from ..checkpoints.transformers_adapter.tasks import purpose_of
from ..model.model import Model
from .batches import Batch, blaming, device_of, tensors_in

#: The arguments with which `generate` always takes the likeliest token.
GREEDY = {"do_sample": False, "num_beams": 1, "min_length": None, "max_length": None}
_PROMPT_TOKENS, _NEW_TOKENS = 16, 8


def prompt_in(model: Model, batch: Batch) -> list[int] | None:
    """The tokens to write from. None for a model that writes no text from text."""
    purpose = purpose_of(model)
    tokens = next((each for each in tensors_in(batch) if each.ndim == 2 and not each.is_floating_point()), None)
    if not (purpose.generates and purpose.modality == "texts" and hasattr(model.module, "generate")) or tokens is None:
        return None
    if hasattr(batch, "keys") and "input_ids" in batch:
        tokens = batch["input_ids"]
    if purpose.is_encoder_decoder:
        return list(tokens[0].tolist())
    room = (purpose.max_length or 2**20) - _NEW_TOKENS - 1
    return list(tokens[0, : min(_PROMPT_TOKENS, room)].tolist()) if room > 0 else None


def seconds_a_token(module: nn.Module, prompt: list[int]) -> float:
    """Reading the prompt is left out, unless an encoder does that, whose speed would otherwise not show."""
    generator: Any = module
    tokens, times = torch.tensor([prompt], device=device_of(module)), [time.perf_counter()]

    def note(so_far: torch.Tensor, scores: torch.Tensor) -> torch.Tensor:
        scores[0, :1].cpu()  # a GPU has only finished once a result is read
        times.append(time.perf_counter())
        return scores

    options = GREEDY | {
        "max_new_tokens": _NEW_TOKENS + 1,
        "eos_token_id": None,
        "use_cache": True,
    }  # it never ends early
    with torch.no_grad(), blaming("Writing"):
        generator.generate(input_ids=tokens, attention_mask=torch.ones_like(tokens), logits_processor=[note], **options)
    counted = times if generator.config.is_encoder_decoder or len(times) < 3 else times[1:]
    return (counted[-1] - counted[0]) / (len(counted) - 1)
