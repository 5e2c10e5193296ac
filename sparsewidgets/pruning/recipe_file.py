"""Recipes as JSON. People edit these files, so encoding, line endings and letter case do not matter."""

import json
from dataclasses import asdict, fields
from typing import Any

from .. import checks
from ..errors import Error
from ..paths import PathLike, replacing, typed_path
from .recipe import Recipe
from .schedule import Schedule

FORMAT = "sparsewidgets-recipe"
VERSION = 1
MAX_BYTES = 2**24


def to_fields(recipe: Recipe) -> dict[str, Any]:
    return vars(recipe) | {
        "pins": dict(recipe.pins),
        "include": list(recipe.include),
        "exclude": list(recipe.exclude),
        "schedule": recipe.schedule and asdict(recipe.schedule),
    }


def from_fields(content: Any) -> Recipe:
    options = _options("The recipe", content)
    checks.known_options("The recipe", options, [field.name for field in fields(Recipe)])
    if options.get("schedule") is not None:
        schedule = _options("schedule", options["schedule"])
        checks.known_options("schedule", schedule, [field.name for field in fields(Schedule)])
        options["schedule"] = Schedule(schedule.pop("kind", None), **schedule)
    return Recipe(**options)


def save_recipe(recipe: Recipe, path: PathLike, *, overwrite: bool) -> None:
    text = json.dumps({"format": FORMAT, "version": VERSION, **to_fields(recipe)}, indent=2)
    with replacing(typed_path(path), overwrite=overwrite) as draft:
        draft.write_text(text + "\n", encoding="utf-8")


def load_recipe(path: PathLike) -> Recipe:
    file = typed_path(path)
    try:
        file = file / "recipe.json" if file.is_dir() else file
        with file.open("rb") as stream:
            return _parse(stream.read(MAX_BYTES + 1))
    except OSError as error:
        raise Error(f"Cannot read the recipe {file}: {error.strerror}.") from error
    except Error as error:
        raise Error(f"{file}: {error}") from error


def _parse(raw: bytes) -> Recipe:
    if len(raw) > MAX_BYTES:
        raise Error(f"A recipe is at most {MAX_BYTES // 2**20} MiB, so this is none.")
    try:
        content = _options("The recipe", json.loads(raw, object_pairs_hook=_without_repeats))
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
    return from_fields(content)


def _options(name: str, content: Any) -> dict[str, Any]:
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
