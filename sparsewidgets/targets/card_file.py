"""The file of an export's model card: what it takes over from the source's, and which file it may replace."""

import filecmp
import hashlib
from pathlib import Path
from typing import Any

from ..checkpoints.transformers_adapter.saving import origin_of
from ..model.model import HubFolder, Model

README = "README.md"  # the only one that the Hub shows
SPARE_NAME = "MODEL_CARD.md"
# These hold for any model that is made from the source. Its figures, data sets and languages may not.
_INHERITED = ("license", "license_name", "license_link", "pipeline_tag")
_SEAL = b"<!-- sparsewidgets replaces this card only while it has the checksum %s -->\n"


def inherited_metadata(model: Model, draft: Path) -> dict[str, Any]:
    """The draft has the source's card, if there is one."""
    from huggingface_hub import ModelCard

    try:
        text = (draft / README).read_text("utf-8-sig", "replace")
        found = ModelCard(text, ignore_metadata_errors=True).data.to_dict() if text.lstrip().startswith("---") else {}
    except Exception:  # it is missing, or it is free text that YAML refuses in many ways
        found = {}
    metadata = {key: found[key] for key in _INHERITED if key in found}
    if found.get("library_name") == "sentence-transformers":  # the Hub's snippets for an embedder go by it
        metadata["library_name"] = found["library_name"]
    if isinstance(origin := origin_of(model), HubFolder):
        metadata["base_model"] = origin.repository
    elif "base_model" in found and _is_untouched(draft / README):
        metadata["base_model"] = found["base_model"]
    return metadata


def write_card(text: str, draft: Path, folder: Path, *, is_source: bool) -> list[str]:
    """Into the draft that will become `folder`. Returns a warning if the user's own README.md is in its place."""
    old, new = folder / README, draft / README
    # Earlier releases copied the source's card into an export. The source still has it.
    is_copy = not is_source and old.is_file() and new.is_file() and filecmp.cmp(old, new, shallow=False)
    is_free = not old.exists() or is_copy or _is_untouched(old)
    new.unlink(missing_ok=True)
    (new if is_free else draft / SPARE_NAME).write_bytes(_sealed(f"{text}\n".encode("utf-8", "replace")))
    if is_free:
        return []
    return [f"{old} is not an export's, so it stays, and this model's card is {SPARE_NAME}. The Hub shows {README}."]


def _sealed(content: bytes) -> bytes:
    return content + _SEAL % hashlib.sha256(content).hexdigest()[:16].encode()


def _is_untouched(file: Path) -> bool:
    content = file.read_bytes() if file.is_file() else b""
    return content == _sealed(content.rpartition(b"<!--")[0])
