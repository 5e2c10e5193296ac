"""Making, measuring and confirming one candidate after another, within the time that is left."""

import math
import time
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace

from .. import progress
from ..errors import Error, StaleError
from ..model.placing import with_room
from ..plans.candidate import Candidate, smallest_target
from ..plans.plan import Plan, candidate_of
from ..plans.results import DENSE, Listing, Record, Result, label
from ..plans.workspace import Workspace
from ..pruning.ranking import Ranking, ranking_key
from ..pruning.recipe import Recipe
from ..targets.export_layout import export_size
from ..targets.table import DEFAULT, TARGETS
from ..targets.target import TORCH
from ..tasks.metrics import Measurement
from .judging import Judge, Verdict, as_if_chosen_on
from .noise import Reading, expected_loss, margin, without_good_luck
from .requirements import Requirements, bound_within

STAGES = {
    "dense": "Dense model",
    "curve": "Repaired curve",
    "finalists": "Export and time",
    "distilling": "Distill",
    "confirming": "Confirm",
}
_HELD = 3  # plans, each with its repaired weights and its file
_TOO_SLOW = 0.8
_MIN_GAIN = {"size": 1.01, "speed": 1.1}  # less than this over the dense model is a header, or the clock's noise
_FOR_MORE_EXAMPLES, _MIN_RESERVE, _MAX_RESERVE = 0.06, 0.05, 0.2  # of the minutes
_AFTER_A_MISS = 0.6  # of the loss that was expected of a model that the confirming examples turned down


@dataclass(frozen=True)
class Status:
    """What a search is doing. `stage` is a key of `STAGES`, and `leader` the best so far that keeps the bound."""

    stage: str
    doing: str
    seconds: float
    budget: float
    bound: float | None
    leader: Result | None


class OutOfTime(progress.Cancelled):
    """The minutes are used up."""


class Trials:
    clock = staticmethod(time.monotonic)

    def __init__(
        self,
        workspace: Workspace,
        requirements: Requirements,
        on_result: Callable[[Result], None],
        on_status: Callable[[Status], None] | None = None,
        began: float | None = None,
    ) -> None:
        """`began` is when the call did, by the `clock`."""
        self.workspace, self.requirements = workspace, requirements
        self._on_result, self._on_status = on_result, on_status
        self._began, self.seconds = self.clock() if began is None else began, 60 * requirements.minutes
        self._stage, self._doing = "dense", ""
        #: Seconds that are kept back for later work, at least for confirming and timing the winner.
        self.reserve = 0.0
        #: What the dense model took on the usual held-out examples, as a measure of any other pass.
        self.dense_seconds = 0.0
        self.is_short_of_time = False
        self.results: list[Result] = []
        #: By a result's number, as all that follow: its figure on the confirming examples. None if that failed.
        self.confirmed: dict[int, Measurement | None] = {}
        self._readings: dict[int, Reading] = {}
        self._misses: list[Reading] = []  # on the confirming examples
        self._plans: dict[int, Plan] = {}
        #: Sentences, each with the error behind it if there was one.
        self._notes: dict[str, str] = {}
        self._rankings: dict[Hashable, Ranking | None] = {}
        self._failed: set[Hashable] = set()
        self._took: dict[Hashable, float] = {}

    def begin(self) -> None:
        workspace, wanted, began = self.workspace, self.requirements, self.elapsed
        record = workspace.results.record(DENSE)
        with self.doing("dense", "Measuring the dense model"):
            if workspace.task.examples and not workspace.task.evaluate:
                workspace.calibration.observe(workspace.model)
            self.dense_seconds = self.elapsed - began
            seconds = _FOR_MORE_EXAMPLES * self.seconds
            self.judge = with_room(workspace.model, lambda: Judge(workspace.calibration, self.clock, seconds))
            value, size = (
                _filed(record, with_room(workspace.model, self.judge.measure_dense)),
                export_size(workspace.model),
            )
        if not self.dense_seconds or workspace.task.evaluate or not workspace.task.examples:
            self.dense_seconds = self.elapsed - began
        if wanted.within is not None:
            bound = bound_within(value, wanted.within, higher_is_better=wanted.higher_is_better)
            self.requirements = replace(wanted, bound=bound)
        self.reserve = min(_MAX_RESERVE * self.seconds, max(_MIN_RESERVE * self.seconds, self.elapsed - began))
        workspace.results.add(record, Listing(Recipe(0), None, DEFAULT, size, record))
        self._add(Result(Recipe(0), DEFAULT, size, value, number=record.number), Reading(0.0))

    # Time, and what is said

    @property
    def elapsed(self) -> float:
        return self.clock() - self._began

    @property
    def seconds_left(self) -> float:
        return self.seconds - self.reserve - self.elapsed

    @property
    def seconds_to_finish(self) -> float:
        """For confirming and timing one more model, once that has been done for another."""
        if "timing" not in self._took:
            return self.reserve
        return min(self.reserve, 1.2 * (self._took["timing"] + self._took.get("confirming", 0.0)))

    def took(self, recipe: Recipe, runtime: str) -> float:
        """The seconds of the slowest candidate of this kind, or 0. After a long pause, an export starts as slowly."""
        return self._took.get(_kind(recipe, runtime), 0.0)

    @property
    def notes(self) -> list[str]:
        return [f"{sentence} {cause}".strip() for sentence, cause in self._notes.items()]

    @property
    def notes_without_errors(self) -> list[str]:
        """For whatever is passed on, since an error may quote a path or an example."""
        return list(self._notes)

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
    def keeping(self, seconds: float) -> Iterator[None]:
        """The work in here ends, with a note, when so many seconds are left."""
        before, self.reserve = self.reserve, seconds
        try:
            yield
        except OutOfTime:
            self.note_lack_of_time()
        finally:
            self.reserve = before

    def note_lack_of_time(self) -> None:
        self.is_short_of_time = True
        minutes = f"{self.requirements.minutes:g} minute{'' if self.requirements.minutes == 1 else 's'}"
        self.note(f"Some candidates did not fit into the {minutes}. With more, the search might find a better model.")

    @contextmanager
    def doing(self, stage: str, what: str) -> Iterator[None]:
        """Its progress is the share of the minutes that is spent, and it is stopped when they are over."""
        outer = progress.listener()

        def listen(step: str, done: float | None) -> None:
            if outer:
                outer(what, min(1.0, self.elapsed / self.seconds))
            if self.seconds_left < 0:
                raise OutOfTime

        with progress.listening(listen):
            progress.check()
            self._stage, self._doing = stage, what
            self._tell()
            yield

    # Judging

    @property
    def allowance(self) -> float:
        """The loss that the bound allows, in the metric's own units."""
        assert self.requirements.bound is not None
        return self.requirements.loss(self.requirements.bound, self.results[0].metric)

    @property
    def first_aim(self) -> float:
        """The expected loss to go for, so that the bound is likely to hold on other examples too."""
        allowance = self.allowance
        nearest = min(self.results[1:], key=lambda each: abs(self.expected(each) - allowance), default=self.results[0])
        return allowance - margin(self._readings[nearest.number].error, allowance)

    @property
    def aim(self) -> float:
        """It falls with each model that the confirming examples turn down."""
        return min([self.first_aim, *(_AFTER_A_MISS * max(0.0, self.expected(each)) for each in self.turned_down)])

    def expected(self, result: Result) -> float:
        """Its loss, with the luck of these examples taken out as far as the other results allow."""
        is_perfect = self.requirements.higher_is_better and self.results[0].metric == 1
        readings = [*self._readings.values(), *self._misses]
        return expected_loss(self._readings[result.number], readings, self.allowance, is_perfect=is_perfect)

    def holds(self, result: Result) -> bool:
        """Whether it is within the bound, and not only by luck."""
        is_confirmed = self.confirmed.get(result.number) is not None
        return self._is_within(result) and (is_confirmed or self.expected(result) <= self.allowance)

    def cost(self, result: Result) -> float:
        """NaN for a speed that was not timed. Whatever the clock says, a narrower model of one kind is no slower."""
        if self.requirements.goal == "size":
            return result.bytes
        alike = (each for each in self.results if each.timing and _is_wider(each, result))
        return min([1 / result.speed, *(1 / each.speed for each in alike)])

    @property
    def gains(self) -> list[Result]:
        """The results in an allowed format that are smaller or faster than the dense model, the most so first."""
        most = self.cost(self.results[0]) / _MIN_GAIN[self.requirements.goal]
        found = (each for each in self.results if self._is_allowed(each) and self.cost(each) < most)
        return sorted(found, key=lambda each: (self.cost(each), each.bytes))

    @property
    def turned_down(self) -> list[Result]:
        """By the confirming examples."""
        if not self.confirmed:
            return []
        figures = ((each, self.confirmed.get(each.number)) for each in self.results)
        dense, allows = self.results[0].metric, self.requirements.allows
        return [each for each, own in figures if own is not None and not allows(as_if_chosen_on(own, dense))]

    @property
    def finalists(self) -> list[Result]:
        """The best first. One that may owe its figure to luck counts only if there is no other."""
        if not self.results:
            return []
        within = [each for each in self.gains if self._is_within(each)]
        return [each for each in within if self.holds(each)] or sorted(within, key=self._distance)

    @property
    def leader(self) -> Result | None:
        return next(iter(self.finalists), None)

    @property
    def closest(self) -> Result | None:
        return (
            min(self.gains, key=lambda each: self._readings[each.number].loss, default=None) if self.results else None
        )

    # Candidates

    def plan(self, recipe: Recipe) -> Plan | None:
        """None, with a note, if the model does not take the recipe."""
        if (key := ranking_key(recipe)) not in self._rankings:
            self._rankings[key], pattern = None, recipe.pattern.partition(":")[0]
            stage = "curve" if recipe.sparsity else self._stage
            with self.doing(stage, f"Ranking for the {pattern} pattern"), self.noting(f"The {pattern} pattern"):
                self._rankings[key] = self.workspace.ranking(recipe, all_stops=False)
        return Plan(self.workspace, recipe, None, ranking) if (ranking := self._rankings[key]) else None

    def plan_of(self, result: Result) -> Plan:
        """One that is no longer held does its work again."""
        ranking = self._rankings.get(ranking_key(result.recipe))
        return self._plans.get(result.number) or Plan(self.workspace, result.recipe, None, ranking)

    def candidate(self, plan: Plan, runtime: str) -> Candidate:
        """The curve is measured in torch, also where no file of torch's may be the answer."""
        allowed = [each for each in self.requirements.targets if each.runtime == runtime] or [TARGETS[DEFAULT]]
        return candidate_of(plan, smallest_target(plan.cut, runtime, allowed).name)

    def attempt(self, plan: Plan, runtime: str, *, is_final: bool = True) -> Result | None:
        """None if it cannot be made, or would take longer than there is left. Only a finalist is timed."""
        recipe, candidate, began = plan.recipe, self.candidate(plan, runtime), self.elapsed
        result = next((each for each in self.results if each.number == candidate.record.number), None)
        if result is None:
            if candidate.key in self._failed:
                return None
            if self.took(recipe, runtime) >= self.seconds_left:
                self.note_lack_of_time()
                return None
            self._failed.add(candidate.key)
            name = label(recipe, candidate.target.name)
            with self.doing("finalists" if is_final else "curve", f"Trying {name}"), self.noting(f"“{name}”"):
                is_timed = is_final and self.requirements.goal == "speed"
                result, reading = with_room(self.workspace.model, lambda: self._measure(candidate, is_timed=is_timed))
            if result is None:
                return None
            self._plans[result.number] = plan
            self._took[_kind(recipe, runtime)] = max(self.elapsed - began, self.took(recipe, runtime))
            self._add(result, reading)
        # The first that holds is timed too, so that a search that is stopped has an answer.
        is_wanted = is_final or (self.leader is None and self._is_allowed(result) and self.holds(result))
        return self.timed(result) if is_wanted and math.isnan(self.cost(result)) else result

    def timed(self, result: Result, *, afresh: bool = False) -> Result:
        stage, what = ("confirming", "Timing the winner") if afresh else ("finalists", f"Timing {result.label}")
        began = self.elapsed
        with self.doing(stage, what), self.noting(what):
            candidate = candidate_of(plan := self.plan_of(result), result.format)
            new = replace(result, timing=with_room(self.workspace.model, lambda: candidate.time(afresh=afresh)))
            self._took["timing"] = max(self.elapsed - began, self._took.get("timing", 0.0))
            self.results[[each.number for each in self.results].index(new.number)], self._plans[new.number] = new, plan
            self._tell()
            return new
        return result

    def confirm(self, result: Result) -> bool:
        """False if the confirming examples turn it down."""
        if (part := self.judge.confirming) is None or result.number in self.confirmed:
            return True
        value, name, began = None, result.label, self.elapsed
        with self.keeping(0), self.doing("confirming", f"Confirming {name}"), self.noting(f"Confirming “{name}”"):
            self._plans[result.number] = plan = self.plan_of(result)
            candidate = candidate_of(plan, result.format)
            value = with_room(self.workspace.model, lambda: part.measure(candidate.runnable()))
            candidate.count_calibration(value)
        self.confirmed[result.number], self._took["confirming"] = value, self.elapsed - began
        if value is None or result not in self.turned_down:
            return True
        loss = self.requirements.loss(value, value.dense)
        self._misses.append(self._readings[result.number]._replace(loss=loss, error=value.change_error))
        return False

    def _measure(self, candidate: Candidate, *, is_timed: bool) -> tuple[Result, Reading]:
        target, cut, timing = candidate.target, candidate.cut, None
        candidate.check()
        size = target.size(model := candidate.runnable(), cut)
        if is_timed:
            timing = candidate.time()
            # A precision that the processor has no kernels for would be slow to measure too.
            if timing.speed < _TOO_SLOW and cut.recipe.precision and target.runtime == TORCH:
                raise Error(f"It runs at {timing.speed:.2f} times the dense model's speed on this machine.")
        verdict = self.judge.measure(model)
        for each in (verdict.metric, verdict.usual or 0.0):
            candidate.count_calibration(each)
        value = _filed(candidate.record, verdict)
        candidate.add_to_results(size)
        error = value.change_error if isinstance(value, Measurement) and math.isfinite(value.change_error) else 0.0
        loss = self.requirements.loss(value, self.results[0].metric)
        # Where no examples are left to confirm the choice, nothing else would catch a lucky model.
        if self.judge.confirming is None and isinstance(value, Measurement) and value.same is not None:
            loss = without_good_luck(loss, error, 1 - value.same)
        reading = Reading(loss, error, verdict.divergence, bool(cut.recipe.distill))
        return Result(cut.recipe, target.name, size, value, timing, number=candidate.record.number), reading

    def _is_within(self, result: Result) -> bool:
        """After a miss on the confirming examples, only a model that is closer to dense counts, or a distilled one."""
        missed = self.turned_down
        if self.confirmed.get(result.number) is not None:
            return result not in missed
        alike = (each for each in missed if each.recipe.distill or not result.recipe.distill)
        is_closer = all(self._distance(result) < self._distance(each) for each in alike)
        return is_closer and self.requirements.allows(result.metric)

    def _distance(self, result: Result) -> float:
        reading = self._readings[result.number]
        return reading.loss if math.isnan(reading.divergence) else reading.divergence

    def _is_allowed(self, result: Result) -> bool:
        return TARGETS[result.format] in self.requirements.targets

    def _add(self, result: Result, reading: Reading) -> None:
        self.results.append(result)
        self._readings[result.number] = reading
        held = {each.number for each in (result, self.closest, *self.finalists[:_HELD], *self.turned_down[-1:]) if each}
        self._plans = {number: plan for number, plan in self._plans.items() if number in held or plan.recipe.distill}
        self._tell()
        self._on_result(result)

    def _tell(self) -> None:
        if self._on_status:
            bound = self.requirements.bound
            self._on_status(Status(self._stage, self._doing, self.elapsed, self.seconds, bound, self.leader))


def _kind(recipe: Recipe, runtime: str) -> Hashable:
    """Equal for candidates that take about as long."""
    return recipe.repair, recipe.repairs_at_once, recipe.precision, runtime


def _is_wider(result: Result, other: Result) -> bool:
    same = replace(result.recipe, sparsity=other.recipe.sparsity, distill=other.recipe.distill) == other.recipe
    return same and result.format == other.format and result.recipe.repairs_at_once and result.bytes > other.bytes


def _filed(record: Record, verdict: Verdict) -> float:
    """The workspace learns the figure on its own examples, or else the one on a part of them."""
    if verdict.usual is None:
        record.partial = verdict.metric
    elif record.metric is None:
        record.metric = verdict.usual
    return verdict.metric
