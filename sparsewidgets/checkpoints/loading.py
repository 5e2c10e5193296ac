"""`sw.load`: any source to a Model."""

import itertools
import os
import re
from collections.abc import Callable, Mapping
from dataclasses import replace
from difflib import get_close_matches
from functools import partial
from pathlib import Path, PurePosixPath
from typing import Any

import torch

from ..checks import flag, strict_options
from ..errors import Error, listed
from ..model import limits
from ..model.layer import InFiles
from ..model.live import from_module
from ..model.model import HubFolder, Model, ModelSource, Origin
from ..model.modules import unwrap
from ..model.placing import housed, placed
from ..model.quantised import Quantised
from ..model.sentence_wrapper import taken_out
from ..numerics import devices
from ..paths import PathLike, typed_path, unquote
from ..workers import Workers
from . import hub, peft_adapter
from .checkpoint import Checkpoint, InMemory
from .export_metadata import from_description
from .files import read_json
from .folders import is_inside, read_checkpoint
from .inferred_layers import from_tensors
from .key_names import plain_names
from .nesting import find_weights
from .sentence_files import holds_embedder
from .transformers_adapter.architecture import from_config, with_pretrained_settings
from .transformers_adapter.compressed_tensors import SETTING
from .transformers_adapter.narrowed import recorded_blocks

Source = Model | ModelSource | torch.nn.Module | Mapping[str, Any] | PathLike
Device = devices.Device

_CONFIG_FILES = ("config.json", "model_hyperparameters.json")  # of transformers, and of Ludwig


@strict_options
def load(
    source: Source,
    *,
    device: Device = None,
    revision: str | None = None,
    subfolder: str | None = None,
    variant: str | None = None,
    trust: bool = False,
    executor: Any = None,
) -> Model:
    """Open a model without changing or copying it.

    Args:
        source: A module, a state dict, a plan, a checkpoint's file or folder, or a Hub id.
        device: Where work on the weights is done, chunk by chunk. By default that is where they are, until
            `sw.plan` or the like chooses.
        revision: A branch, a tag or a commit on the Hub.
        subfolder: The folder with the weights, inside a Hub repository or a local folder.
        variant: Which of several sets of weights to read, such as "fp16" for `model.fp16.safetensors`.
        trust: Whether a pickle or a Hub model may run its own code.
        executor: A `dask.distributed.Client` or a `concurrent.futures.Executor`, for a checkpoint or a Hub id. Its
            workers then make the summaries, histograms, rankings and exported masks. Each reads the files itself.

    Returns:
        The model, whose weights are read when they are needed. For a plan, that is the pruned model.

    Example:
        >>> torch.save(torch.nn.Linear(4, 2).state_dict(), "weights.pt")
        >>> sw.load("weights.pt")
        <Model weights.pt: 10 parameters in 2 tensors>
    """
    where = devices.checked(device)
    flag("trust", trust)
    if revision is not None and not (isinstance(source, str) and isinstance(revision, str) and revision):
        raise Error("revision only applies to a Hub id, and names a branch, a tag or a commit.")
    _check_choices(source, subfolder, variant)
    workers = None if executor is None else Workers.of(executor)
    if workers and not isinstance(source, str | os.PathLike):
        raise Error("Workers read the weights from files. Give executor= with a checkpoint's path or a Hub id.")
    if isinstance(source, ModelSource):
        source = source.to_model()
    if isinstance(source, Model):
        return source if where is None else housed(source, where)
    if isinstance(source, torch.nn.Module):
        model = from_module(taken_out(unwrap(source)))
    elif isinstance(source, Mapping):
        model = _from_found("state dict", find_weights(source, "The state dict"), where)
    elif isinstance(source, str | os.PathLike):
        model = _from_disk(source, revision, subfolder, variant, trust, where, workers)
        # The working directory may have changed by the time that it is opened again.
        source = typed_path(source).absolute() if os.path.exists(typed_path(source)) else source  # noqa: PTH110
    else:
        raise Error(f"Cannot load a {type(source).__name__}. Pass a module, a state dict, a plan, a path or a Hub id.")
    choices = {"revision": revision, "subfolder": subfolder, "variant": variant}
    model = replace(model, reopen=partial(load, source, trust=trust, executor=executor, **choices))
    return model if where is None else housed(model, where)


def load_for_work(source: Source, device: Device) -> Model:
    """As `load`, with the work on that device or on the best one. Its `to_module` keeps to the source's device."""
    where = devices.checked(device)
    return placed(load(source), where)


def _with_files(model: Model, workers: Workers | None, *, is_module: bool = False) -> Model:
    """Marks the layers that are read from files when they are needed."""
    layers = {
        name: replace(layer, files=InFiles(layer.fetch, workers))
        for name, layer in model.layers.items()
        if not (is_module or isinstance(layer.fetch, InMemory))
    }
    notes = model.notes
    if workers and (others := [name for name in model.layers if name not in layers]):
        notes += (f"The workers cannot read {listed(others)} by themselves, so work that needs these stays here.",)
    return replace(model, layers={**model.layers, **layers}, notes=notes)


def _check_choices(source: Source, subfolder: str | None, variant: str | None) -> None:
    if subfolder is None and variant is None:
        return
    if not isinstance(source, str | os.PathLike) or os.path.isfile(typed_path(source)):  # noqa: PTH113
        raise Error("subfolder and variant only apply to a folder or a Hub id. Leave them out.")
    if subfolder is not None and not (isinstance(subfolder, str) and is_inside(subfolder)):
        raise Error(f"subfolder must name a folder inside the source, such as 'text_encoder', not {subfolder!r:.80}.")
    if variant is not None and not (isinstance(variant, str) and re.fullmatch(r"[\w-]+", variant)):
        raise Error(f"variant must be a word of the file's name, such as 'fp16', not {variant!r:.80}.")


def _locate(
    source: PathLike, revision: str | None, subfolder: str, variant: str | None
) -> tuple[HubFolder | None, Path]:
    """The place on the Hub if it is a Hub id, and the local file or folder."""
    path = typed_path(source)
    if os.path.exists(path):  # noqa: PTH110 - Path.exists raises on a name that is too long
        if revision is not None:
            raise Error(f"revision only applies to a Hub id, and {path} is a local path.")
        if not os.path.exists(path / subfolder):  # noqa: PTH110
            raise Error(f"{path} has no subfolder {subfolder!r}.{_nearby(path / subfolder)}")
        return None, (path / subfolder).absolute()
    name = unquote(source) if isinstance(source, str) else ""
    if "://" in name:
        raise Error(f"{name!r} is a web address. Download the file first, or give a Hub id such as 'owner/model'.")
    if not hub.looks_like_id(name):
        raise Error(f"There is no file or folder {str(path.absolute())!r}.{_nearby(path)}")
    try:
        return hub.download(HubFolder(name, revision, subfolder), variant)
    except hub.NotOnHub as error:
        raise Error(f"There is no file or folder {name!r}, and {error}{_nearby(path)}") from error.__cause__


def _nearby(path: Path) -> str:
    try:
        names = [each.name for each in itertools.islice(path.parent.iterdir(), 5000)]
    except OSError:
        return ""
    return "".join(f" Did you mean {str(path.with_name(name))!r}?" for name in get_close_matches(path.name, names, 1))


def _from_disk(
    source: PathLike,
    revision: str | None,
    subfolder: str | None,
    variant: str | None,
    trust: bool,
    device: torch.device | None,
    workers: Workers | None,
) -> Model:
    on_hub, path = _locate(source, revision, "/".join(PurePosixPath(subfolder or "").parts), variant)
    found, path, weights = read_checkpoint(path, variant=variant, trust=trust)
    folder = path if path.is_dir() else path.parent
    name = on_hub.repository if on_hub else path.resolve().name if path.is_dir() else path.name
    origin = Origin(on_hub or folder, weights)
    config = next((folder / file for file in _CONFIG_FILES if (folder / file).is_file()), None)
    if isinstance(found, torch.nn.Module) or config is None:
        model = replace(_from_found(name, found, device), name=name, path=path, origin=origin)
        return _with_files(model, workers, is_module=isinstance(found, torch.nn.Module))
    try:
        found.config = read_json(config)
    except (Error, OSError) as error:
        found.notes.append(f"{config.name} was not used: {error}")
    if any(isinstance(tensor.fetch, Quantised) for tensor in found.tensors.values()):
        found.config = {key: value for key, value in found.config.items() if key != SETTING}
    if found.narrowed is None:
        found.narrowed = recorded_blocks(found.config)
    found.notes += peft_adapter.notes_on(folder, weights)
    pretrained = on_hub.repository if on_hub else str(folder)
    trusted = (pretrained, revision) if trust else None
    architecture = partial(from_config, trusted=trusted, is_embedder=holds_embedder(folder))
    model = replace(_from_found(name, found, device, architecture), path=path, origin=origin)
    return _with_files(with_pretrained_settings(model, folder, pretrained), workers)


def _from_found(
    name: str,
    found: Checkpoint | torch.nn.Module,
    device: torch.device | None,
    architecture: Callable[..., Model | None] | None = None,
) -> Model:
    if isinstance(found, torch.nn.Module):
        return from_module(found)
    if not found.tensors:
        raise Error(f"{name} holds no tensors.")
    limits.check_depth(f"A name in {name}", max(key.count(".") for key in found.tensors))
    plain = replace(found, tensors=plain_names(found.tensors, [] if found.described else found.notes))
    model = architecture(name, plain, device=device) if architecture else None
    if model is None and found.described:
        model = from_description(name, found, plain.tensors, device)
    elif model is None:
        model = from_tensors(name, plain.tensors, device)
    return replace(model, notes=(*found.notes, *model.notes), config=found.config, narrowed=found.narrowed)
