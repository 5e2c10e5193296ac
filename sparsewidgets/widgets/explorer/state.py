"""The Explorer's traits: checking them, keeping them in step with each other, and showing what they say."""

import threading
from dataclasses import replace
from typing import Any

import traitlets

from ... import checks, progress
from ...errors import Error
from ...pruning.plan import Plan
from ...pruning.ranking import check_needs, ranking_key
from ...pruning.recipe import Recipe, checked_recipe
from ...pruning.selection import select
from ..common.base import Checked, output, refusing_trait
from ..common.watching import WatchingWidget
from . import payloads
from .scene import Scene, State


class RecipeWidget(WatchingWidget):
    sparsity = Checked(help="The target, from 0 to 1.").tag(sync=True)
    step = Checked(help="The step of the schedule that is shown. None shows the target.").tag(sync=True)
    layer = Checked(help="The name of the layer whose mask is shown.").tag(sync=True)
    recipe = Checked(help="The recipe on screen.")

    _options = traitlets.Dict().tag(sync=True)
    _viewport = traitlets.Any().tag(sync=True)
    _model = output()
    _table = output()
    _exact = output()
    _layer = output()
    _overview = output()
    _detail = output()

    _scene: Scene | None = None
    _plan_shown: Plan | None = None

    def __init__(self, scene: Scene, recipe: Recipe) -> None:
        # The first is held for as long as a ranking takes. What is measured meanwhile must not wait for it.
        self._lock, self._costs_lock = threading.RLock(), threading.RLock()
        self._shown = State(recipe, scene.first_layer(recipe))
        self._publish(**scene.outputs(self._shown))
        self._plan_shown = scene.plan(recipe, None)
        super().__init__(
            recipe=recipe, sparsity=recipe.sparsity, layer=self._shown.layer, _options=payloads.options(recipe)
        )
        self._scene = scene
        self.observe(self._join_recipe, ["sparsity", "_options"])
        self.observe(self._split_recipe, "recipe")
        self.observe(self._follow, ["recipe", "step", "layer", "_viewport"])
        self._showing(self._plan_shown, None)

    @property
    def plan(self) -> Plan:
        """What is on screen: the recipe, at the step."""
        with self._lock:
            return self._open_scene().plan(self.recipe, self.step)

    def refresh(self) -> None:
        """Read the weights again."""
        self._switch_to(self._open_scene().reopened(), self.recipe)

    def close(self) -> None:
        self._plan_shown = None
        super().close()

    def _showing(self, plan: Plan, previous: Plan | None) -> None:
        """Called once the browser has been sent a state."""

    def _open_scene(self) -> Scene:
        if self._scene is None:
            raise Error("This Explorer is closed. Make a new one.")
        return self._scene

    @traitlets.validate("sparsity", "step", "layer", "recipe", "_options")
    def _check(self, proposal: Any) -> Any:
        name, value, scene = proposal["trait"].name, proposal["value"], self._scene
        if scene is None:
            return value
        with refusing_trait():
            if name == "step":
                return None if value is None else checks.whole("step", value)
            state = State(self.recipe, self.layer, self._viewport)
            if name == "layer":
                value = scene.model.layer(value).name
                state = replace(state, layer=value)
            elif name == "sparsity":
                value = checks.fraction("sparsity", value)
                state = replace(state, recipe=payloads.recipe_from(self._options, value))
            else:
                recipe = checked_recipe(value) if name == "recipe" else payloads.recipe_from(value, self.sparsity)
                state = replace(state, recipe=recipe)
            self._try_out(scene, state)
        return value

    def _try_out(self, scene: Scene, state: State) -> None:
        """Raise if a state cannot be shown. For the browser only the quick checks are made, and the rest follows."""
        if not self._from_browser:
            with self._lock:
                scene.outputs(state)
        elif ranking_key(state.recipe) != ranking_key(self.recipe):
            check_needs(scene.calibration, state.recipe)
            select(scene.model, state.recipe)

    def _join_recipe(self, change: Any) -> None:
        self.recipe = payloads.recipe_from(self._options, self.sparsity)

    def _split_recipe(self, change: Any) -> None:
        recipe = self.recipe
        with self.hold_trait_notifications():
            self.sparsity, self._options = recipe.sparsity, payloads.options(recipe)

    def _follow(self, change: Any) -> None:
        if self._from_browser:
            overtaken = change.name == "recipe" and ranking_key(change.old) != ranking_key(change.new)
            self._in_background("update", self._update_or_go_back, restart=overtaken)
        else:
            self._update()

    def _update(self) -> None:
        with self._lock:
            if self._scene is not None:
                state = State(self.recipe, self.layer, self._viewport)
                self._publish(**self._scene.outputs(state))
                previous, self._plan_shown = self._plan_shown, self._scene.plan(state.recipe, self.step)
                self._shown = state
                self._showing(self._plan_shown, previous)

    def _update_or_go_back(self) -> None:
        wanted = ranking_key(self.recipe)
        try:
            self._update()
        except (Exception, progress.Cancelled):
            if ranking_key(self.recipe) == wanted:  # else a newer choice is waiting for its turn
                self._set_together(self._shown)
            raise

    def _set_together(self, state: State) -> None:
        with self.hold_trait_notifications():
            self.layer, self.recipe = state.layer, state.recipe

    def _switch_to(self, scene: Scene, recipe: Recipe) -> None:
        """Show another model. The present one stays until all that can fail has been done."""
        state = State(recipe, self.layer if self.layer in scene.model.layers else scene.first_layer(recipe))
        scene.outputs(state)
        with self._lock:
            self._open_scene()
            self._scene = scene
            self._set_together(state)
            self._update()
        self._publish(_error=None)
        self.set_trait("stale", False)
