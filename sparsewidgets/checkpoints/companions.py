"""The files beside a model's weights, which its loader needs too: configs, a tokenizer, a processor, pooling."""

import json
import os
import shutil
from collections.abc import Callable, Collection
from contextlib import suppress
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import partial
from pathlib import Path, PurePosixPath

from .. import progress
from ..errors import Error
from ..model.model import Model
from ..model.origin import HubFolder
from . import hub, peft_adapter
from .folders import file_names, is_inside, is_training_state, is_weights
from .transformers_adapter import saving

_DOCUMENTS = ("README*", "LICEN[CS]E*", "NOTICE*", "USE_POLICY*")
_MEDIA = (
    ".png",
    ".jpg",
    ".jpeg",
    ".gif",
    ".svg",
    ".webp",
    ".pdf",
    ".wav",
    ".mp3",
    ".flac",
    ".mp4",
    ".zip",
    ".gz",
    ".tar",
)
CARD = "MODEL_CARD.md"
_OF_AN_EXPORT = ("recipe.json", "masks.safetensors", CARD)
# sentence-transformers lists its pooling and other modules here, each with a folder.
_MODULES = "modules.json"
_SENTENCE_FILES = (_MODULES, "config_sentence_transformers.json", "sentence_bert_config.json", "1_Pooling/config.json")
_MODULE_FILES = ("config.json", "model.safetensors", "pytorch_model.bin")


@dataclass(frozen=True)
class _Source:
    names: Collection[str]
    fetch: Callable[[str], Path]
    # A local folder may hold anything, so only known names are taken from it.
    published: bool = False


def write_companions(model: Model, draft: Path, target: Path) -> list[str]:
    """Returns warnings on what could not be found. `target` is the folder that the draft will become."""
    live = model.origin is None
    folder = model.origin.folder if model.origin else saving.origin_of(model)
    copy, sentences = partial(_copy, model, draft, target, live), []
    if isinstance(folder, HubFolder):
        sentences += _copy_from_hub(folder, copy)
    elif folder is not None and any(map(os.path.isfile, (folder / "config.json", folder / peft_adapter.CONFIG))):
        copy(_local(folder))
    if saving.is_hugging_face(model) and (live or model.narrowed is not None or not (draft / "config.json").exists()):
        sentences += saving.write_configs(model, draft)
    return sentences


def is_document(name: str) -> bool:
    """A model card or a licence. People edit these, so an export never replaces or removes one."""
    return any(fnmatchcase(name, pattern) for pattern in _DOCUMENTS)


def _local(folder: Path) -> _Source:
    return _Source([name for name in file_names(folder) if os.path.isfile(folder / name)], folder.joinpath)  # noqa: PTH113


def _copy_from_hub(place: HubFolder, copy: Callable[[_Source], None]) -> list[str]:
    usual = [*saving.USUAL_FILES, *_SENTENCE_FILES, peft_adapter.CONFIG, "README.md", "LICENSE"]
    try:
        names = hub.names_in(place, usual)
        if _MODULES in names:
            folders = _module_folders(hub.fetch(place, _MODULES))
            if unlisted := [each for each in folders if not any(name.startswith(f"{each}/") for name in names)]:
                names += hub.names_in(place, [f"{each}/{file}" for each in unlisted for file in _MODULE_FILES])
        copy(_Source(names, partial(hub.fetch, place), published=True))
    except Error:
        raise
    except Exception as error:  # the Hub's HTTP library, and so its errors, change between releases
        if cached := hub.cached_folder(place):
            copy(_local(cached))
        return [
            f"The Hub did not serve the files of {place.repository!r} ({type(error).__name__}), so the export has only "
            "those that were in the cache. Save it again when the Hub serves them."
        ]
    return []


def _copy(model: Model, draft: Path, target: Path, live: bool, source: _Source) -> None:
    if live and not ("config.json" in source.names and saving.describes(source.fetch("config.json"), model)):
        return  # the name now leads to another model
    for name in _chosen(model, source, live):
        if not (is_document(name) and (target / name).exists()):
            progress.report(f"Copying {name}")
            file = source.fetch(name)
            try:
                (draft / name).parent.mkdir(parents=True, exist_ok=True)
                shutil.copyfile(file, draft / name)
            except OSError as error:
                raise Error(f"Cannot copy {file} to {target}: {error.strerror or error}.") from error


def _chosen(model: Model, source: _Source, live: bool) -> list[str]:
    names = [name for name in source.names if is_inside(name)]
    adapter = not live and peft_adapter.is_adapter_among(model, names)
    patterns = [*saving.FILE_PATTERNS, *_SENTENCE_FILES, *_DOCUMENTS]

    def is_wanted(name: str) -> bool:
        if "/" in name:
            return name.startswith(saving.FOLDERS)
        if is_weights(name) or is_training_state(name) or name in _OF_AN_EXPORT or name.lower().endswith(_MEDIA):
            return False
        if name.endswith(".py"):
            return "auto_map" in model.config or source.published
        return source.published or any(fnmatchcase(name, pattern) for pattern in patterns)

    chosen = {name for name in names if is_wanted(name)} - {peft_adapter.CONFIG}
    if adapter:
        return sorted(chosen - {"config.json"} | {peft_adapter.CONFIG})  # with it, the base model is looked for here
    if not live:
        chosen |= set(peft_adapter.files_among(names))
    for folder in _module_folders(source.fetch(_MODULES)) if _MODULES in chosen else ():
        inside = {name for name in names if name.startswith(f"{folder}/")}
        chosen |= inside - ({f"{folder}/pytorch_model.bin"} if f"{folder}/model.safetensors" in inside else set())
    return sorted(chosen)


def _module_folders(modules: Path) -> list[str]:
    with suppress(ValueError, TypeError, LookupError, RecursionError):
        paths = [PurePosixPath(module["path"]) for module in json.loads(modules.read_bytes())]
        return [str(path) for path in paths if path.name and is_inside(str(path))]
    return []
