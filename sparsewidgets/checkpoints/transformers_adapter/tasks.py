"""What a transformers model is for, and the tokenizer or image processor that comes with it."""

import copy
import os
import re
from dataclasses import dataclass, field, replace
from typing import Any

from ...errors import Error
from ...model.model import HubFolder, Model
from ...model.sentence_wrapper import wrapper_of
from ...paths import PathLike
from .embedders import is_embedder
from .internals import commit_of

_MODALITIES = {"input_ids": "texts", "pixel_values": "pictures"}
_SEQUENCE_HEADS = ("ForSequenceClassification", "ForImageClassification", "ForImageClassificationWithTeacher")
_CROSS_ENCODER = re.compile(r"rerank|cross.?encoder|sbert_ce|sentence_transformers", re.IGNORECASE)


@dataclass(frozen=True)
class Purpose:
    """What a model's class and config say of its task. It is empty for a module that is not from transformers."""

    class_name: str = ""
    modality: str | None = None  # "texts" or "pictures", and None for other inputs
    generates: bool = False
    is_encoder_decoder: bool = False
    label_names: dict[int, str] = field(default_factory=dict)
    is_multi_label: bool = False
    is_regression: bool = False
    is_embedder: bool = False
    is_cross_encoder: bool = False  # it was saved by sentence-transformers, or is named as a reranker
    max_length: int | None = None
    vocabulary: int | None = None
    takes_one_text: bool = False  # a decoder with a classifier's head refuses a batch of more without a pad token

    @property
    def has_sequence_head(self) -> bool:
        """Whether its head gives one row of outputs for a whole text or picture."""
        return self.class_name.endswith(_SEQUENCE_HEADS)


def purpose_of(model: Model) -> Purpose:
    if (inner := _inner(model)) is None:
        return Purpose()
    config, text = inner.config, inner.config.get_text_config()
    positions = getattr(text, "max_position_embeddings", None)
    signs = [model.name, *str(inner.name_or_path).split("/")[-2:], *vars(config)]
    return Purpose(
        class_name=type(inner).__name__,
        modality=_MODALITIES.get(str(inner.main_input_name)),
        generates=inner.can_generate(),
        is_encoder_decoder=bool(config.is_encoder_decoder),
        label_names={int(number): str(name) for number, name in (getattr(config, "id2label", None) or {}).items()},
        is_multi_label=getattr(config, "problem_type", None) == "multi_label_classification",
        is_regression=getattr(config, "problem_type", None) == "regression",
        is_embedder=is_embedder(model),
        is_cross_encoder=wrapper_of(model.module) is not None or any(map(_CROSS_ENCODER.search, signs)),
        max_length=positions if isinstance(positions, int) and positions > 0 else None,
        vocabulary=getattr(text, "vocab_size", None),
        takes_one_text=hasattr(inner, "score") and getattr(text, "pad_token_id", None) is None,
    )


def _inner(model: Model) -> Any:
    """The model of transformers, through peft's and other wrappers. None if there is none."""
    parts = () if model.module is None else model.module.modules()
    return next((part for part in parts if hasattr(type(part), "main_input_name")), None)


def _places(model: Model) -> list[HubFolder]:
    """Where its weights came from. transformers takes a local folder in the place of a repository."""
    folder, inner = model.origin and model.origin.folder, _inner(model)
    if isinstance(folder, HubFolder):
        # The cache comes first, or a Hub out of reach would be retried for a minute. Models in subfolders may share
        # the tokenizer at the root of their commit.
        cached = [HubFolder(str(model.path))] if model.path else []
        return list(dict.fromkeys([*cached, folder, replace(folder, subfolder="")]))
    places = [HubFolder(str(folder))] if folder else []
    if inner is not None and inner.name_or_path and str(inner.name_or_path) != str(folder):
        places.append(HubFolder(str(inner.name_or_path), commit_of(inner.config)))
    return places


def load_processor(model: Model, place: PathLike | None = None, *, pictures: bool) -> Any:
    """The model's tokenizer or image processor, or that of another folder or Hub id. None of their code is run."""
    if place is None and not pictures and (wrapper := wrapper_of(model.module)) is not None:
        return copy.deepcopy(wrapper.tokenizer)  # which may have been changed since it was loaded
    what, reasons = "image processor" if pictures else "tokenizer", []
    places = _places(model) if place is None else [HubFolder(os.fspath(place))]
    try:
        import transformers
    except ImportError as error:
        raise Error(f"Loading the {what} needs transformers. Run: pip install transformers") from error
    for each in places:
        try:
            loader = transformers.AutoImageProcessor if pictures else transformers.AutoTokenizer
            found = loader.from_pretrained(
                each.repository, revision=each.revision, subfolder=each.subfolder, trust_remote_code=False
            )
        except Exception as error:  # each kind of processor has its own ways to be missing
            reasons.append(f" {each.repository}: {str(error).strip().partition(chr(10))[0][:200]}")
            continue
        # Without its files, a tokenizer is made from the config alone, and knows no word.
        if pictures or len(found) > len(found.all_special_ids) + 4:
            return found
    where = f"with {places[-1].repository!r}" if places else "for this model, which does not know where it came from"
    raise Error(f"There is no {what} {where}. Pass sw.Examples(..., processor=).{''.join(reasons[-1:])}")


def is_tokenizer(processor: Any) -> bool:
    return hasattr(processor, "convert_ids_to_tokens")


def is_image_processor(processor: Any) -> bool:
    return "pixel_values" in getattr(processor, "model_input_names", ())
