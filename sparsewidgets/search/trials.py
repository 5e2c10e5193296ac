"""Making and measuring one candidate after another, within the time that is left."""

import math
import time
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Literal

from .. import progress
from ..errors import Error, StaleError
from ..plans.candidate import Candidate, smallest_target
from ..plans.plan import Plan, candidate_of
from ..plans.results import DENSE, Listing, Record, Result, label
from ..plans.workspace import Workspace
from ..pruning.ranking import Ranking, ranking_key
from ..pruning.recipe import Recipe
from ..targets.export_layout import export_size
from ..targets.table import DEFAULT
from ..targets.target import TORCH, Target
from .judging import Judge

GOALS = ("size", "speed")
FINALISTS = 3
_TOO_SLOW = 0.8
_MIN_GAIN = {"size": 1.01, "speed": 1.1}  # less than this over the dense model is a header, or the clock's noise


@dataclass(frozen=True)
class Requirements:
    goal: Literal["size", "speed"]
    bound: float
    higher_is_better: bool
    minutes: float
    targets: Sequence[Target]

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
    def __init__(self, workspace: Workspace, requirements: Requirements, on_result: Callable[[Result], None]) -> None:
        self.workspace, self.requirements, self._on_result = workspace, requirements, on_result
        self._began, self._seconds = time.monotonic(), 60 * requirements.minutes
        #: Seconds that are kept back for confirming and timing the winner.
        self.reserve = 0.0
        self.results: list[Result] = []
        #: The plans of the results that may yet be the answer. They hold repaired weights and ONNX files.
        self.plans: dict[Result, Plan] = {}
        #: Sentences, each with the error behind it if there was one.
        self._notes: dict[str, str] = {}
        self._rankings: dict[Hashable, Ranking | None] = {}
        self._failed: set[Hashable] = set()
        self._took: dict[Hashable, float] = {}

    def begin(self) -> None:
        record = self.workspace.results.record(DENSE)
        with self.doing("Measuring the dense model"):
            self.judge, began = Judge(self.workspace.calibration), self.elapsed
            value, size = self._judged(record, self.judge.measure_dense), export_size(self.workspace.model)
        self.reserve = min(0.2 * self._seconds, max(1.5 * (self.elapsed - began), began / 2))
        self.workspace.results.add(record, Listing(Recipe(0), None, DEFAULT, size, record))
        self._add(Result(Recipe(0), DEFAULT, size, value, number=record.number))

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
        cost = self.requirements.cost
        return sorted(
            (each for each in self.results if cost(each) * _MIN_GAIN[self.requirements.goal] < cost(self.results[0])),
            key=cost,
        )

    @property
    def finalists(self) -> list[Result]:
        """The winner so far, and after it those that give up some of its gain for a better metric."""
        found: list[Result] = []
        for each in (each for each in self.gains if each in self.plans):
            if self.requirements.allows(each.metric) and (
                not found or self.requirements.loss(each) < self.requirements.loss(found[-1])
            ):
                found.append(each)
        return found[:FINALISTS]

    @property
    def closest(self) -> Result | None:
        return min(self.gains, key=self.requirements.loss, default=None)

    def plan(self, recipe: Recipe) -> Plan | None:
        """None, with a note, if the model does not take the recipe."""
        if (key := ranking_key(recipe)) not in self._rankings:
            self._rankings[key] = None
            with (
                self.doing(f"Ranking for {recipe.pattern.partition(':')[0]}"),
                self.noting(f"The {recipe.pattern.partition(':')[0]} pattern"),
            ):
                self._rankings[key] = self.workspace.ranking(recipe, all_stops=False)
        return Plan(self.workspace, recipe, None, ranking) if (ranking := self._rankings[key]) else None

    def candidate(self, plan: Plan, runtime: str) -> Candidate:
        return candidate_of(plan, smallest_target(plan.cut, runtime, self.requirements.targets).name)

    def attempt(self, plan: Plan, runtime: str) -> Result | None:
        """None if it cannot be made, or would take longer than there is left."""
        recipe, candidate, began = plan.recipe, self.candidate(plan, runtime), self.elapsed
        kind, name = (recipe.repair, recipe.precision, runtime), label(recipe, candidate.target.name)
        result = next((each for each in self.results if each.number == candidate.record.number), None)
        if result or candidate.key in self._failed:
            return result
        if self._took.get(kind, 0) >= self.seconds_left:
            self.note(
                "Some candidates were left out, because they would have taken longer than the time that was left."
            )
            return None
        self._failed.add(candidate.key)
        with self.doing(f"Trying {name}"), self.noting(f"“{name}”"):
            result = self._measure(candidate)
        if result:
            self.plans[result], self._took[kind] = plan, self.elapsed - began
            self._add(result)
        return result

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

    def _measure(self, candidate: Candidate) -> Result:
        target, cut, timing = candidate.target, candidate.cut, None
        candidate.check()
        size = target.size(model := candidate.runnable(), cut)
        if self.requirements.goal == "speed":
            timing = candidate.time()
            # A precision that the processor has no kernels for would be slow to measure too.
            if timing.speed < _TOO_SLOW and not cut.pruned and target.runtime == TORCH:
                raise Error(f"It runs at {timing.speed:.2f} times the dense model's speed on this machine.")
        value = self._judged(candidate.record, lambda: self.judge.measure(model))
        candidate.count_calibration(value)
        candidate.add_to_results(size)
        return Result(cut.recipe, target.name, size, value, timing, number=candidate.record.number)

    def _judged(self, record: Record, measure: Callable[[], float]) -> float:
        """The metric on the examples that the search chooses on, which the workspace may know already."""
        if self.judge.is_partial:
            record.partial = measure() if record.partial is None else record.partial
            return record.partial
        record.metric = measure() if record.metric is None else record.metric
        return record.metric

    def _add(self, result: Result) -> None:
        self.results.append(result)
        self.plans = {each: plan for each, plan in self.plans.items() if each in (*self.finalists, self.closest)}
        self._on_result(result)
