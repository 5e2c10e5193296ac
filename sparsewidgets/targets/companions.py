"""The files beside a model's weights, which its loader needs too: configs, a tokenizer, a processor, pooling."""

import os
import re
import shutil
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import partial
from pathlib import Path, PureWindowsPath
from typing import Any

from .. import progress
from ..checkpoints import hub, peft_adapter, sentence_files
from ..checkpoints.files import settings_in, write_json
from ..checkpoints.folders import file_names, is_inside, is_weights
from ..checkpoints.sentence_files import MODULE_FILES, MODULES, module_folders, modules_in
from ..checkpoints.transformers_adapter import saving
from ..checkpoints.transformers_adapter.embedders import write_wrapper
from ..checkpoints.transformers_adapter.narrowed import MODELLING_FILE
from ..errors import Error
from ..model.model import HubFolder, Model
from ..model.sentence_wrapper import wrapper_of
from .card_file import README

_LICENCE = re.compile(r"(LICEN[CS]E|NOTICE|USE_POLICY)([-_.](MODEL|CODE|MIT|APACHE))?(\.(txt|md|rst))?", re.IGNORECASE)
_SENTENCE_FILES = (*sentence_files.FILES, "1_Pooling/config.json")
_RELATIVE_IMPORT = re.compile(r"^\s*from\s+\.(?:(\w+)|\s+import\s+(\w+))", re.MULTILINE)
# The way in which a tokenizer's own code names its files.
_VOCABULARY_IN_CODE = re.compile(r"""["']\w+_file["']\s*:\s*["']([\w.-]+)["']""")


@dataclass(frozen=True)
class _Source:
    names: Collection[str]
    fetch: Callable[[str], Path]


def write_companions(model: Model, draft: Path, *, only_licence: bool = False) -> list[str]:
    """Returns warnings on what could not be found. The source's model card comes too, for the new one to replace."""
    live, folder = model.origin is None, saving.origin_of(model)
    copy, sentences = partial(_copy, model, draft, live, only_licence), []
    if isinstance(folder, HubFolder):
        sentences += _copy_from_hub(folder, copy)
    elif folder is not None and any(map(os.path.isfile, (folder / "config.json", folder / peft_adapter.CONFIG))):
        copy(_local(folder))
    if only_licence:
        return sentences
    if wrapper_of(model.module) is not None:
        write_wrapper(model, draft)
    if saving.is_hugging_face(model) and (live or model.narrowed is not None or not (draft / "config.json").exists()):
        sentences += saving.write_configs(model, draft)
    for name in saving.SETTINGS_FILES:
        settings = settings_in(draft / name)
        if (cleaned := without_paths(settings)) != settings:
            write_json(draft / name, cleaned)
    return sentences


def is_licence(name: str) -> bool:
    return bool(_LICENCE.fullmatch(name))


def without_paths(settings: dict[str, Any]) -> dict[str, Any]:
    """transformers notes where a model and its tokenizer were read from, and needs none of that to load them."""
    return {
        key: without_paths(value) if isinstance(value, dict) else value
        for key, value in settings.items()
        if not (key.endswith(("name_or_path", "_file", "cache_dir")) and _is_whole_path(value))
    }


def _is_whole_path(value: Any) -> bool:
    return isinstance(value, str) and bool(PureWindowsPath(value).root or value.startswith("~"))


def _local(folder: Path) -> _Source:
    return _Source([name for name in file_names(folder) if os.path.isfile(folder / name)], folder.joinpath)  # noqa: PTH113


def _copy_from_hub(place: HubFolder, copy: Callable[[_Source], None]) -> list[str]:
    usual = [*saving.FILES, *_SENTENCE_FILES, peft_adapter.CONFIG, README, "LICENSE"]
    try:
        names = hub.names_in(place, usual)
        if MODULES in names:
            folders = module_folders(hub.fetch(place, MODULES))
            if unlisted := [each for each in folders if not any(name.startswith(f"{each}/") for name in names)]:
                names += hub.names_in(place, [f"{each}/{file}" for each in unlisted for file in MODULE_FILES])
        copy(_Source(names, partial(hub.fetch, place)))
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


def _copy(model: Model, draft: Path, live: bool, only_licence: bool, source: _Source) -> None:
    if live and not ("config.json" in source.names and saving.describes(source.fetch("config.json"), model)):
        return  # the name now leads to another model
    legal = [name for name in source.names if is_licence(name) or name == README]
    for name in legal if only_licence else _chosen(model, source, live):
        progress.report(f"Copying {name}")
        file = source.fetch(name)
        try:
            (draft / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(file, draft / name)
        except OSError as error:
            raise Error(f"Cannot copy {file} into the export: {error.strerror or error}.") from error


def _chosen(model: Model, source: _Source, live: bool) -> list[str]:
    """Only what a loader reads, and the licence. A folder or a repository may hold anything else."""
    names = {name for name in source.names if is_inside(name)}
    if wrapper_of(model.module) is not None:  # which writes the others itself
        return sorted(name for name in names if is_licence(name) or name in (README, "config.json"))
    patterns = [*saving.FILES, *saving.FILES_IN_FOLDERS, *_SENTENCE_FILES, README]
    chosen = {name for name in names if is_licence(name) or any(fnmatchcase(name, each) for each in patterns)}
    chosen |= _code(source, names)
    if not live and peft_adapter.is_adapter_among(model, names):
        return sorted(chosen - {"config.json"} | {peft_adapter.CONFIG})  # with it, the base model is looked for here
    if not live:
        chosen |= set(peft_adapter.files_among(names))
    for folder in module_folders(source.fetch(MODULES)) if MODULES in chosen else ():
        inside = names & {f"{folder}/{name}" for name in (*MODULE_FILES, *saving.FILES, *_SENTENCE_FILES)}
        chosen |= inside - ({f"{folder}/pytorch_model.bin"} if f"{folder}/model.safetensors" in inside else set())
    return sorted(chosen)


def _code(source: _Source, names: set[str]) -> set[str]:
    """The files of Python that the configs name, with those that they import, and a custom tokenizer's vocabulary."""
    classes = [each.get("type") for each in modules_in(source.fetch(MODULES))] if MODULES in names else []
    for name in names.intersection(saving.SETTINGS_FILES):
        classes += _texts_in(settings_in(source.fetch(name)).get("auto_map"))
    waiting, found = [f"{str(each).rpartition('.')[0]}.py" for each in classes], set[str]()
    while waiting:
        name = waiting.pop()
        # Ours is written anew, if the export needs it.
        if name in names - found and name != MODELLING_FILE and not is_weights(name):
            found.add(name)
            code = source.fetch(name).read_text("utf-8", "replace") if name.endswith(".py") else ""
            waiting += [f"{module or imported}.py" for module, imported in _RELATIVE_IMPORT.findall(code)]
            waiting += _VOCABULARY_IN_CODE.findall(code) if "VOCAB_FILES_NAMES" in code.upper() else []
    return found


def _texts_in(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list):
        for each in value.values() if isinstance(value, dict) else value:
            yield from _texts_in(each)
