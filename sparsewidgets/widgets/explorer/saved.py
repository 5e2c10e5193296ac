"""A saved recipe, with the step at which it was exported."""

from ...checkpoints.mask_file import read_step
from ...paths import PathLike, typed_path
from ...pruning.recipe import Recipe, from_fields
from ...pruning.recipe_file import RECIPE, reading_recipe


def read_saved(path: PathLike) -> tuple[Recipe, int | None]:
    with reading_recipe(path) as (fields, step):
        recipe, file = from_fields(fields), typed_path(path)
    folder = file if file.is_dir() else file.parent if file.name == RECIPE else None
    if step is None and folder:
        step = read_step(folder)
    return recipe, step if recipe.schedule else None
