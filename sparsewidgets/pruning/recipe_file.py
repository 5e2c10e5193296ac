"""Recipes as JSON. People edit these files, so encoding, line endings and letter case do not matter."""

import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from .. import checks
from ..errors import Error
from ..paths import PathLike, typed_path
from .patterns import parse_pattern

RECIPE = "recipe.json"  # in an export
FORMAT = "sparsewidgets-recipe"
VERSION = 3
MAX_BYTES = 2**24


def recipe_text(fields: Mapping[str, Any], step: int | None = None) -> str:
    """`step` is that of the schedule at which an export was made."""
    at = {} if step is None else {"step": step}
    return json.dumps({"format": FORMAT, "version": VERSION, **fields, **at}, indent=2) + "\n"


@contextmanager
def reading_recipe(path: PathLike) -> Iterator[tuple[dict[str, Any], int | None]]:
    """The fields and the step in a file, or in an export's folder. An error about them is given the file's name."""
    file = typed_path(path)
    try:
        file = file / RECIPE if file.is_dir() else file
        with file.open("rb") as stream:
            fields = _parse(stream.read(MAX_BYTES + 1))
        step = fields.pop("step", None)
        yield fields, None if step is None else checks.whole("step", step)
    except OSError as error:
        raise Error(f"Cannot read the recipe {file}: {error.strerror}.") from error
    except Error as error:
        raise Error(f"{file}: {error}") from error


def _parse(raw: bytes) -> dict[str, Any]:
    if len(raw) > MAX_BYTES:
        raise Error(f"A recipe is at most {MAX_BYTES // 2**20} MiB, so this is none.")
    try:
        content = json_object("The recipe", json.loads(raw, object_pairs_hook=_without_repeats))
    except json.JSONDecodeError as error:
        raise Error(f"Not valid JSON at line {error.lineno}, column {error.colno}: {error.msg}.") from error
    except (ValueError, RecursionError) as error:
        raise Error("Not JSON text. Save it as UTF-8.") from error
    if str(content.pop("format", "")).strip().lower() != FORMAT:
        raise Error(f"Not a recipe: the field 'format' must be {FORMAT!r}.")
    version = checks.whole("version", content.pop("version", None), 1)
    if version > VERSION:
        raise Error(f"The recipe has version {version}, and this release reads up to {VERSION}. Upgrade sparsewidgets.")
    checks.fraction("sparsity", content.get("sparsity", 0))  # a null would pass for the default
    return upgraded(content, version)


def upgraded(fields: Mapping[str, Any], version: int) -> dict[str, Any]:
    """A stored recipe's fields, with the roles that make it select the layers that it did in its own release."""
    found = {"distill": 0, **fields}
    if version == VERSION:
        return found
    found = {"repair": False, "precision": None, **found}
    roles: dict[str, list[str]] = {"include": [], "exclude": []}
    if checks.whole("selection", found.pop("selection", version), 1, 2) == 1:
        roles = {"include": ["role:vocabulary-head", "role:adapter", "role:router"], "exclude": ["role:fused-experts"]}
    if parse_pattern(found.get("pattern", "unstructured")).prunes_biases:
        roles["include"].append("role:output")
    return found | {option: [*checks.names(option, found.get(option, ())), *own] for option, own in roles.items()}


def json_object(name: str, content: Any) -> dict[str, Any]:
    """With its keys in lower case."""
    if not isinstance(content, dict):
        raise Error(f"{name} must be a JSON object, not {content!r:.80}.")
    return _without_repeats([(key.strip().lower(), value) for key, value in content.items()])


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for key, value in pairs:
        if key in found:
            raise Error(f"The field {key!r} stands twice. Keep one.")
        found[key] = value
    return found
