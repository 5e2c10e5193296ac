"""What has been measured of the models of one workspace. Each figure is kept once, by the steps that made its model."""

import itertools
import math
import re
from collections import defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from ..errors import counted
from ..pruning.patterns import parse_pattern
from ..pruning.ranking import ranking_key
from ..pruning.recipe import Recipe, suited_to
from ..pruning.schedule import sparsity_at
from ..running.latency import Timing
from ..targets.table import DEFAULT, TARGETS
from ..targets.target import TORCH
from ..tasks.metrics import Measurement
from .trained import Trained

DENSE = ()  # the key of the model that no step has changed
_MAX_LETTERS = 24  # of a layer's name in a label
_numbers = itertools.count()


@dataclass(frozen=True, eq=False)
class Result:
    """One measured model in one file. `metric` is an `sw.Measurement` where examples gave it."""

    recipe: Recipe
    format: str
    bytes: int
    metric: float
    timing: Timing | None = None
    step: int | None = None
    number: int = -1  # that of its record
    is_partial: bool = False  # whether a search has measured it on only some of the held-out examples
    trained: Trained | None = None  # if so, the recipe only says what was done after the training

    @property
    def is_dense(self) -> bool:
        recipe, is_converted = self.recipe, TARGETS[self.format].runtime != TORCH
        return not (recipe.sparsity or any(recipe.pins.values()) or recipe.precision or is_converted or self.trained)

    @property
    def speed(self) -> float:
        """As a multiple of the dense model's in torch. NaN if it was not timed."""
        return 1.0 if self.is_dense else self.timing.speed if self.timing else math.nan

    @property
    def label(self) -> str:
        if self.trained:
            after = label(Recipe(0, precision=self.recipe.precision), self.format)
            return ", ".join(filter(None, [self.trained.label, after]))
        return "dense" if self.is_dense else label(self.recipe, self.format, self.step)


@dataclass(eq=False)
class Record:
    """The figures of one model in one runtime."""

    number: int = field(default_factory=_numbers.__next__)
    metric: float | None = None  # the task's own, on all held-out examples
    partial: float | None = None  # the same on those that a search chooses on
    timing: Timing | None = None
    #: Sentences for its model card, by what they are about.
    figures: dict[str, str] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)  # for whoever exports it
    #: For each repaired layer: its errors before and after, and why it was left as masked. They outlive the weights.
    repairs: dict[str, tuple[float, float, str]] = field(default_factory=dict)
    repair_warnings: list[str] = field(default_factory=list)


class Place(NamedTuple):
    """Where a model lies among those that one recipe gives at all its sparsities."""

    levels: tuple[float, ...]
    repair: bool
    runtime: str
    distill: int = 0


@dataclass(frozen=True)
class Listing:
    """How a model stands in the table of results. Its speed is in the record of its shape."""

    recipe: Recipe
    step: int | None
    format: str
    bytes: int
    shape: Record
    trained: Trained | None = None


class Results:
    """Other threads read it without a lock, so they copy a dictionary before they go through it."""

    def __init__(self) -> None:
        self.version = next(_numbers)
        self._records = defaultdict[Hashable, Record](Record)
        self._listings: dict[Record, Listing] = {}
        self._places = defaultdict[Hashable, dict[Place, Record]](dict)

    def record(self, key: Hashable) -> Record:
        return self._records[key]

    def is_listed(self, record: Record) -> bool:
        return record in self._listings

    def add(self, record: Record, listing: Listing) -> None:
        """Put a model in the table, in place of the same model in another file."""
        self._listings[record] = listing
        self.version = next(_numbers)

    def place(self, record: Record, recipe: Recipe, place: Place) -> None:
        """Note that this recipe leads to a model. Under depth, many sparsities lead to one."""
        self._places[curve_key(recipe)][place] = record
        self.version = next(_numbers)

    def places(self, recipe: Recipe) -> dict[Place, Record]:
        """The models that the sliders can reach from this recipe."""
        return dict(self._places.get(curve_key(recipe), {}))

    def timing(self, record: Record) -> Timing | None:
        listing = self._listings.get(record)
        return listing.shape.timing if listing else None

    def result(self, record: Record) -> Result | None:
        """None until it is listed and measured."""
        own, value = self._listings.get(record), record.partial if record.metric is None else record.metric
        if own is None or value is None:
            return None
        is_partial = record.metric is None
        return Result(
            own.recipe, own.format, own.bytes, value, own.shape.timing, own.step, record.number, is_partial, own.trained
        )

    def all(self) -> list[Result]:
        """The dense model first, and the others in the order in which they came."""
        return sorted(filter(None, map(self.result, list(self._listings))), key=lambda each: not each.is_dense)

    @property
    def dense(self) -> Result | None:
        return self.result(self.record(DENSE))

    @property
    def dense_on_examples(self) -> float | None:
        """Every figure on examples brings the dense model's along."""
        found = (each.metric for each in list(self._listings))
        return next((each.dense for each in found if isinstance(each, Measurement)), None)


def curve_key(recipe: Recipe) -> Hashable:
    """Equal for recipes that differ only in their sparsity, their schedule, repair and distillation."""
    return ranking_key(recipe), recipe.pins, recipe.precision


def levels_at(recipe: Recipe, step: int | None) -> tuple[float, ...]:
    """The sparsity of the unpinned layers at a step, and then that of each pin."""
    return tuple(sparsity_at(recipe.schedule, step, target) for target in (recipe.sparsity, *recipe.pins.values()))


def label(recipe: Recipe, format: str, step: int | None = None, *, in_full: bool = False) -> str:
    """`in_full` names the score and the allocation even where they are the usual ones."""
    parts, structure = [], parse_pattern(recipe.pattern).structure
    if recipe.sparsity or recipe.pins:
        allocation = suited_to(recipe.pattern, None)["allocation"]
        usual = ["unstructured"] if in_full else ["unstructured", allocation, "obs" if structure else "magnitude"]
        method = [] if structure == "depth" else [recipe.score, recipe.allocation, "" if structure else recipe.pattern]
        parts = [
            f"{structure or 'pruned'} {100 * recipe.sparsity:.4g}%",
            *(each for each in method if each not in usual),
        ]
    parts += ["" if step is None else f"step {step:,}", "repaired" if recipe.repair else ""]
    parts += [f"distilled {counted(recipe.distill, 'step')}" if recipe.distill else "", recipe.precision or ""]
    parts += [*layer_choices(recipe), "" if format == DEFAULT else TARGETS[format].label]
    return ", ".join(filter(None, parts))


def layer_choices(recipe: Recipe) -> list[str]:
    """A few words each on its pins, and on the layers that it includes and excludes."""
    choices = {"{} pinned": list(recipe.pins), "with {}": recipe.include, "without {}": recipe.exclude}
    return [form.format(_in_short(names)) for form, names in choices.items() if names]


def _in_short(names: Sequence[str]) -> str:
    name = re.sub(r"(?<=[A-Za-z_])(\d*)\.weight$", r"\1", names[0])  # "0.weight" needs both of its parts
    while len(name) > _MAX_LETTERS and "." in name:
        name = name.partition(".")[2]
    return f"{name} and {len(names) - 1} more" if names[1:] else name
