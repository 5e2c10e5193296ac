"""`sw.Recipe`: everything that decides which weights go."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import asdict, dataclass, fields
from typing import Any

from .. import checks
from ..errors import Error
from ..numerics.precisions import PRECISIONS
from ..paths import PathLike, replacing, typed_path
from .allocations import ALLOCATIONS
from .patterns import parse_pattern
from .recipe_file import json_object, reading_recipe, recipe_text, upgraded
from .schedule import Schedule
from .scores import SCORES

USUAL_STEPS = 1000  # of distillation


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

    Args:
        sparsity: The fraction, from 0 to 1, of the selected and unpinned weights to remove. By default 0.5, or an
            N:M pattern's own. Under the structured pattern it is a share of their multiplications.
        score: Which weights matter: "magnitude", "random", "gradient", "wanda" or, for use with repair, "obs". By
            default "obs" under the structured and heads patterns, and otherwise "magnitude".
        allocation: How much each layer loses: "uniform", "global", "erk", "lamp" or "measured". By default "measured"
            under those two patterns, and otherwise "uniform".
        pattern: The shape of what is removed, such as "unstructured", "2:4", "block:4x4" or "out-channels".
            Four make the model really smaller: "width" removes channels, "heads" attention heads, "structured" both
            of those together, and "depth" blocks.
        pins: Layer names or globs, each with a sparsity of its own.
        include: Names, globs or roles of layers to prune besides the usual ones.
        exclude: Names, globs or roles of layers to leave dense.
        schedule: How the sparsity rises over training steps.
        seed: For the random score, and for distillation.
        repair: Whether the kept weights are refitted on `data` to make up for the pruned ones. The masks stay the same.
            By default they are under the structured and heads patterns, and under the obs score but for depth.
        precision: "fp16" or "bf16" for all floats. "fp8", "int8" or "int4", with scales, for the selected layers.
            "q4_0" and "iq4_nl" are GGUF's two kinds of int4. By default the weights keep their own.
            With `repair`, rounding errors are made up for too.
        distill: For how many steps the pruned model is trained on `data` to imitate the dense one, after repair and
            before rounding. True means 1,000. It needs no labels, and the masks stay the same.

    Example:
        >>> sw.Recipe(0.9, allocation="global", pins={"conv1.weight": 0})
        Recipe(sparsity=0.9, allocation='global', pins={'conv1.weight': 0.0})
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
    repair: bool
    precision: str | None
    distill: int

    @checks.strict_options
    def __init__(
        self,
        sparsity: float | None = None,
        *,
        score: str | None = None,
        allocation: str | None = None,
        pattern: str = "unstructured",
        pins: Mapping[str, float] | None = None,
        include: str | Iterable[str] = (),
        exclude: str | Iterable[str] = (),
        schedule: Schedule | None = None,
        seed: int = 0,
        repair: bool | None = None,
        precision: str | None = None,
        distill: bool | int = False,
    ) -> None:
        if schedule is not None and not isinstance(schedule, Schedule):
            raise Error(f"schedule must be an sw.Schedule, as in sw.Schedule('cubic', 0, 1000), not {schedule!r:.80}.")
        if not isinstance(repair, bool | None):
            raise Error(f"repair must be True or False, not {repair!r:.80}.")
        shape = parse_pattern(pattern)
        usual = suited_to(shape.name, score)
        score, allocation = (
            usual[key] if own is None else own for key, own in (("score", score), ("allocation", allocation))
        )
        repair = usual["repair"] if repair is None else repair
        vars(self).update(
            sparsity=(shape.own_sparsity or 0.5) if sparsity is None else checks.fraction("sparsity", sparsity),
            score=checks.choice("score", score, SCORES),
            allocation=checks.choice("allocation", allocation, ALLOCATIONS),
            pattern=shape.name,
            pins=Pins(pins),
            include=checks.names("include", include),
            exclude=checks.names("exclude", exclude),
            schedule=schedule,
            seed=checks.whole("seed", seed),
            repair=repair,
            precision=None if precision is None else checks.choice("precision", precision, PRECISIONS),
            distill=USUAL_STEPS * distill if isinstance(distill, bool) else checks.whole("distill", distill),
        )
        if ALLOCATIONS[self.allocation].ranks_together and not shape.ranks_together:
            raise Error(
                f"The {self.allocation} allocation ranks all layers together, and the {shape.name} pattern ranks each "
                "output alone. Choose another allocation or pattern."
            )
        if repair and shape.structure == "depth":
            way_out = " To repair the rounding, pass the plan as the source of a second one." if precision else ""
            raise Error(
                f"Under the depth pattern no layer is left partly pruned, so there is nothing to repair.{way_out}"
            )
        for name, value in {"sparsity": self.sparsity, **{f"pins[{k!r}]": v for k, v in self.pins.items()}}.items():
            if value > shape.max_sparsity:
                raise Error(
                    f"{name} is {value:g}, and the {shape.name} pattern prunes at most {shape.own_sparsity:.4g}."
                )

    @property
    def repairs_at_once(self) -> bool:
        """Whether its repair is a quick solve, from the same pass that orders the heads and channels."""
        return self.repair and self.score == "obs" and parse_pattern(self.pattern).narrows

    def save(self, path: PathLike, *, overwrite: bool = False) -> None:
        """Write the recipe as JSON.

        Args:
            path: The file to write.
            overwrite: Whether a file that is there may be replaced.
        """
        with replacing(typed_path(path), overwrite=overwrite) as draft:
            draft.write_text(recipe_text(to_fields(self)), encoding="utf-8")

    @staticmethod
    def load(path: PathLike) -> "Recipe":
        """Read a recipe that `save` wrote, edited or not.

        Args:
            path: The file, or the folder of an export.

        Returns:
            The recipe.

        Example:
            >>> sw.Recipe(0.8, pattern="block:4x4").save("recipe.json")
            >>> sw.Recipe.load("recipe.json")
            Recipe(sparsity=0.8, pattern='block:4x4')
        """
        with reading_recipe(path) as (content, _):
            return from_fields(content)

    def __setstate__(self, state: dict[str, Any]) -> None:
        # A pickle has no version, but its fields tell.
        state = upgraded(state, 2 if "selection" in state else 3 if "repair" in state else 1)
        vars(self).update(state, include=tuple(state["include"]), exclude=tuple(state["exclude"]))

    def __repr__(self) -> str:
        defaults = vars(Recipe()) | suited_to(self.pattern, self.score)
        shown = {key: value for key, value in vars(self).items() if key == "sparsity" or value != defaults[key]}
        return f"Recipe({', '.join(f'{key}={value!r}' for key, value in shown.items())})"


def suited_to(pattern: str, score: str | None) -> dict[str, Any]:
    """The options that a recipe takes where none is given."""
    structure = parse_pattern(pattern).structure
    if structure in ("structured", "heads"):
        return {"score": "obs", "allocation": "measured", "repair": True}
    return {"score": "magnitude", "allocation": "uniform", "repair": score == "obs" and structure != "depth"}


def checked_recipe(recipe: Any) -> Recipe:
    if not isinstance(recipe, Recipe):
        raise Error(f"recipe must be an sw.Recipe, as in sw.Recipe(0.5), not {recipe!r:.80}.")
    return recipe


def to_fields(recipe: Recipe) -> dict[str, Any]:
    return vars(recipe) | {
        "pins": dict(recipe.pins),
        "include": list(recipe.include),
        "exclude": list(recipe.exclude),
        "schedule": recipe.schedule and asdict(recipe.schedule),
    }


def from_fields(content: Any) -> Recipe:
    options = json_object("The recipe", content)
    checks.known_options("The recipe", options, [each.name for each in fields(Recipe)])
    if options.get("schedule") is not None:
        schedule = json_object("schedule", options["schedule"])
        checks.known_options("schedule", schedule, [each.name for each in fields(Schedule)])
        options["schedule"] = Schedule(schedule.pop("kind", None), **schedule)
    return Recipe(**options)
