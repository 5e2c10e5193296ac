"""Examples that a language model writes itself, for a user who has none."""

from ..checkpoints.transformers_adapter.tasks import purpose_of
from ..errors import Error
from ..model.model import Model
from .description import Examples
from .prepared import processor_for
from .writing import sampled

NAME = "the model's own writing"
_TEXTS, _LENGTH = 40, 128  # many short texts are written sooner than a few long ones


def own_examples(model: Model, processor: object = None) -> Examples:
    purpose = purpose_of(model)
    if purpose.kind != "causal-lm":
        raise Error(f"{model.name} is no causal language model, so it cannot write its own examples.")
    found = processor_for(model, processor, pictures=False)
    if not found.is_tokenizer:
        raise Error("To write its own examples the model needs a tokenizer, and its processor is a function.")
    tokenizer = found.own
    marks = (tokenizer.bos_token_id, tokenizer.eos_token_id, model.config.get("bos_token_id"))
    start = next((token for token in marks if isinstance(token, int)), None)
    if start is None:
        raise Error(f"{model.name} has no token that begins a text, so it cannot write its own examples.")
    written = sampled(model, start, _TEXTS, min(_LENGTH, purpose.max_length or _LENGTH), seed=0)
    return Examples(tokenizer.batch_decode(written, skip_special_tokens=True), processor=processor)
