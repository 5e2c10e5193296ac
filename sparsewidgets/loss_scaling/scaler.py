"""`sw.LossScaler`: the scale, which its rules move, and the figures of a run."""

import math
from collections import deque
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import Any

from .. import checks
from ..errors import Error
from .rules import RULES, Settings, State, accepted, changed, float32, resolved

WINDOW = 100
STABLE_UNDER = 0.1
_VERSION = 1
_COUNTS = ("steps", "overflows", "scale_changes")
SAVED_PER_WEIGHT = 2
MASTER_COPY_PER_WEIGHT = 4


class ScaleCollapse(Error):
    """Raised when loss scaling cannot go on, because the gradients are not finite at any scale.

    Example:
        >>> scaler = sw.LossScaler("deepspeed", init_scale=1, hysteresis=1)
        >>> try:
        ...     scaler.update(True)
        ... except sw.ScaleCollapse:
        ...     print("Collapsed at a scale of", scaler.scale)
        Collapsed at a scale of 1.0
    """


class LossScaler:
    """A loss scale that moves exactly as that of torch, DeepSpeed, Megatron or fairseq does.

    A setting that is left out has the default of the chosen rules. A setting that those rules lack is an error.

    Args:
        rules: "torch", "deepspeed", "megatron" or "fairseq".
        init_scale: The scale of the first step.
        growth_factor: What multiplies the scale after `growth_interval` clean steps.
        backoff_factor: What multiplies the scale after an overflow. DeepSpeed and fairseq divide by `growth_factor`.
        growth_interval: How many clean steps in a row make the scale grow.
        hysteresis: Which overflow since the last growth is the first to cut the scale. For DeepSpeed and Megatron.
        consecutive_hysteresis: Whether every clean step starts that count again. For DeepSpeed.
        tolerance: The share of the steps since the last change that must overflow to cut the scale. For fairseq.
        min_scale: The lowest scale. Megatron stays there, and DeepSpeed and fairseq raise `ScaleCollapse`.
        dynamic: With False the scale stays at `init_scale`, and steps that overflow are still skipped.
        enabled: With False the scale is 1 and no step is skipped, as in torch.

    Attributes:
        steps: How many steps it has seen.
        overflows: How many of those overflowed.
        scale_changes: How many of those moved the scale.

    Example:
        >>> scaler = sw.LossScaler("deepspeed", init_scale=1024)
        >>> [scaler.update(overflow) for overflow in (True, True, False)]
        [False, False, True]
        >>> scaler.scale
        512.0
    """

    @checks.strict_options
    def __init__(
        self,
        rules: str = "torch",
        *,
        init_scale: float | None = None,
        growth_factor: float | None = None,
        backoff_factor: float | None = None,
        growth_interval: int | None = None,
        hysteresis: int | None = None,
        consecutive_hysteresis: bool | None = None,
        tolerance: float | None = None,
        min_scale: float | None = None,
        dynamic: bool = True,
        enabled: bool = True,
    ) -> None:
        given = {name: value for name, value in locals().items() if name not in ("self", "rules")}
        self._name = checks.choice("rules", rules, RULES)
        self._settings = resolved(self._name, given)
        self.reset()

    @property
    def rules(self) -> str:
        """The name of the framework whose rules it follows."""
        return self._name

    @property
    def settings(self) -> Settings:
        """Every setting that these rules have."""
        return dict(self._settings)

    @property
    def scale(self) -> float:
        """What the next step's loss is to be multiplied by."""
        return self._state.scale

    @property
    def applied_steps(self) -> int:
        """How many steps were not skipped."""
        return self.steps - self.overflows if self._settings["enabled"] else self.steps

    @property
    def is_stable(self) -> bool:
        """Whether under 10% of the last 100 steps overflowed."""
        return sum(self._recent) / max(len(self._recent), 1) < STABLE_UNDER

    @property
    def steps_to_growth(self) -> int | None:
        """How many more clean steps make the scale grow. None if it never moves."""
        if not (self._settings["dynamic"] and self._settings["enabled"]):
            return None
        interval: int = self._settings["growth_interval"]
        clean = self._state.clean - RULES[self._name].growth_delay
        return interval - (clean if clean < 0 else clean % interval)

    def update(self, overflow: bool) -> bool:
        """Take one step's outcome, and move the scale.

        Args:
            overflow: Whether any of the step's gradients was infinite or NaN.

        Returns:
            Whether the step is to be applied.

        Raises:
            ScaleCollapse: Where the framework would end the run.

        Example:
            >>> scaler = sw.LossScaler(init_scale=8)
            >>> scaler.update(True), scaler.scale
            (False, 4.0)
        """
        if getattr(overflow, "ndim", 0) or overflow not in (0, 1):
            raise Error(f"overflow must be True or False, not {overflow!r:.80}.")
        self._event = self._advance(bool(overflow))
        if self._event == "stopped":
            raise ScaleCollapse(
                f"The gradients still overflow at a loss scale of {self.scale:g}, where the {self._name} rules give "
                "up. No scale mends that: look for a NaN in the data or the forward pass, or lower the learning rate."
            )
        return not (overflow and self._settings["enabled"])

    def reset(self) -> None:
        """Go back to before the first step. The settings stay.

        Example:
            >>> scaler = sw.LossScaler(init_scale=8)
            >>> applied = scaler.update(True)
            >>> scaler.reset()
            >>> scaler.scale, scaler.steps
            (8.0, 0)
        """
        start = self._settings["init_scale"] if self._settings["enabled"] else 1.0
        start = float32(start) if RULES[self._name].float32_scale else start
        self._state = State(start, self._settings.get("hysteresis", 1))
        self._recent: deque[bool] = deque(maxlen=WINDOW)
        self.steps = self.overflows = self.scale_changes = 0
        self._event = "clean"

    def state_dict(self) -> dict[str, Any]:
        """Everything that is needed to resume.

        Returns:
            The rules, the settings and the state, as plain values for `torch.save` or JSON.

        Example:
            >>> torch.save(sw.LossScaler("megatron").state_dict(), "scaler.pt")
        """
        counts = {name: getattr(self, name) for name in _COUNTS}
        head = {"version": _VERSION, "rules": self._name, "settings": self.settings}
        return head | {"state": asdict(self._state), "counts": counts, "recent": list(self._recent)}

    def load_state_dict(self, saved: Mapping[str, Any]) -> None:
        """Become the scaler that was saved, with its rules and settings. If that fails, nothing changes.

        Args:
            saved: What `state_dict` returned, or the `state_dict()` of a `torch.amp.GradScaler`.

        Example:
            >>> scaler = sw.LossScaler()
            >>> scaler.load_state_dict(sw.LossScaler("megatron", init_scale=64).state_dict())
            >>> scaler.rules, scaler.scale
            ('megatron', 64.0)
        """
        if isinstance(saved, Mapping) and "_growth_tracker" in saved:
            saved = _from_grad_scaler(saved)
        if not isinstance(saved, Mapping) or "version" not in saved:
            raise Error(
                "This is not a LossScaler's state, or a GradScaler's. Pass what its state_dict() returned. A "
                "GradScaler that is not enabled has none."
            )
        if saved["version"] != _VERSION:
            raise Error(f"This state has version {saved['version']!r:.20}, not {_VERSION}. Upgrade sparsewidgets.")
        try:
            loaded = LossScaler(saved["rules"], **saved["settings"])
            scale = float(saved["state"]["scale"])
            if math.isnan(scale) or scale < 0:
                raise ValueError(f"its scale is {scale}")
            names = asdict(loaded._state).keys() - {"scale"}
            loaded._state = State(scale, **{name: checks.whole(name, saved["state"][name]) for name in names})
            vars(loaded).update({name: checks.whole(name, saved["counts"][name]) for name in _COUNTS})
            loaded._recent.extend(map(bool, saved["recent"]))
        except (KeyError, TypeError, ValueError) as error:
            raise Error(f"This LossScaler state is damaged ({error!r}). Use an earlier checkpoint.") from error
        vars(self).update(vars(loaded))

    def __repr__(self) -> str:
        options = [f"{name}={value!r}" for name, value in changed(self._name, self._settings).items()]
        return f"LossScaler({', '.join([repr(self._name), *options])})"

    def _advance(self, overflow: bool) -> str:
        """One step, and the name of what the rules did."""
        state, settings, before = self._state, self._settings, self._state.scale
        self.steps += 1
        self.overflows += overflow
        self._recent.append(overflow)
        if not (settings["dynamic"] and settings["enabled"]):
            return "clean" if not overflow else "static" if settings["enabled"] else "unchecked"
        state.clean = 0 if overflow else state.clean + 1
        state.since_rescale += 1
        rules = RULES[self._name]
        event = (rules.on_overflow if overflow else rules.on_clean)(state, settings)
        self.scale_changes += state.scale != before
        return event


def _from_grad_scaler(saved: Mapping[str, Any]) -> dict[str, Any]:
    """torch keeps no counts of steps, so they start again from 0."""
    names, state = ("growth_factor", "backoff_factor", "growth_interval"), LossScaler().state_dict()
    state["settings"] |= {name: saved.get(name, math.nan) for name in names}
    state["state"] |= {"scale": saved.get("scale"), "clean": saved["_growth_tracker"]}
    return state


def checked_scaler(scaler: Any) -> LossScaler:
    if not isinstance(scaler, LossScaler):
        raise Error(f"scaler must be a sw.LossScaler, such as sw.LossScaler('torch'), not a {type(scaler).__name__}.")
    return scaler


def copy_of(scaler: LossScaler) -> LossScaler:
    twin = LossScaler()
    twin.load_state_dict(checked_scaler(scaler).state_dict())
    return twin


def under_rules(scaler: LossScaler, rules: str) -> LossScaler:
    """A fresh scaler with those of the changed settings that `rules` have too, and their defaults otherwise."""
    rules = checks.choice("rules", rules, RULES)
    return LossScaler(rules, **accepted(rules, changed(scaler.rules, scaler.settings)))


@dataclass(frozen=True)
class ScalerStatistics:
    """The figures of a run with loss scaling. None stands for a figure that is not known.

    Attributes:
        scale: The loss scale after the last step.
        overflows: How many steps overflowed.
        applied_steps: How many steps updated the weights.
        scale_changes: How often the scale moved.
        mean_grad_norm: The mean global norm over the applied steps, before clipping.
        is_stable: Whether under 10% of the last 100 steps overflowed.
        weights: The number of weights that were trained.

    Example:
        >>> statistics = sw.diagnose(sw.simulate(sw.Scenario([1, 2], steps=10))).statistics
        >>> statistics.overflows, statistics.applied_steps
        (2, 8)
    """

    scale: float
    overflows: int
    applied_steps: int | None
    scale_changes: int
    mean_grad_norm: float | None
    is_stable: bool | None
    weights: int | None

    @property
    def memory_saved(self) -> int | None:
        """The bytes that 16-bit weights save over float32."""
        return None if self.weights is None else SAVED_PER_WEIGHT * self.weights

    @property
    def master_copy_cost(self) -> int | None:
        """The bytes of the float32 copy that training updates. It is twice the saving."""
        return None if self.weights is None else MASTER_COPY_PER_WEIGHT * self.weights
