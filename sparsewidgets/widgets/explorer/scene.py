"""What the Explorer shows of one model, with every slow result kept for as long as it is likely to be asked again."""

import itertools
from collections.abc import Callable, Hashable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Any, TypeVar
from weakref import WeakKeyDictionary

import numpy as np

from ... import checks, demo, turns
from ...analysis.calibration import Calibration
from ...checkpoints.loading import Device, Source
from ...errors import Error
from ...model.layout import Window
from ...model.model import Model
from ...model.placing import device_label, device_note, with_room
from ...numerics.formats import dtype_name
from ...plans.plan import Plan, candidate_of
from ...plans.results import DENSE
from ...plans.workspace import Workspace
from ...pruning.ranking import Ranking, check_needs
from ...pruning.recipe import Recipe
from ...pruning.schedule import is_stop
from ...search.predictions import Predictions
from ...targets.storage import storage_of
from ...targets.table import DEFAULT, TARGETS
from ...tasks.description import Examples
from ...tasks.task import Task
from ...tasks.writing import OWN_WRITING
from ..common.wording import error_text
from . import protocol
from .fitting import fitted
from .layer_views import FIRST_WINDOW, BandedView, SampledView, View, ViewWithZeros
from .measuring.compared import Compared
from .measuring.quality import Quality, levels
from .measuring.rankings import Rankings
from .measuring.result_table import ResultTable
from .payloads import costs, sizes, tables
from .payloads.examples import facts
from .payloads.goals import goals

if TYPE_CHECKING:
    from ...search.best import Best

T = TypeVar("T")

_DEMO_SAMPLES = 256
_MAX_EARLIER = 10
_CELLS_IN_A_PAGE = (30, 54)  # the usual overview would take two thirds of a layer's room
_SIZE_THAT_FILLS_THE_PICTURE = 2**14
# The browser pairs a payload with the table or layer that it was made for by these.
_numbers = itertools.count()


@dataclass(frozen=True)
class State:
    recipe: Recipe
    layer: str
    viewport: protocol.Viewport | None = None
    step: int | None = None
    format: str = DEFAULT
    goal: str = "faster"


@dataclass(frozen=True)
class EarlierResults:
    """Those from before the examples, the model or its weights were changed."""

    name: str
    metric: protocol.Metric
    table: ResultTable


class Scene:
    def __init__(
        self,
        workspace: Workspace,
        given_data: object,
        *,
        is_demo: bool = False,
        notices: Sequence[str] = (),
        examples_name: str | None = None,
    ) -> None:
        self.workspace, calibration = workspace, workspace.calibration
        #: The user's own object, of which the task has a copy.
        self.given_data = given_data
        self.is_demo, self._notices, self._not_carried = is_demo, list(notices), list[str]()
        self._examples_name = examples_name if calibration.task.examples else None
        self.calibration, self.model, self.checksums = calibration, calibration.model, calibration.checksums
        self.quality, self.predictions = Quality(workspace), Predictions(calibration, is_demo=is_demo)
        self.number, self.rankings = next(_numbers), Rankings(workspace)
        # Held for as long as drawing takes. `costs` does without it, so that what is measured meanwhile still shows.
        self._lock = turns.Lock()
        self._table_numbers: WeakKeyDictionary[Ranking, int] = WeakKeyDictionary()
        self._kept: dict[str, dict[Hashable, Any]] = {}
        #: The plan of the last Repair. Its weights stay, so that Export need not work them out again after a drag.
        self.repaired: Plan | None = None
        #: The answer of the last search, which holds its repaired weights and its ONNX file.
        self.best: Best | None = None
        #: That of a search on earlier examples.
        self.earlier_best: Best | None = None
        self.earlier: list[EarlierResults] = []

    def reopened(self) -> "Scene":
        calibration = Calibration(self._model_now(), self.calibration.task)
        return Scene(Workspace(calibration), self.given_data, is_demo=self.is_demo, examples_name=self._examples_name)

    def with_examples(self, examples: Examples, name: str | None) -> "Scene":
        """They replace the data, and are tried at once."""
        task = self.calibration.task
        loss = task.loss if task.examples else None  # a loss for tensors expects other batches
        calibration = Calibration(self._model_now(), Task(examples, loss, task.evaluate))
        calibration.observe(calibration.model)
        return Scene(Workspace(calibration), examples, examples_name=name)

    def with_model(self, model: Model) -> "Scene":
        """What fits of the user's task goes on to another model. The demo's fits only the demo."""
        calibration, notices = fitted(Task() if self.is_demo else self.calibration.task, model)
        name = "the first model's writing" if self._examples_name == OWN_WRITING else self._examples_name
        return Scene(Workspace(calibration), self.given_data, notices=notices, examples_name=name)

    def release(self, plan: Plan) -> None:
        """Let go of all that can be made again, but for the plan on screen, which answers even once it is stale."""
        with self._lock:
            self.rankings.keep_only(plan.ranking)
            self._kept["view"] = {}
            self.repaired = None
            self.quality.release()

    def follow(self, old: "Scene", *, same_model: bool) -> None:
        """Take over from another scene. Its results stay, apart from those that are measured from now on."""
        examples, table = old.calibration.task.examples, old.quality.table
        name = f"{old.model.name} on {old._examples_name or examples.name}" if examples else old.model.name
        own = [EarlierResults(name, costs.metric(old.quality), table)] if table.rows() else []
        self.earlier = [*old.earlier, *own][-_MAX_EARLIER:]
        self.earlier_best = (old.best or old.earlier_best) if same_model else None

    def carried_over(self, recipe: Recipe) -> Recipe:
        """What this model can use of a recipe that was made for another. A notice names the rest."""
        usable = replace(recipe, pins={}, include=(), exclude=())  # these name the other model's layers
        lost = [] if usable == recipe else ["the pins and the choice of layers"]
        if recipe.repair and self.calibration.why_cannot_run():
            usable, lost = replace(usable, repair=False), [*lost, "repair"]
        if recipe.distill and self.calibration.why_cannot_run():
            usable, lost = replace(usable, distill=0), [*lost, "distillation"]
        usable = self._with_usable_method(usable)
        changed = tables.method(recipe).items() - tables.method(usable).items()
        lost += [f"the {value} {name}" for name, value in sorted(changed)]
        self._not_carried = [f"Left out of the recipe, as not fitting this model: {', '.join(lost)}."] if lost else []
        return usable

    def _with_usable_method(self, recipe: Recipe) -> Recipe:
        """With as few of its score, allocation and pattern as possible put back to the plain ones."""
        plain = tables.method(Recipe())
        own = [name for name, value in plain.items() if getattr(recipe, name) != value]
        for names in (each for count in range(len(own)) for each in itertools.combinations(own, count)):
            with suppress(Error):
                tried = replace(recipe, **{name: plain[name] for name in names})
                check_needs(self.calibration, tried)
                storage_of(self.rankings.shown(tried), tried.precision)
                return tried
        return replace(recipe, **plain)

    def plan(self, recipe: Recipe, step: int | None) -> Plan:
        """Always exact."""
        return self._plan(self.rankings.exact(recipe), recipe, step)

    def shown_plan(self, state: State) -> Plan:
        """An estimate, while a large model is being ranked."""
        return self._plan(self.rankings.shown(state.recipe), state.recipe, state.step)

    def clicked_recipe(self, state: protocol.OnScreen) -> Recipe:
        """The recipe that a click was made on, whatever the traits have become since."""
        if state["model"] != self.number:
            raise Error("The model was replaced or read again after that click. Check what is shown, and click again.")
        return tables.recipe_from(state["options"], state["sparsity"])

    def clicked_plan(self, state: protocol.OnScreen) -> Callable[[], Plan]:
        """The click is checked at once. Making its plan may need a new ranking, so that is left for a job."""
        step = None if state["step"] is None else checks.whole("step", state["step"])
        return partial(self.plan, self.clicked_recipe(state), step)

    def first_layer(self, recipe: Recipe) -> str:
        """The first layer that is large enough to fill the picture, or else the largest."""
        layers = self.rankings.shown(recipe).layers
        return max(layers, key=lambda layer: min(layer.size, _SIZE_THAT_FILLS_THE_PICTURE)).name

    def format_for(self, recipe: Recipe, wanted: str = DEFAULT) -> str:
        """The wanted one if it takes this model in the recipe's precision, and otherwise the first that does."""
        model, task = self.model, self.calibration.task
        fit = (name for name in (wanted, *TARGETS) if not TARGETS[name].why_unfit(model, task, recipe.precision))
        return next(fit, DEFAULT)

    def view(self, ranking: Ranking, recipe: Recipe, name: str) -> tuple[View, int] | None:
        """The layer made ready for drawing, and its number. None for a layer that stays dense."""
        if name not in ranking.rows:
            return None
        order, (key, make) = ranking.orders[ranking.rows[name]], self._view_maker(ranking, recipe, name)
        with self._lock:
            return self._keep("view", (name, order.scores.method, recipe.pattern, key), make)

    def drawn_layer(self, ranking: Ranking, recipe: Recipe, name: str) -> protocol.Outputs:
        """What a page holds of a selected layer. The layer on screen stays at hand."""
        (view, number), rounding = self._view_maker(ranking, recipe, name)[1](), ranking.rounding(recipe.precision)
        overview = tables.tile(view, view.whole, number, _CELLS_IN_A_PAGE)
        return {
            "_layer": tables.layer(view, ranking.table[ranking.rows[name]], self.table_number(ranking), number),
            "_grid": sizes.grid(view.layer, rounding, number) if rounding else None,
            "_overview": overview,
            "_detail": None if overview["values"] else tables.tile(view, FIRST_WINDOW, number),
        }

    def table_number(self, ranking: Ranking) -> int:
        return self._table_numbers.setdefault(ranking, next(_numbers))

    def outputs(self, state: State) -> protocol.Outputs:
        """The widget's outputs. One that has not changed is the same object as last time."""
        with self._lock:
            return with_room(self.model, partial(self._outputs, state))

    def costs(self, plan: Plan) -> protocol.Outputs:
        """The outputs that fill in as the background work goes on."""
        quality, ranking, distilled = self.quality, plan.ranking, self.quality.distilled
        number, curve, found = self.table_number(ranking), quality.curve(plan), quality.remains_of(ranking)
        progress = (
            number,
            curve.number,
            len(curve.energy),
            curve.paused,
            quality.results.version,
            *quality.dense_timings,
        )
        kept = tuple((each.number, len(each.points)) for each in quality.kept)
        return {
            "_model": self._model_facts(),
            "_curve": self._keep("curve", progress, lambda: costs.curve(quality, curve, number)),
            "_results": self._keep("results", quality.table.version, quality.table.payload),
            "_earlier": self._keep(
                "earlier", tuple(each.table.version for each in self.earlier), self._earlier_payload
            ),
            "_notes": self._keep(
                "notes",
                (number, plan.recipe, plan.step, len(quality.failures)),
                lambda: sizes.notes(plan, quality.failures),
            ),
            "_distilled": self._keep("distilled", distilled.held, lambda: [*map(costs.reached, distilled.held)]),
            "_estimate": self._keep("estimate", distilled.estimate, lambda: costs.estimate(distilled)),
            "_kept": self._keep("kept", kept, lambda: costs.kept(quality.kept)),
            "_remains": self._keep("remains", number, lambda: costs.remains(found, number)) if found else None,
            "_macs": self._keep("macs", number, lambda: costs.macs(ranking, number)) if quality.has_macs else None,
        }

    def predict(self, plan: Plan, models: Compared, prompt: str) -> protocol.Predictions:
        comparison = self.predictions.compare_or_explain(models.plans, prompt, error_text, models.format)
        records = [
            self.quality.results.record(DENSE),
            *(candidate_of(each, models.format).record for each in models.plans),
        ]
        return {
            "table": self.table_number(plan.ranking),
            "levels": [*levels(plan)],
            "precision": plan.recipe.precision,
            "repair": plan.recipe.repair,
            "distill": plan.recipe.distill,
            "asked": prompt,
            "columns": [(title, record.number) for title, record in zip(models.titles, records, strict=True)],
            "comparison": comparison,
        }

    def _view_maker(
        self, ranking: Ranking, recipe: Recipe, name: str
    ) -> tuple[Hashable, Callable[[], tuple[View, int]]]:
        row = ranking.rows[name]
        order = ranking.orders[row]
        verify = partial(self.calibration.checksums.verify, [order.layer])
        make: Callable[[], View] = partial(ViewWithZeros, order)
        key: Hashable = None
        if order.is_large and ranking.is_estimate:
            make, key = partial(SampledView, order), "sampled"
        elif order.is_large:
            counts = np.union1d(ranking.table[row], ranking.look_up(recipe, None)[0][row])
            make, key = partial(BandedView, order, counts, verify), counts.tobytes()

        def verified() -> tuple[View, int]:
            verify()
            return make(), next(_numbers)

        return key, verified

    def _outputs(self, state: State) -> protocol.Outputs:
        check_needs(self.calibration, state.recipe)
        recipe, ranking = state.recipe, self.rankings.shown(state.recipe)
        number, refusals = self.table_number(ranking), self.rankings.refusals
        table = self._keep("table", (number, len(refusals)), lambda: tables.table(ranking, recipe, number, refusals))
        outputs: protocol.Outputs = {"_model": self._model_facts(), "_table": table}
        outputs["_storage"] = self._keep(
            "storage",
            (table["id"], recipe.precision),
            lambda: sizes.storage(ranking, recipe.precision, table["id"]),
        )
        shown, rounding = self.view(ranking, recipe, state.layer), ranking.rounding(recipe.precision)
        outputs["_grid"] = None
        row = ranking.rows.get(state.layer)

        exact = None
        if not all(map(is_stop, (recipe.sparsity, *recipe.pins.values()))):
            key = (table["id"], row, recipe.sparsity, recipe.pins)
            counts = ranking.look_up(recipe, None)[0]
            exact = self._keep(
                "exact", key, lambda: tables.exact(recipe, counts, table["id"], shown[0] if shown else None, row)
            )
        if shown is None:
            return {**outputs, "_exact": exact, "_layer": None, "_overview": None, "_detail": None}
        view, number = shown
        layer = self._keep(
            "layer", (table["id"], number), lambda: tables.layer(view, ranking.table[row], table["id"], number)
        )
        if rounding:
            outputs["_grid"] = self._keep("grid", (number, rounding), lambda: sizes.grid(view.layer, rounding, number))
        overview, detail = self._tiles(view, number, state.viewport)
        return {**outputs, "_exact": exact, "_layer": layer, "_overview": overview, "_detail": detail}

    def _plan(self, ranking: Ranking, recipe: Recipe, step: int | None) -> Plan:
        with self._lock:
            return self._keep("plan", (ranking, recipe, step), lambda: Plan(self.workspace, recipe, step, ranking))

    def _model_facts(self) -> protocol.ModelFacts:
        """The work moves to another device if its own runs out of memory."""
        return self._keep("model", (*self._not_carried, device_label(self.model)), self._model_payload)

    def _model_payload(self) -> protocol.ModelFacts:
        model, layers = self.model, self.model.layers.values()
        return {
            "id": self.number,
            "name": model.name,
            "parameters": model.total_parameters,
            "dtypes": sorted({dtype_name(layer.dtype) for layer in layers}),
            "device": device_label(model),
            "structure": model.structure,
            "notes": list(model.notes),
            "notices": [*filter(None, [*self._notices, *self._not_carried, device_note(model)])],
            "metric": costs.metric(self.quality),
            "hasData": not self.calibration.why_cannot_run(),
            "examples": facts(model, self.calibration.task, self._examples_name),
            "hasOutputs": self.predictions.available,
            "chats": self.predictions.chats,
            "prompt": self.predictions.prompt,
            "targets": sizes.targets(),
            "goals": goals(model, self.calibration.task),
            "suited": tables.suited(self.calibration.task),
        }

    def _earlier_payload(self) -> list[protocol.EarlierResults]:
        return [{"name": each.name, "metric": each.metric, "results": each.table.payload()} for each in self.earlier]

    def _model_now(self) -> Model:
        return self.model.reopen() if self.model.reopen else self.model

    def _tiles(
        self, view: View, number: int, viewport: protocol.Viewport | None
    ) -> tuple[protocol.Tile, protocol.Tile | None]:
        """The whole layer, and the visible part if that needs a tile of its own."""
        whole = view.whole
        overview = self._keep("overview", number, lambda: tables.tile(view, whole, number))
        asked = Window(**viewport["window"]) if viewport and viewport["layer"] == number else FIRST_WINDOW
        visible = asked.within(whole)
        if visible == whole or overview["values"] is not None:
            return overview, None
        return overview, self._keep("detail", (number, visible), lambda: tables.tile(view, visible, number))

    def _keep(self, kind: str, key: Hashable, make: Callable[[], T]) -> T:
        """The last of each kind."""
        kept = self._kept.get(kind, {})
        value: T = kept[key] if key in kept else make()
        self._kept[kind] = {key: value}
        return value


def first_scene(source: Source | None, task: Task, device: Device) -> Scene:
    """Without a source it is the demo model, with its own task unless one is given."""
    is_demo = source is None and task.metric is None
    if is_demo:
        task = replace(task, data=tuple(part[:_DEMO_SAMPLES] for part in demo.data()), evaluate=demo.accuracy)
    workspace = Workspace.of(demo.model() if source is None else source, task, device)
    if task.metric is not None and (reason := workspace.model.why_cannot_run()):
        raise Error(f"data and evaluate need a model that can run. {reason}")
    return Scene(workspace, task.data, is_demo=is_demo)
