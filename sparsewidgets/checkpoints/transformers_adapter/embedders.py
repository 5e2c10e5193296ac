"""What makes a transformer an embedder: the pooling, prompts and head that sentence-transformers gives it.

They are no layers of the model, and are never pruned. Only that library's own classes are built from a folder.
"""

import copy
from collections.abc import Iterable, Mapping
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from ...errors import Error
from ...model.model import HubFolder, Model
from ...model.sentence_wrapper import wrapped, wrapper_of
from .. import hub
from ..files import read_json, settings_in
from ..folders import is_inside
from ..sentence_files import MODULES, SETTINGS, TRANSFORMER, holds_embedder, modules_in
from .saving import origin_of
from .skeletons import NoRandomDraws

TOKEN_STATES, EMBEDDING = "last_hidden_state", "sentence_embedding"
_AFTER_THE_TRANSFORMER = ("Pooling", "Dense", "Normalize", "LayerNorm", "Dropout")


class Embedder(nn.Module):
    """From the states of a text's tokens to its embedding. Without any parts, that is their mean."""

    def __init__(self, parts: Iterable[nn.Module] = (), settings: Mapping[str, Any] | None = None) -> None:
        super().__init__()
        self.parts, settings = nn.Sequential(*parts), settings or {}
        prompts = settings.get("prompts") or {}
        #: The prompt for texts that are compared with their like. It serves for all if it is the only one.
        self.prompt = str(prompts.get(settings.get("default_prompt_name")) or "")
        passage = next(filter(None, map(prompts.get, ("document", "passage", "corpus"))), "")
        own = str(prompts.get("query") or ""), str(passage)
        self.query_prompt, self.passage_prompt = own if any(own) else (self.prompt, self.prompt)
        self.similarity = str(settings.get("similarity_fn_name") or "cosine")
        self.dimensions, self.length = (
            int(settings.get(key) or 0) or None for key in ("truncate_dim", "max_seq_length")
        )
        self.lowers_case = bool(settings.get("do_lower_case"))
        self.float().eval().requires_grad_(False)

    @property
    def leaves_prompts_out(self) -> bool:
        """Whether its pooling has to know how many tokens the prompt has."""
        has_prompts = bool(self.prompt or self.query_prompt or self.passage_prompt)
        return has_prompts and not all(getattr(part, "include_prompt", True) for part in self.parts)

    def forward(self, states: Tensor, mask: Tensor | None = None, prompt_length: int = 0) -> Tensor:
        if not self.parts:
            return states.float().mean(1)
        mask = torch.ones_like(states[..., 0], dtype=torch.int64) if mask is None else mask
        features = {"token_embeddings": states.float(), "attention_mask": mask, "prompt_length": prompt_length}
        embedding: Tensor = self.parts.to(states.device)(features)[EMBEDDING]
        return embedding[:, : self.dimensions]


def is_embedder(model: Model) -> bool:
    if (wrapper := wrapper_of(model.module)) is not None:
        return bool(wrapper.model_type == "SentenceTransformer")
    folder = _folder(model)
    return folder is not None and holds_embedder(folder)


def embedder_of(model: Model) -> Embedder | None:
    """None for a model that does not come from sentence-transformers."""
    if not is_embedder(model):
        return None
    if (wrapper := wrapper_of(model.module)) is not None:
        _check_plain_text(model, wrapper[0].get_config_dict())
        names = ("prompts", "default_prompt_name", "similarity_fn_name", "truncate_dim", "max_seq_length")
        return Embedder(copy.deepcopy(list(wrapper)[1:]), {name: getattr(wrapper, name) for name in names})
    if find_spec("sentence_transformers") is None:
        raise Error(
            f"{model.name} is an embedder, whose pooling needs its library. Run: pip install sentence-transformers"
        )
    folder = _folder(model)
    assert folder is not None
    first, *others = modules_in(folder / MODULES)
    _class_name(model, first, ["Transformer"])
    files = [folder / name for name in (TRANSFORMER, SETTINGS) if (folder / name).exists()]
    settings = {key: value for file in files for key, value in read_json(file).items()}
    _check_plain_text(model, settings)
    try:
        return Embedder([_loaded(model, folder, each) for each in others], settings)
    except Error:
        raise
    except Exception as error:  # the files are free text, and the library refuses them in many ways
        raise Error(f"The pooling, head or prompts of {model.name} cannot be read: {error!s:.200}") from error


def write_wrapper(model: Model, folder: Path) -> None:
    """Write all of a live SentenceTransformer or CrossEncoder but the transformer's weights and config."""
    wrapped(_Unsaved(), wrapper_of(model.module)).save(str(folder), create_model_card=False)


class _Unsaved(nn.Module):
    def save_pretrained(self, *arguments: Any, **options: Any) -> None:
        pass


def _folder(model: Model) -> Path | None:
    """A live module is looked up by the name that it was loaded with, unless it has a head for another task."""
    if model.path is not None:
        return model.path if model.path.is_dir() else model.path.parent
    is_bare = type(model.module).__name__.endswith("Model")
    if not is_bare or getattr(model.module, "main_input_name", None) != "input_ids":
        return None
    origin = origin_of(model)
    return hub.sentence_folder(origin) if isinstance(origin, HubFolder) else origin


def _check_plain_text(model: Model, settings: Mapping[str, Any]) -> None:
    ways = settings.get("modality_config") or {}
    if "message" in ways or ways.get("text", {}).get("method_output_name", TOKEN_STATES) != TOKEN_STATES:
        raise Error(f"{model.name} does not pool the token states of a plain text, so examples cannot be embedded.")


def _class_name(model: Model, module: Mapping[str, Any], known: Iterable[str]) -> str:
    reference = str(module["type"])
    name = reference.rpartition(".")[2]
    if not reference.startswith("sentence_transformers.") or name not in known:
        raise Error(
            f"{model.name} has the module {reference!r:.80}, which is not built from a folder. Load it with "
            "SentenceTransformer yourself, and pass that."
        )
    return name


def _loaded(model: Model, folder: Path, module: Mapping[str, Any]) -> nn.Module:
    name, path = _class_name(model, module, _AFTER_THE_TRANSFORMER), str(module.get("path", ""))
    if not is_inside(path):
        raise Error(f"The {MODULES} of {model.name} names a folder outside it: {path!r:.80}.")
    activation = str(settings_in(folder / path / "config.json").get("activation_function", "torch.nn."))
    if not activation.startswith("torch.nn."):  # the library would quietly take another
        _class_name(model, {"type": activation}, [])
    from sentence_transformers.sentence_transformer import modules

    with NoRandomDraws(), torch.device("cpu"), torch.inference_mode(False):
        found: nn.Module = getattr(modules, name).load(str(folder), subfolder=path, local_files_only=True)
    return found
