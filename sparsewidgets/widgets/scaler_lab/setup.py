"""What a ScalerLab is asked to show, and how one change carries over to the rest."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any

from ... import checks
from ...errors import Error
from ...loss_scaling.rules import RULES, Settings, accepted, changed
from ...loss_scaling.scaler import LossScaler, checked_scaler, under_rules
from ...loss_scaling.scenarios import Scenario
from ...loss_scaling.simulation import Options, checked_options
from ...numerics.formats import DTYPES, format_name
from .sources import Recorded, Source, format_of, source_of

TRAITS = ("scenario", "scaler", "format", "clip_norm", "accumulate", "inject", "compare")
_MAX_COMPARED = 7


def checked(name: str, value: Any) -> Any:
    """A trait's value in its plain form."""
    if name == "scenario":
        return source_of(value)
    if name == "scaler":
        return None if value is None else checked_scaler(value)
    if name != "compare":
        return getattr(checked_options(**{name: value}), name)
    items = tuple(value) if isinstance(value, Iterable) and not isinstance(value, str) else (value,)
    if len(items) > _MAX_COMPARED:
        raise Error(f"At most {_MAX_COMPARED} can be compared at once.")
    return tuple(dict.fromkeys(map(_comparison, items)))


def _comparison(item: Any) -> str | LossScaler:
    if isinstance(item, LossScaler):
        return item
    try:
        return format_name(item)
    except Error:
        return checks.choice("comparison", item, (*RULES, *DTYPES))


@dataclass(frozen=True, eq=False)
class Setup:
    scenario: Source
    scaler: LossScaler
    # The settings that were changed from the scenario's own. None if the scaler does not follow the scenario.
    edits: Settings | None
    format: str = "fp16"
    clip_norm: float | None = None
    accumulate: int = 1
    inject: tuple[int, ...] = ()
    compare: tuple[str | LossScaler, ...] = ()
    # It rises with each change that is not one of the browser's own, so a click can tell whether it has seen them all.
    revision: int = 0

    @property
    def options(self) -> Options:
        return Options(self.format, self.clip_norm, self.accumulate, self.inject)

    def with_trait(self, name: str, value: Any) -> "Setup":
        value = checked(name, value)
        if name == "scenario":
            moved = replace(self, scenario=value, inject=(), format=format_of(value, self.format))
            return moved.with_rules(self.scaler.rules)
        if name == "scaler" and value is None:
            return replace(self, edits={}).with_rules(self.scaler.rules)
        if name == "inject" and value and (not isinstance(self.scenario, Scenario) or value[-1] >= self.scenario.steps):
            raise Error(f"Cannot inject at step {value[-1]:,}: {self.scenario.name!r} has no such step to replay.")
        return replace(self, edits=None if name == "scaler" else self.edits, **{name: value})

    def with_rules(self, rules: str) -> "Setup":
        rules = checks.choice("rules", rules, RULES)
        if self.edits is None or not isinstance(self.scenario, Scenario):
            return self if rules == self.scaler.rules else replace(self, scaler=under_rules(self.scaler, rules))
        return replace(self, scaler=LossScaler(rules, **accepted(rules, self.scenario._settings | self.edits)))

    def with_settings(self, settings: Settings) -> "Setup":
        scaler = LossScaler(self.scaler.rules, **changed(self.scaler.rules, self.scaler.settings) | settings)
        return replace(self, scaler=scaler, edits=None if self.edits is None else self.edits | settings)

    def variants(self) -> dict[str, "Setup"]:
        """What is laid over this for comparison, by label."""
        found = {}
        for item in self.compare if isinstance(self.scenario, Scenario) else ():
            if isinstance(item, LossScaler):
                found[repr(item)] = replace(self, scaler=item)
            elif item not in (self.format, self.scaler.rules):
                found[item] = self.with_rules(item) if item in RULES else replace(self, format=item)
        return found


def after_change(setup: Setup, name: str, value: Any, own: Mapping[str, Source]) -> Setup:
    """Apply the change of one control in the browser."""
    if name == "scenario":
        seed = setup.scenario.seed if isinstance(setup.scenario, Scenario) else 0
        return setup.with_trait(name, own.get(value) or Scenario(value, seed=seed))
    if name == "series" and isinstance(setup.scenario, Recorded):
        return setup.with_trait("scenario", setup.scenario.showing(value))
    if name == "rules":
        return setup.with_rules(value)
    if name == "settings":
        return setup.with_settings(value)
    if name == "defaults":
        return setup.with_trait("scaler", LossScaler(setup.scaler.rules) if value == "rules" else None)
    if name == "inject":
        return setup.with_trait(name, () if value is None else (*setup.inject, value))
    if name == "compare":
        kept = [item for item in setup.compare if item != value]
        return setup.with_trait(name, kept if value in setup.compare else [*kept, value])
    if name in ("steps", "seed") and isinstance(old := setup.scenario, Scenario):
        new = Scenario(old.name, **{"steps": old.steps, "seed": old.seed, name: value})
        injected = [step for step in setup.inject if step < new.steps]
        return setup.with_trait("scenario", new).with_trait("inject", injected)
    return setup.with_trait(checks.choice("setting", name, TRAITS), value or None if name == "clip_norm" else value)
