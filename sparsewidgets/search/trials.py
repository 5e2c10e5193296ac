"""Making and measuring one candidate after another, within the time that is left."""

import math
import time
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Literal

from .. import progress
from ..analysis.calibration import Calibration
from ..errors import Error, StaleError
from ..plans import runtimes
from ..plans.plan import Plan
from ..pruning.ranking import Ranking, ranking_key
from ..pruning.recipe import Recipe
from ..running.latency import Timing, largest_batch, steadiest, timings
from ..running.runnable import ModelFile, Runnable
from ..targets.export_layout import export_size
from .judging import Judge
from .results import Format, Result, label, smaller_file

GOALS = ("size", "speed")
FINALISTS = 3
_TOO_SLOW = 0.8
_MIN_GAIN = {"size": 1.01, "speed": 1.1}  # less than this over the dense model is a header, or the clock's noise


@dataclass(frozen=True)
class Wish:
    goal: Literal["size", "speed"]
    bound: float
    higher_is_better: bool
    minutes: float
    formats: Sequence[Format]

    def allows(self, metric: float) -> bool:
        return metric >= self.bound if self.higher_is_better else metric <= self.bound

    def cost(self, result: Result) -> float:
        return result.bytes if self.goal == "size" else 1 / result.speed

    def loss(self, result: Result) -> float:
        """Lower is better, and NaN is worst."""
        return math.inf if math.isnan(result.metric) else -result.metric if self.higher_is_better else result.metric


class OutOfTime(progress.Cancelled):
    """The minutes are used up."""


class Trials:
    def __init__(self, calibration: Calibration, wish: Wish, on_result: Callable[[Result], None]) -> None:
        self.calibration, self.wish, self._on_result = calibration, wish, on_result
        self._began, self._seconds = time.monotonic(), 60 * wish.minutes
        #: Seconds that are kept back for confirming and timing the winner.
        self.reserve = 0.0
        self.results: list[Result] = []
        #: The plans of the results that may yet be the answer. They hold repaired weights and ONNX files.
        self.plans: dict[Result, Plan] = {}
        #: Sentences, each with the error behind it if there was one.
        self._notes: dict[str, str] = {}
        self._rankings: dict[Hashable, Ranking | None] = {}
        self._known: dict[Hashable, Result | None] = {}
        self._took: dict[Hashable, float] = {}

    def begin(self) -> None:
        with self.doing("Measuring the dense model"):
            self.judge, began = Judge(self.calibration), self.elapsed
            value, size = self.judge.measure_dense(), export_size(self.calibration.model)
        self.reserve = min(0.2 * self._seconds, max(1.5 * (self.elapsed - began), began / 2))
        self._add(Result(Recipe(0), "safetensors", size, value))

    @property
    def elapsed(self) -> float:
        return time.monotonic() - self._began

    @property
    def seconds_left(self) -> float:
        return self._seconds - self.reserve - self.elapsed

    @property
    def notes(self) -> list[str]:
        return [f"{sentence} {cause}".strip() for sentence, cause in self._notes.items()]

    @property
    def notes_without_errors(self) -> list[str]:
        """For whatever is passed on, since an error may quote a path or an example."""
        return list(self._notes)

    @property
    def gains(self) -> list[Result]:
        """The results that are smaller or faster than the dense model, the most so first."""
        cost = self.wish.cost
        return sorted(
            (each for each in self.results if cost(each) * _MIN_GAIN[self.wish.goal] < cost(self.results[0])), key=cost
        )

    @property
    def finalists(self) -> list[Result]:
        """The winner so far, and after it those that give up some of its gain for a better metric."""
        found: list[Result] = []
        for each in (each for each in self.gains if each in self.plans):
            if self.wish.allows(each.metric) and (not found or self.wish.loss(each) < self.wish.loss(found[-1])):
                found.append(each)
        return found[:FINALISTS]

    @property
    def closest(self) -> Result | None:
        return min(self.gains, key=self.wish.loss, default=None)

    def plan(self, recipe: Recipe) -> Plan | None:
        """None, with a note, if the model does not take the recipe."""
        if (key := ranking_key(recipe)) not in self._rankings:
            self._rankings[key] = None
            with (
                self.doing(f"Ranking for {recipe.pattern.partition(':')[0]}"),
                self.noting(f"The {recipe.pattern.partition(':')[0]} pattern"),
            ):
                self._rankings[key] = Ranking(self.calibration, recipe, all_stops=False)
        return Plan(ranking, recipe, None) if (ranking := self._rankings[key]) else None

    def attempt(self, plan: Plan, *, onnx: bool) -> Result | None:
        """None if it cannot be made, or would take longer than there is left."""
        recipe, format = plan.recipe, "onnx" if onnx else smaller_file(plan, self.wish.formats)[0]
        key = plan.ranking, plan.counts.tobytes(), recipe.precision, recipe.repair, format
        kind, name, began = (recipe.repair, recipe.precision, onnx), label(recipe, format), self.elapsed
        if key not in self._known and self._took.get(kind, 0) < self.seconds_left:
            self._known[key] = None
            with self.doing(f"Trying {name}"), self.noting(f"“{name}”"):
                self._known[key] = self._measure(plan, format)
            if result := self._known[key]:
                self.plans[result], self._took[kind] = plan, self.elapsed - began
                self._add(result)
        elif key not in self._known:
            self.note(
                "Some candidates were left out, because they would have taken longer than the time that was left."
            )
        return self._known.get(key)

    def time(self, model: Runnable) -> Timing:
        batch = largest_batch(self.calibration.task.data)
        return steadiest(lambda: timings([self.calibration.model, model], batch)[1])

    def replace(self, old: Result, new: Result) -> None:
        """For a result of which more has been measured."""
        self.results[self.results.index(old)], self.plans[new] = new, self.plans.pop(old)

    def note(self, sentence: str, cause: str = "") -> None:
        self._notes.setdefault(sentence, cause)

    @contextmanager
    def noting(self, what: str) -> Iterator[None]:
        """A failure in here, such as a lack of memory, becomes a note, and the search goes on."""
        try:
            yield
        except StaleError:
            raise
        except Exception as error:
            cause = str(error) if isinstance(error, Error) else f"{type(error).__name__}: {error}".removesuffix(": ")
            self.note(f"{what} was left out.", f"It{cause.removeprefix(what)}" if cause.startswith(what) else cause)

    @contextmanager
    def doing(self, what: str) -> Iterator[None]:
        """Its progress is the share of the minutes that is spent, and it is stopped when they are over."""
        outer = progress.listener()

        def listen(step: str, done: float | None) -> None:
            if outer:
                outer(what, min(1.0, self.elapsed / self._seconds))
            if self.seconds_left < 0:
                raise OutOfTime

        progress.report(what)
        with progress.listening(listen):
            progress.check()
            yield

    def _measure(self, plan: Plan, format: Format) -> Result:
        if reason := runtimes.why_cannot_save(plan, format):
            raise Error(reason)
        model = runtimes.runnable(plan, format)
        if isinstance(model, ModelFile):
            size = model.bytes
        else:
            is_masked = format == "compact" and not plan.ranking.structure
            size = plan.bytes["bitmask"] if is_masked else export_size(model, compact=format == "compact")
        timing = None
        if self.wish.goal == "speed":
            timing = self.time(model)
            # A precision that the processor has no kernels for would be slow to measure too.
            if timing.speed < _TOO_SLOW and not plan.pruned and format != "onnx":
                raise Error(f"It runs at {timing.speed:.2f} times the dense model's speed on this machine.")
        value = self.judge.measure(model)
        return Result(plan.recipe, format, size, value, timing)

    def _add(self, result: Result) -> None:
        self.results.append(result)
        self.plans = {each: plan for each, plan in self.plans.items() if each in (*self.finalists, self.closest)}
        self._on_result(result)
