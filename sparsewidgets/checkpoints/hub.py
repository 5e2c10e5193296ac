"""Models from the Hugging Face Hub, through its usual cache."""

import io
import re
from contextlib import suppress
from pathlib import Path
from typing import Any

from .. import progress
from ..errors import Error
from .folders import FILE_ENDINGS, WEIGHT_FILES, choose_file, numbered_shards, shard_map

_HUB_ID = re.compile(r"(\w[\w.-]*/)?\w[\w.-]*", re.ASCII)


class NotOnHub(Error):
    """The Hub has no such model, or could not be asked. The id may be a mistyped path."""


def looks_like_id(text: str) -> bool:
    return bool(_HUB_ID.fullmatch(text)) and not text.lower().endswith(FILE_ENDINGS)


def download(repository: str, revision: str | None) -> Path:
    """The cached folder with the config and one set of weights."""
    from huggingface_hub import errors

    try:
        return _download(repository, revision)
    except Error:
        raise
    except errors.GatedRepoError as error:
        raise Error(f"{repository!r} is gated. Accept its terms on the Hub, then run `hf auth login`.") from error
    except errors.RevisionNotFoundError as error:
        raise Error(f"{repository!r} has no revision {revision!r} on the Hub.") from error
    except (errors.RepositoryNotFoundError, errors.HFValidationError) as error:
        raise NotOnHub("the Hub has no public model of that name. For a private one, run `hf auth login`.") from error
    except Exception as error:  # the Hub's HTTP library, and so its errors, change between releases
        if folder := _cached(repository, revision):
            return folder
        if isinstance(error, errors.OfflineModeIsEnabled):
            raise NotOnHub("it is not in the Hub's cache. Unset HF_HUB_OFFLINE to download it.") from error
        if isinstance(error, errors.HfHubHTTPError):
            raise NotOnHub(f"the Hub did not serve it (HTTP {error.response.status_code}).") from error
        if isinstance(error, OSError) and error.filename:
            raise Error(f"Cannot download to {error.filename}: {error.strerror}.") from error
        raise NotOnHub(
            f"it is not in the Hub's cache, and the Hub cannot be reached ({type(error).__name__}). Check the network."
        ) from error


def _download(repository: str, revision: str | None) -> Path:
    from huggingface_hub import constants, errors, get_hf_file_metadata, hf_hub_download, hf_hub_url, list_repo_files

    def exists(name: str) -> bool:
        # A download would retry for half a minute where there is no network. This asks once.
        progress.report(f"Looking for {name}")
        try:
            get_hf_file_metadata(hf_hub_url(repository, name, revision=revision), timeout=constants.HF_HUB_ETAG_TIMEOUT)
        except errors.RemoteEntryNotFoundError:
            return False
        return True

    def fetch(name: str) -> Path:
        try:
            return Path(hf_hub_download(repository, name, revision=revision, tqdm_class=_progress_bar(name)))
        except errors.RemoteEntryNotFoundError as error:
            raise Error(f"{repository!r} on the Hub lacks its shard {name!r}.") from error

    name = next(filter(exists, WEIGHT_FILES), None)
    if name is None:
        names = [name for name in list_repo_files(repository, revision=revision) if "/" not in name]
        name = choose_file(f"{repository!r} on the Hub", names)
        if name.endswith((".onnx", ".gguf", ".h5", ".keras", ".tflite")):
            kind = name.rpartition(".")[2].upper()
            raise Error(f"{repository!r} has only {kind} weights, which are not supported. Load the original model.")
    if exists("config.json"):
        fetch("config.json")
        # An export needs it, or the reloaded model generates differently. Mirrors refuse a missing file in any way.
        with suppress(errors.HfHubHTTPError):
            if exists("generation_config.json"):
                fetch("generation_config.json")
    entry = fetch(name)
    for shard in sorted(set(shard_map(entry).values()) if name.endswith(".json") else numbered_shards(name)[1:]):
        fetch(shard)
    return entry.parent


def _cached(repository: str, revision: str | None) -> Path | None:
    from huggingface_hub import snapshot_download, try_to_load_from_cache

    for name in WEIGHT_FILES:
        if isinstance(found := try_to_load_from_cache(repository, name, revision=revision), str):
            return Path(found).parent
    with suppress(OSError, Error):
        folder = Path(snapshot_download(repository, revision=revision, local_files_only=True))
        choose_file(repository, [file.name for file in folder.iterdir()])
        return folder
    return None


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
