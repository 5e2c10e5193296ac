"""What transformers needs beside a model's weights."""

import copy
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ...model.model import HubFolder, Model
from ..files import read_json, settings_in, write_json
from ..hub import looks_like_id
from . import narrowed
from .internals import commit_of
from .modeling_narrowed import REFUSAL

_VOCABULARIES = (
    *("tokenizer.json", "vocab.json", "vocab.txt", "tokenizer.model", "spiece.model", "sentencepiece.bpe.model"),
    *("spm.model", "source.spm", "sentencepiece.model", "spm_char.model", "tiktoken.model", "tekken.json"),
    *("prophetnet.tokenizer", "vocab-src.json", "byte_maps.json"),
)
_PROCESSORS = ("preprocessor_config.json", "processor_config.json", "video_preprocessor_config.json")
#: Those that may name code in an `auto_map`, and the paths of the machine that wrote them.
SETTINGS_FILES = ("config.json", "tokenizer_config.json", *_PROCESSORS)
#: All that transformers reads beside the weights. A name that is only like one of these may be a private file.
FILES = (
    *(*SETTINGS_FILES, *_VOCABULARIES, "generation_config.json", "audio_tokenizer_config.json"),
    *("chat_template.jinja", "chat_template.json", "special_tokens_map.json", "added_tokens.json", "merges.txt"),
    *("normalizer.json", "target.spm", "target_vocab.json", "vocab-tgt.json", "entity_vocab.json", "bpe.codes"),
    *("dict.txt", "emoji.json", "word_pronunciation.json", "word_shape.json", "alphabet.json"),
)
FILES_IN_FOLDERS = (
    "additional_chat_templates/*.jinja",
    *(f"language_model/{name}" for name in ("attrs.json", "unigrams.txt", "*.arpa", "*.bin", "*.binary")),
    *(f"qformer_tokenizer/{name}" for name in FILES),
)
# By a model's main input: what prepares it, and the files of which it needs one.
_PREPARED_BY = {
    "input_ids": ("tokenizer", _VOCABULARIES),
    "pixel_values": ("image processor", _PROCESSORS),
    **dict.fromkeys(["input_values", "input_features"], ("feature extractor", _PROCESSORS)),
}
CONFIG_CANNOT_SAY = (
    "The model's config cannot say these sizes, so a safetensors export has a small modelling file, and "
    "from_pretrained needs trust_remote_code=True."
)
_WITHOUT_VOCABULARY = ("ByT5Tokenizer", "CanineTokenizer", "PerceiverTokenizer")


def is_hugging_face(model: Model) -> bool:
    """The class decides, because wrappers such as peft's pass on the attributes of the model inside."""
    return any(base.__name__ == "PreTrainedModel" for base in type(model.module).__mro__)


def origin_of(model: Model) -> Path | HubFolder | None:
    """Where a model was read from, or where `from_pretrained` found a live module."""
    if model.origin:
        return model.origin.folder
    module: Any = model.module
    name = str(module.config.name_or_path) if is_hugging_face(model) else ""
    if os.path.isdir(name):  # noqa: PTH112 - Path.is_dir takes an empty name for the working directory
        return Path(name)
    return HubFolder(name, commit_of(module.config)) if looks_like_id(name) else None


def describes(config: Path, model: Model) -> bool:
    """Whether a config.json is that of the same kind of model, or of one that has it as a part."""
    found = settings_in(config)
    kinds = [part.get("model_type") for part in (found, *found.values()) if isinstance(part, Mapping)]
    return model.config.get("model_type") in kinds


def write_configs(model: Model, folder: Path) -> list[str]:
    """The module's own settings take the place of those that it was loaded with. Returns warnings."""
    module: Any = model.module
    before, now = settings_in(folder / "config.json").get("vocab_size"), model.config.get("vocab_size")
    config = copy.deepcopy(module.config)
    config.architectures, config.dtype = [type(module).__name__], module.dtype
    if model.narrowed is not None:
        narrowed.record_shapes(module, config)
    is_refused = narrowed.SETTING in vars(config)
    if is_refused and narrowed.is_stock(module):
        narrowed.write_modelling_file(module, config, folder)
    config.save_pretrained(folder)
    if is_refused:  # save_pretrained drops a part of it
        write_json(folder / "config.json", read_json(folder / "config.json") | REFUSAL)
    if module.can_generate():
        module.generation_config.to_json_file(folder / "generation_config.json")
    if before and now and before != now:
        return [
            f"The vocabulary has {now:,} tokens, and had {before:,} when the model was loaded. If you changed the "
            "tokenizer too, add yours to the export with tokenizer.save_pretrained(folder)."
        ]
    return []


def wrapper_warnings(model: Model) -> list[str]:
    """Warn of a module that has a `save_pretrained` of its own, since its user may expect such a folder."""
    if is_hugging_face(model) or not hasattr(model.module, "save_pretrained"):
        return []
    return [
        f"The export is the state dict of the {type(model.module).__name__}, for its load_state_dict. For a folder "
        "that from_pretrained reads, prune the transformers model inside it, or the folder or Hub id that it came from."
    ]


def missing_processor(model: Model, folder: Path) -> list[str]:
    module: Any = model.module
    main_input = module.main_input_name if is_hugging_face(model) else None
    if not isinstance(main_input, str) or main_input not in _PREPARED_BY:
        return []
    tool, names = _PREPARED_BY[main_input]
    if any((folder / name).is_file() for name in names):
        return []
    tokenizer = settings_in(folder / "tokenizer_config.json")
    if tokenizer.get("tokenizer_class") in _WITHOUT_VOCABULARY or "auto_map" in tokenizer:
        return []
    origin = str(module.config.name_or_path)
    why = f"none was found in {origin!r}" if origin else "the model does not say where it came from"
    return [f"The export has no {tool}: {why}. Add yours with its save_pretrained({str(folder)!r})."]
