"""What the Explorer shows of one model, with every slow result kept for as long as it is likely to be asked again."""

import itertools
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from typing import Any, TypeVar
from weakref import WeakKeyDictionary

from ...pruning.calibration import Calibration
from ...pruning.layer_view import LayerView, Window
from ...pruning.plan import Plan
from ...pruning.ranking import Ranking, ranking_key
from ...pruning.recipe import Recipe
from ...pruning.stops import is_stop
from . import cost_payloads, payloads
from .payloads import Payload
from .quality import Quality

T = TypeVar("T")

_SIZE_WORTH_OPENING_ON = 2**14
# The browser pairs a payload with the table or layer that it was made for by these.
_numbers = itertools.count()


@dataclass(frozen=True)
class State:
    recipe: Recipe
    layer: str
    viewport: Payload | None = None


class Scene:
    def __init__(self, calibration: Calibration) -> None:
        self.calibration, self.model, self.checksums = calibration, calibration.model, calibration.checksums
        self.quality = Quality(calibration)
        self._table_numbers: WeakKeyDictionary[Ranking, int] = WeakKeyDictionary()
        self._kept: dict[str, dict[Hashable, Any]] = {}

    def reopened(self) -> "Scene":
        model = self.model.reopen() if self.model.reopen else self.model
        return Scene(Calibration(model, self.calibration.task))

    def ranking(self, recipe: Recipe) -> Ranking:
        return self._keep("ranking", ranking_key(recipe), lambda: Ranking(self.calibration, recipe), most=3)

    def plan(self, recipe: Recipe, step: int | None) -> Plan:
        ranking = self.ranking(recipe)
        return self._keep("plan", (ranking, recipe, step), lambda: Plan(ranking, recipe, step))

    def first_layer(self, recipe: Recipe) -> str:
        """The first layer that is large enough to fill the picture, or else the largest."""
        return max(self.ranking(recipe).layers, key=lambda layer: min(layer.size, _SIZE_WORTH_OPENING_ON)).name

    def view(self, recipe: Recipe, name: str) -> tuple[LayerView, int] | None:
        """The layer made ready for drawing, and its number. None for a layer that stays dense."""
        ranking = self.ranking(recipe)
        if name not in ranking.rows:
            return None
        order = ranking.orders[ranking.rows[name]]

        def make() -> tuple[LayerView, int]:
            self.calibration.checksums.verify([order.layer])
            return LayerView(order), next(_numbers)

        return self._keep("view", (name, recipe.score, recipe.pattern, recipe.seed), make)

    def outputs(self, state: State) -> dict[str, Payload | None]:
        """The widget's outputs. One that has not changed is the same object as last time."""
        recipe, ranking = state.recipe, self.ranking(state.recipe)
        table = self._keep(
            "table", self._number(ranking), lambda: payloads.table(ranking, recipe, self._number(ranking))
        )
        outputs = {"_model": self._keep("model", None, self._model_payload), "_table": table}
        shown = self.view(recipe, state.layer)
        row = ranking.rows.get(state.layer)

        exact = None
        if not all(map(is_stop, (recipe.sparsity, *recipe.pins.values()))):
            key = (table["id"], row, recipe.sparsity, recipe.pins)
            counts = ranking.look_up(recipe, None)[0]
            exact = self._keep(
                "exact", key, lambda: payloads.exact(recipe, counts, table["id"], shown[0] if shown else None, row)
            )
        if shown is None:
            return {**outputs, "_exact": exact, "_layer": None, "_overview": None, "_detail": None}
        view, number = shown
        layer = self._keep(
            "layer", (table["id"], number), lambda: payloads.layer(view, ranking.table[row], table["id"], number)
        )
        return {**outputs, "_exact": exact, "_layer": layer, **self._tiles(view, number, state.viewport)}

    def costs(self, plan: Plan) -> dict[str, Any]:
        """The outputs that fill in as the background work goes on."""
        quality, ranking = self.quality, plan.ranking
        number, curve, found = self._number(ranking), quality.curve(plan), quality.remains_of(ranking)
        progress = (number, curve.number, len(curve.points), curve.paused)
        kept = tuple((each.number, len(each.points)) for each in quality.kept)
        return {
            "_curve": self._keep("curve", progress, lambda: cost_payloads.curve(curve, number)),
            "_kept": self._keep("kept", kept, lambda: cost_payloads.kept(quality.kept)),
            "_remains": found and self._keep("remains", number, lambda: cost_payloads.remains(found, number)),
            "_macs": self._keep("macs", number, lambda: cost_payloads.macs(ranking, number))
            if quality.has_macs
            else None,
        }

    def _model_payload(self) -> Payload:
        return payloads.model(self.model) | {
            "metric": cost_payloads.metric(self.quality),
            "hasData": not self.calibration.why_cannot_run(),
        }

    def _number(self, ranking: Ranking) -> int:
        return self._table_numbers.setdefault(ranking, next(_numbers))

    def _tiles(self, view: LayerView, number: int, viewport: Payload | None) -> dict[str, Payload | None]:
        whole = view.whole
        overview = self._keep("overview", number, lambda: payloads.tile(view, whole, number))
        asked = Window(**viewport["window"]) if viewport and viewport["layer"] == number else payloads.FIRST_WINDOW
        visible = asked.within(whole)
        if visible == whole or overview["values"] is not None:
            return {"_overview": overview, "_detail": None}
        detail = self._keep("detail", (number, visible), lambda: payloads.tile(view, visible, number))
        return {"_overview": overview, "_detail": detail}

    def _keep(self, kind: str, key: Hashable, make: Callable[[], T], most: int = 1) -> T:
        kept = self._kept.setdefault(kind, {})
        value: T = kept.pop(key) if key in kept else make()
        kept[key] = value
        while len(kept) > most:
            del kept[next(iter(kept))]
        return value
