"""`sw.Recipe`: everything that decides which weights go."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from .. import checks
from ..errors import Error
from ..paths import PathLike
from .allocations import ALLOCATIONS
from .patterns import parse_pattern
from .schedule import Schedule
from .scores import SCORES


class Pins(Mapping[str, float]):
    """A dict that cannot change. Unlike a mapping proxy, it can be hashed, copied and pickled."""

    def __init__(self, pins: Mapping[str, float] | None) -> None:
        if pins is not None and not (isinstance(pins, Mapping) and all(isinstance(name, str) for name in pins)):
            raise Error(f"pins must map layer names to sparsities, as in {{'fc.weight': 0.2}}, not {pins!r:.80}.")
        self._pins = {name: checks.fraction(f"pins[{name!r}]", value) for name, value in (pins or {}).items()}

    def __getitem__(self, name: str) -> float:
        return self._pins[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._pins)

    def __len__(self) -> int:
        return len(self._pins)

    def __eq__(self, other: object) -> bool:
        # The last glob that matches wins, so the order is part of a recipe.
        return list(self.items()) == list(other.items()) if isinstance(other, Pins) else self._pins == other

    def __hash__(self) -> int:
        return hash(tuple(self.items()))

    def __repr__(self) -> str:
        return repr(self._pins)


@dataclass(frozen=True, init=False, repr=False)
class Recipe:
    """How to prune. It cannot change: `dataclasses.replace` makes a variant.

    `sparsity` is the fraction, from 0 to 1, of the selected and unpinned weights to remove. `score` says which weights
    matter, `allocation` how much each layer loses, and `pattern` the shape of what is removed. `pins` gives layers a
    sparsity of their own; `include` and `exclude` change which layers are selected. All three take names or globs.
    """

    sparsity: float
    score: str
    allocation: str
    pattern: str
    pins: Mapping[str, float]
    include: tuple[str, ...]
    exclude: tuple[str, ...]
    schedule: Schedule | None
    seed: int

    @checks.strict_options
    def __init__(
        self,
        sparsity: float | None = None,
        *,
        score: str = "magnitude",
        allocation: str = "uniform",
        pattern: str = "unstructured",
        pins: Mapping[str, float] | None = None,
        include: str | Iterable[str] = (),
        exclude: str | Iterable[str] = (),
        schedule: Schedule | None = None,
        seed: int = 0,
    ) -> None:
        if schedule is not None and not isinstance(schedule, Schedule):
            raise Error(f"schedule must be an sw.Schedule, as in sw.Schedule('cubic', 0, 1000), not {schedule!r:.80}.")
        shape = parse_pattern(pattern)
        vars(self).update(
            sparsity=(shape.own_sparsity or 0.5) if sparsity is None else checks.fraction("sparsity", sparsity),
            score=checks.choice("score", score, SCORES),
            allocation=checks.choice("allocation", allocation, ALLOCATIONS),
            pattern=shape.name,
            pins=Pins(pins),
            include=_names("include", include),
            exclude=_names("exclude", exclude),
            schedule=schedule,
            seed=checks.whole("seed", seed),
        )
        if ALLOCATIONS[self.allocation].ranks_together and not shape.ranks_together:
            raise Error(
                f"The {self.allocation} allocation ranks all layers together, and the {shape.name} pattern ranks each "
                "output alone. Choose another allocation or pattern."
            )
        for name, value in {"sparsity": self.sparsity, **{f"pins[{k!r}]": v for k, v in self.pins.items()}}.items():
            if value > shape.max_sparsity:
                raise Error(
                    f"{name} is {value:g}, and the {shape.name} pattern prunes at most {shape.own_sparsity:.4g}."
                )

    def save(self, path: PathLike, *, overwrite: bool = False) -> None:
        """Write the recipe as versioned JSON."""
        from .recipe_file import save_recipe

        save_recipe(self, path, overwrite=overwrite)

    @staticmethod
    def load(path: PathLike) -> "Recipe":
        """Read a recipe that `save` wrote, edited or not, or that of an exported folder."""
        from .recipe_file import load_recipe

        return load_recipe(path)

    def __repr__(self) -> str:
        defaults = vars(Recipe())
        shown = {key: value for key, value in vars(self).items() if key == "sparsity" or value != defaults[key]}
        return f"Recipe({', '.join(f'{key}={value!r}' for key, value in shown.items())})"


def checked_recipe(recipe: Any) -> Recipe:
    if not isinstance(recipe, Recipe):
        raise Error(f"recipe must be an sw.Recipe, as in sw.Recipe(0.5), not {recipe!r:.80}.")
    return recipe


def _names(option: str, names: Any) -> tuple[str, ...]:
    listed = tuple(names) if isinstance(names, Iterable) and not isinstance(names, str) else (names,)
    if not all(isinstance(name, str) for name in listed):
        raise Error(f"{option} must list layer names or globs, as in ['fc.weight'], not {names!r:.80}.")
    return listed
