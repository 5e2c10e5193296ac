"""A saved recipe, with the step at which it was exported."""

from ...checkpoints.export import RECIPE
from ...checkpoints.mask_file import read_step
from ...paths import PathLike, typed_path
from ...pruning.recipe import Recipe


def read_saved(path: PathLike) -> tuple[Recipe, int | None]:
    recipe, file = Recipe.load(path), typed_path(path)
    folder = file if file.is_dir() else file.parent if file.name == RECIPE else None
    return recipe, read_step(folder) if folder and recipe.schedule else None
