"""Models from the Hugging Face Hub, through its usual cache."""

import inspect
import io
import re
from collections.abc import Collection
from contextlib import suppress
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from typing import Any

from .. import progress
from ..errors import Error
from ..model.model import HubFolder
from ..progress import cancellable
from . import sentence_files
from .folders import FILE_ENDINGS, WEIGHT_FILES, choose_file, file_names, numbered_shards, shard_map, with_variant

_HUB_ID = re.compile(r"(\w[\w.-]*/)?\w[\w.-]*", re.ASCII)


class NotOnHub(Error):
    """The Hub has no such model, or could not be asked. The id may be a mistyped path."""


def looks_like_id(text: str) -> bool:
    return bool(_HUB_ID.fullmatch(text)) and not text.lower().endswith(FILE_ENDINGS)


def download(place: HubFolder, variant: str | None) -> tuple[HubFolder, Path]:
    """The place at the commit that was read, and its cached folder with the config and one set of weights."""
    folder = _cached_or_downloaded(place, variant)
    return replace(place, revision=_snapshot(place, folder).name), folder


def fetch(place: HubFolder, name: str) -> Path:
    """The cached file. It raises whatever the Hub's library does."""
    return cancellable(partial(_fetch, place, name))


def names_in(place: HubFolder, usual: Collection[str]) -> list[str]:
    """The files of a place and of its folders. Where a mirror lists none, those of `usual` that it has."""
    from huggingface_hub import errors

    def ask() -> list[str]:
        _exists(place, "config.json")  # fails soon where the Hub is out of reach, which a listing does not
        try:
            return _listing(place)
        except errors.HfHubHTTPError:
            return [name for name in usual if _exists(place, name)]

    return cancellable(ask)


@cache
def sentence_folder(place: HubFolder) -> Path | None:
    """The cached folder, with the files of sentence-transformers if the place has any and the Hub can be asked."""
    with suppress(Exception):  # the Hub's HTTP library, and so its errors, change between releases
        cancellable(partial(_fetch_sentence_files, place))
    return cached_folder(place)


def cached_folder(place: HubFolder) -> Path | None:
    """What the cache has of a place, which may be only some of its files."""
    from huggingface_hub import snapshot_download, try_to_load_from_cache

    with suppress(OSError, ValueError):
        for name in ("config.json", *WEIGHT_FILES):
            found = try_to_load_from_cache(place.repository, _path(place, name), revision=place.revision)
            if isinstance(found, str):
                return Path(found).parent
        # Asking for no files keeps it from refusing an incomplete snapshot.
        root = snapshot_download(place.repository, revision=place.revision, local_files_only=True, allow_patterns=[])
        if (folder := Path(root, place.subfolder)).is_dir():
            return folder
    return None


def _cached_or_downloaded(place: HubFolder, variant: str | None) -> Path:
    from huggingface_hub import errors

    try:
        return cancellable(partial(_download, place, variant))
    except Error:
        raise
    except errors.RevisionNotFoundError as error:
        raise Error(f"{place.repository!r} has no revision {place.revision!r} on the Hub.") from error
    except Exception as error:  # the Hub's HTTP library, and so its errors, change between releases
        if folder := cached_folder(place):
            with suppress(Error):
                choose_file(place.repository, file_names(folder), variant)
                return folder
        if isinstance(error, errors.GatedRepoError):
            raise Error(
                f"{place.repository!r} is gated. Accept its terms on the Hub, then run `hf auth login`."
            ) from error
        if isinstance(error, errors.RepositoryNotFoundError | errors.HFValidationError):
            raise NotOnHub(
                "the Hub has no public model of that name. For a private one, run `hf auth login`."
            ) from error
        if isinstance(error, errors.OfflineModeIsEnabled):
            raise NotOnHub("it is not in the Hub's cache. Unset HF_HUB_OFFLINE to download it.") from error
        if isinstance(error, errors.HfHubHTTPError):
            raise NotOnHub(f"the Hub did not serve it (HTTP {error.response.status_code}).") from error
        if isinstance(error, OSError) and error.filename:
            raise Error(f"Cannot download to {error.filename}: {error.strerror}.") from error
        raise NotOnHub(
            f"it is not in the Hub's cache, and the Hub cannot be reached ({type(error).__name__}). Check the network."
        ) from error


def _download(place: HubFolder, variant: str | None) -> Path:
    from huggingface_hub import errors

    owner = f"{place.repository!r} on the Hub"
    name = next(filter(partial(_exists, place), (with_variant(name, variant) for name in WEIGHT_FILES)), None)
    if name is None:
        names = _listing(place)
        if place.subfolder and not names:
            raise Error(f"{owner} has no subfolder {place.subfolder!r}. Leave it out to see which there are.")
        name = choose_file(f"{place.subfolder!r} of {owner}" if place.subfolder else owner, names, variant)
        if name.endswith((".onnx", ".gguf", ".h5", ".keras", ".tflite")):
            kind = name.rpartition(".")[2].upper()
            raise Error(
                f"{place.repository!r} has only {kind} weights, which are not supported. Load the original model."
            )
    if _exists(place, "config.json"):
        _fetch(place, "config.json")
        for other in ("generation_config.json", "adapter_config.json"):
            _fetch_if_there(place, other)
        _fetch_sentence_files(place)
    entry = _fetch(place, name)
    for shard in sorted(set(shard_map(entry).values()) if name.endswith(".json") else numbered_shards(name)[1:]):
        try:
            _fetch(place, shard)
        except errors.LocalEntryNotFoundError:
            raise
        except errors.EntryNotFoundError as error:
            raise Error(f"{owner} lacks its shard {shard!r}.") from error
    return entry.parent


def _fetch_sentence_files(place: HubFolder) -> None:
    if modules := _fetch_if_there(place, sentence_files.MODULES):
        for name in (sentence_files.SETTINGS, sentence_files.TRANSFORMER):
            _fetch_if_there(place, name)
        config, *weights = sentence_files.MODULE_FILES
        for folder in sentence_files.module_folders(modules):
            if _fetch_if_there(place, f"{folder}/{config}"):
                any(_fetch_if_there(place, f"{folder}/{name}") for name in weights)


def _fetch_if_there(place: HubFolder, name: str) -> Path | None:
    from huggingface_hub import errors

    with suppress(errors.HfHubHTTPError):  # mirrors refuse a missing file in any way
        if _exists(place, name):
            return _fetch(place, name)
    return None


def _exists(place: HubFolder, name: str) -> bool:
    """A download would retry for half a minute where there is no network. This asks once."""
    from huggingface_hub import constants, errors, get_hf_file_metadata, hf_hub_url

    progress.report(f"Looking for {name}")
    url = hf_hub_url(place.repository, _path(place, name), revision=place.revision)
    try:
        get_hf_file_metadata(url, timeout=constants.HF_HUB_ETAG_TIMEOUT)
    except errors.EntryNotFoundError:
        return False
    except errors.HfHubHTTPError as error:
        if type(error) is errors.HfHubHTTPError and error.response.status_code == 404:  # as a mirror says it
            return False
        raise
    return True


def _listing(place: HubFolder) -> list[str]:
    from huggingface_hub import list_repo_files

    prefix = _path(place, "")
    names = list_repo_files(place.repository, revision=place.revision)
    return [name.removeprefix(prefix) for name in names if name.startswith(prefix)]


def _fetch(place: HubFolder, name: str) -> Path:
    from huggingface_hub import hf_hub_download

    progress.report(f"Downloading {name}")
    # Releases before 1.1, which transformers 4 needs, show only their own bar.
    takes_a_bar = "tqdm_class" in inspect.signature(hf_hub_download).parameters
    options: dict[str, Any] = {"tqdm_class": _progress_bar(name)} if takes_a_bar else {}
    return Path(hf_hub_download(place.repository, _path(place, name), revision=place.revision, **options))


def _path(place: HubFolder, name: str) -> str:
    return f"{place.subfolder}/{name}" if place.subfolder else name


def _snapshot(place: HubFolder, folder: Path) -> Path:
    """The cache names a snapshot by its commit."""
    return folder.parents[place.subfolder.count("/")] if place.subfolder else folder


def _progress_bar(name: str) -> Any:
    """A tqdm class that reports to the widget. None, outside a widget, leaves the Hub's own bar."""
    found = progress.listener()
    if found is None:
        return None
    listen: progress.Listener = found
    from tqdm import tqdm

    class Bar(tqdm):  # type: ignore[type-arg]
        def __init__(self, *args: Any, total: int | None = None, initial: int = 0, **options: Any) -> None:
            super().__init__(total=total, initial=initial, file=io.StringIO())

        def update(self, n: float | None = 1) -> None:
            super().update(n)
            listen(f"Downloading {name}", self.n / self.total if self.total else None)

    return Bar
