"""What a transformers model is for, and the tokenizer or image processor that comes with it."""

import os
from dataclasses import dataclass, field
from typing import Any

from ...errors import Error
from ...model.model import Model

_KINDS_BY_CLASS = {
    "ForMaskedLM": "masked-lm",
    "ForSequenceClassification": "classifier",
    "ForImageClassification": "classifier",
    "ForImageClassificationWithTeacher": "classifier",
}
_PASS_BATCHES = "Pass batches of tensors as data=, and your own evaluate=."


@dataclass(frozen=True)
class Purpose:
    """Empty for a module that is not from transformers."""

    kind: str | None = None
    takes_pictures: bool | None = None
    label_names: dict[int, str] = field(default_factory=dict)
    max_length: int | None = None
    vocabulary: int | None = None
    origin: str = ""
    why_unsupported: str | None = None


def purpose_of(model: Model) -> Purpose:
    """peft's and other wrappers are looked through."""
    parts = () if model.module is None else model.module.modules()
    inner: Any = next((part for part in parts if hasattr(type(part), "main_input_name")), None)
    if inner is None:
        return Purpose()
    config, name, takes = inner.config, type(inner).__name__, inner.main_input_name
    kind = next((kind for ending, kind in _KINDS_BY_CLASS.items() if name.endswith(ending)), None)
    if kind is None and inner.can_generate():
        kind = "encoder-decoder" if config.is_encoder_decoder else "causal-lm"
    elif kind is None and name.endswith("Model") and not config.is_encoder_decoder:
        kind = "encoder"
    names = {int(number): str(text) for number, text in (config.id2label or {}).items()} if kind == "classifier" else {}
    scores_no_classes = len(names) == 1 or getattr(config, "problem_type", None) == "multi_label_classification"
    unsupported = kind is None or takes not in ("input_ids", "pixel_values") or scores_no_classes
    unsupported |= takes == "pixel_values" and kind == "encoder-decoder"
    text = config.get_text_config()
    positions = getattr(text, "max_position_embeddings", None)
    return Purpose(
        kind,
        takes == "pixel_values",
        names,
        positions if isinstance(positions, int) and positions > 0 else None,
        getattr(text, "vocab_size", None),
        str(inner.name_or_path or ""),
        f"Examples have no metric for this {name}. {_PASS_BATCHES}" if unsupported else None,
    )


def load_processor(places: list[str], *, pictures: bool) -> Any:
    """From the first of these folders or Hub ids that has one. None of their code is run."""
    what, reasons = "image processor" if pictures else "tokenizer", []
    try:
        import transformers
    except ImportError as error:
        raise Error(f"Loading the {what} needs transformers. Run: pip install transformers") from error
    for place in places:
        try:
            loader = transformers.AutoImageProcessor if pictures else transformers.AutoTokenizer
            found = loader.from_pretrained(os.fspath(place), trust_remote_code=False)
        except Exception as error:  # each kind of processor has its own ways to be missing
            reasons.append(f" {place}: {str(error).strip().partition(chr(10))[0][:200]}")
            continue
        # Without its files, a tokenizer is made from the config alone, and knows no word.
        if pictures or len(found) > len(found.all_special_ids) + 4:
            return found
    where = f"with {places[-1]!r}" if places else "for this model, which does not know where it came from"
    raise Error(f"There is no {what} {where}. Pass sw.Examples(..., processor=).{''.join(reasons[-1:])}")


def is_tokenizer(processor: Any) -> bool:
    return hasattr(processor, "convert_ids_to_tokens")


def is_image_processor(processor: Any) -> bool:
    return "pixel_values" in getattr(processor, "model_input_names", ())
