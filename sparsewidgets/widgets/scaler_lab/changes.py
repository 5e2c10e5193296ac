"""What each control in the browser does to the setup."""

from collections.abc import Mapping
from typing import Any

from ... import checks
from ...loss_scaling.scaler import LossScaler
from ...loss_scaling.scenarios import Scenario
from .setup import TRAITS, Setup
from .sources import Recorded, Source


def after_change(setup: Setup, name: str, value: Any, own: Mapping[str, Source]) -> Setup:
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
